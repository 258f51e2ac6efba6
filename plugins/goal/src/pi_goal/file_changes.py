"""Detection of changes to the project's files: with Git in a repository, and otherwise by modification time."""

import asyncio
import contextlib
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator

from pi_worktree import Repository, Tracker, shown

from pi import Context, PiError
from pi.search import walk_files
from pi.utils import read_bytes
from pi_goal.record import Goal

MAX_SCANNED_FILES = 50_000
MAX_LISTED_FILES = 1000
MAX_HASHED_FILE_BYTES = 2**20
_MTIME_TOLERANCE_SECONDS = 2  # Modification times have a lower resolution than the clock.


class FileChangeTracker:
    """Provides the baseline, fingerprint and diff of the session's working directory."""

    def __init__(self, ctx: Context, git_tracker: Tracker | None) -> None:
        self._ctx = ctx
        self._git_tracker = git_tracker

    @classmethod
    async def open(cls, ctx: Context) -> FileChangeTracker:
        repository = await Repository.find(ctx.cwd)
        return cls(ctx, Tracker(repository, ctx.project_dir(), ctx.may_read) if repository else None)

    async def create_baseline(self) -> str | None:
        """Return the Git tree id of the current files, or `None` outside a repository or after an error."""
        try:
            return await self._git_tracker.mark() if self._git_tracker else None
        except (PiError, OSError) as error:
            self._ctx.warn(f"The goal's audit will get no diff. {error}")
            return None

    async def compute_fingerprint(self, goal: Goal) -> str:
        """Return a hash that changes when the content of any file changes."""
        with contextlib.suppress(PiError, OSError):
            if self._git_tracker and goal.baseline:
                return await self._git_tracker.fingerprint()
        return await asyncio.to_thread(self._hash_files, goal)

    async def get_diff(self, goal: Goal, max_bytes: int) -> str:
        """Return up to `max_bytes` of the diff since `goal.baseline` or, without Git, the names of modified files."""
        with contextlib.suppress(PiError, OSError):
            if self._git_tracker and goal.baseline:
                diff = await self._git_tracker.diff(goal.baseline, max_bytes)
                return self._ctx.mask(diff) or "No file has changed."
        names = await asyncio.to_thread(self._list_modified_files, goal)
        heading = "There is no diff. These files were written since the goal began:"
        return "\n".join([heading, *map(shown, names[:MAX_LISTED_FILES])])

    def _list_modified_files(self, goal: Goal) -> list[str]:
        return [name for name, _, is_modified in self._scan_files(goal) if is_modified]

    def _hash_files(self, goal: Goal) -> str:
        digest = hashlib.sha256()
        for name, file_stat, is_modified in self._scan_files(goal):
            content = str(file_stat.st_mtime_ns).encode()
            if is_modified:  # Rewriting identical content must not count as progress.
                with contextlib.suppress(PiError, OSError):
                    content = read_bytes(self._ctx.cwd / name, MAX_HASHED_FILE_BYTES)
            digest.update(os.fsencode(name) + b"\0" + content)
        return digest.hexdigest()

    def _scan_files(self, goal: Goal) -> Iterator[tuple[str, os.stat_result, bool]]:
        """Yield each file's relative path, its `lstat` result, and whether it was modified since `goal.created_at`."""
        start_time = goal.created_at.timestamp() - _MTIME_TOLERANCE_SECONDS
        for path in sorted(itertools.islice(walk_files(self._ctx.cwd), MAX_SCANNED_FILES)):
            with contextlib.suppress(OSError):
                file_stat = path.lstat()
                if not stat.S_ISDIR(file_stat.st_mode):
                    yield str(path.relative_to(self._ctx.cwd)), file_stat, file_stat.st_mtime >= start_time
