"""Slash commands: their declaration and their execution."""

import re
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pi.hooks.dispatcher import Hooks
from pi.hooks.validation import await_if_needed, is_plugin_failure
from pi.host.context import Context
from pi.types.plugins import PluginError, PluginItem
from pi.utils.errors import PiError


class Command(Struct, frozen=True):
    """The slash command `/name arguments`, returned from `pi_commands`."""

    name: str
    """The name without the slash."""
    description: str
    """The description in the command list."""
    run: Callable[[str, Context], Awaitable[str | None] | str | None]
    """Takes the argument text and the context. If it returns text, that is sent as the user's prompt."""
    argument_hint: str = ""
    """A usage hint, such as `[name]`."""
    source: Literal["extension", "prompt", "skill"] = "extension"
    """The source of the command's definition."""
    path: Path | None = None
    """The file of a prompt template or skill."""
    hidden: bool = False
    """Whether it is omitted from lists. It still runs when typed."""
    complete: Callable[[str, Context], Awaitable[Iterable[str]] | Iterable[str]] | None = None
    """Takes the arguments typed so far and returns completion candidates, which the editor filters and ranks."""
    override: bool = False
    """Whether it replaces another plugin's command of the same name."""


class CommandRegistry:
    """Collects a session's commands on first use, and runs them."""

    def __init__(self, hooks: Hooks, get_context: Callable[[str], Context]) -> None:
        self._hooks = hooks
        self._get_context = get_context
        self._commands: dict[str, PluginItem[Command]] | None = None

    async def get_commands(self) -> dict[str, PluginItem[Command]]:
        if self._commands is None:
            commands = await self._hooks.collect_named("pi_commands", Command)
            self._commands = {command.item.name: command for command in commands}
        return self._commands

    def invalidate(self) -> None:
        self._commands = None

    async def expand_command(self, text: str) -> str | None:
        """Run the command that `text` names, and return its prompt or `None`. Any other text is returned unchanged."""
        match = re.match(r"/(\S+)\s*(.*)", text, re.DOTALL)
        if match is None:
            return text
        name, arguments = match.groups()
        commands = await self.get_commands()
        if name not in commands:  # such as an absolute path
            return text
        plugin, command = commands[name]
        try:
            result = await await_if_needed(command.run(arguments.rstrip(), self._get_context(plugin)))
        except BaseException as error:
            if isinstance(error, PiError) or not is_plugin_failure(error):
                raise
            raise PluginError(plugin, f"/{name}", error) from error
        return result if isinstance(result, str) else None
