"""A file of logins, such as `auth.json`, that several processes read, update and renew."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from pi.model.errors import ModelError
from pi.types.messages import get_time_ms
from pi.utils.config_files import read_config_file
from pi.utils.errors import PiError
from pi.utils.files import atomic_write
from pi.utils.locks import DirectoryLock

RENEWAL_MARGIN_MS = 5 * 60_000

Login = dict[str, Any]
"""One entry of a `LoginFile`.

An API key is `{"type": "api_key", "key": ...}`. An OAuth login has `"type": "oauth"`, `access`, and optionally
`refresh` and `expires` (milliseconds since the epoch). Other keys are preserved.
"""
RenewCallback = Callable[[Login], Awaitable[Mapping[str, Any]]]
"""Takes a stored login, obtains new tokens and returns the fields that changed. Raises `ModelError` on failure."""


class LoginFile:
    """A JSON object of logins by name. Only its owner can read it, and it uses the TypeScript Pi's lock protocol.

    Args:
        path: The file, which the first write creates.
    """

    def __init__(self, path: Path) -> None:
        self.path: Path = path
        """The JSON file."""

    def read(self) -> dict[str, Any]:
        """Return all logins by name, unvalidated. A missing file has none.

        Raises:
            PiError: If the file is unreadable or is not a JSON object.
        """
        return read_config_file(self.path)

    async def set_login(self, name: str, login: Mapping[str, Any] | None) -> None:
        """Store `login` under `name` while holding the lock, or remove that entry if `login` is `None`."""
        async with DirectoryLock(self.path):
            self._write_login(name, login)

    async def get_valid_login(
        self, name: str, renew: RenewCallback, *, rejected_token: str | None = None
    ) -> Login | None:
        """Return a stored login, renewed first if it has a refresh token and expires within five minutes.

        A refresh token may be single-use, so one process renews under the lock and the others use its result.

        Args:
            name: The entry's name.
            renew: Obtains the new tokens.
            rejected_token: An access token that the server rejected. It is renewed if it is still the stored one.

        Returns:
            The login, or `None` if there is no such entry.

        Raises:
            ModelError: If `renew` fails and the access token is expired or rejected. The entry is left unchanged.
        """
        # The TypeScript Pi does not write atomically, so a read without the lock may see a partial file.
        with contextlib.suppress(PiError):
            login = self._read_login(name)
            if login and not _needs_renewal(login, rejected_token):
                return login
        if not self.path.exists():
            return None
        async with DirectoryLock(self.path):
            login = self._read_login(name)
            if login is None or not _needs_renewal(login, rejected_token):
                return login
            renewal = asyncio.create_task(self._renew_login(name, login, renew))
            try:
                return await asyncio.shield(renewal)
            except ModelError:
                if login["access"] == rejected_token or login["expires"] <= get_time_ms():
                    raise
                return login  # The access token has not expired yet.
            finally:
                # The old refresh token is consumed, so even a cancelled call waits until the new one is stored.
                await asyncio.gather(renewal, return_exceptions=True)

    def _read_login(self, name: str) -> Login | None:
        login = self.read().get(name)
        return login if isinstance(login, dict) else None

    def _write_login(self, name: str, login: Mapping[str, Any] | None) -> None:
        logins = {key: value for key, value in (self.read() | {name: login}).items() if value is not None}
        atomic_write(self.path, json.dumps(logins, indent=2) + "\n", private=True)

    async def _renew_login(self, name: str, login: Login, renew: RenewCallback) -> Login:
        self._write_login(name, login)  # Detects a full disk while the old refresh token is still valid.
        renewed_login = {key: value for key, value in login.items() if key != "expires"} | dict(await renew(login))
        self._write_login(name, renewed_login)
        return renewed_login


def _needs_renewal(login: Login, rejected_token: str | None) -> bool:
    if not (login.get("access") and login.get("refresh")):
        return False
    if login["access"] == rejected_token:
        return True
    return bool(login.get("expires", float("inf")) < get_time_ms() + RENEWAL_MARGIN_MS)
