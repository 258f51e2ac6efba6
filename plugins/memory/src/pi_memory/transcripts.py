"""Incremental indexing of the user and assistant messages in a session file."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec import Struct
from pi_fulltext import Index, Passage, Source, split_text

from pi import PiError
from pi.sessions import read_session_header
from pi.utils import JsonDecoder, open_regular_file
from pi_memory.projects import find_project_root

PASSAGE_CHARACTERS = 4000
MESSAGES_PER_BATCH = 500
MAX_LINE_BYTES = 32 * 2**20
_CHECKSUM_BYTES = 256


class _Block(Struct, gc=False):
    """A content block of a stored message."""

    type: str = ""
    text: str = ""


class _Message(Struct, gc=False):
    """The fields of a stored message that indexing needs."""

    role: str
    content: str | list[_Block] = ""
    typed: str | None = None
    origin: str = "user"

    @property
    def authored_text(self) -> str:
        """The text that the user typed or the agent replied, without attachments, thinking, tool calls or output."""
        if self.role != "assistant" and (self.role, self.origin) != ("user", "user"):
            return ""
        content = self.content if self.typed is None else self.typed
        if isinstance(content, str):
            return content
        return "\n".join(block.text for block in content if block.type == "text")


class _SessionEntry(Struct, gc=False):
    """One line of a session file."""

    timestamp: str = ""
    message: _Message | None = None


_decode_entry = JsonDecoder(_SessionEntry).decode


class _Stamp(NamedTuple):
    """The state of a session file when it was last indexed, stored as `Source.stamp`."""

    size: int = -1
    mtime_ns: int = 0
    offset: int = 0
    tail_checksum: int = 0
    """The checksum of the bytes before `offset`, which distinguishes an appended file from a rewritten one."""

    @staticmethod
    def from_source(source: Source | None) -> _Stamp:
        return _Stamp(*map(int, source.stamp.split())) if source else _Stamp()


def is_up_to_date(source: Source | None, file_stat: os.stat_result) -> bool:
    return _Stamp.from_source(source)[:2] == (file_stat.st_size, file_stat.st_mtime_ns)


def index_session(index: Index, path: Path, redact: Callable[[str], str]) -> int:
    """Index the new messages of the session file `path`, and return the number of passages added.

    Messages are read in batches and outside the write lock, which bounds memory use and lets other processes write.
    """
    if (header := read_session_header(path)) is None:
        raise PiError(f"{path} is not a session file.")
    root = find_project_root(Path(header.cwd))
    name = str(path)
    passage_count = 0
    project_tags = (f"root:{root}", f"name:{root.name}")
    with open_regular_file(path) as file:
        while True:
            file_stat = os.fstat(file.fileno())
            source = index.source(name)
            previous_stamp = _Stamp.from_source(source)
            is_appended = (
                source is not None
                and _compute_tail_checksum(file, previous_stamp.offset) == previous_stamp.tail_checksum
            )
            file.seek(previous_stamp.offset if is_appended else 0)
            messages = list(islice(_read_messages(file), MESSAGES_PER_BATCH))
            passages = [
                Passage(text, note=f"{role}, {date}, {root.name}", tags=(*project_tags, f"role:{role}"))
                for role, date, authored_text in messages
                for text in split_text(redact(authored_text), PASSAGE_CHARACTERS)
            ]
            is_finished = len(messages) < MESSAGES_PER_BATCH
            stamp = _Stamp(
                file_stat.st_size if is_finished else -1,
                file_stat.st_mtime_ns,
                file.tell(),
                _compute_tail_checksum(file, file.tell()),
            )
            with index.transaction():
                if index.source(name) != source:  # another process has just indexed this batch
                    continue
                index.put(name, passages, stamp=" ".join(map(str, stamp)), append=is_appended)
            passage_count += len(passages)
            if is_finished:
                return passage_count


def _compute_tail_checksum(file: BinaryIO, offset: int) -> int:
    return zlib.crc32(os.pread(file.fileno(), min(offset, _CHECKSUM_BYTES), max(0, offset - _CHECKSUM_BYTES)))


def _read_messages(file: BinaryIO) -> Iterator[tuple[str, str, str]]:
    """Yield the role, date and text of each message. An incomplete last line is left for the next call."""
    while line := file.readline(MAX_LINE_BYTES):
        entry = None
        with contextlib.suppress(ValueError):
            entry = _decode_entry(line)
        if entry is None and len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        if entry and entry.message and (authored_text := entry.message.authored_text.strip()):
            yield entry.message.role, entry.timestamp[:10], authored_text
