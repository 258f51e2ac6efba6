"""Replacing a file safely while other processes edit it, and cleaning up after a process that was killed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pi import Context, PiError
from pi.builtin.tools.versions import read_current_version
from pi.utils import FileLock, atomic_write, create_private_directory, remove_stale_staging_files

_JOURNAL_NAME = "pending-writes"
"""A directory in the agent directory, with one symbolic link to the parent directory of each update in progress."""


@contextlib.contextmanager
def lock_for_update(ctx: Context, path: Path) -> Iterator[None]:
    """Exclude other pi processes and sessions from updating `path`, whose parent directory must exist.

    The lock is on the parent directory, which, unlike the file, is not replaced by the update.
    """
    directory = Path(os.path.realpath(path)).parent
    if not directory.is_dir():
        raise PiError(f"{path}: No such file or directory")
    journal_entry = ctx.agent_dir / _JOURNAL_NAME / os.urandom(6).hex()
    with FileLock(directory):
        with contextlib.suppress(OSError):  # a full or read-only agent directory must not prevent the update
            create_private_directory(journal_entry.parent)
            journal_entry.symlink_to(directory)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                journal_entry.unlink()


def clean_up_interrupted_updates(ctx: Context) -> None:
    """Remove the temporary files of every update whose process was killed."""
    with contextlib.suppress(OSError):
        for journal_entry in (ctx.agent_dir / _JOURNAL_NAME).iterdir():
            with contextlib.suppress(OSError, PiError):  # PiError: the update is still in progress
                directory = journal_entry.readlink()
                if directory.is_dir():
                    with FileLock(directory, timeout=0):
                        remove_stale_staging_files(directory)
                journal_entry.unlink()


def replace_version(path: Path, version: str | None, data: bytes) -> None:
    """Write `data` to `path`. Raises `PiError` if a program that takes no lock has changed it since `version`."""

    def check_version() -> None:
        if read_current_version(path) != version:
            raise PiError(f"{path} was changed by something else just now. Read it and try again.")

    atomic_write(path, data, check=check_version)
