"""Sanitizing and formatting text for storage and for the terminal."""

import re
from collections.abc import Sequence

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ANSI_SEQUENCE = r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\(B)"


def strip_ansi(text: str) -> str:
    """Return `text` without ANSI escape sequences, such as colors, cursor movements and hyperlinks."""
    if "\x1b" not in text:
        return text
    # Removing the most frequent sequences with `str.replace` first is faster than the pattern alone.
    return re.sub(_ANSI_SEQUENCE, "", text.replace("\x1b[0m", "").replace("\x1b[32m", ""))


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` followed by `singular` if it is 1, and otherwise by `plural`, which defaults to an added `s`."""
    if count == 1:
        return f"1 {singular}"
    return f"{count} {plural or singular + 's'}"


def count_lines(text: str) -> int:
    """Return the number of lines in `text`, including a last line that has no line end."""
    if text and not text.endswith("\n"):
        return text.count("\n") + 1
    return text.count("\n")


def replace_surrogates(text: str) -> str:
    """Return `text` with surrogate pairs joined and lone surrogates, which UTF-8 cannot encode, as U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def escape_controls(text: str) -> str:
    """Return `text` with control characters other than tab and line feed as hex escapes, for terminal output."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", replace_surrogates(text).replace("\r\n", "\n"))


def truncate_text(text: str, limit: int) -> str:
    """Return the first `limit` characters of `text`, followed by the number of omitted characters if any."""
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} more characters]"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as aligned columns, with control characters escaped and no final line end."""
    cells = [[escape_controls(" ".join(cell.splitlines())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
