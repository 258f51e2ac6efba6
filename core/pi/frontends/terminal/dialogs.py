"""Modal dialogs, which replace the editor while they are open."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import BufferControl, ConditionalContainer, HSplit, Window
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor, PasswordProcessor

from pi.frontends.terminal import message_rendering
from pi.frontends.terminal.keybindings import Keymap
from pi.frontends.terminal.screen import Screen, create_lines_window
from pi.frontends.terminal.select_list import Option, SelectList
from pi.frontends.terminal.theme import collapse_whitespace, sanitize_text, wrap_text
from pi.frontends.terminal.transcript import Transcript

INPUT_IDLE_SECONDS = 0.6
MAX_LIST_ROWS = 12
MIN_LIST_ROWS = 5
FIXED_ROWS = 3
"""One row each for the text field, the option count and the key hints."""
FOOTER_ROWS = 4
SMALL_SCREEN_ROWS = 16
SEARCH_HINT = "type to search"


class Dialog(NamedTuple):
    """The content and input mode of one dialog."""

    title: str
    body: Sequence[str] = ()
    """Styled lines."""
    select_list: SelectList[Any] | None = None
    """The options. If `None`, the result is the content of the text field."""
    initial_text: str = ""
    placeholder: str = ""
    is_secret: bool = False
    is_multiline: bool = False
    extra_actions: Mapping[str, str] = {}
    """The hint label of each additional action that accepts the dialog, by action id."""
    is_consent: bool = False
    """Whether the result grants a permission, in which case unrelated typing must not select an option."""


class DialogResult(NamedTuple):
    """The selected value or entered text, and the id of the action that accepted it."""

    value: Any
    action: str = "tui.select.confirm"


class DialogManager:
    """Shows one dialog at a time.

    A consent dialog, or one that the user did not initiate, gets the focus only after `INPUT_IDLE_SECONDS` without a
    key press. Until then, keys go to the editor.
    """

    def __init__(
        self, screen: Screen, transcript: Transcript, editor_window: Window, has_draft: Callable[[], bool]
    ) -> None:
        self._screen = screen
        self._transcript = transcript
        self._editor_window = editor_window
        self._has_draft = has_draft
        self._lock = asyncio.Lock()
        self._dialog: Dialog | None = None
        self._heading_rows: list[str] = []
        self._is_heading_in_transcript = False
        self._result_future: asyncio.Future[DialogResult | None] | None = None
        self._last_key_time = 0.0
        self.has_focus = False
        self.is_closed = False
        self._buffer = Buffer(multiline=Condition(lambda: bool(self._dialog and self._dialog.is_multiline)))
        self._buffer.on_text_changed += self._filter_options
        password_processor = ConditionalProcessor(
            PasswordProcessor(), Condition(lambda: bool(self._dialog and self._dialog.is_secret))
        )
        self._control = BufferControl(self._buffer, [password_processor, AfterInput(self._render_placeholder)])
        self._input_window = Window(
            self._control, wrap_lines=True, dont_extend_height=True, get_line_prefix=lambda *_: "  "
        )
        self.container = HSplit(
            [
                create_lines_window(lambda: self._heading_rows if self._dialog else [], screen),
                ConditionalContainer(self._input_window, Condition(lambda: self.has_focus)),
                create_lines_window(self._render_options_and_hints, screen),
            ]
        )
        screen.app.key_processor.before_key_press += self._record_key_press
        self.bind_keys(Keymap())

    @property
    def is_open(self) -> bool:
        return self._dialog is not None

    @property
    def is_footer_hidden(self) -> bool:
        return self.is_open and self._screen.rows < SMALL_SCREEN_ROWS

    @property
    def unused_row_count(self) -> int:
        """The number of screen rows that the open dialog and the footer do not occupy."""
        return max(0, self._max_height - len(self._heading_rows) - 1 - len(self._render_options_and_hints()))

    @property
    def _max_height(self) -> int:
        if self._screen.rows < SMALL_SCREEN_ROWS:
            return self._screen.rows
        return self._screen.rows - FOOTER_ROWS

    async def run_dialog(self, dialog: Dialog, *, is_user_initiated: bool) -> DialogResult | None:
        """Show `dialog` after all earlier ones have closed. Return its result, or `None` if it is cancelled."""
        async with self._lock:
            if self.is_closed:
                return None
            result_future = self._result_future = asyncio.Future[DialogResult | None]()
            self._buffer.reset(Document(dialog.initial_text))
            self._is_heading_in_transcript = False
            self._lay_out_heading(dialog)
            await self._transcript.wait_until_rendered()
            self._dialog = dialog
            self._screen.request_redraw()
            try:
                if dialog.is_consent or not is_user_initiated:
                    await self._wait_for_idle_input(result_future)
                if dialog.is_consent and dialog.select_list and self._has_draft():
                    dialog.select_list.selected_index = None  # the next Enter may be intended for the draft
                self._set_focus(True)
                return await result_future
            finally:
                self._dialog = None
                self._buffer.reset()
                self._set_focus(False)

    async def pick_option[T](
        self, title: str, options: Sequence[Option[T]], selected_index: int = 0, extra_actions: Mapping[str, str] = {}
    ) -> DialogResult | None:
        """Run a user-initiated dialog with a searchable list of `options`."""
        select_list = SelectList(options, selected_index)
        dialog = Dialog(title, select_list=select_list, placeholder=SEARCH_HINT, extra_actions=extra_actions)
        return await self.run_dialog(dialog, is_user_initiated=True)

    def close(self) -> None:
        """Cancel the open dialog and all later ones."""
        self.is_closed = True
        self._set_result(None)

    def handle_resize(self) -> None:
        if self._dialog:
            self._lay_out_heading(self._dialog)

    def _lay_out_heading(self, dialog: Dialog) -> None:
        """Wrap the title and body into the rows that the options leave, or print them to the transcript if too long."""
        theme = self._transcript.render_options.theme
        first_line, *other_lines = dialog.title.split("\n")
        title_line = theme.style_text("warning" if dialog.is_consent else "accent", first_line, bold=True)
        lines = [title_line, *map(sanitize_text, other_lines), *dialog.body]
        option_row_count = min(MIN_LIST_ROWS, len(dialog.select_list.matching_options)) if dialog.select_list else 0
        max_row_count = max(1, self._max_height - option_row_count - FIXED_ROWS - 1)
        rows = [row for line in lines[: max_row_count + 1] for row in wrap_text(line, self._screen.columns - 2)]
        if len(rows) > max_row_count:
            if not self._is_heading_in_transcript:
                self._transcript.add_item(partial(message_rendering.render_styled_lines, lines))
            self._is_heading_in_transcript = True
            rows = [title_line, theme.style_text("muted", "(in full above)")][:max_row_count]
        self._heading_rows = ["", *(f"  {row}" for row in rows)]

    async def _wait_for_idle_input(self, result_future: asyncio.Future[DialogResult | None]) -> None:
        loop = asyncio.get_running_loop()
        self._last_key_time = loop.time()
        while not result_future.done():
            remaining_seconds = self._last_key_time + INPUT_IDLE_SECONDS - loop.time()
            if remaining_seconds <= 0:
                return
            await asyncio.wait([result_future], timeout=remaining_seconds)

    def _record_key_press(self, _: object) -> None:
        self._last_key_time = asyncio.get_running_loop().time()

    def _set_focus(self, has_focus: bool) -> None:
        self.has_focus = has_focus
        self._screen.app.layout.focus(self._input_window if has_focus else self._editor_window)
        self._screen.request_redraw()

    # Key handling

    def bind_keys(self, keymap: Keymap) -> None:
        """Replace the key bindings of the dialogs with those of `keymap`."""
        self.keymap = keymap
        bindings = self._control.key_bindings = KeyBindings()
        bind_action = partial(keymap.bind_action, bindings)
        has_options = Condition(lambda: bool(self._dialog and self._dialog.select_list))
        keymap.bind_editing_commands(bindings)
        for action, step in {"up": -1, "down": 1, "pageUp": -MAX_LIST_ROWS, "pageDown": MAX_LIST_ROWS}.items():
            bind_action(f"tui.select.{action}", partial(self._move_selection, step), has_options)
        for action in ("app.models.save", "app.tree.editLabel", "tui.input.tab"):
            is_enabled = Condition(partial(self._has_extra_action, action))
            bind_action(action, partial(self._accept_dialog, action), is_enabled)
        bind_action("tui.input.newLine", self._insert_newline)
        bind_action("tui.select.confirm", partial(self._accept_dialog, "tui.select.confirm"))
        bind_action("tui.select.cancel", partial(self._set_result, None))

    def _has_extra_action(self, action: str) -> bool:
        return self._dialog is not None and action in self._dialog.extra_actions

    def _insert_newline(self) -> None:
        if self._buffer.multiline():
            self._buffer.insert_text("\n")

    def _move_selection(self, step: int) -> None:
        if self._dialog and self._dialog.select_list:
            self._dialog.select_list.move_selection(step)

    def _filter_options(self, _: object) -> None:
        if not (self._dialog and self._dialog.select_list):
            return
        select_list = self._dialog.select_list
        query = self._buffer.text
        select_list.apply_filter(query)
        option = select_list.selected_option
        is_prefix_match = query.strip() and option and option.label.lower().startswith(query.lower())
        if self._dialog.is_consent and not is_prefix_match:
            select_list.selected_index = None

    def _accept_dialog(self, action: str) -> None:
        if not (self._dialog and self._dialog.select_list):
            self._set_result(DialogResult(self._buffer.text, action))
        elif option := self._dialog.select_list.selected_option:
            self._set_result(DialogResult(option.value, action))
        elif action == "tui.input.tab":  # Tab requests another list, so it needs no selection
            self._set_result(DialogResult(None, action))

    def _set_result(self, result: DialogResult | None) -> None:
        if self._result_future and not self._result_future.done():
            self._result_future.set_result(result)
            self._set_focus(False)  # immediately, so that the remaining keys of the same read go to the editor

    # Rendering

    def _render_placeholder(self) -> list[Any]:
        if self._dialog and self._dialog.placeholder and not self._buffer.text:
            return [("dim", sanitize_text(collapse_whitespace(self._dialog.placeholder)))]
        return []

    def _render_options_and_hints(self) -> list[str]:
        dialog = self._dialog
        if dialog is None:
            return []
        theme = self._transcript.render_options.theme
        height = max(1, min(MAX_LIST_ROWS, self._max_height - len(self._heading_rows) - FIXED_ROWS))
        lines = dialog.select_list.render_lines(theme, self._screen.columns, height) if dialog.select_list else []
        if not self.has_focus:
            return ["", *lines, ""]
        labels = {"tui.select.confirm": "accept", "tui.select.cancel": "cancel", **dialog.extra_actions}
        if dialog.is_multiline:
            labels["tui.input.newLine"] = "new line"
        hints = " · ".join(f"{self.keymap.get_key_label(action)} {label}" for action, label in labels.items())
        return [*lines, theme.style_text("muted", f"  {hints}")]
