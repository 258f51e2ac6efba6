"""Paths in Git's form: relative to the root, separated by `/`, with surrogates for bytes that are not UTF-8."""

import os
from collections.abc import Iterable, Iterator

from pi.utils import escape_controls


def split_fields(output: bytes) -> list[str]:
    """Return the NUL-terminated fields of `-z` output."""
    return os.fsdecode(output).split("\0")[:-1]


def encode_paths(paths: Iterable[str]) -> bytes:
    """Encode `paths` as the input of a command with `-z --stdin`."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


def iter_parents(path: str) -> Iterator[str]:
    """Yield the ancestor directories of `path`, innermost first, excluding the root."""
    while path := path.rpartition("/")[0]:
        yield path


def shown(path: str) -> str:
    """Return `path` on one line, escaped for a terminal, a model or JSON."""
    return escape_controls(os.fsencode(path).decode(errors="backslashreplace").replace("\n", "\\n"))
