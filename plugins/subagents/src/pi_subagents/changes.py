"""Change tracking for a working tree: the diff since the session began, and the files changed in an interval."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from pathlib import Path

from pi_worktree import Repository, Tracker, shown

from pi import Context, PiError, ToolCall
from pi.utils import describe_error, find_repository_root
from pi_subagents import entries
from pi_subagents.tool_schema import SUBAGENT_TOOL


class WorkTree:
    """A Git work tree, or a plain directory, which has no snapshots or diff. Get one from `get_work_tree`."""

    def __init__(self, ctx: Context, root: Path) -> None:
        self.root = root
        self._ctx = ctx
        self._tracker: Tracker | None = None
        self._tracker_lock = asyncio.Lock()
        self._baseline_task: asyncio.Task[str | None] | None = None
        self._pending_diffs: dict[int, asyncio.Task[str | None]] = {}
        """The diffs that have not taken their snapshot yet, by size limit."""
        self._cached_diff_key: tuple[str, int] | None = None
        self._cached_diff = ""
        self._last_error: str | None = None

    async def may_read(self, path: Path) -> bool:
        """Return whether the gates permit reading the project path that corresponds to `path`."""
        return await self._ctx.may_read(self._project_root / path.relative_to(self.root))

    @cached_property
    def _project_root(self) -> Path:
        return map_to_project(self._ctx, self.root)

    async def _query_tracker[T](self, query: Callable[[Tracker], Awaitable[T]]) -> T | None:
        """Return the result of `query`, or `None` outside a repository or after an error."""
        if find_repository_root(self.root) is None:
            return None
        async with self._tracker_lock:
            try:
                if self._tracker is None:
                    storage_directory = self._ctx.project_dir() / "changes"
                    self._tracker = Tracker(await Repository.open(self.root), storage_directory, self.may_read)
                return await query(self._tracker)
            except (OSError, PiError) as error:
                self._last_error = describe_error(error)
                return None

    async def take_snapshot(self) -> str | None:
        return await self._query_tracker(Tracker.mark)

    async def list_changed_files(self, snapshot_id: str) -> list[str]:
        changes = await self._query_tracker(lambda tracker: tracker.changes(snapshot_id))
        return [shown(change.path) for change in changes or ()]

    async def ensure_baseline(self) -> str | None:
        """Return the id of the session's first snapshot, taking it if needed. Call this before any file changes."""
        if self._baseline_task is None:
            self._baseline_task = self._ctx.spawn(self._load_or_create_baseline())
        return await asyncio.shield(self._baseline_task)

    def _load_baseline(self) -> str | None:
        root = shown(str(self.root))
        baselines = entries.read_entries(self._ctx, entries.BASELINE_KIND)
        return next((baseline["mark"] for baseline in baselines if baseline["root"] == root), None)

    async def _load_or_create_baseline(self) -> str | None:
        snapshot_id = self._load_baseline()
        if snapshot_id is None:
            snapshot_id = await self.take_snapshot()
            if snapshot_id:
                await entries.append_entry(
                    self._ctx, entries.BASELINE_KIND, root=shown(str(self.root)), mark=snapshot_id
                )
        return snapshot_id

    async def get_diff(self, max_bytes: int) -> str:
        """Return up to `max_bytes` of the masked diff since the baseline. Concurrent callers share one result."""
        if not (self._baseline_task or self._load_baseline()):
            return ""  # No mutating call has run.
        if baseline := await self.ensure_baseline():
            task = self._pending_diffs.get(max_bytes)
            if task is None or task.done():
                task = self._ctx.spawn(self._query_tracker(partial(self._compute_diff, baseline, max_bytes)))
                self._pending_diffs[max_bytes] = task
            diff = await asyncio.shield(task)
            if diff is not None:
                return self._ctx.mask(diff)
        return f"[The diff is not available: {self._last_error}]" if self._last_error else ""

    async def _compute_diff(self, baseline: str, max_bytes: int, tracker: Tracker) -> str:
        del self._pending_diffs[max_bytes]  # The snapshot below could miss the changes of a later caller.
        snapshot_id = await tracker.mark()
        if self._cached_diff_key != (snapshot_id, max_bytes):
            self._cached_diff = await tracker.diff(baseline, max_bytes, until=snapshot_id)
            self._cached_diff_key = snapshot_id, max_bytes
        return self._cached_diff


