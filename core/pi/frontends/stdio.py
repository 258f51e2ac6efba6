"""Output to the standard streams, for the front ends without a terminal UI."""

import os
import select
import sys
from typing import BinaryIO

from pi.types.ui import UI, Level
from pi.utils.text import escape_controls


def reserve_stdout() -> BinaryIO:
    """Return a duplicate of stdout, and redirect stdout to stderr so that plugins and subprocesses cannot use it."""
    sys.stdout.flush()
    original_stdout = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return original_stdout


def write_all(stream: BinaryIO, data: bytes) -> None:
    """Block until all of `data` is written to `stream`, even if the parent process made the pipe non-blocking."""
    remaining_data = memoryview(data)
    while remaining_data:
        if byte_count := stream.write(remaining_data):
            remaining_data = remaining_data[byte_count:]
        else:
            select.select([], [stream], [])


def print_diagnostic(message: str) -> None:
    """Print `message` to stderr with the prefix `pi: ` and with control characters escaped."""
    print(f"pi: {escape_controls(message)}", file=sys.stderr)


class StderrUI(UI):
    """A non-interactive `UI` that prints notifications to stderr and cancels every dialog.

    Args:
        output: The binary stream that `show` writes to. Defaults to stderr.
    """

    def __init__(self, output: BinaryIO | None = None) -> None:
        self._output = output

    def show(self, text: str, drawing: object = None) -> None:
        """Write `text` and a newline to `output`, with control characters escaped. `drawing` is ignored."""
        if self._output:
            write_all(self._output, f"{escape_controls(text)}\n".encode())
        else:
            print(escape_controls(text), file=sys.stderr)

    def notify(self, message: str, level: Level = "info") -> None:
        """Print `message` to stderr with the prefix `pi: ` and control characters escaped. `level` is ignored."""
        print_diagnostic(message)
