"""Execution of a restore plan, with an atomic replacement per file."""

import asyncio
import contextlib
import os
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from subprocess import PIPE

from pi_worktree import Blob, Change, Git, Shadow, iter_parents

from pi import PiError
from pi_rewind.plan import EXECUTABLE_MODE, SYMLINK_MODE, Plan

STAGING_FILE_NAME = ".pi-rewind-staged"
"""The name of the temporary file that is written in the directory of the file that it replaces."""


def remove_staging_files(shadow: Shadow, paths: Iterable[str]) -> None:
    """Remove the temporary files that a killed restore of `paths` left behind."""
    blocker_cache: dict[str, str | None] = {}
    for staging_path in {os.path.join(os.path.dirname(path), STAGING_FILE_NAME) for path in paths}:
        if not shadow.file_filter.find_blocking_ancestor(staging_path, blocker_cache):
            (shadow.repository.root / staging_path).unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def _open_blob_reader(git: Git) -> AsyncIterator[Callable[[str], Awaitable[bytes]]]:
    async with git.start("cat-file", "--batch", stdin=PIPE) as process:

        async def read_blob(blob_id: str) -> bytes:
            assert process.stdin
            assert process.stdout
            process.stdin.write(f"{blob_id}\n".encode())
            with contextlib.suppress(ValueError, asyncio.IncompleteReadError):
                _, _, size = (await process.stdout.readline()).split()
                return (await process.stdout.readexactly(int(size) + 1))[:-1]
            raise PiError(f"Git cannot read the object {blob_id}.")

        yield read_blob


class PlanExecutor:
    """Applies a plan. A step whose file changed after planning is moved to `plan.skipped`."""

    def __init__(self, shadow: Shadow, plan: Plan, cwd: Path) -> None:
        self._shadow = shadow
        self._root = shadow.repository.root
        self._plan = plan
        self._modes = plan.target.notes.modes
        self._cwd_ancestry = {cwd.resolve(), *cwd.resolve().parents}

    async def run(self) -> None:
        steps = list(self._plan.steps.values())
        deletions = [step for step in steps if not step.new]
        for step in deletions:
            if self._verify_step(step):
                (self._root / step.path).unlink()
        async with _open_blob_reader(self._shadow.git) as read_blob:
            for step in steps:
                if step.new:
                    self._write_file(step, step.new, await read_blob(step.new.id))
        for directory in sorted(
            {directory for step in deletions for directory in iter_parents(step.path)}, reverse=True
        ):
            self._remove_if_empty(directory)

    def _verify_step(self, step: Change) -> bool:
        blocker = self._shadow.file_filter.find_blocking_ancestor(step.path, {})
        if blocker or _get_identity(_lstat_if_exists(self._root / step.path)) != _get_identity(
            self._plan.file_statuses.get(step.path)
        ):
            self._skip_step(step, "changed during the restore")
        return step.path in self._plan.steps

    def _skip_step(self, step: Change, reason: str) -> None:
        del self._plan.steps[step.path]
        self._plan.skipped[step.path] = reason

    def _write_file(self, step: Change, new_blob: Blob, content: bytes) -> None:
        path = self._root / step.path
        staging_path = path.with_name(STAGING_FILE_NAME)
        if not self._verify_step(step) or not self._prepare_directories(step):
            return
        try:
            if new_blob.mode == SYMLINK_MODE:
                os.symlink(content, staging_path)
            else:
                self._write_staging_file(staging_path, step, new_blob, content)
            if self._verify_step(step):
                staging_path.replace(path)
        except FileExistsError:
            self._skip_step(step, f"{STAGING_FILE_NAME} already exists")
            return
        except BaseException:
            staging_path.unlink(missing_ok=True)
            raise
        staging_path.unlink(missing_ok=True)

    def _prepare_directories(self, step: Change) -> bool:
        """Create the parents of `step.path` and remove an empty directory tree there. Return `False` if skipped."""
        for directory in reversed(list(iter_parents(step.path))):
            path = self._root / directory
            if not path.is_dir():
                path.mkdir()
                mode = self._modes.get(directory, 0)
                if stat.S_ISDIR(mode):
                    path.chmod(stat.S_IMODE(mode))
        path = self._root / step.path
        if step.old or not path.is_dir():
            return True
        if path.resolve() in self._cwd_ancestry:
            self._skip_step(step, "contains the session's working directory")
            return False
        for empty_directory, _, _ in os.walk(path, topdown=False):
            os.rmdir(empty_directory)
        return True

    def _write_staging_file(self, staging_path: Path, step: Change, new_blob: Blob, content: bytes) -> None:
        old_status = self._plan.file_statuses[step.path] if step.old and step.old.mode != SYMLINK_MODE else None
        mode = self._select_mode(step, new_blob, old_status)
        creation_mode = 0o777 if new_blob.mode == EXECUTABLE_MODE else 0o666
        if mode is not None:
            creation_mode = 0o600
        with open(staging_path, "xb", opener=lambda name, flags: os.open(name, flags, creation_mode)) as file:
            file.write(content)
        if old_status:
            with contextlib.suppress(PermissionError):
                os.chown(staging_path, old_status.st_uid if os.geteuid() == 0 else -1, old_status.st_gid)
            shutil.copystat(self._root / step.path, staging_path)  # copies the access control list
            os.utime(staging_path)
        if mode is not None:
            staging_path.chmod(stat.S_IMODE(mode))

    def _select_mode(self, step: Change, new_blob: Blob, old_status: os.stat_result | None) -> int | None:
        """Return the mode for the restored file, or `None` to apply the umask."""
        recorded_mode = self._modes.get(step.path, 0)
        if stat.S_ISREG(recorded_mode):
            return recorded_mode
        if old_status is None:
            return None
        if step.old and step.old.mode == new_blob.mode:
            return old_status.st_mode
        execute_bits = (old_status.st_mode & 0o444) >> 2
        return old_status.st_mode | execute_bits if new_blob.mode == EXECUTABLE_MODE else old_status.st_mode & ~0o111

    def _remove_if_empty(self, directory: str) -> None:
        path = self._root / directory
        if path in self._cwd_ancestry or stat.S_ISDIR(self._modes.get(directory, 0)):
            return
        if not self._shadow.file_filter.find_blocking_ancestor(f"{directory}/", {}):
            with contextlib.suppress(OSError):
                path.rmdir()


def _lstat_if_exists(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except FileNotFoundError:
        return None


def _get_identity(status: os.stat_result | None) -> tuple[int, int, int] | None:
    """Return the inode, size and mtime from `status`, or `None` for a missing path or a directory."""
    if status is None or stat.S_ISDIR(status.st_mode):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
