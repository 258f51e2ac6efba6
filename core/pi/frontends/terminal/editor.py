"""The prompt editor."""

import asyncio
import contextlib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory, History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Dimension, Window
from prompt_toolkit.layout.processors import TabsProcessor

from pi.frontends.terminal.completion import Completer, Completion
from pi.frontends.terminal.keybindings import Keymap
from pi.frontends.terminal.screen import Screen
from pi.frontends.terminal.select_list import SelectList
from pi.frontends.terminal.theme import get_display_width
from pi.utils.text import replace_surrogates

MAX_INLINE_PASTE_LINES = 10
MAX_INLINE_PASTE_CHARACTERS = 1000
MAX_HISTORY_ENTRIES = 1000
MAX_HISTORY_ENTRY_CHARACTERS = 20_000
_PASTE_MARKER = re.compile(r"\[paste #\d+: [\d,]+ \w+\]")


class _PromptHistory(History):
    """An in-memory history that, if `path` is set, also stores each entry there after applying `mask_secrets`."""

    def __init__(self, path: Path | None = None, mask_secrets: Callable[[str], str] = str) -> None:
        super().__init__()
        self._path = path
        self._mask_secrets = mask_secrets

    def load_history_strings(self) -> Iterable[str]:
        if self._path:
            with contextlib.suppress(OSError):
                return list(FileHistory(self._path).load_history_strings())[:MAX_HISTORY_ENTRIES]
        return []

    def store_string(self, string: str) -> None:
        if self._path and len(string) <= MAX_HISTORY_ENTRY_CHARACTERS:
            with contextlib.suppress(OSError):  # a full disk is reported when the session file is written
                self._path.touch(0o600)
                FileHistory(self._path).store_string(replace_surrogates(self._mask_secrets(string)))


