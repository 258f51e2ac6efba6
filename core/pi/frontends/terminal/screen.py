"""Low-level terminal access: the prompt_toolkit application, terminal modes and the standard streams."""

import asyncio
import contextlib
import io
import os
import sys
import termios
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import BinaryIO

from prompt_toolkit.application import Application, application, in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, fragment_list_to_text
from prompt_toolkit.key_binding import merge_key_bindings
from prompt_toolkit.key_binding.bindings import basic, emacs
from prompt_toolkit.layout import Container, Layout, UIContent, UIControl, Window
from prompt_toolkit.layout.screen import Screen as Frame
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from pi.frontends.stdio import write_all
from pi.frontends.terminal.input_parser import TerminalInput
from pi.frontends.terminal.theme import collapse_whitespace, sanitize_text, truncate_line
from pi.utils.errors import describe_error

ESCAPE_TIMEOUT_SECONDS = 0.03
"""How long to wait after an Esc byte for the remainder of an escape sequence."""
_ERASE_DOWN = "\x1b[K\x1b[C\x1b[J\r"
"""Erases from column 0 down. It takes two steps, because tmux saves the screen to its scrollback on a full erase."""
_RESET_MODES = "\x1b[?2004l\x1b[>4;0m\x1b[0m"

# `Application` has no option to omit the hundreds of Vi bindings, which slow down start-up and the first key press.
vars(application)["load_key_bindings"] = lambda: merge_key_bindings(
    [basic.load_basic_bindings(), emacs.load_emacs_bindings(), emacs.load_emacs_shift_selection_bindings()]
)


class _FrameOutput(Vt100_Output):
    """Writes each frame to `stream` as one synchronized update, which prevents flicker."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(io.StringIO(), self._query_size, os.environ.get("TERM"), enable_cpr=False)
        self.stream = stream
        self.is_flush_deferred = False

    def _query_size(self) -> Size:
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(self.stream.fileno())
            return Size(rows or 24, columns or 80)
        return Size(24, 80)

    def flush(self) -> None:
        if self._buffer and not self.is_flush_deferred:
            data = "".join(self._buffer)
            self._buffer = []
            with contextlib.suppress(OSError):  # the terminal has closed, and SIGHUP follows
                write_all(self.stream, f"\x1b[?2026h{data}\x1b[?2026l".encode(errors="replace"))

    def erase_down(self) -> None:
        self.write_raw(_ERASE_DOWN)

    def enable_bracketed_paste(self) -> None:
        self.write_raw("\x1b[?2004h\x1b[>4;1m")  # also enables modifyOtherKeys, to distinguish Shift+Enter from Enter

    def disable_bracketed_paste(self) -> None:
        self.write_raw(_RESET_MODES)


class Screen:
    """Runs an application in the bottom rows of the terminal, and prints lines above it."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = _FrameOutput(output)
        self._pending_output: list[str] = []
        self._last_frame: Frame | None = None
        self._cursor_row: int | None = None
        self.rows, self.columns = self._output.get_size()
        self.on_resize: Callable[[], None] = lambda: None
        self.app: Application[None] = Application(
            input=TerminalInput(sys.stdin),
            output=self._output,
            erase_when_done=True,
            color_depth=ColorDepth.DEPTH_24_BIT if os.environ.get("COLORTERM") else ColorDepth.DEPTH_8_BIT,
            terminal_size_polling_interval=None,
            include_default_pygments_style=False,
            max_render_postpone_time=0.005,
            before_render=self._begin_frame,
            after_render=self._end_frame,
        )
        self.app.ttimeoutlen = self.app.timeoutlen = ESCAPE_TIMEOUT_SECONDS

    def set_layout(self, container: Container, focused_window: Window) -> None:
        self.app.layout = Layout(container, focused_window)

    def request_redraw(self) -> None:
        self.app.invalidate()

    def print_lines(self, lines: list[str], *, erase_row_count: int = 0) -> None:
        """Erase the last `erase_row_count` printed rows, then print the styled `lines` above the application."""
        if erase_row_count:
            self._pending_output.append(f"\x1b[{min(erase_row_count, self.rows)}A{_ERASE_DOWN}")
        self._pending_output += [f"{line}\r\n" for line in lines]
        self.request_redraw()

    def write_raw(self, sequence: str) -> None:
        self._output.write_raw(sequence)
        self._output.flush()

    def set_title(self, text: str) -> None:
        self.write_raw(f"\x1b]0;{sanitize_text(collapse_whitespace(text))}\x07")

    def _begin_frame(self, _: object) -> None:
        self._output.is_flush_deferred = True
        size = self._output.get_size()
        if size != (self.rows, self.columns):
            if _has_reflow_support() and (added_row_count := self._count_reflowed_rows(size.columns)):
                self.app.renderer.erase()
                self._output.write_raw(f"\x1b[{added_row_count}A{_ERASE_DOWN}")
            self.rows, self.columns = size
            self.on_resize()
        if self._pending_output:
            self.app.renderer.erase()
            self._output.write_raw("".join(self._pending_output))
            self._pending_output.clear()
            self._cursor_row = None

    def _count_reflowed_rows(self, width: int) -> int:
        """Return the number of rows that reflowing the last frame to `width` adds above the cursor."""
        frame = self._last_frame
        if not frame:
            return 0
        cursor = frame.get_cursor_position(self.app.layout.current_window)
        row_count = cursor.x // width
        for row_index in range(cursor.y):
            cells = frame.data_buffer[row_index]
            last_column = max((column for column, cell in cells.items() if cell.char != " "), default=0)
            row_count += last_column // width
        return row_count

    def _end_frame(self, _: object) -> None:
        self._last_frame = frame = self.app.renderer.last_rendered_screen
        cursor_row = frame.get_cursor_position(self.app.layout.current_window).y if frame else None
        # tmux reflows a row by the greatest length it has had since it was last erased, so force an erase.
        if self._cursor_row not in (cursor_row, None):
            self._pending_output.append("")
            self.request_redraw()
        self._cursor_row = cursor_row
        self._output.is_flush_deferred = False
        self._output.flush()

    async def run_application(self) -> None:
        """Run the application until the task is cancelled or the terminal closes."""
        sys.setswitchinterval(0.001)  # one key press acquires the GIL several times while the render thread runs
        try:
            with contextlib.suppress(EOFError):
                await self.app.run_async(set_exception_handler=False, handle_sigint=False)
        finally:
            self._output.is_flush_deferred = False
            self.write_raw("".join(self._pending_output))

    @contextlib.asynccontextmanager
    async def release_terminal(self) -> AsyncIterator[BinaryIO]:
        """Suspend the application and restore cooked mode, and yield the terminal's stream for another program."""
        with set_app(self.app):
            async with in_terminal():
                yield self._output.stream


