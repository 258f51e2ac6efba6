"""Line-based dialogs on the standard streams, for subcommands."""

import contextlib
import os
import sys
import termios
from collections.abc import Iterator, Sequence

from pi.frontends.stdin import wait_for_stdin
from pi.frontends.stdio import StderrUI
from pi.utils.text import escape_controls

_LOCAL_MODES_INDEX = 3
"""The index of `lflag` in the result of `termios.tcgetattr`."""


class ConsoleUI(StderrUI):
    """An interactive `UI` that writes each prompt to stderr and reads the answer as one line from stdin.

    End of file on stdin cancels a dialog. `editor` is not supported and returns `None`.
    """

    available = True
    """Always true: dialogs read from stdin, whether or not it is a terminal."""

    def show(self, text: str, drawing: object = None) -> None:
        """Print `text` to stdout with control characters escaped. `drawing` is ignored."""
        print(escape_controls(text))

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        """Print a numbered list, and prompt until the user enters one of its numbers.

        Args:
            title: The question.
            options: The items of the list, which are numbered from 1.

        Returns:
            The selected option, or `None` after an empty line or end of file.
        """
        numbered_options = "".join(f"\n  {number}. {option}" for number, option in enumerate(options, 1))
        while answer := await self.input(f"{title}{numbered_options}\nNumber"):
            if answer.isdecimal() and 0 < int(answer) <= len(options):
                return options[int(answer) - 1]
        return None

    async def confirm(self, title: str, message: str = "") -> bool:
        """Ask a yes-or-no question.

        Args:
            title: The question.
            message: Details, which are printed before the question.

        Returns:
            True if the answer is `y` or `yes`, ignoring case. False for any other answer and at end of file.
        """
        answer = await self.input(f"{message}\n{title} [y/N]".lstrip())
        return answer is not None and answer.lower() in ("y", "yes")

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        """Prompt for one line of text.

        Args:
            title: The prompt.
            placeholder: A hint, which is printed in parentheses after `title`.
            secret: Whether to disable the terminal's echo while the line is read.

        Returns:
            The line without surrounding whitespace, or `None` at end of file.
        """
        prompt = f"{title} ({placeholder}): " if placeholder else f"{title}: "
        line = b""
        with _disable_echo() if secret and os.isatty(0) else contextlib.nullcontext():
            print(escape_controls(prompt), end="", file=sys.stderr, flush=True)
            while not line.endswith(b"\n") and await wait_for_stdin(timeout=None) and (byte := os.read(0, 1)):
                line += byte
        if secret or not os.isatty(0):
            print(file=sys.stderr)
        return line.decode(errors="replace").strip() if line else None


@contextlib.contextmanager
def _disable_echo() -> Iterator[None]:
    original_attributes = termios.tcgetattr(0)
    attributes = original_attributes.copy()
    attributes[_LOCAL_MODES_INDEX] &= ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, attributes)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSANOW, original_attributes)
