"""The default key bindings and `keybindings.json`, which uses the TypeScript Pi's action ids and key names."""

import re
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit.filters import FilterOrBool
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.key_binding.bindings.named_commands import get_by_name
from prompt_toolkit.keys import ALL_KEYS, KEY_ALIASES

from pi.frontends.terminal.input_parser import SHIFT_ENTER
from pi.utils.config_files import convert_data, read_config_file
from pi.utils.errors import PiError, format_suggestion

ACTIONS = {
    "tui.input.submit": ("enter", "Submit; during a run, queue as a steering message"),
    "tui.input.newLine": ("shift+enter ctrl+j", "New line"),
    "tui.input.tab": ("tab", "Complete"),
    "app.message.followUp": ("alt+enter", "Submit; during a run, queue as a follow-up"),
    "app.message.dequeue": ("alt+up", "Restore queued messages to the editor"),
    "app.message.copy": ("ctrl+x", "Copy the last reply"),
    "app.interrupt": ("escape", "Abort; twice in an empty editor, open the tree"),
    "app.clear": ("ctrl+c", "Clear the editor; twice, exit"),
    "app.exit": ("ctrl+d", "Exit, in an empty editor"),
    "app.suspend": ("ctrl+z", "Suspend"),
    "app.editor.external": ("ctrl+g", "Open the text in an external editor"),
    "app.clipboard.pasteImage": ("ctrl+v", "Paste an image"),
    "app.model.select": ("ctrl+l", "Select a model"),
    "app.model.cycleForward": ("ctrl+p", "Next model"),
    "app.model.cycleBackward": ("alt+p", "Previous model"),
    "app.thinking.cycle": ("shift+tab", "Next thinking level"),
    "app.thinking.toggle": ("ctrl+t", "Collapse or expand thinking"),
    "app.tools.expand": ("ctrl+o", "Collapse or expand tool output"),
    "app.session.new": ("", "New session"),
    "app.session.tree": ("", "Open the tree"),
    "app.session.fork": ("", "Fork"),
    "app.session.resume": ("", "Select a session"),
    "app.models.save": ("ctrl+s", "In a picker: also save the selection as the default"),
    "app.tree.editLabel": ("ctrl+r", "In the tree: label an entry"),
    "tui.editor.cursorUp": ("up", "Cursor up; in the first row, previous history entry"),
    "tui.editor.cursorDown": ("down", "Cursor down; in the last row, next history entry"),
    "tui.select.up": ("up", "In a list: up"),
    "tui.select.down": ("down", "In a list: down"),
    "tui.select.pageUp": ("pageUp", "In a list: page up"),
    "tui.select.pageDown": ("pageDown", "In a list: page down"),
    "tui.select.confirm": ("enter", "In a dialog: accept"),
    "tui.select.cancel": ("escape ctrl+c", "In a dialog: cancel"),
}
"""The default keys, separated by spaces, and the description of each action, by action id."""

_READLINE_COMMANDS = {
    "cursorLeft": "backward-char",
    "cursorRight": "forward-char",
    "cursorWordLeft": "backward-word",
    "cursorWordRight": "forward-word",
    "cursorLineStart": "beginning-of-line",
    "cursorLineEnd": "end-of-line",
    "deleteCharBackward": "backward-delete-char",
    "deleteCharForward": "delete-char",
    "deleteWordBackward": "backward-kill-word",
    "deleteWordForward": "kill-word",
    "deleteToLineStart": "unix-line-discard",
    "deleteToLineEnd": "kill-line",
    "historyPrevious": "previous-history",
    "historyNext": "next-history",
    "yank": "yank",
    "yankPop": "yank-pop",
    "undo": "undo",
}
"""The Readline command of each `tui.editor.*` action. The user's keys are added to its default keys."""

