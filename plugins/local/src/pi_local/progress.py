"""Parsing the output of `llama-server` for download and load progress."""

import asyncio
import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator

from pi import UI
from pi.utils import strip_ansi

STATUS_KEY = "local"


class ProgressReporter:
    """Shows the start-up progress of `model_name` in `ui`, and keeps the server's output for error messages."""

    def __init__(self, ui: UI, model_name: str) -> None:
        self._ui = ui
        self._model_name = model_name
        self._reader_fd: int | None = None
        self._partial_line = b""
        self._lines: deque[str] = deque(maxlen=200)
        self._is_starting = True
        self._last_status = ""
        self._last_step = ""

    @contextlib.contextmanager
    def open_pty(self) -> Iterator[int]:
        """Yield a pseudo-terminal descriptor for the server, which reports download progress only to a terminal."""
        self._reader_fd, writer_fd = os.openpty()
        os.set_blocking(self._reader_fd, False)
        asyncio.get_running_loop().add_reader(self._reader_fd, self._read_output)
        self._show_progress(f"Starting {self._model_name}")
        try:
            yield writer_fd
        finally:
            os.close(writer_fd)

    def _read_output(self) -> bool:
        """Return whether output was read. Reading continues after start-up, because a full buffer blocks the server."""
        try:
            data = os.read(self._reader_fd, 65536) if self._reader_fd is not None else b""
        except BlockingIOError:
            return False
        except OSError:  # how Linux reports that the server has exited
            data = b""
        if not data:
            self.close()
        elif self._is_starting:
            *lines, self._partial_line = re.split(rb"[\r\n]", self._partial_line + data)
            for line in lines:
                self._parse_line(strip_ansi(line.decode(errors="replace")).strip())
        return bool(data)

    def _parse_line(self, line: str) -> None:
        download_match = re.match(r"Downloading (\S+).*?(\d+)%", line)
        if download_match:
            percent = int(download_match[2])
            self._show_progress(
                f"Downloading {download_match[1]}: {percent}%", step=f"{download_match[1]} {percent // 10}"
            )
        elif "loading model '" in line:
            self._show_progress(f"Loading {self._model_name}")
        elif line:
            self._lines.append(line)

    def _show_progress(self, text: str, step: str = "") -> None:
        """Show `text` as the status. A UI without a footer also gets one notification for each `step`."""
        if text != self._last_status:
            self._ui.status(STATUS_KEY, text)
        if (step or text) != self._last_step and not (self._ui.available and self._ui.draws):
            self._ui.notify(text)
        self._last_status = text
        self._last_step = step or text

    def finish(self) -> None:
        self._is_starting = False
        self._ui.status(STATUS_KEY, None)

    def get_error_output(self) -> str:
        """Return the server's first three errors, which name the cause, or else its last three lines."""
        while self._read_output():
            pass
        errors = [match[1] for line in self._lines if (match := re.match(r"(?:[\d.]+ E |error:? )(.*)", line))]
        return "\n".join(list(dict.fromkeys(errors))[:3] or list(self._lines)[-3:])

    def close(self) -> None:
        if self._reader_fd is not None:
            asyncio.get_running_loop().remove_reader(self._reader_fd)
            os.close(self._reader_fd)
            self._reader_fd = None
