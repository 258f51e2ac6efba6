"""Creation and restoration of one session's checkpoints, for both `/rewind` and `pi rewind`."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from pi_worktree import Blob, Snapshot, TreeBusy, WriterLock

from pi import CustomEntry, PiError, SessionLog, replace
from pi.utils import describe_error
from pi_rewind import report
from pi_rewind.checkpoint_log import CheckpointLog
from pi_rewind.entries import CHECKPOINT_ENTRY_KIND, FORMAT_VERSION, RESTORE_ENTRY_KIND, Checkpoint, RestoreRecord
from pi_rewind.journal import Journal
from pi_rewind.plan import Comparison, Plan, Planner, create_undo_snapshot
from pi_rewind.restore import PlanExecutor, remove_staging_files
from pi_rewind.retention import SnapshotUsage, get_usage_path
from pi_rewind.settings import RewindSettings
from pi_rewind.store import SnapshotStore

LAST_USE_RESOLUTION_SECONDS = 60
"""The resolution of last-use times, which saves a write for each turn that changes nothing."""

EntryAppender = Callable[[str, object], Awaitable[object]]
RestoreTarget = Checkpoint | RestoreRecord
"""The target of a restore: a checkpoint's snapshot, or the state before an earlier restore."""


def get_target_commit(destination: RestoreTarget) -> str:
    if isinstance(destination, Checkpoint):
        return destination.commit
    return destination.undo or ""


def create_entry_appender(log: SessionLog) -> EntryAppender:
    """Return a function that appends a custom entry to `log`, for a session that is not open."""

    async def append_entry(kind: str, data: object) -> None:
        log.append(CustomEntry(kind, msgspec.to_builtins(data)))

    return append_entry


