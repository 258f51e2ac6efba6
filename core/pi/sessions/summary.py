"""The summaries in a session list, read without indexing the session files."""

import contextlib
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from pi.sessions.entries import Entry, MessageEntry, SessionInfo, decode_entry
from pi.sessions.store import read_session_header
from pi.types.messages import UserMessage
from pi.utils.errors import PiError
from pi.utils.files import open_regular_file
from pi.utils.text import truncate_text


class SessionSummary(Struct, frozen=True, rename="camel"):
    """The summary of one session file."""

    path: str
    id: str
    cwd: str
    name: str | None
    first_message: str
    modified: int
    """The modification time, in epoch milliseconds."""


def list_sessions(paths: Iterable[Path]) -> list[SessionSummary]:
    """Return the summary of each of `paths`. A file that has no header or is deleted concurrently is skipped."""
    summaries = []
    for path in paths:
        header = read_session_header(path)
        if header is None:
            continue
        with (
            contextlib.suppress(OSError, PiError),
            open_regular_file(path) as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            name = _find_session_name(content)
            first_message = truncate_text(_find_first_prompt(content), 500)
            modified_ms = path.stat().st_mtime_ns // 1_000_000
            summaries.append(SessionSummary(str(path), header.id, header.cwd, name, first_message, modified_ms))
    return summaries


def _find_session_name(content: mmap.mmap) -> str | None:
    name = None
    for entry in _find_entries(content, b'"session_info"'):
        if isinstance(entry, SessionInfo):
            name = entry.name
    return name or None


def _find_first_prompt(content: mmap.mmap) -> str:
    for entry in _find_entries(content, b'"user"'):
        if isinstance(entry, MessageEntry) and isinstance(entry.message, UserMessage):
            return entry.message.original_text or entry.message.text
    return ""


def _find_entries(content: mmap.mmap, substring: bytes) -> Iterator[Entry]:
    """Yield the valid entries whose lines contain `substring`."""
    line_end = 0
    while (offset := content.find(substring, line_end)) >= 0:
        line_start = content.rfind(b"\n", 0, offset) + 1
        line_end = content.find(b"\n", offset) + 1 or len(content)
        with contextlib.suppress(ValueError):
            yield decode_entry(content[line_start:line_end])