_TYPESCRIPT_ONLY_ACTIONS = re.compile(
    r"tui\.(altScreen\.|editor\.(jump|page)|input\.copy)|app\.(thinking\.save|tree\.(filter|fold|unfold|toggle)"
    r"|session\.(toggle|rename|delete)|models\.(enable|clear|toggle|reorder))"
)
"""Actions that only the TypeScript Pi implements. It reads the same file, so they are ignored without a warning."""
_KEY_NAME_OVERRIDES = {"s-enter": SHIFT_ENTER.value, "esc": "escape", "return": "enter", "space": " ", "c--": "c-_"}


class Keymap:
    """The keys of each action, which are initially the defaults."""

    def __init__(self) -> None:
        self._keys_by_action = {action: keys.split() for action, (keys, _) in ACTIONS.items()}

    def load_file(self, path: Path, warn: Callable[[str], None]) -> None:
        """Apply the bindings in `path`. An entry with an invalid action or key is skipped and reported to `warn`."""
        action_ids = [*ACTIONS, *(f"tui.editor.{name}" for name in _READLINE_COMMANDS)]
        actions_by_lowercase_id = {action.lower(): action for action in action_ids}
        try:
            user_bindings = convert_data(read_config_file(path), dict[str, str | list[str]], source=path)
        except PiError as error:
            warn(str(error))
            return
        for name, value in user_bindings.items():
            if _TYPESCRIPT_ONLY_ACTIONS.match(name):
                continue
            keys = [value] if isinstance(value, str) else value
            action = actions_by_lowercase_id.get(name.strip().lower())
            if action is None:
                warn(f"{path}: unknown action {name}.{format_suggestion(name, action_ids)}")
            elif invalid_keys := [key for key in keys if _parse_key(key) is None]:
                warn(f"{path}: invalid key {invalid_keys[0]!r} for {name}: a terminal cannot send it.")
            else:
                self._keys_by_action[action] = keys

    def get_key_label(self, action: str) -> str:
        """Return the first key of `action` for display in a hint, or an empty string if it has none."""
        return next(iter(self._keys_by_action[action]), "").replace("escape", "esc")

    def get_help_rows(self) -> list[tuple[str, str]]:
        """Return the keys and the description of each action that has a key."""
        return [
            (", ".join(self._keys_by_action[action]), description)
            for action, (_, description) in ACTIONS.items()
            if self._keys_by_action[action]
        ]

    def bind_action(
        self, bindings: KeyBindings, action: str, handler: Callable[[], object], condition: FilterOrBool = True
    ) -> None:
        """Add the keys of `action` to `bindings`, so that they call `handler` while `condition` is true."""

        def handle_key(event: KeyPressEvent) -> None:
            handler()

        for key in self._keys_by_action[action]:
            bindings.add(*_parse_key(key) or (), filter=condition)(handle_key)

    def bind_editing_commands(self, bindings: KeyBindings) -> None:
        """Add the user's keys for `_READLINE_COMMANDS` to `bindings`."""
        for name, command in _READLINE_COMMANDS.items():
            for key in self._keys_by_action.get(f"tui.editor.{name}", ()):
                bindings.add(*_parse_key(key) or ())(get_by_name(command))


def _parse_key(key: str) -> tuple[str, ...] | None:
    """Convert a `key` such as `ctrl+alt+x` to a prompt_toolkit key sequence. Return `None` if it is invalid."""
    *modifiers, name = key.replace(" ", "").lower().split("+")
    if not set(modifiers) <= {"ctrl", "shift", "alt"}:
        return None
    if len(name) == 1 and "shift" in modifiers and "ctrl" not in modifiers:
        name = name.upper()
    else:
        if "shift" in modifiers:
            name = f"s-{name}"
        if "ctrl" in modifiers:
            name = f"c-{name}"
        name = _KEY_NAME_OVERRIDES.get(name, name)
    if len(name) != 1 and name not in ALL_KEYS and name not in KEY_ALIASES:
        return None
    return ("escape", name) if "alt" in modifiers else (name,)