def get_worktrees_directory(ctx: Context) -> Path:
    return ctx.project_dir().resolve() / "worktrees"


def find_child_worktree(ctx: Context, directory: Path) -> Path | None:
    """Return the root of the child worktree that contains `directory`, or `None`."""
    root = find_repository_root(directory.resolve())
    return root if root and root.parent == get_worktrees_directory(ctx) else None


def map_to_project(ctx: Context, directory: Path) -> Path:
    """Return the project path that corresponds to `directory` in a child worktree, or else `directory` itself.

    A child worktree is outside the project, so gates must evaluate the mapped path.
    """
    if worktree := find_child_worktree(ctx, directory):
        return (find_repository_root(ctx.cwd) or ctx.cwd) / directory.resolve().relative_to(worktree)
    return directory


class _WorkTreeCache(dict[Path, WorkTree]):
    """The `WorkTree` objects of a top-level session, by root directory."""


def get_work_tree(ctx: Context, directory: Path) -> WorkTree:
    """Return the `WorkTree` that contains `directory`. A session and its children share one instance per root."""
    ctx = ctx.root
    directory = directory.resolve()
    root = find_repository_root(directory) or directory
    work_trees = ctx.state(_WorkTreeCache)
    if root not in work_trees:
        work_trees[root] = WorkTree(ctx, root)
    return work_trees[root]


class ActiveRecorders(set["ChangeRecorder"]):
    """The open `ChangeRecorder` objects of a session."""


class ChangeRecorder:
    """Records the files that change after its creation: those that Git detects, and those that tool calls declare."""

    def __init__(self, ctx: Context, directory: Path, *, use_git: bool = True) -> None:
        self._work_tree = get_work_tree(ctx, directory)
        self._active_recorders = ctx.state(ActiveRecorders)
        self._active_recorders.add(self)
        self._needs_snapshot = use_git
        self._snapshot_id: str | None = None
        self._declared_versions: dict[Path, object] = {}
        self._has_run_programs = False

    async def ensure_snapshot(self) -> None:
        """Take the initial snapshot now. By default it is deferred until the first mutating call."""
        if self._needs_snapshot:
            self._snapshot_id = await self._work_tree.take_snapshot()
            self._needs_snapshot = False

    async def record_call(self, call: ToolCall) -> None:
        """Record the current version of each file that `call` is about to write."""
        await self.ensure_snapshot()
        self._has_run_programs |= any(effect.kind in ("shell", "code") for effect in call.effects)
        for path in get_written_paths(call):
            self._declared_versions.setdefault(path, _get_file_version(path))

    async def list_changed_files(self) -> list[str]:
        root = self._work_tree.root
        changed_files = set()
        for path, version in self._declared_versions.items():
            if _get_file_version(path) != version:
                changed_files.add(shown(str(path.relative_to(root) if path.is_relative_to(root) else path)))
        if self._snapshot_id:
            changed_files.update(await self._work_tree.list_changed_files(self._snapshot_id))
        return sorted(changed_files)

    async def has_possible_changes(self) -> bool:
        """Return whether a file may have changed. Without a Git snapshot, running any program counts as a change."""
        return bool(await self.list_changed_files()) or (self._has_run_programs and self._snapshot_id is None)

    def close(self) -> None:
        self._active_recorders.discard(self)


def get_written_paths(call: ToolCall) -> list[Path]:
    """Return the resolved paths of the `write` and `delete` effects of `call`."""
    if call.name == SUBAGENT_TOOL:  # Its effect is only the directory that the child may write in.
        return []
    return [effect.path.resolve() for effect in call.effects if effect.path and effect.kind in ("write", "delete")]


def _get_file_version(path: Path) -> object:
    try:
        file_stat = path.stat()
    except OSError:
        return None
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns
