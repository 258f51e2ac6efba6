"""The `[memory]` settings table, and the targets and categories of entries."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from pi import Context, Layer, Options, PiError, Settings
from pi.utils import read_config_file, resolve_path

Target = Literal["memory", "user", "project", "failure"]
Category = Literal["failure", "correction", "insight", "preference", "convention", "tool-quirk"]
PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]


class MemorySettings(Options, frozen=True):
    """The settings, under the same keys as in `hermes-memory-config.json`."""

    memory_mode: Literal["policy-only", "legacy-inject"] = "policy-only"
    memory_char_limit: PositiveInt = 5000
    user_char_limit: PositiveInt = 5000
    project_char_limit: PositiveInt = 5000
    memory_overflow_strategy: Literal["auto-consolidate", "reject", "fifo-evict"] = "auto-consolidate"
    review_enabled: bool = True
    nudge_interval: NonNegativeInt = 10
    nudge_tool_calls: NonNegativeInt = 15
    llm_model_override: str | None = None
    memory_dir: str = "pi-hermes-memory"
    projects_memory_dir: str = "projects-memory"


class _SettingsCache:
    """The session's settings, with the Hermes configuration file as the lowest layer."""

    settings: Settings | None = None


def get_settings(ctx: Context) -> MemorySettings:
    cache = ctx.state(_SettingsCache)
    if cache.settings is None:
        path = ctx.agent_dir / "hermes-memory-config.json"
        hermes_config = read_config_file(path)
        if hermes_config.get("autoConsolidate") is False:  # the legacy key for this strategy
            hermes_config.setdefault("memoryOverflowStrategy", "reject")
        cache.settings = Settings([Layer("user", path, {"memory": hermes_config}), *ctx.settings.layers])
    return cache.settings.read("memory", MemorySettings)


def get_memory_directory(ctx: Context) -> Path:
    return resolve_path(get_settings(ctx).memory_dir, ctx.agent_dir)


def can_load(ctx: Context, path: Path) -> bool:
    """Apply the host's symlink policy to a memory file if the project's settings configure memory."""
    is_project_configured = any(layer.scope == "project" and "memory" in layer.values for layer in ctx.settings.layers)
    return not is_project_configured or path.is_relative_to(ctx.agent_dir) or ctx.may_load(path)


def require_loadable(ctx: Context, path: Path) -> Path:
    """Return `path`, or raise `PiError` if `can_load` rejects it."""
    if not can_load(ctx, path):
        raise PiError(f"Cannot use {path}: its symlink target is not allowed.")
    return path


def get_pins_path(ctx: Context) -> Path:
    return get_memory_directory(ctx) / "STANDING.md"
