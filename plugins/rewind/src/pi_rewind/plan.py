"""Planning of a restore. Nothing in this module writes to the work tree."""

import asyncio
import os
import stat
from collections.abc import Iterator, Mapping

from msgspec import Struct
from pi_worktree import Blob, Change, OmissionReason, Shadow, Snapshot, gather_pair, iter_parents

from pi import replace
from pi_rewind.store import SnapshotStore, compute_object_id

SYMLINK_MODE = "120000"
EXECUTABLE_MODE = "100755"
REGULAR_MODE = "100644"
OMISSION_DESCRIPTIONS: dict[OmissionReason, str] = {
    "large": "larger than maxFileMB",
    "repository": "a nested repository",
    "private": "may not be read",
    "encrypted": "encrypted in Git",
    "unreadable": "cannot be read",
}


class Plan(Struct):
    """The file changes that transform the work tree from the `current` snapshot to `target`."""

    current: Snapshot
    target: Snapshot
    steps: dict[str, Change] = {}
    """The changes by path. `Change.old` is the content on disk, which may differ from that in `current`."""
    file_statuses: dict[str, os.stat_result] = {}
    """The `lstat` results, at planning time, of the files that the steps replace or delete."""
    uncaptured_paths: set[str] = set()
    """The replaced or deleted paths whose content `current` lacks, such as ignored files."""
    skipped: dict[str, str] = {}
    """The reason for each path that is not restored."""


class Comparison(Struct, frozen=True):
    """The differences by path between the `current` and `target` snapshots."""

    current: Snapshot
    target: Snapshot
    differences: dict[str, Change]

    @classmethod
    async def compute(cls, shadow: Shadow, current: Snapshot, commit: str) -> Comparison:
        target, changes = await gather_pair(shadow.read(commit), shadow.compare(current.tree, commit))
        return cls(current, target, {change.path: change for change in changes})


