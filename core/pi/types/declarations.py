"""Command-line flags, renderers and prompt input, as plugins return them from hooks."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from pi.types.messages import CustomMessage, Image, Origin, ToolResultMessage
from pi.utils.errors import PiError


class Flag(Struct, frozen=True):
    """A command-line flag, returned from `pi_flags`. Its value is in `ctx.flags`.

    Raises:
        PiError: If `name` is invalid.
    """

    name: str
    """The name without the leading `--`."""
    help: str = ""
    """The description in `pi --help`."""
    default: bool | str | None = False
    """The value when the flag is absent. A `bool` makes it a switch; otherwise it takes a value."""
    override: bool = False
    """Whether it replaces another plugin's flag of the same name."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w-]*", self.name):
            raise PiError(f"Invalid flag name {self.name!r}: expected letters, digits and '-', without leading dashes.")


class Renderer(Struct, frozen=True):
    """Displays a tool's results or a plugin's messages in the terminal. Returned from `pi_renderers`."""

    name: str
    """The name of the tool, or the `custom_type` of the messages."""
    render: Callable[[ToolResultMessage | CustomMessage, bool], object]
    """Takes the message and whether the user expanded it. Returns text or a rich renderable."""
    override: bool = False
    """Whether it replaces another plugin's renderer of the same name."""


class Input(Struct, frozen=True):
    """A prompt as it passes through `pi_input`."""

    text: str
    """The prompt, after command expansion and with the content of attached files."""
    images: Sequence[Image] = ()
    """The attached images."""
    origin: Origin = "user"
    """Who sent the prompt. A plugin cannot change this."""
    handled: bool = False
    """Set it to keep the prompt from reaching the model."""
