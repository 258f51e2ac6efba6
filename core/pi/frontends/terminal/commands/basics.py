"""`/hotkeys` and `/quit`."""

from pi.frontends.terminal.controller import TerminalController
from pi.utils.text import format_table

_INPUT_PREFIXES = (
    ("/", "Run a slash command"),
    ("@", "Complete a path"),
    ("!, !!", "Run a shell command; !! excludes it from the model's context"),
)


def request_exit(controller: TerminalController, _: str) -> None:
    controller.request_exit()


def show_key_bindings(controller: TerminalController, _: str) -> None:
    controller.ui.show(format_table([*_INPUT_PREFIXES, *controller.view.dialogs.keymap.get_help_rows()]))
