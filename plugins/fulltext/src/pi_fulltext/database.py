"""The SQLite file of an index: owner-only, shared between processes, and deleted if it is corrupt."""

import asyncio
import contextlib
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path

from pi import PiError
from pi.utils import FileLock
from pi_fulltext.index import SCHEMA, Index

FORMAT_VERSION = 1
BUSY_TIMEOUT_SECONDS = 30
_CANCEL_CHECK_INSTRUCTIONS = 10_000


class IndexDamaged(PiError):
    """The file was corrupt or had another format version, and was deleted. The next call creates an empty index."""


class Database:
    """An index file that any number of processes can share.

    Args:
        path: The file, which is created on first use.
        substrings: Whether parts of words match too. This takes about three times the space and indexing time.
    """

    def __init__(self, path: Path, *, substrings: bool = False) -> None:
        self.path = path
        self._has_trigrams = substrings
        self._files = [path.with_name(path.name + suffix) for suffix in ("-wal", "-shm", "")]

    async def run[T](self, work: Callable[[Index], T]) -> T:
        """Call `work` with the index in a thread, and return its result. Cancellation rolls back the open transaction.

        Raises:
            IndexDamaged: If the file is corrupt. It has then been deleted.
            PiError: If SQLite fails for another reason.
        """
        cancel_event = threading.Event()
        try:
            return await asyncio.to_thread(self._run_with_lock, work, cancel_event)
        finally:
            cancel_event.set()

    async def delete(self) -> None:
        """Delete the index and its write-ahead log."""
        async with self._create_lock():
            self._delete_files()

    @property
    def size(self) -> int:
        """The size on disk in bytes, including the write-ahead log."""
        total_bytes = 0
        for file in self._files:
            with contextlib.suppress(FileNotFoundError):
                total_bytes += file.stat().st_size
        return total_bytes

    def _create_lock(self, *, shared: bool = False) -> FileLock:
        """Return the file lock. Every connection holds it in shared mode, so the file is never deleted while open."""
        return FileLock(self.path.with_name(f"{self.path.name}.lock"), shared=shared, timeout=BUSY_TIMEOUT_SECONDS)

    def _run_with_lock[T](self, work: Callable[[Index], T], cancel_event: threading.Event) -> T:
        try:
            while True:
                with self._create_lock(shared=True):
                    if self.path.exists():
                        return self._run_with_connection(work, cancel_event)
                self._create_file()
        except sqlite3.Error as error:
            if not _is_corruption_error(error):
                raise PiError(f"Cannot use the index {self.path}: {error}.") from error
            with self._create_lock():
                self._delete_files()
            raise IndexDamaged(f"The index {self.path} could not be read ({error}), and was deleted.") from error

    def _run_with_connection[T](self, work: Callable[[Index], T], cancel_event: threading.Event) -> T:
        with contextlib.closing(
            sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
        ) as connection:
            if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
                raise sqlite3.DatabaseError(f"its format is {version}, not {FORMAT_VERSION}")
            connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
            connection.set_progress_handler(cancel_event.is_set, _CANCEL_CHECK_INSTRUCTIONS)
            return work(Index(connection, self._has_trigrams))

    def _create_file(self) -> None:
        with FileLock(self.path.with_name(f"{self.path.name}.new.lock")):
            if self.path.exists():
                return
            staging_path = self.path.with_name(f"{self.path.name}.new")
            staging_path.unlink(missing_ok=True)
            staging_path.touch(0o600)
            with contextlib.closing(sqlite3.connect(staging_path)) as connection:
                connection.executescript(
                    f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL; {SCHEMA}"
                    f"PRAGMA user_version = {FORMAT_VERSION}; PRAGMA journal_mode = WAL"
                )
            self._delete_files()  # a stale write-ahead log would be replayed into this one
            staging_path.replace(self.path)

    def _delete_files(self) -> None:
        for file in self._files:
            file.unlink(missing_ok=True)


def _is_corruption_error(error: sqlite3.Error) -> bool:
    """Return whether `error` means corruption. A full disk, a busy file and an interrupt raise other subclasses."""
    # SQLite reports a missing table with the generic code SQLITE_ERROR, so only the message identifies it.
    is_table_missing = str(error).startswith(("no such table", "vtable constructor failed"))
    return type(error) is sqlite3.DatabaseError or is_table_missing
