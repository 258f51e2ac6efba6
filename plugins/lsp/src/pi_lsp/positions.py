"""Converting positions and URIs. Tools count lines and characters from 1; LSP counts lines and UTF-16 units from 0."""

import os
import re
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from pi import PiError


def split_lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


def uri_to_path(uri: str) -> Path | None:
    """Return the path of a `file:` URI, or `None` for another scheme, such as that of a class inside a library."""
    parts = urlsplit(uri)
    return Path(os.fsdecode(unquote_to_bytes(parts.path))) if parts.scheme == "file" else None


def encode_position(lines: list[str], line: int, character: int) -> dict[str, int]:
    """Return the LSP position of the 1-based `line` and `character`. Raises `PiError` if either is out of range."""
    if not 1 <= line <= len(lines):
        line_count = len(lines) if lines[-1] else len(lines) - 1
        raise PiError(f"There is no line {line}. Lines count from 1, and the file has {line_count}.")
    text = lines[line - 1]
    if not 1 <= character <= len(text) + 1:
        raise PiError(f"There is no character {character}. They count from 1, and line {line} has {len(text)}.")
    return {"line": line - 1, "character": len(text[: character - 1].encode("utf-16-le")) // 2}


def decode_position(lines: list[str], position: dict[str, int]) -> tuple[int, int]:
    """Return the 1-based line and character of the LSP `position` in `lines`."""
    line = position["line"]
    offset = position["character"]
    if line < len(lines):
        offset = len(lines[line].encode("utf-16-le")[: offset * 2].decode("utf-16-le", "ignore"))
    return line + 1, offset + 1
