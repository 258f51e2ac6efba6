"""Resolving a provider's key. Precedence, highest first: `--api-key`, `auth.json`, `models.json`, the environment."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from pi.model.auth import Auth
from pi.model.errors import ModelError
from pi.model.http import Http
from pi.model.login_store import Login, LoginFile
from pi.model.provider import Provider
from pi.model.spec import Model
from pi.types.messages import get_time_ms
from pi.utils.config_files import convert_data, normalize_keys
from pi.utils.errors import PiError
lazy from pi.utils.secret_command import run_secret_command

_VARIABLE_REFERENCE = re.compile(r"\$(?:([$!])|\{(\w+)\}|([A-Za-z_]\w*))")
"""Matches the escapes `$$` and `$!` (group 1), `${NAME}` (group 2) and `$NAME` (group 3)."""


class _StoredLogin(msgspec.Struct, rename="camel"):
    """The fields of an `auth.json` entry that the host reads."""

    type: str = "api_key"
    key: str | None = None
    env: dict[str, str] = {}
    access: str | None = None
    refresh: str | None = None
    expires: float = float("inf")
    base_url: str | None = None


class _UnresolvedValue(msgspec.Struct):
    """A key or header value that may still be a `!command` or contain `$VARIABLE` references."""

    text: str
    source: str
    variables: Mapping[str, str] = {}
    is_literal: bool = False
    is_oauth: bool = False

    @property
    def is_command(self) -> bool:
        return not self.is_literal and self.text.startswith("!")

    def get_variable(self, name: str) -> str:
        return self.variables.get(name) or os.environ.get(name, "")

    def find_unset_variables(self) -> list[str]:
        return [name for name in _find_variable_names(self.text) if not self.get_variable(name)]

    def expand_variables(self) -> str:
        return _VARIABLE_REFERENCE.sub(lambda match: match[1] or self.get_variable(match[2] or match[3]), self.text)


class Credentials:
    """Resolves the keys and headers of providers. Available as `host.models.credentials`.

    Precedence of a key, highest first: `--api-key`, `auth.json`, `models.json`, the provider's environment variable.
    """

    def __init__(self, agent_dir: Path, http: Http) -> None:
        self.path: Path = agent_dir / "auth.json"
        """The path of `auth.json`."""
        self.login_file: LoginFile = LoginFile(self.path)
        """The stored logins. Change them with `Models.set_login`, which also updates the catalog."""
        self.runtime_keys: dict[str, str] = {}
        """The keys from `set_runtime_key`, by provider id."""
        self._http = http
        self._models_path = agent_dir / "models.json"
        self._command_outputs: dict[str, str] = {}
        self._resolved_keys: set[str] = set()
        self._logins: dict[str, _StoredLogin] = {}
        self._file_version: tuple[int, ...] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Reload `auth.json` if it has changed.

        Raises:
            PiError: If the file is unreadable or invalid.
        """
        version = get_file_version(self.path)
        if version != self._file_version:
            self._logins = {name: self._parse_login(name, login) for name, login in self.login_file.read().items()}
            self._file_version = version

    @property
    def base_urls(self) -> dict[str, str]:
        """The server URLs that `/login` stored, by provider id."""
        return {name: login.base_url for name, login in self._logins.items() if login.base_url}

    @property
    def stored_provider_ids(self) -> list[str]:
        """The ids of the providers that have a login in `auth.json`."""
        return list(self._logins)

    def set_runtime_key(self, provider_id: str, key: str) -> None:
        """Use `key` for the provider `provider_id` with the highest precedence, without storing it."""
        self.runtime_keys[provider_id] = key

    def has_key(self, provider: Provider) -> bool:
        """Return whether `provider` has a key or needs none. A `!command` counts as a key and is not run."""
        value = self._find_key(provider)
        if value is None:
            return not (provider.key_variable or _is_account(provider))
        if self._is_expired_and_not_renewable(provider, value):
            return False
        return value.is_literal or value.is_command or not value.find_unset_variables()

    async def resolve_auth(
        self, provider: Provider, model: Model | None = None, *, rejected_token: str | None = None
    ) -> Auth:
        """Return the credentials for a request. An account's access token is renewed if it is about to expire.

        Args:
            provider: The provider to authenticate with.
            model: A model whose headers are added to the provider's.
            rejected_token: An access token that the server rejected. It is renewed if it is still the stored one.

        Raises:
            PiError: If a required key is missing or expired, a variable is unset, or a command fails.
            ModelError: If renewal fails.
        """
        value = self._find_key(provider)
        if value is None and not self.has_key(provider):
            self.refresh()  # The user may have logged in from another terminal.
            value = self._find_key(provider)
        if value and value.is_oauth and _is_account(provider):
            await self._renew_login(provider, rejected_token)
            value = self._find_key(provider)
        login_hint = format_login_hint(provider.id)
        if value and self._is_expired_and_not_renewable(provider, value):
            raise PiError(f"The login in {value.source} has expired, and pi cannot renew it. {login_hint}")
        if value is None and provider.key_variable:
            hint = f"Set {provider.key_variable}, pass --api-key, or run `pi auth login {provider.id}`."
            raise PiError(f"There is no API key for {provider.id}. {hint}")
        if value is None and _is_account(provider):
            raise PiError(f"You are not logged in to {provider.id}. {login_hint}")
        return await self._build_auth(provider, model, value)

    async def resolve_login(self, provider: Provider, login: Login) -> Auth:
        """Return the credentials that requests to `provider` would use if `login` were stored.

        Raises:
            PiError: If `login` is invalid, a variable is unset, or a command fails.
        """
        value = _get_login_key(self._parse_login(provider.id, login), "the login dialog")
        return await self._build_auth(provider, None, value)

    def _get_secrets(self, providers: Iterable[Provider]) -> set[str]:
        """Return every stored, exported or resolved key. `Models` calls this."""
        values = [value for login in self._logins.values() for value in (login.key, login.access, login.refresh)]
        variable_names = set()
        for provider in providers:
            values.append(provider.api_key)
            variable_names.add(provider.key_variable or "")
        secrets = {*self._resolved_keys, *self.runtime_keys.values()}
        for value in filter(None, values):
            variable_names.update(_find_variable_names(value))
            if not value.startswith(("$", "!")):
                secrets.add(value)
        secrets.update(os.environ.get(name, "") for name in variable_names)
        return secrets - {""}

    def _invalidate_command_outputs(self, rejected_auth: Auth) -> None:
        """Drop the cached command outputs in `rejected_auth`, which may have expired. `Models` calls this."""
        rejected_values = {rejected_auth.key, *rejected_auth.headers.values()}
        self._command_outputs = {
            command: output for command, output in self._command_outputs.items() if output not in rejected_values
        }

    def _parse_login(self, name: str, login: object) -> _StoredLogin:
        if isinstance(login, dict):
            login = normalize_keys(login, _StoredLogin)
        return convert_data(login, _StoredLogin, source=self.path, key=name)

    def _is_expired_and_not_renewable(self, provider: Provider, value: _UnresolvedValue) -> bool:
        """Return whether `value` is an expired token that another program stored and only that program can renew."""
        return value.is_oauth and not _is_account(provider) and self._logins[provider.id].expires <= get_time_ms()

    async def _renew_login(self, provider: Provider, rejected_token: str | None) -> None:
        assert provider.service is not None
        renew = partial(provider.service.renew_login, http=self._http)
        try:
            login = await self.login_file.get_valid_login(provider.id, renew, rejected_token=rejected_token)
        except ModelError as error:
            message = f"The login to {provider.id} has expired, and renewing it failed: {error}"
            if error.kind == "auth":
                message += f"\n{format_login_hint(provider.id)}"
            raise ModelError(message, kind=error.kind) from None
        if login is None:
            self._logins.pop(provider.id, None)
        else:
            self._logins[provider.id] = self._parse_login(provider.id, login)

    async def _build_auth(self, provider: Provider, model: Model | None, value: _UnresolvedValue | None) -> Auth:
        key = None
        if value:
            key = await self._resolve_value(value)
            self._resolved_keys.add(key)
        headers = {}
        for name, text in (provider.headers | (model.headers if model else {})).items():
            source = self._format_config_source(provider, f"headers.{name}")
            headers[name] = await self._resolve_value(_UnresolvedValue(text, source))
        if provider.auth_header and key:
            headers["Authorization"] = f"Bearer {key}"
        if value is None:
            return Auth(None, headers, self._format_config_source(provider, "apiKey"))
        return Auth(key, headers, value.source, value.is_oauth)

    def _format_config_source(self, provider: Provider, key: str) -> str:
        return f"{self._models_path}: `providers.{provider.id}.{key}`"

    def _find_key(self, provider: Provider) -> _UnresolvedValue | None:
        if key := self.runtime_keys.get(provider.id):
            return _UnresolvedValue(key, "--api-key", is_literal=True)
        login = self._logins.get(provider.id)
        if login and (value := _get_login_key(login, f"{self.path}: `{provider.id}`")):
            return value
        if provider.api_key:
            return _UnresolvedValue(provider.api_key, self._format_config_source(provider, "apiKey"))
        if provider.key_variable and (key := os.environ.get(provider.key_variable)):
            return _UnresolvedValue(key, f"the variable {provider.key_variable}", is_literal=True)
        return None

    async def _resolve_value(self, value: _UnresolvedValue) -> str:
        if value.is_literal:
            text = value.text
        elif value.is_command:
            command = value.text.removeprefix("!")
            if command not in self._command_outputs:
                self._command_outputs[command] = await run_secret_command(command, f"The command in {value.source}")
            text = self._command_outputs[command]
        elif unset_variables := value.find_unset_variables():
            raise PiError(f"{value.source} needs the variable {unset_variables[0]}, which is not set. Export it.")
        else:
            text = value.expand_variables()
        text = text.strip()
        if not (text.isascii() and text.isprintable()):
            raise PiError(
                f"The value from {value.source} contains a line break or a non-ASCII character. Copy it again."
            )
        return text


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file at `path` does. It is empty for a missing file."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


def format_login_hint(provider_id: str) -> str:
    return f"Run `/login {provider_id}`, or `pi auth login {provider_id}`."


def _is_account(provider: Provider) -> bool:
    return provider.service is not None and provider.service.kind == "account"


def _get_login_key(login: _StoredLogin, source: str) -> _UnresolvedValue | None:
    if login.key:
        return _UnresolvedValue(login.key, source, login.env)
    if login.access:
        return _UnresolvedValue(login.access, source, is_literal=True, is_oauth=True)
    return None


def _find_variable_names(text: str) -> list[str]:
    return [match[2] or match[3] for match in _VARIABLE_REFERENCE.finditer(text) if not match[1]]
