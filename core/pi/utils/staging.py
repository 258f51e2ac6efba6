"""Temporary files for atomic writes, and removal of those that a killed process left behind."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_STAGING_NAME = r"\.pi-[0-9a-f]{12}\.tmp"


@contextlib.contextmanager
def create_staging_file(directory: Path, mode: int) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield the path and the handle of a new file in `directory`. It is removed on exit unless it was renamed.

    The file is locked while it is open, which distinguishes it from a stale one.
    """
    while True:
        path = directory / f".pi-{os.urandom(6).hex()}.tmp"
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            try:
                with contextlib.suppress(OSError):  # without lock support, no process removes the file either
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # zero if another process removed it before it was locked
                    yield path, file
                    return
            finally:
                path.unlink(missing_ok=True)


def remove_stale_staging_files(directory: Path) -> None:
    """Remove the temporary files in `directory` of atomic writes whose process has ended. Errors are ignored."""
    with contextlib.suppress(OSError):
        for name in os.listdir(directory):
            if name.startswith(".pi-") and re.fullmatch(_STAGING_NAME, name):
                _remove_if_unlocked(directory / name)


@lru_cache(maxsize=1024)
def remove_stale_staging_files_once(directory: Path) -> None:
    """Call `remove_stale_staging_files` on the first write to `directory`, so that later writes need no listing."""
    remove_stale_staging_files(directory)


def _remove_if_unlocked(path: Path) -> None:
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
        finally:
            os.close(descriptor)
