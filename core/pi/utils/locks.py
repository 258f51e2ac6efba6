"""Interprocess locks. Each supports both `with` and `async with`."""

import asyncio
import contextlib
import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pi.utils.errors import PiError
from pi.utils.files import create_private_directory


class _Lock(ABC):
    """The polling and context manager protocol that both locks share."""

    def __init__(self, path: Path, timeout: float | None) -> None:
        self.path: Path = path
        """The file or directory that represents the lock."""
        self._timeout = timeout

    @abstractmethod
    def try_acquire(self) -> bool:
        """Acquire the lock without waiting, and return whether that succeeded."""

    @abstractmethod
    def release(self) -> None:
        """Release the lock if this object holds it."""

    def _generate_retry_delays(self) -> Iterator[float]:
        """Try to acquire the lock, and yield the seconds to sleep after each failed attempt."""
        start_time = time.monotonic()
        delay = 0.002
        while not self.try_acquire():
            if self._timeout is not None and time.monotonic() - start_time >= self._timeout:
                raise PiError(f"Another process has held {self.path} for over {self._timeout:g} seconds.")
            delay = min(delay * 2, 0.05)
            yield delay

    def __enter__(self) -> Self:
        for delay in self._generate_retry_delays():
            time.sleep(delay)
        return self

    async def __aenter__(self) -> Self:
        for delay in self._generate_retry_delays():
            await asyncio.sleep(delay)
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    async def __aexit__(self, *error: object) -> None:
        self.release()


class FileLock(_Lock):
    """An operating-system lock on a file or an existing directory, released when its process ends.

    Two objects for one path exclude each other, even in one process. Use it with `with` or `async with`.

    Args:
        path: The lock file, which is created if it does not exist.
        timeout: The seconds to wait for the lock, or `None` for no limit.
        shared: Take a shared lock, which excludes only exclusive ones.

    Raises:
        PiError: On entering the block, if `timeout` expires.
    """

    def __init__(self, path: Path, *, timeout: float | None = 30, shared: bool = False) -> None:
        super().__init__(path, timeout)
        self._shared = shared
        self._fd: int | None = None

    def try_acquire(self) -> bool:
        create_private_directory(self.path.parent)
        fd = os.open(self.path, os.O_RDONLY if self.path.is_dir() else os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, (fcntl.LOCK_SH if self._shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return False
        self._fd = fd
        return True

    def fileno(self) -> int:
        """Return the descriptor of the held lock. A process that inherits it shares the lock, and calls `adopt`."""
        assert self._fd is not None
        return self._fd

    def adopt(self, fd: int) -> None:
        """Take ownership of the inherited descriptor `fd`, which already holds the lock."""
        self._fd = fd

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


class DirectoryLock(_Lock):
    """The lock that the TypeScript Pi uses: a directory `FILE.lock`, which expires 30 seconds after its last update.

    Use it with `with` or `async with`. Only the latter keeps the lock from expiring.

    Args:
        file: The file to protect.
        timeout: The seconds to wait for the lock, or `None` for no limit.

    Raises:
        PiError: On entering the block, if `timeout` expires.
    """

    _STALE_SECONDS = 30

    def __init__(self, file: Path, *, timeout: float | None = 60) -> None:
        super().__init__(file.with_name(f"{file.name}.lock"), timeout)
        self._heartbeat: asyncio.TimerHandle | None = None

    def try_acquire(self) -> bool:
        parent_fd = os.open(create_private_directory(self.path.parent), os.O_RDONLY)
        try:
            fcntl.flock(parent_fd, fcntl.LOCK_EX)  # prevents two processes from both replacing one stale lock
            with contextlib.suppress(FileNotFoundError):
                if time.time() - self.path.stat().st_mtime > self._STALE_SECONDS:
                    self.path.rmdir()
            self.path.mkdir()
        except FileExistsError:
            return False
        finally:
            os.close(parent_fd)
        return True

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._refresh_timestamp()
        return self

    def _refresh_timestamp(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.path)
        self._heartbeat = asyncio.get_running_loop().call_later(2, self._refresh_timestamp)

    def release(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        with contextlib.suppress(FileNotFoundError):
            self.path.rmdir()
