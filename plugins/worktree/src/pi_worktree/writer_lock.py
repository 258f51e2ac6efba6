"""A cross-process lock that allows one writer per work tree."""

import hashlib
import os
from pathlib import Path
from typing import Self

from msgspec import Struct, field

from pi import PiError, replace
from pi.utils import FileLock, JsonDecoder, encode_json, find_repository_root
from pi_worktree.paths import shown

FORMAT_VERSION = 1


class Holder(Struct, frozen=True):
    """The owner of a `WriterLock`, as stored in the lock file."""

    name: str
    root: str
    pid: int
    session: str | None = None
    """The id of the session that the holder works for."""
    waiting: bool = False
    """Whether the holder is idle while it keeps the lock."""
    version: int = field(default=FORMAT_VERSION, name="v")


class TreeBusy(PiError):
    """The `WriterLock` is held by `holder`."""

    def __init__(self, holder: Holder) -> None:
        super().__init__(f"{holder.name} (process {holder.pid}) is writing in {holder.root}.")
        self.holder = holder


class WriterLock:
    """An exclusive write lock on the work tree that contains `directory` or, outside Git, on `directory` itself.

    It is an operating-system lock, so it is released when its process exits. Two instances exclude each other even
    within one process.
    """

    def __init__(self, agent_dir: Path, directory: Path) -> None:
        directory = directory.resolve()
        self.root = find_repository_root(directory) or directory
        self._path = _get_lock_directory(agent_dir) / f"{hashlib.sha256(os.fsencode(self.root)).hexdigest()[:24]}.lock"
        self._lock = FileLock(self._path)
        self._holder: Holder | None = None

    def acquire(self, name: str, *, session: str | None = None) -> Self:
        """Acquire the lock without blocking, or raise `TreeBusy`. Return `self`, which releases it on `__exit__`."""
        with _create_metadata_lock(self._path):
            if not self._lock.try_acquire():
                raise TreeBusy(_read_holder(self._path))
            self._write_holder(Holder(name, shown(str(self.root)), os.getpid(), session))
        return self

    def fileno(self) -> int:
        """Return the file descriptor of the held lock, to pass to a process that calls `adopt`."""
        return self._lock.fileno()

    def adopt(self, fd: int, name: str, *, session: str | None = None) -> Self:
        """Take ownership of the held lock whose descriptor `fd` this process inherited, without releasing it."""
        self._lock.adopt(fd)
        with _create_metadata_lock(self._path):
            self._write_holder(Holder(name, shown(str(self.root)), os.getpid(), session))
        return self

    def set_waiting(self, waiting: bool) -> None:
        """Update `Holder.waiting`, if this instance holds the lock."""
        if self._holder:
            with _create_metadata_lock(self._path):
                self._write_holder(replace(self._holder, waiting=waiting))

    def _write_holder(self, holder: Holder) -> None:
        self._holder = holder
        self._path.write_bytes(encode_json(holder))

    def release(self) -> None:
        self._holder = None
        self._lock.release()

    def holder(self) -> Holder | None:
        """Return the current holder, or `None` if the lock is free."""
        return _probe_holder(self._path)

    @staticmethod
    def all_holders(agent_dir: Path) -> list[Holder]:
        """Return the holders of all work trees' locks under `agent_dir`."""
        holders = map(_probe_holder, sorted(_get_lock_directory(agent_dir).glob("*.lock")))
        return [holder for holder in holders if holder]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()


def _get_lock_directory(agent_dir: Path) -> Path:
    return agent_dir / "writers"


def _create_metadata_lock(path: Path) -> FileLock:
    """Return the short-lived lock that prevents partial reads of a holder, and a probe being taken for a holder."""
    return FileLock(path.with_name("turn"))


def _probe_holder(path: Path) -> Holder | None:
    if not path.exists():
        return None
    with _create_metadata_lock(path):
        probe = FileLock(path)
        if not probe.try_acquire():
            return _read_holder(path)
        probe.release()
    return None


def _read_holder(path: Path) -> Holder:
    return JsonDecoder(Holder).decode(path.read_bytes())