class Planner:
    """Builds a `Plan` from `comparison`.

    With `expected`, it changes only those paths, and each only if it is missing or still has the expected blob.
    """

    def __init__(
        self, store: SnapshotStore, comparison: Comparison, expected: Mapping[str, Blob | None] | None = None
    ) -> None:
        self._shadow = store.shadow
        self._root = store.repository.root
        self._internal_files = store.internal_files
        self._differences = comparison.differences
        self._expected = expected
        self._plan = Plan(comparison.current, comparison.target)
        self._blocker_cache: dict[str, str | None] = {}

    async def build_plan(self) -> Plan:
        plan = self._plan
        differences = self._differences
        requested_changes = {path: Change(path, None, None) for path in plan.target.notes.absent} | differences
        invalid_paths = [path for path in requested_changes if {"", ".", "..", ".git"} & set(path.lower().split("/"))]
        plan.skipped |= dict.fromkeys(invalid_paths, "not a path in the work tree")
        plan.skipped |= {
            path: "an internal file of pi" for path in requested_changes if self._root / path in self._internal_files
        }
        await self._skip_uncaptured_paths(requested_changes)
        requested_changes = {path: change for path, change in requested_changes.items() if path not in plan.skipped}
        for blocker in self._find_blocking_files(requested_changes):
            plan.skipped.pop(blocker, None)
            requested_changes[blocker] = differences.get(blocker) or Change(blocker, None, None)
        if self._expected is not None:
            requested_changes = {path: change for path, change in requested_changes.items() if path in self._expected}
        await self._add_steps(requested_changes)
        self._skip_blocked_writes()
        for path, reason in plan.current.notes.omitted.items():
            is_submodule = reason == "repository" == plan.target.notes.omitted.get(path)
            if not (is_submodule or self._root / path in self._internal_files):  # every restore would report these
                plan.skipped[path] = OMISSION_DESCRIPTIONS[reason]
        return plan

    async def _skip_uncaptured_paths(self, requested_changes: dict[str, Change]) -> None:
        """Skip deleting paths that the target omitted or ignored, because they may have existed at that time."""
        target = self._plan.target
        skipped = self._plan.skipped
        deleted_paths = {path for path, change in requested_changes.items() if not change.new}
        deleted_paths -= {*target.notes.absent, *skipped}
        for path in deleted_paths:
            for candidate in (path, *iter_parents(path)):
                if reason := target.notes.omitted.get(candidate):
                    skipped[path] = f"omitted from the checkpoint: {OMISSION_DESCRIPTIONS[reason]}"
                    break
        skipped |= dict.fromkeys(await self._shadow.ignored_at(target, deleted_paths), "ignored at the checkpoint")

    def _find_blocking_ancestor(self, path: str) -> str | None:
        return self._shadow.file_filter.find_blocking_ancestor(path, self._blocker_cache)

    def _find_blocking_files(self, requested_changes: dict[str, Change]) -> set[str]:
        """Return the files and symlinks at paths where the target has a directory."""
        blockers = {self._find_blocking_ancestor(path) for path, change in requested_changes.items() if change.new}
        return {path for path in blockers if path and not self._shadow.file_filter.get_omission_reason(path)}

    async def _add_steps(self, requested_changes: dict[str, Change]) -> None:
        """Add the steps. Each replaced file is hashed, because undo needs its content and Git trusts timestamps."""
        plan = self._plan
        classification = await self._shadow.file_filter.classify_paths(requested_changes)
        plan.skipped |= {path: OMISSION_DESCRIPTIONS[reason] for path, reason in classification.omitted.items()}
        deleted_files = {
            (path.casefold(), status.st_ino)
            for path, status in classification.included.items()
            if not requested_changes[path].new
        }
        for count, (path, change) in enumerate(sorted(requested_changes.items())):
            if count % 100 == 0:
                await asyncio.sleep(0)
            status = classification.included.get(path)
            if status and change.new and (path.casefold(), status.st_ino) in deleted_files:
                status = None  # another spelling of the same file on a case-insensitive file system
            disk_blob = status and self._hash_file(path, status, change.old)
            if path in classification.omitted or disk_blob == change.new:
                continue
            if disk_blob and self._expected is not None and disk_blob.id != getattr(self._expected[path], "id", None):
                plan.skipped[path] = "changed since the interruption"
            elif not self._is_parent_writable(path):
                plan.skipped[path] = "its directory is read-only"
            else:
                plan.steps[path] = replace(change, old=disk_blob)
                if status:
                    plan.file_statuses[path] = status
                    if disk_blob != change.old:
                        plan.uncaptured_paths.add(path)

    def _hash_file(self, path: str, status: os.stat_result, recorded_blob: Blob | None) -> Blob:
        file = self._root / path
        if stat.S_ISLNK(status.st_mode):
            link_target = os.fsencode(os.readlink(file))
            return Blob(SYMLINK_MODE, compute_object_id(self._shadow.repository, "blob", link_target))
        mode = EXECUTABLE_MODE if status.st_mode & stat.S_IXUSR else REGULAR_MODE
        if recorded_blob and recorded_blob.mode != SYMLINK_MODE:
            mode = recorded_blob.mode  # the modes differ only if `core.fileMode` is false
        return Blob(mode, compute_object_id(self._shadow.repository, "blob", file.read_bytes()))

    def _is_parent_writable(self, path: str) -> bool:
        ancestors = iter_parents(self._find_blocking_ancestor(path) or path)
        directories = (self._root / parent for parent in (*ancestors, ""))
        return os.access(next(filter(os.path.isdir, directories)), os.W_OK | os.X_OK)

    def _skip_blocked_writes(self) -> None:
        plan = self._plan
        for path in [path for path, step in plan.steps.items() if not step.old]:
            if blocking_ancestor := self._find_blocking_ancestor(path):
                blocker = None if blocking_ancestor in plan.steps else blocking_ancestor
            else:
                blocker = next((file for file in self._walk_files(path) if file not in plan.steps), None)
            if blocker:
                del plan.steps[path]
                plan.skipped[path] = f"blocked by {blocker}"

    def _walk_files(self, directory: str) -> Iterator[str]:
        if os.path.isdir(self._root / directory) and not os.path.islink(self._root / directory):
            for entry in list(os.scandir(self._root / directory)):
                path = f"{directory}/{entry.name}"
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk_files(path)
                else:
                    yield path


async def create_undo_snapshot(shadow: Shadow, plan: Plan) -> Snapshot:
    """Return the current snapshot, extended with the files and modes needed to reverse `plan` exactly."""
    structural_steps = [
        step
        for step in plan.steps.values()
        if not (step.old and step.new and step.old.mode == step.new.mode) or step.path in plan.target.notes.modes
    ]
    if not (structural_steps or plan.uncaptured_paths):
        return plan.current
    await shadow.file_filter.check_size({path: plan.file_statuses[path] for path in plan.uncaptured_paths})
    modes = {
        step.path: plan.file_statuses[step.path].st_mode
        for step in structural_steps
        if step.old and step.old.mode != SYMLINK_MODE
    }
    blocker_cache: dict[str, str | None] = {}
    for directory in {directory for step in structural_steps for directory in (step.path, *iter_parents(step.path))}:
        path = shadow.repository.root / directory
        if not shadow.file_filter.find_blocking_ancestor(f"{directory}/", blocker_cache) and path.is_dir():
            modes[directory] = path.stat().st_mode
    absent = [step.path for step in structural_steps if not step.old]
    notes = replace(plan.current.notes, absent=absent, modes=plan.current.notes.modes | modes)
    return await shadow.extend(plan.current, plan.uncaptured_paths, notes)
