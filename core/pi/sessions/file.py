"""Low-level access to a session file, which has one writer, complete lines and owner-only permissions."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pi.utils.errors import PiError, describe_error
from pi.utils.untracked import create_untracked_directory

MAX_LINE_BYTES = 256 * 2**20


class SessionFile:
    """An open session file. A writable one holds an exclusive lock until it is closed."""

    def __init__(self, path: Path, flags: int) -> None:
        self.path = path
        self._fd = os.open(path, flags | os.O_NONBLOCK, 0o600)

    @classmethod
    def create(cls, path: Path) -> Self:
        """Create `path` and open it for writing. Raises `OSError` if it exists."""
        create_untracked_directory(path.parent)
        file = cls(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL)
        file._acquire_lock()
        return file

    @classmethod
    def open(cls, path: Path, *, write: bool) -> Self:
        """Open `path`. Raises `PiError` unless it is a regular file that, with `write`, has no other writer."""
        try:
            file = cls(path, os.O_RDWR | os.O_APPEND if write else os.O_RDONLY)
        except OSError as error:
            raise PiError(f"Cannot open the session {describe_error(error)}.") from None
        if not stat.S_ISREG(os.fstat(file._fd).st_mode):
            file.close()
            raise PiError(f"{path} is not a session file.")
        if write:
            file._acquire_lock()
        return file

    def _acquire_lock(self) -> None:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise PiError(
                f"Another pi is writing to {self.path}. Exit it first, or continue in a copy with --fork."
            ) from None

    def restrict_permissions(self) -> None:
        with contextlib.suppress(PermissionError):
            os.fchmod(self._fd, 0o600)

    def read_lines(self) -> Iterator[bytes]:
        """Yield each line with its LF. A line over `MAX_LINE_BYTES` is split into fragments that do not parse."""
        with open(self._fd, "rb", buffering=2**18, closefd=False) as reader:
            reader.seek(0)
            while line := reader.readline(MAX_LINE_BYTES):
                yield line

    def read_range(self, offset: int, size: int) -> bytes:
        return os.pread(self._fd, size, offset)

    def append_line(self, line: bytes) -> int:
        """Append `line` and return its offset. If the write fails, the file is truncated to its previous size."""
        file_size = os.fstat(self._fd).st_size
        has_partial_line = file_size > 0 and self.read_range(file_size - 1, 1) != b"\n"  # its writer was killed
        separator = b"\n" if has_partial_line else b""
        unwritten_bytes = separator + line
        try:
            while unwritten_bytes:
                unwritten_bytes = unwritten_bytes[os.write(self._fd, unwritten_bytes) :]
        except OSError:
            os.ftruncate(self._fd, file_size)
            raise
        return file_size + len(separator)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
