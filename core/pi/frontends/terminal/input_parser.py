"""Parsing of the key escape sequences that prompt_toolkit does not support."""

import re

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

SHIFT_ENTER = Keys.F24
"""prompt_toolkit has no name for Shift+Enter, so it is mapped to an otherwise unused key."""

ANSI_SEQUENCES.update(dict.fromkeys(("\x1b[27;2;13~", "\x1b[13;2u"), SHIFT_ENTER))
ANSI_SEQUENCES.update(dict.fromkeys(("\x1b[27;3;13~", "\x1b[13;3u"), (Keys.Escape, Keys.ControlM)))
ANSI_SEQUENCES.update(dict.fromkeys(("\x1b[27;2;127~", "\x1b[127;2u"), Keys.Backspace))

_CSI_SEQUENCE = re.compile(r"\x1b\[[\d;]+[@-~]")
_SHIFT_SPACE_SEQUENCES = ("\x1b[27;2;32~", "\x1b[32;2u")


class TerminalInput(Vt100Input):
    """Drops unknown escape sequences, which would be parsed as Esc, aborting the run, followed by text."""

    def read_keys(self) -> list[KeyPress]:
        key_presses = super().read_keys()
        text = "".join(map(_get_character, key_presses))
        for match in reversed(list(_CSI_SEQUENCE.finditer(text))):
            key_presses[match.start() : match.end()] = [KeyPress(" ")] if match[0] in _SHIFT_SPACE_SEQUENCES else []
        return key_presses


def _get_character(key_press: KeyPress) -> str:
    """Return the character of `key_press`, or NUL for a named key other than Esc."""
    if key_press.key == Keys.Escape:
        return "\x1b"
    return "\0" if isinstance(key_press.key, Keys) else key_press.key
