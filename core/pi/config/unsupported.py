"""Warnings for restrictive settings of the TypeScript Pi that this program does not enforce."""

from collections.abc import Collection, Iterator

from pi.config import plugin_catalog
from pi.config.resources import is_builtin_disabled
from pi.config.workspace import Workspace
from pi.utils.config_files import read_optional_text

_PACKAGE_FILTERS = ("extensions", "skills", "prompts", "themes")


def is_package_disabled(package: object) -> bool:
    """Return whether an item of `packages` loads none of its extensions."""
    if not isinstance(package, dict):
        return False
    extensions = package.get("extensions")
    return extensions == [] or (package.get("autoload") is False and not extensions)


def find_unsupported_settings(workspace: Workspace, enabled_plugins: Collection[str]) -> Iterator[str]:
    """Yield a warning for each restriction that is configured and has no effect."""
    for layer in workspace.settings.layers:
        for package in layer.values.get("packages", ()):
            if not isinstance(package, dict):
                continue
            plugin = plugin_catalog.find_npm_equivalent(str(package.get("source", "")))
            keys = [f"`{key}`" for key in _PACKAGE_FILTERS if key in package]
            if package.get("autoload") is False:
                keys.append("`autoload`")
            if keys and plugin in enabled_plugins:
                yield (
                    f"{layer.source}: `packages` filters are not supported ({', '.join(keys)}), so the whole {plugin} "
                    f"plugin loads. Run `pi disable {plugin}` to turn it off."
                )
    if is_builtin_disabled(workspace, "llama.cpp") and _is_provider_configured(workspace, "llama.cpp"):
        yield (
            "`-builtin:llama.cpp` is not supported, so the llama.cpp provider stays available. To stop using it, "
            "remove it from `defaultProvider`, auth.json and models.json."
        )
    models_path = workspace.agent_dir / "models.json"
    if '"inputLimits"' in read_optional_text(models_path):
        yield (
            f"{models_path}: `inputLimits` is not supported, so requests are not limited by it. To send no images, "
            "set `images.blockImages`."
        )


def _is_provider_configured(workspace: Workspace, provider: str) -> bool:
    if workspace.settings.host.default_provider == provider:
        return True
    return any(
        f'"{provider}"' in read_optional_text(workspace.agent_dir / name) for name in ("auth.json", "models.json")
    )
