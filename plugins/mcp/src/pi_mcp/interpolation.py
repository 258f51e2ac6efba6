"""Interpolation of variables, `~/` and `!command` in configuration values, and collection of the resulting secrets."""

import os
import re
from collections.abc import Mapping

from pi import Context, PiError
from pi.utils import is_credential_name, run_secret_command
from pi_mcp.server_config import OAuth, ServerConfig

_MIN_SECRET_LENGTH = 8
_VARIABLE_PATTERN = r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}|\$env:(\w+)"


def expand_variables(text: str, *, strict: bool = True) -> str:
    """Expand variables and `~/` in `text`. An unset variable raises `PiError` if `strict`, and is kept otherwise."""

    def substitute_variable(match: re.Match[str]) -> str:
        name = match[1] or match[3]
        default = match[2]
        if default is not None:
            return os.environ.get(name) or default
        if strict and name not in os.environ:
            raise PiError(f"it needs the variable {name}, which is not set. Export it.")
        return os.environ.get(name, match[0])

    if text == "~" or text.startswith("~/"):
        text = os.path.expanduser(text)
    return re.sub(_VARIABLE_PATTERN, substitute_variable, text)


class ValueResolver:
    """Resolves the values of one entry, and collects the secrets among them."""

    def __init__(self, ctx: Context, server_config: ServerConfig) -> None:
        self._ctx = ctx
        self._command_outputs: dict[str, str] = {}
        self.secrets: set[str] = set()
        client_secret = server_config.oauth.client_secret if isinstance(server_config.oauth, OAuth) else None
        raw_values = {
            **server_config.env,
            **server_config.headers,
            "bearerToken": server_config.bearer_token,
            "clientSecret": client_secret,
        }
        for name, text in raw_values.items():
            if isinstance(text, str) and not text.startswith("!") and "$" not in text:
                self._record_if_secret(name, text)

    def _record_if_secret(self, name: str, value: str) -> None:
        if name.lower() in ("authorization", "cookie") or is_credential_name(name):
            self.add_secrets(re.sub(r"(?i)^(bearer|basic|token) +", "", value))

    def add_secrets(self, *values: str | None) -> None:
        self.secrets.update(value for value in values if value and len(value) >= _MIN_SECRET_LENGTH)

    async def resolve(self, name: str, value: object) -> str:
        """Return the expanded `value` of the field `name`. It may be a secret, so `!command` is allowed."""
        text = value if isinstance(value, str) else str(value).lower()
        if text.startswith("!") and not text.startswith("!!"):
            if text not in self._command_outputs:
                self._command_outputs[text] = await self._run_command(name, text[1:])
            resolved = self._command_outputs[text]
        elif re.fullmatch(r"\$\w+", text) and text[1:] in os.environ:
            resolved = os.environ[text[1:]]
        else:
            resolved = expand_variables(text.removeprefix("!"))
        self._record_if_secret(name, resolved)
        return resolved

    async def resolve_all(self, values: Mapping[str, object]) -> dict[str, str]:
        return {name: await self.resolve(name, value) for name, value in values.items()}

    def clear_command_cache(self) -> None:
        self._command_outputs.clear()

    async def _run_command(self, name: str, command: str) -> str:
        output = await run_secret_command(command, f"the command for {name}", run=self._ctx.run)
        self._record_if_secret("token", output)
        return output
