"""Attributing values and failures to the plugin that produced them."""

from typing import NamedTuple
lazy import traceback

from pi.utils.errors import PiError, describe_error
from pi.utils.paths import PACKAGE_DIRECTORY


class PluginItem[T](NamedTuple):
    """A value together with the name of the plugin that returned it."""

    plugin: str
    """The name of the plugin."""
    item: T
    """The value."""


class PluginError(PiError):
    """A plugin raised an exception or returned an invalid value.

    Args:
        plugin: The name of the plugin.
        hook: The hook or other code that failed, or `load`.
        cause: The original exception, which becomes `__cause__`.
    """

    def __init__(self, plugin: str, hook: str, cause: BaseException) -> None:
        self.plugin = plugin
        """The name of the plugin."""
        self.hook = hook
        """The hook or other code that failed, or `load`."""
        self.cause: str = describe_error(cause) + _format_location(cause)
        """A description of the original exception, with the plugin's file and line."""
        action = "to load" if hook == "load" else f"in {hook}"
        super().__init__(f"Plugin {plugin!r} failed {action}: {self.cause}")
        self.__cause__ = cause


def _format_location(error: BaseException) -> str:
    """Return the last line that `error` passed through in the first file outside the host, or an empty string."""
    if isinstance(error, PiError | SyntaxError):
        return ""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    plugin_frames = [(path, line) for path, line in frames if not path.startswith((str(PACKAGE_DIRECTORY), "<"))]
    if not plugin_frames:
        return ""
    plugin_path = plugin_frames[0][0]
    lines = [line for path, line in plugin_frames if path == plugin_path]
    return f" ({plugin_path}:{lines[-1]})"