def _has_reflow_support() -> bool:
    """Return whether the terminal reflows its rows on resize. If unknown, return False, so that no text is erased."""
    if os.environ.get("TERM", "").startswith(("tmux", "screen", "alacritty", "foot", "xterm-kitty")):
        return True
    return any(name in os.environ for name in ("TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "WT_SESSION"))


def save_terminal_state(output: BinaryIO) -> Callable[[], None]:
    """Return a function that restores the current terminal modes, for an exit that skips the application's cleanup."""
    attributes = termios.tcgetattr(0)

    def restore_terminal_state() -> None:
        with contextlib.suppress(OSError, termios.error):
            termios.tcsetattr(0, termios.TCSANOW, attributes)
            write_all(output, f"{_RESET_MODES}\x1b[?25h\r\n\x1b[J".encode())

    return restore_terminal_state


class _LinesControl(UIControl):
    """Displays the styled lines from `render_lines`, which is called once per frame, truncated to the width."""

    def __init__(self, render_lines: Callable[[], list[str]], screen: Screen) -> None:
        self._render_lines = render_lines
        self._screen = screen
        self._frame_number = -1
        self._lines: list[str] = []

    @property
    def lines(self) -> list[str]:
        if self._frame_number != self._screen.app.render_counter:
            self._frame_number = self._screen.app.render_counter
            try:
                self._lines = self._render_lines()
            except Exception as error:  # it would recur in every frame and freeze the screen
                self._lines = [sanitize_text(collapse_whitespace(f"Rendering failed: {describe_error(error)}"))]
        return self._lines

    def preferred_height(self, *_: object) -> int:
        return len(self.lines)

    def create_content(self, width: int, height: int) -> UIContent:
        lines = self.lines[-height:] if height else []
        return UIContent(lambda index: _parse_styled_line(lines[index], width), len(lines), show_cursor=False)


def create_lines_window(render_lines: Callable[[], list[str]], screen: Screen) -> Window:
    """Return a window that displays the styled lines from `render_lines`."""
    return Window(_LinesControl(render_lines, screen), dont_extend_height=True)


@lru_cache(1024)
def _parse_styled_line(line: str, width: int) -> StyleAndTextTuples:
    """Convert `line`, truncated to `width`, to prompt_toolkit fragments, merging adjacent ones of equal style."""
    fragments = ANSI(truncate_line(line, width)).__pt_formatted_text__()
    groups = groupby(fragments, key=lambda fragment: fragment[0])
    return [(style, fragment_list_to_text(list(group))) for style, group in groups]


@contextlib.contextmanager
def capture_standard_streams(on_line: Callable[[str], None]) -> Iterator[None]:
    """Pass each line written to stdout or stderr to `on_line`, so that plugins' output cannot corrupt the editor."""
    if not os.isatty(2):
        yield
        return
    loop = asyncio.get_running_loop()
    original_stderr_fd = os.dup(2)
    read_fd, write_fd = os.pipe()

    def forward_lines() -> None:
        with open(read_fd, errors="replace") as pipe:
            while line := pipe.readline(2**16):
                loop.call_soon_threadsafe(on_line, line.rstrip("\n"))

    threading.Thread(target=forward_lines, daemon=True).start()
    _redirect_standard_streams(write_fd)
    try:
        yield
    finally:
        _redirect_standard_streams(original_stderr_fd)


def _redirect_standard_streams(fd: int) -> None:
    """Duplicate `fd` onto stdout and stderr, and close it."""
    sys.stderr.flush()
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    os.close(fd)
