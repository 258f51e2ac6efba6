"""Tracking of the changes in a work tree since a mark."""

import hashlib
import os
from pathlib import Path

from pi.utils import FileLock
from pi_worktree.diff_summary import summarize_changes
from pi_worktree.file_filter import Limits, ReadPredicate
from pi_worktree.git import TIMEOUT_SECONDS
from pi_worktree.layout import write_cache_file
from pi_worktree.repository import Repository
from pi_worktree.shadow import Shadow
from pi_worktree.snapshot import Change, Snapshot

MAX_PATHS_IN_PATCH = 500


class Tracker:
    """Compares work tree states. Its index and new objects are stored in `folder`, not in the user's repository."""

    def __init__(self, repository: Repository, folder: Path, may_read: ReadPredicate | None = None) -> None:
        self.repository = repository
        self._may_read = may_read
        directory = folder / hashlib.sha256(os.fsencode(repository.root)).hexdigest()[:12]
        self._shadow = Shadow(repository, directory, directory / "objects", Limits(), may_read)

    async def _capture(self) -> Snapshot:
        directory = self._shadow.directory
        async with FileLock(directory / "lock", timeout=TIMEOUT_SECONDS):
            write_cache_file(directory / "objects/info/alternates", os.fsencode(self.repository.common_dir / "objects"))
            return await self._shadow.capture()

    async def mark(self) -> str:
        """Return the id of a tree with the current files. It stays valid for as long as `folder` exists."""
        return (await self._capture()).tree

    async def fingerprint(self) -> str:
        """Return a digest that changes with any file that is not ignored, including large and private files."""
        snapshot = await self._capture()
        digest = hashlib.sha256(snapshot.commit.encode())
        for path, reason in sorted(snapshot.notes.omitted.items()):
            file = self.repository.root / path
            if reason != "repository" and os.path.lexists(file):
                digest.update(f"{file.lstat().st_size} {file.lstat().st_mtime_ns}\n".encode())
        return digest.hexdigest()

    async def changes(self, since: str) -> list[Change]:
        """Return the files that differ from the mark `since`, sorted by path, regardless of commits in between."""
        return await self._shadow.compare(since, await self.mark())

    async def diff(self, since: str, limit: int = 16_000, *, until: str | None = None) -> str:
        """Return the changed paths and the patch from `since` to `until`, in `limit` bytes. Empty if none changed."""
        end_mark = until or await self.mark()
        changes = await self._shadow.compare(since, end_mark)
        truncation_notice = "[The rest of the patch is left out.]\n"
        summary, listed_changes = summarize_changes(changes, limit - len(truncation_notice) - 1)
        readable_paths = [
            change.path
            for change in listed_changes[:MAX_PATHS_IN_PATCH]
            if not self._may_read or await self._may_read(self.repository.root / change.path)
        ]
        if not readable_paths:
            return summary
        remaining_bytes = max(0, limit - len(summary.encode()) - len(truncation_notice) - 1)
        patch = await self._read_patch(
            since, end_mark, readable_paths, [change.path for change in changes], remaining_bytes + 1
        )
        if len(patch) <= remaining_bytes and len(listed_changes) <= MAX_PATHS_IN_PATCH:
            return f"{summary}\n{patch.decode()}"
        complete_lines = patch[: patch.rfind(b"\n", 0, remaining_bytes) + 1]  # a truncated secret could not be masked
        return f"{summary}\n{complete_lines.decode()}{truncation_notice}"

    async def _read_patch(
        self, old_tree: str, new_tree: str, paths: list[str], changed_paths: list[str], min_bytes: int
    ) -> bytes:
        """Return a prefix of the patch as valid UTF-8, of at least `min_bytes` unless the patch is shorter."""
        # A pathspec also matches its descendants, which matters where a file replaced a directory or vice versa.
        prefixes = tuple(f"{path}/" for path in paths)
        hidden_descendants = {path for path in changed_paths if path.startswith(prefixes)}.difference(paths)
        pathspecs = [
            f":(literal){path}"
            for path in paths
            if not any(descendant.startswith(f"{path}/") for descendant in hidden_descendants)
        ]
        patch = b""
        if pathspecs:
            async with self._shadow.git.start(
                "diff-tree", "-r", "--patch", old_tree, new_tree, "--", *pathspecs
            ) as process:
                assert process.stdout
                while len(patch) < min_bytes and (chunk := await process.stdout.read(min_bytes)):
                    patch += chunk
        return patch.decode(errors="replace").encode()
