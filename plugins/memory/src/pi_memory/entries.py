"""The Markdown entry format of Hermes, and atomic updates of files that other programs also write."""

import base64
import contextlib
import os
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self, get_args

from pi import PiError
from pi.utils import FileLock, atomic_write, read_optional_text
from pi_memory.settings import Category

MAX_ATTEMPTS = 5
SEPARATOR = re.compile(r"^[ \t]*§[ \t]*$", re.MULTILINE)
_METADATA = re.compile(
    r"<!--\s*created=(?P<created>[^,<>]+),\s*last=(?P<last>[^,<>]+?)(?P<more>,[^<>]+?)?\s?-->\Z", re.IGNORECASE
)
_CATEGORY = re.compile(rf"\[({'|'.join(get_args(Category))})\] ", re.IGNORECASE)


def get_current_date() -> str:
    return datetime.now(UTC).date().isoformat()


class Entry(NamedTuple):
    """One saved fact, with the metadata of its trailing HTML comment."""

    raw: str
    """The exact text in the file, which is preserved unless this entry is modified."""
    text: str
    created: str = ""
    last_used: str = ""
    extra_metadata: str = ""
    """The other fields of the trailing comment, with their leading comma."""

    @classmethod
    def parse(cls, raw: str) -> Self:
        match = _METADATA.search(raw)
        if not match:
            return cls(raw, raw)
        created, last_used, extra_metadata = (group.strip() for group in match.groups(""))
        return cls(raw, raw[: match.start()].rstrip(), created, last_used, extra_metadata)

    @classmethod
    def create(cls, text: str, created: str = "", extra_metadata: str = "") -> Self:
        return cls.parse(
            f"{text} <!-- created={created or get_current_date()}, last={get_current_date()}{extra_metadata} -->"
        )

    @property
    def category(self) -> str | None:
        match = _CATEGORY.match(self.text)
        return match[1].lower() if match else None

    @property
    def project(self) -> str | None:
        """The project to which Hermes restricted this entry, if any."""
        if match := re.search(r"project64=([\w-]+)", self.extra_metadata):
            with contextlib.suppress(ValueError):
                return base64.urlsafe_b64decode(match[1] + "==").decode()
        return None


def add_category_prefix(text: str, category: str | None) -> str:
    return f"[{category}] {text}" if category and not _CATEGORY.match(text) else text


def parse_entries(text: str) -> list[Entry]:
    return [Entry.parse(raw) for part in SEPARATOR.split(text) if (raw := part.strip())]


def format_entries(entries: Iterable[Entry]) -> str:
    return "\n§\n".join(entry.raw for entry in entries)


def read_strict_text(path: Path) -> str:
    """Return the text of `path`. Raises `PiError` for undecodable bytes, which a rewrite would lose."""
    return read_optional_text(path, strict=True)


class _ConcurrentWriteError(Exception):
    """Another program changed the file between the read and the rename."""


async def update_file(path: Path, transform: Callable[[str], str], *, backup: bool = False) -> Path | None:
    """Replace the text of `path` with the result of `transform`. With `backup`, return the path of the old text's copy.

    A lock serializes pi's writers. Hermes and editors do not take it, so if the file changes before the rename,
    `transform` is called again with the new text.
    """
    real_path = Path(os.path.realpath(path))
    async with FileLock(real_path.with_name(f".{real_path.name}.pi-lock")):
        for _ in range(MAX_ATTEMPTS):
            with contextlib.suppress(_ConcurrentWriteError):
                return _attempt_update(path, transform, backup)
    raise PiError(f"Another program keeps changing {path}, so it was not updated. Try again.")


def _attempt_update(path: Path, transform: Callable[[str], str], backup: bool) -> Path | None:
    def check_unchanged() -> None:
        if read_strict_text(path) != old_text:
            raise _ConcurrentWriteError

    old_text = read_strict_text(path)
    backup_path = None
    new_text = transform(old_text)
    if new_text != old_text:
        if backup:
            backup_path = path.parent / "backups" / f"{path.stem}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.md"
            atomic_write(backup_path, old_text, private=True)
        atomic_write(path, new_text, private=True, check=check_unchanged)
    return backup_path
