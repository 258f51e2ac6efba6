"""The on-disk cache of discovered models, which saves a request at start-up."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from pi.model.provider import Provider
from pi.model.spec import Model
from pi.utils.errors import PiError
from pi.utils.files import atomic_write
from pi.utils.jsonio import JsonDecoder, encode_json
from pi.utils.redaction import strip_url_credentials


class _CacheEntry(Struct, rename="camel"):
    """The models that the server at `base_url` listed."""

    version: Literal[1]
    base_url: str
    models: list[Model]


class DiscoveryCache:
    """One JSON file per provider. Read and write errors are ignored, because the lists can be requested again."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._entries: dict[str, _CacheEntry] = {}

    def get_models(self, provider: Provider) -> list[Model]:
        """Return the cached models of `provider`, or an empty list if they are from another base URL."""
        if provider.id not in self._entries:
            try:
                content = self._get_path(provider).read_bytes()
                self._entries[provider.id] = JsonDecoder(_CacheEntry).decode(content)
            except OSError, ValueError:
                return []
        entry = self._entries[provider.id]
        return entry.models if entry.base_url == strip_url_credentials(provider.base_url) else []

    def set_models(self, provider: Provider, models: Sequence[Model]) -> None:
        entry = _CacheEntry(1, strip_url_credentials(provider.base_url), list(models))
        if entry != self._entries.get(provider.id):
            self._entries[provider.id] = entry
            with contextlib.suppress(OSError, PiError):
                atomic_write(self._get_path(provider), encode_json(entry), private=True)

    def _get_path(self, provider: Provider) -> Path:
        return self._directory / f"{quote(provider.id, safe='')}.json"
