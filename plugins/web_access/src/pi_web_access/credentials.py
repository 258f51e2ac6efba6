"""Resolution of a provider's API key and base URL: settings, then the environment, then `web-search.json`."""

import os
from collections.abc import Iterator
from typing import Any

from pi import Context, PiError
from pi.utils import normalize_keys, read_config_file
from pi_web_access.settings import ProviderSettings

KEY_VARIABLES = {"brave": "BRAVE_API_KEY", "tavily": "TAVILY_API_KEY", "exa": "EXA_API_KEY"}
_MIN_SECRET_LENGTH = 8
"""Shorter keys, such as placeholders for a local server, are not masked, because they would match ordinary words."""


class _LegacyConfig:
    """The TypeScript package's `web-search.json`, read once per session."""

    values: dict[str, Any] | None = None

    def get(self, key: str, ctx: Context) -> str:
        if self.values is None:
            self.values = {}
            try:
                self.values = read_config_file(ctx.agent_dir / "web-search.json")
            except PiError as error:
                ctx.warn(str(error))
        value = self.values.get(key)
        if not isinstance(value, str) or value.startswith("!"):  # a command, which is not run
            return ""
        return os.environ.get(value.strip("${}"), "") if value.startswith("$") else value


class _ResolvedKeys(set[str]):
    """Session state: the keys in use, including those of providers that other plugins add."""


def resolve_credentials(name: str, key_variable: str, url_variable: str, ctx: Context) -> ProviderSettings:
    provider_settings = ctx.settings.read(f"web.{name}", ProviderSettings)
    legacy_config = ctx.state(_LegacyConfig)
    key = provider_settings.api_key or os.environ.get(key_variable) or legacy_config.get(f"{name}ApiKey", ctx)
    url = provider_settings.base_url or os.environ.get(url_variable) or legacy_config.get(f"{name}BaseUrl", ctx)
    ctx.state(_ResolvedKeys).add(key)
    return ProviderSettings(key.strip(), url.strip())


def get_secret_keys(ctx: Context) -> Iterator[str]:
    tables = ctx.settings.get("web", {}).values()
    keys = [normalize_keys(table, ProviderSettings).get("apiKey") for table in tables if isinstance(table, dict)]
    keys += [resolve_credentials(name, variable, "", ctx).api_key for name, variable in KEY_VARIABLES.items()]
    keys += ctx.state(_ResolvedKeys)
    return (key.strip() for key in keys if isinstance(key, str) and len(key) >= _MIN_SECRET_LENGTH)