class Timeline(Struct):
    """Combines the snapshot store with one session's checkpoint log."""

    store: SnapshotStore
    checkpoint_log: CheckpointLog
    append_entry: EntryAppender
    settings: RewindSettings
    agent_dir: Path
    cwd: Path
    _last_comparison: Comparison | None = None

    async def capture(self) -> Snapshot:
        """Capture the work tree without recording a checkpoint."""
        async with self.store.lock_and_capture() as snapshot:
            return snapshot

    async def create_checkpoint(self, entry_id: str) -> Snapshot:
        async with self.store.lock_and_capture() as snapshot:
            self.record_usage(snapshot.commit)
        await self.append_entry(
            CHECKPOINT_ENTRY_KIND, Checkpoint(FORMAT_VERSION, entry_id, snapshot.commit, self.store.head)
        )
        return snapshot

    def record_usage(self, current: str | None = None, undo: str | None = None) -> None:
        """Update this session's `SnapshotUsage` with the commits `current` and `undo`. The caller holds the lock."""
        path = get_usage_path(self.store, self.checkpoint_log.log.id)
        usage = SnapshotUsage.read(path)
        updated_usage = replace(
            usage,
            current=current or usage.current,
            undo=undo or usage.undo,
            labeled=self.checkpoint_log.find_labeled_commits(),
            pin_labeled=self.settings.retention.pin_labeled_entries,
        )
        now = time.time()
        last_uses = dict.fromkeys(filter(None, (current, undo)), now)
        is_stale = any(now - usage.snapshots.get(commit, 0) > LAST_USE_RESOLUTION_SECONDS for commit in last_uses)
        if updated_usage != usage or is_stale:
            updated_usage.snapshots |= last_uses
            updated_usage.write(path)

    async def record_restore(self, restore_record: RestoreRecord) -> None:
        self.record_usage(restore_record.current, restore_record.undo)
        await self.append_entry(RESTORE_ENTRY_KIND, restore_record)

    async def find_undoable_restore(self) -> RestoreRecord | None:
        restore_record = self.checkpoint_log.last_restore
        return restore_record if restore_record and restore_record.undo in await self.store.read_snapshots() else None

    async def _build_plan(self, commit: str, expected: Mapping[str, Blob | None] | None = None) -> Plan:
        current_snapshot = await self.store.capture()
        if not await self.store.has_snapshot(commit):
            raise PiError("That checkpoint has expired.")
        comparison = self._last_comparison  # a restore reuses its preview's comparison unless a file changed
        if not (comparison and comparison.current == current_snapshot and comparison.target.commit == commit):
            comparison = self._last_comparison = await Comparison.compute(self.store.shadow, current_snapshot, commit)
        return await Planner(self.store, comparison, expected).build_plan()

    async def build_preview(self, destination: RestoreTarget) -> report.Preview:
        async with self.store.create_lock():
            plan = await self._build_plan(get_target_commit(destination))
            stored_snapshots = await self.store.read_snapshots()
            external_pairs = set()
            if plan.steps:
                external_pairs = self.checkpoint_log.find_external_changes(destination, plan.current.commit)
            pairs = [(old, new) for old, new in external_pairs if old in stored_snapshots and new in stored_snapshots]
            external_changes = await self.store.shadow.differing(pairs)
        return report.Preview(plan, external_changes, destination.head != self.store.head)

    @contextlib.asynccontextmanager
    async def _lock_for_restore(self) -> AsyncIterator[None]:
        async with self.store.create_lock():
            try:
                writer_lock = WriterLock(self.agent_dir, self.cwd).acquire(
                    "A restore", session=self.checkpoint_log.log.id
                )
            except TreeBusy as error:
                raise PiError(f"No files are restored while {error} Wait for it, or stop it.") from None
            with writer_lock:
                yield

    async def restore(self, destination: RestoreTarget) -> Plan:
        """Restore `destination` and return the applied plan.

        An interrupted restore is rolled back first, so that undo leads to a consistent state.
        """
        async with self._lock_for_restore():
            await self._recover(finish=False)
            plan = await self._build_plan(get_target_commit(destination))
            if plan.steps:
                undo = await self._save_undo(plan)
                path = self.checkpoint_log.log.path
                Journal(undo, plan.target.commit, str(path) if path else None).write(self.store.shadow.directory)
                await self._apply_plan(plan, undo)
                Journal.delete(self.store.shadow.directory)
            return plan

    async def _save_undo(self, plan: Plan) -> str:
        undo = await create_undo_snapshot(self.store.shadow, plan)
        await self.store.add_snapshot(undo)
        return undo.commit

    async def _apply_plan(self, plan: Plan, undo: str) -> RestoreRecord:
        try:
            await PlanExecutor(self.store.shadow, plan, self.cwd).run()
        except (OSError, PiError) as error:
            recovery_hint = "Nothing is lost: /rewind offers to finish it, and undo rolls it back."
            raise PiError(
                f"The restore stopped part-way. {describe_error(error).rstrip('.')}. {recovery_hint}"
            ) from None
        restore_record = RestoreRecord(
            FORMAT_VERSION, plan.target.commit, undo, self.store.head, report.format_model_notice(plan)
        )
        await self.record_restore(restore_record)
        return restore_record

    async def has_interrupted_restore(self) -> bool:
        """Return whether any session started a restore that is neither finished nor still running."""
        if Journal.read(self.store.shadow.directory) is None:
            return False
        async with self.store.create_lock():
            return Journal.read(self.store.shadow.directory) is not None

    async def recover(self, *, finish: bool) -> Plan | None:
        """Complete an interrupted restore if `finish`, or else roll it back. Files edited since then are kept."""
        async with self._lock_for_restore():
            return await self._recover(finish)

    async def _recover(self, finish: bool) -> Plan | None:
        shadow = self.store.shadow
        journal = Journal.read(shadow.directory)
        if journal is None:
            return None
        if not {journal.undo, journal.target} <= (await self.store.read_snapshots()).keys():
            Journal.delete(shadow.directory)
            raise PiError("An interrupted restore cannot be recovered, as its checkpoints were deleted.")
        await self.store.capture()  # rebuilds the private Git directory if the crash corrupted it
        source_commit, target_commit = (journal.undo, journal.target) if finish else (journal.target, journal.undo)
        expected = {change.path: change.old for change in await shadow.compare(source_commit, target_commit)}
        remove_staging_files(shadow, expected)
        plan = await self._build_plan(target_commit, expected)
        if finish:
            await self._record_in_origin_session(journal, await self._apply_plan(plan, journal.undo))
        elif plan.steps:
            await self._apply_plan(plan, await self._save_undo(plan))
        Journal.delete(shadow.directory)
        return plan

    async def _record_in_origin_session(self, journal: Journal, restore_record: RestoreRecord) -> None:
        """Append `restore_record` to the session that started the restore, so that it can undo it.

        The current session may be new and never be saved.
        """
        if journal.session_path and journal.session_path != str(self.checkpoint_log.log.path):
            with (
                contextlib.suppress(PiError),  # the log was deleted or is open in another process
                contextlib.closing(SessionLog.open(Path(journal.session_path), lambda warning: None)) as log,
            ):
                await create_entry_appender(log)(RESTORE_ENTRY_KIND, restore_record)
