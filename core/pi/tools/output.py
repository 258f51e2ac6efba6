"""Limiting the size of tool output, and saving the complete output to a spill file."""

import codecs
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from pi.runtime.masking import MaskingStream, SecretMasker
from pi.utils.text import count_lines, replace_surrogates

MAX_LINES = 2000
MAX_BYTES = 51_200


class Limit(NamedTuple):
    """The maximum size of the text of one tool result."""

    bytes: int = MAX_BYTES
    """The maximum number of UTF-8 bytes."""
    lines: int = MAX_LINES
    """The maximum number of lines."""

    def head(self, text: str) -> str:
        """Return the leading lines of `text` that fit, or the start of its first line if that is too long."""
        data = replace_surrogates(text).encode()
        kept = data[: self.bytes]
        if len(data) > self.bytes and b"\n" in kept:
            kept = kept[: kept.rindex(b"\n") + 1]
        *complete_lines, remainder = kept.split(b"\n", self.lines)
        if len(complete_lines) == self.lines:
            kept = kept[: len(kept) - len(remainder)]
        return kept.decode(errors="ignore")

    def tail(self, data: bytearray) -> str:
        """Return the trailing lines of the UTF-8 `data` that fit, or the end of its last line if that is too long."""
        kept = data[-self.bytes :]
        if len(data) > self.bytes and data[-self.bytes - 1] != ord("\n") and b"\n" in kept[:-1]:
            kept = kept[kept.index(b"\n") + 1 :]
        remainder, *complete_lines = kept[:-1].rsplit(b"\n", self.lines)
        if len(complete_lines) == self.lines:
            kept = kept[len(remainder) + 1 :]
        return kept.decode(errors="ignore")


class OutputBuffer:
    """Masks a byte stream and buffers its tail. Output that exceeds `limit` is written to a spill file."""

    def __init__(self, limit: Limit, masker: SecretMasker, create_spill_directory: Callable[[], Path]) -> None:
        self.limit = limit
        self._stream = MaskingStream(masker)
        self._create_spill_directory = create_spill_directory
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tail = bytearray()
        self._newline_count = 0
        self._spill_file: BinaryIO | None = None
        self._spill_error: str | None = None
        self.byte_count = 0
        self.is_truncated = False
        self.spill_path: Path | None = None

    def write(self, chunk: bytes) -> None:
        """Add `chunk`. Until `close`, only `tail` includes the text that is still buffered for masking."""
        self._append(self._stream.write(self._decoder.decode(chunk)).encode())

    def close(self) -> None:
        remainder = self._stream.write(self._decoder.decode(b"", final=True)) + self._stream.flush()
        self._append(remainder.encode())
        if self._spill_file:
            self._spill_file.close()
            self._spill_file = None

    @property
    def line_count(self) -> int:
        if self._tail and not self._tail.endswith(b"\n"):
            return self._newline_count + 1
        return self._newline_count

    @property
    def tail(self) -> str:
        """The end of the output that fits the limit."""
        return self.limit.tail(self._tail + self._stream.preview().encode())

    def format_truncation_notice(self, shown_text: str, position: Literal["first", "last"]) -> str:
        """Return a note that `shown_text` is only the first or last part of the output, with the spill file's path."""
        if self.spill_path:
            location = f"All of it is in {self.spill_path}"
        else:
            location = f"The rest could not be saved: {self._spill_error}"
        size = f"{count_lines(shown_text)} of {self.line_count} lines ({self.byte_count} bytes)"
        return f"[Showing the {position} {size}. {location}]"

    def _append(self, data: bytes) -> None:
        self.byte_count += len(data)
        self._newline_count += data.count(b"\n")
        self._tail += data
        if self.is_truncated:
            self._write_to_spill_file(data)
        elif self.byte_count > self.limit.bytes or self.line_count > self.limit.lines:
            self.is_truncated = True
            self._write_to_spill_file(self._tail)
        del self._tail[: -self.limit.bytes - 1]

    def _write_to_spill_file(self, data: bytes | bytearray) -> None:
        if self._spill_error or not data:
            return
        try:
            if self._spill_file is None:
                self.spill_path = self._create_spill_directory() / f"{os.urandom(4).hex()}.txt"
                descriptor = os.open(self.spill_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                self._spill_file = os.fdopen(descriptor, "wb", 0)
            while data:
                data = data[self._spill_file.write(data) :]
        except OSError as error:
            if self.spill_path:
                self.spill_path.unlink(missing_ok=True)
            self._spill_error = error.strerror
            self.spill_path = None
