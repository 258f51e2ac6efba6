"""The description of a plugin that `Host.plugins` returns."""

from pathlib import Path

from msgspec import Struct

from pi.types.plugins import PluginError


class PluginInfo(Struct, frozen=True, kw_only=True):
    """A plugin that a host has loaded or failed to load."""

    name: str
    """The name of the plugin. Those of built-in plugins start with `builtin:`."""
    hooks: list[str]
    """The names of the hooks that it implements, sorted."""
    load_seconds: float
    """The time that importing and registering it took."""
    error: PluginError | None
    """Why it failed to load, or `None`."""
    scope: str | None
    """Where it was configured, such as `user` or `project`. `None` for a built-in plugin."""
    file: Path | None
    """Its source file, if it is a single-file plugin."""
