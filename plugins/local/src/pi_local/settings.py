"""The `[local]` table of the settings."""

from typing import Annotated

from msgspec import Meta

from pi import Options


class LocalSettings(Options, frozen=True):
    """How `llama-server` is started."""

    context_window: Annotated[int, Meta(ge=512)] = 32_768
    """The context window in tokens, unless the model was trained for a smaller one."""
    command: str = "llama-server"
    args: tuple[str, ...] = ()
    """Additional arguments for `command`."""
