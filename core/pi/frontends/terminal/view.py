"""The layout of the terminal's components."""

import asyncio
from collections.abc import Callable
from typing import BinaryIO

from prompt_toolkit.filters import Condition
from prompt_toolkit.layout import ConditionalContainer, HSplit, Window

from pi.frontends.terminal.dialogs import DialogManager
from pi.frontends.terminal.editor import Editor
from pi.frontends.terminal.footer import SPINNER_INTERVAL_SECONDS
from pi.frontends.terminal.message_rendering import RenderOptions
from pi.frontends.terminal.screen import Screen, create_lines_window
from pi.frontends.terminal.theme import Theme, sanitize_text
from pi.frontends.terminal.transcript import Transcript
from pi.frontends.terminal.ui import TerminalUI

MAX_MENU_ROWS = 8
MAX_WIDGET_ROWS = 12


class View:
    """Creates the components, and stacks them: live transcript rows, activity, widgets, dialog, editor, footer."""

    def __init__(self, output: BinaryIO) -> None:
        screen = self.screen = Screen(output)
        self.transcript = Transcript(screen, RenderOptions(Theme()))
        self.editor = Editor(screen)
        self.dialogs = DialogManager(screen, self.transcript, self.editor.window, lambda: bool(self.editor.buffer.text))
        self.ui = TerminalUI(screen, self.transcript, self.editor, self.dialogs)
        self.render_activity: Callable[[], list[str]] = list
        self.render_footer: Callable[[], list[str]] = list
        self._spinner_timer: asyncio.TimerHandle | None = None
        screen.on_resize = self._handle_resize
        editor_container = HSplit([create_lines_window(lambda: [""], screen), self.editor.window])
        containers = [
            create_lines_window(self._render_above_editor, screen),
            self.dialogs.container,
            ConditionalContainer(editor_container, Condition(lambda: not self.dialogs.has_focus)),
            create_lines_window(self._render_below_editor, screen),
            Window(),
        ]
        screen.set_layout(HSplit(containers), self.editor.window)

    @property
    def theme(self) -> Theme:
        return self.transcript.render_options.theme

    def schedule_spinner_frame(self) -> None:
        """Request one redraw after `SPINNER_INTERVAL_SECONDS`. It does not repeat, so no timer runs while idle."""
        if self._spinner_timer:
            self._spinner_timer.cancel()
        loop = asyncio.get_running_loop()
        self._spinner_timer = loop.call_later(SPINNER_INTERVAL_SECONDS, self.screen.request_redraw)

    def _handle_resize(self) -> None:
        self.transcript.handle_resize()
        self.dialogs.handle_resize()

    def _render_above_editor(self) -> list[str]:
        widget_rows = []
        for widget_text in self.ui.get_element_texts("widget"):
            widget_rows += sanitize_text(widget_text).split("\n")[:MAX_WIDGET_ROWS]
        if widget_rows:
            widget_rows = ["", *widget_rows][: self.screen.rows // 2]
        activity_rows = self.render_activity()  # also during a dialog, because it updates the elapsed time
        if self.dialogs.is_open:  # the dialog has priority for the available rows
            return widget_rows[: self.dialogs.unused_row_count]
        max_live_rows = self.screen.rows - len(widget_rows) - len(activity_rows) - 7
        live_rows = self.transcript.live_rows[-max_live_rows:] if max_live_rows > 0 else []
        return [*live_rows, *activity_rows, *widget_rows]

    def _render_below_editor(self) -> list[str]:
        if self.dialogs.is_footer_hidden:
            return []
        separator = self.theme.style_text("muted", "─" * (self.screen.columns - 1))
        if self.editor.menu and not self.dialogs.is_open:
            height = max(1, min(MAX_MENU_ROWS, self.screen.rows - 5))
            return [separator, *self.editor.menu.render_lines(self.theme, self.screen.columns, height)]
        return [separator, *self.render_footer()]
