"""Runs `pi` in a pseudo-terminal and emulates its screen."""

import errno
import os
import select
import subprocess
import sys
import termios
import time

import pyte

ENTER = "\r"
ESCAPE = "\x1b"
TAB = "\t"
UP = "\x1b[A"
DOWN = "\x1b[B"
BACKSPACE = "\x7f"

# `forkpty()` and `preexec_fn` run Python code after a fork, which can deadlock in a multi-threaded process.
# This launcher acquires the controlling terminal in a new interpreter, then executes the command under the same PID.
_LAUNCHER = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


def encode_ctrl_key(letter):
    """Return the control character for Ctrl+`letter`."""
    return chr(ord(letter.upper()) - 64)


class _Screen(pyte.HistoryScreen):
    """A pyte screen with a workaround for spacing vowel signs."""

    def draw(self, data):
        """Draw non-ASCII `data` per character, because pyte drops all text after a spacing vowel sign (Hindi)."""
        for chunk in [data] if data.isascii() else data:
            super().draw(chunk)


class Terminal:
    """A `pi` process in a pseudo-terminal, with an emulated screen and scrollback."""

    def __init__(self, cli, *arguments, columns=100, rows=30, env=None, ready_text="m1"):
        """Start pi and wait until the text `ready_text` appears. The default is the model id in the footer."""
        self.screen = _Screen(columns, rows, history=100_000)
        self.raw_output = b""
        self._rendered_byte_count = 0
        self._stream = pyte.ByteStream(self.screen)
        self.master_fd, slave_fd = os.openpty()
        cli.callback(self.close_master)
        try:
            termios.tcsetwinsize(slave_fd, (rows, columns))
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LAUNCHER, *cli.command, *map(str, arguments)],
                cwd=cli.project,
                env=cli.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {}),
                stdin=slave_fd,
                stdout=slave_fd,
                stderr=slave_fd,
            )
        finally:
            os.close(slave_fd)
        cli.callback(self._stop_process)
        self.screen.write_process_input = self.send
        if ready_text:
            self.expect(ready_text)

    def close_master(self):
        """Close `master_fd`, so that the kernel sends SIGHUP to the process."""
        if self.master_fd is not None:
            os.close(self.master_fd)
            self.master_fd = None

    def _stop_process(self):
        self.close_master()
        try:
            self.process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def read_output(self, timeout=0.02):
        """Wait up to `timeout` seconds for output and render it. Return `False` at end of file."""
        if not select.select([self.master_fd], [], [], timeout)[0]:
            return True
        try:
            data = os.read(self.master_fd, 2**16)
        except OSError as error:
            if error.errno != errno.EIO:  # Linux reports end of file on a PTY master as EIO.
                raise
            return False
        if not data:
            return False
        self.raw_output += data
        # Like a real terminal, render a synchronized update only when it is complete.
        update_start = self.raw_output.rfind(b"\x1b[?2026h")
        end_offset = update_start if update_start > self.raw_output.rfind(b"\x1b[?2026l") else len(self.raw_output)
        self._stream.feed(self.raw_output[self._rendered_byte_count : end_offset])
        self._rendered_byte_count = max(self._rendered_byte_count, end_offset)
        return True

    def _render_row(self, row):
        return "".join(row[column].data for column in range(self.screen.columns)).rstrip()

    @property
    def visible_text(self):
        """The text of the screen, without the scrollback."""
        rows = (self.screen.buffer[row_index] for row_index in range(self.screen.lines))
        return "\n".join(map(self._render_row, rows)).rstrip()

    @property
    def text(self):
        """The text of the scrollback and the screen."""
        return "\n".join([*map(self._render_row, self.screen.history.top), self.visible_text])

    def wait_until(self, condition, timeout=60):
        """Read output until `condition()` is true. Fail after `timeout` seconds or at end of file."""
        deadline = time.monotonic() + timeout
        while not condition():
            is_open = self.read_output()
            if not is_open or time.monotonic() >= deadline:
                assert condition(), f"The condition is false at the timeout or end of file. Screen:\n{self.text}"

    def expect(self, text, count=1):
        """Wait until `text` occurs at least `count` times in the scrollback and the screen."""
        self.wait_until(lambda: self.text.count(text) >= count)

    def expect_absent(self, text):
        """Wait until `text` is absent from the screen."""
        self.wait_until(lambda: text not in self.visible_text)

    def drain_output(self, seconds=0.5):
        """Read output for `seconds`, or until end of file."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.read_output():
            pass

    def send(self, keys):
        data = keys.encode()
        while data:
            data = data[os.write(self.master_fd, data) :]

    def submit(self, line):
        self.send(line + ENTER)

    def select_option(self, option):
        """Wait for a dialog that lists `option`, and select it by typing it into the filter."""
        self.wait_until(lambda: option in self.visible_text and "esc cancel" in self.visible_text)
        self.drain_output(0.8)  # A dialog ignores input for a short time after it opens.
        self.send(option + ENTER)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self.master_fd, (rows, columns))

    def wait_for_exit(self):
        """Wait for the process to exit and return its exit code."""
        deadline = time.monotonic() + 60
        while self.process.poll() is None and self.read_output():
            assert time.monotonic() < deadline, f"The process did not exit in 60 seconds:\n{self.text}"
        self.process.wait(timeout=60)  # The PTY can reach end of file before the exit status is available.
        self.drain_output(0.1)
        return self.process.returncode
