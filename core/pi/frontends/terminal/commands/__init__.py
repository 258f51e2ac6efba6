"""The built-in plugin that supplies the terminal's slash commands."""

import importlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.theme import TerminalSettings
from pi.hooks.markers import hookimpl
from pi.host.commands import Command
from pi.host.context import Context

_COMMANDS = (
    ("model", "[name]", "Select the model", "models.select_model"),
    ("thinking", "[level]", "Select the thinking level", "models.select_thinking_level"),
    ("new", "", "Start a new session", "sessions.create_session"),
    ("resume", "[id]", "Resume an earlier session", "sessions.resume_session"),
    ("tree", "", "Navigate to an earlier entry or to another branch", "tree.navigate_tree"),
    ("fork", "", "Start a new session from an earlier message", "tree.fork_session"),
    ("clone", "", "Continue in a copy of this session", "tree.clone_session"),
    ("compact", "[instructions]", "Summarise older messages to reduce the context", "sessions.compact_session"),
    ("name", "[text]", "Name this session", "sessions.rename_session"),
    ("session", "", "Show this session's file, tokens and cost", "sessions.show_statistics"),
    ("copy", "", "Copy the last reply", "sessions.copy_last_reply"),
    ("export", "[file]", "Write this session as one HTML file", "sessions.export_session"),
    ("import", "file", "Continue in a copy of a session file", "sessions.import_session"),
    ("settings", "", "Change settings", "settings.edit_setting"),
    ("plugins", "", "Install, remove, enable and disable plugins", "plugins.manage_plugins"),
    ("trust", "", "Set whether this project's configuration and plugins load", "trust.change_trust"),
    ("reload", "", "Reload plugins, skills and settings", "plugins.reload_host"),
    ("hotkeys", "", "Show the key bindings", "basics.show_key_bindings"),
    ("quit", "", "Exit", "basics.request_exit"),
)
"""Name, argument hint, description, and the handler as `module.function`, whose module is imported on first use."""


def _complete_model_name(prefix: str, ctx: Context) -> Iterable[str]:
    return [model.ref for model in ctx.models.catalog.get_usable_models()]


def _complete_thinking_level(prefix: str, ctx: Context) -> Iterable[str]:
    return ctx.session.model.thinking_levels if ctx.session.model else []


class TerminalCommands:
    """A plugin whose commands act on `controller`."""

    def __init__(self, controller: TerminalController) -> None:
        self._controller = controller

    def _call_handler(self, handler_path: str, arguments: str, ctx: Context) -> Any:
        module_name, _, function_name = handler_path.partition(".")
        module = importlib.import_module(f"{__name__}.{module_name}")
        return getattr(module, function_name)(self._controller, arguments)

    @hookimpl(tryfirst=True)
    def pi_commands(self) -> list[Command]:
        completers = {"model": _complete_model_name, "thinking": _complete_thinking_level}
        return [
            Command(name, description, partial(self._call_handler, handler_path), hint, complete=completers.get(name))
            for name, hint, description, handler_path in _COMMANDS
        ]

    @hookimpl
    def pi_settings(self) -> dict[str, type]:
        return {"": TerminalSettings}