class Editor:
    """A multi-line text field with a history, a completion menu, and markers that stand for large pastes."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._pastes_by_marker: dict[str, str] = {}
        self._completion_task: asyncio.Task[None] | None = None
        self._completion: Completion | None = None
        self.completer: Completer | None = None
        self.menu: SelectList[str] | None = None
        self.buffer = Buffer(history=_PromptHistory(), on_text_changed=self._handle_text_change)
        self._control = BufferControl(self.buffer, [TabsProcessor(char1=" ", char2=" ")])
        self.window = Window(
            self._control,
            wrap_lines=True,
            dont_extend_height=True,
            height=lambda: Dimension(min=1, max=max(1, screen.rows // 2)),
            get_line_prefix=lambda line_index, wrap_count: "  " if line_index or wrap_count else [("bold", "› ")],
        )

    # Text

    @property
    def text(self) -> str:
        """The content of the buffer, with paste markers expanded."""
        return _PASTE_MARKER.sub(lambda match: self._pastes_by_marker.get(match[0], match[0]), self.buffer.text)

    @text.setter
    def text(self, text: str) -> None:
        self.buffer.document = Document(text)
        self.close_menu()

    def prepend_text(self, text: str) -> None:
        """Insert `text` before the current content, separated from it by an empty line."""
        self.text = "\n\n".join(filter(None, (text, self.buffer.text)))

    def pop_text(self) -> str:
        """Clear the editor, add its text to the history, and return that text."""
        text = self.text
        if text.strip() and self.buffer.history.get_strings()[-1:] != [text]:
            self.buffer.history.append_string(text)
        self.buffer.reset()
        self.close_menu()
        return text

    def set_history_file(self, path: Path | None, mask_secrets: Callable[[str], str]) -> None:
        self.buffer.history = _PromptHistory(path, mask_secrets)
        self.buffer.reset(self.buffer.document)

    def _handle_paste(self, event: KeyPressEvent) -> None:
        text = re.sub("\r\n?", "\n", event.data)
        line_count = len(text.splitlines())
        if line_count > MAX_INLINE_PASTE_LINES:
            size = f"{line_count:,} lines"
        elif len(text) > MAX_INLINE_PASTE_CHARACTERS:
            size = f"{len(text):,} characters"
        else:
            self.buffer.insert_text(text)
            return
        marker = f"[paste #{len(self._pastes_by_marker) + 1}: {size}]"
        self._pastes_by_marker[marker] = text
        self.buffer.insert_text(marker)

    def _get_marker_before_cursor(self) -> str:
        return next(filter(self.buffer.document.text_before_cursor.endswith, self._pastes_by_marker), "")

    def _delete_paste_marker(self, _: KeyPressEvent) -> None:
        self.buffer.delete_before_cursor(len(self._get_marker_before_cursor()))

    def _move_cursor_vertically(self, step: int) -> None:
        """Move by `step` screen rows, of which a wrapped line has several. Past either end, move in the history."""
        document = self.buffer.document
        width = max(1, self._screen.columns - 2)
        cell_offsets = list(accumulate(map(get_display_width, document.current_line), initial=0))
        target_offset = cell_offsets[document.cursor_position_col] + step * width
        if 0 <= target_offset // width <= cell_offsets[-1] // width:
            target_column = bisect_right(cell_offsets, target_offset) - 1
            self.buffer.cursor_position += target_column - document.cursor_position_col
        elif step < 0:
            self.buffer.auto_up()
        else:
            self.buffer.auto_down()

    # Completion

    def _handle_text_change(self, _: object) -> None:
        is_history_entry = self.buffer.working_index < len(self.buffer._working_lines) - 1  # noqa: SLF001
        self.close_menu()
        if not is_history_entry:  # a menu would capture the arrow keys during history navigation
            self._start_completion(is_explicit=False)

    def _start_completion(self, *, is_explicit: bool) -> None:
        self._completion_task = asyncio.create_task(self._open_menu(is_explicit))

    async def _open_menu(self, is_explicit: bool) -> None:
        if self.completer is None:
            return
        if completion := await self.completer.complete_text(self.buffer.document.text_before_cursor, is_explicit):
            self._completion = completion
            self.menu = SelectList(completion.options)
            if is_explicit and len(completion.options) == 1:
                self._accept_completion()
            self._screen.request_redraw()

    def close_menu(self) -> None:
        if self._completion_task:
            self._completion_task.cancel()
        self.menu = None

    def _move_selection(self, step: int) -> None:
        if self.menu:
            self.menu.move_selection(step)

    def _handle_tab(self) -> None:
        if self.menu:
            self._accept_completion()
        else:
            self._start_completion(is_explicit=True)

    def _accept_completion(self) -> bool:
        """Insert the selected option. Return whether that changed the text, ignoring trailing whitespace."""
        option = self.menu and self.menu.selected_option
        completion = self._completion
        document = self.buffer.document
        if not (option and completion and document.text_before_cursor == completion.text_before_cursor):
            return False
        completed_text = completion.text_before_cursor[: completion.start_index] + option.value
        self.buffer.document = Document(completed_text + document.text_after_cursor, len(completed_text))
        return completed_text.rstrip() != completion.text_before_cursor.rstrip()

    def prepare_submission(self) -> bool:
        """Accept a completion, or replace a trailing backslash with a newline. Return whether to submit the text."""
        completion = self._completion
        if self.menu and completion:
            should_accept = completion.enter_accepts_first or self.menu.selected_index != 0
            if should_accept and self._accept_completion() and not completion.enter_submits:
                return False
        document = self.buffer.document
        if document.text_before_cursor.endswith("\\") and document.is_cursor_at_the_end_of_line:
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
            return False
        return True

    def bind_keys(self, keymap: Keymap, bindings: KeyBindings) -> None:
        """Add the editor's actions to `bindings`, and activate them. A later binding overrides an earlier one."""
        self._control.key_bindings = bindings
        is_menu_open = Condition(lambda: self.menu is not None)
        is_after_marker = Condition(lambda: bool(self._get_marker_before_cursor()))
        bindings.add(Keys.BracketedPaste)(self._handle_paste)
        # A partially deleted marker would be submitted as literal text.
        bindings.add(Keys.Backspace, filter=is_after_marker)(self._delete_paste_marker)
        keymap.bind_editing_commands(bindings)
        keymap.bind_action(bindings, "tui.editor.cursorUp", lambda: self._move_cursor_vertically(-1))
        keymap.bind_action(bindings, "tui.editor.cursorDown", lambda: self._move_cursor_vertically(1))
        keymap.bind_action(bindings, "tui.input.newLine", lambda: self.buffer.insert_text("\n"))
        keymap.bind_action(bindings, "tui.input.tab", self._handle_tab)
        keymap.bind_action(bindings, "tui.select.up", lambda: self._move_selection(-1), is_menu_open)
        keymap.bind_action(bindings, "tui.select.down", lambda: self._move_selection(1), is_menu_open)
        keymap.bind_action(bindings, "app.interrupt", self.close_menu, is_menu_open)
