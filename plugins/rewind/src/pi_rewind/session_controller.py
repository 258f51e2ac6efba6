"""Checkpoint operations of an open session, with their notifications and dialogs."""

import asyncio
import contextlib
from collections.abc import Iterator

from pi_worktree import Snapshot

from pi import Context, PiError, replace
from pi.utils import format_count
from pi_rewind import report
from pi_rewind.checkpoint_log import CheckpointLog, read_inherited_checkpoints
from pi_rewind.internal_files import InternalFiles
from pi_rewind.plan import Plan
from pi_rewind.retention import prune_snapshots
from pi_rewind.settings import RewindSettings
from pi_rewind.store import SnapshotStore
from pi_rewind.timeline import RestoreTarget, Timeline

PRUNE_INTERVAL = 50


class SessionController:
    """Runs operations on a session's `Timeline` and reports them in the session's UI."""

    def __init__(self, ctx: Context, timeline: Timeline) -> None:
        self._ctx = ctx
        self.timeline = timeline
        self.last_snapshot: Snapshot | None = None
        self.is_failing = False
        """Whether a failure was reported and no checkpoint has succeeded since."""
        self.is_forking = False
        """Whether the next session to open is a fork of this one."""
        self._reported_omissions: set[str] = set()
        self._added_count_at_prune = 0

    @classmethod
    async def open(cls, ctx: Context) -> SessionController:
        settings = ctx.settings.read("rewind", RewindSettings)
        log = ctx.session.log
        store = await SnapshotStore.open(ctx.cwd, settings, ctx.may_read, InternalFiles(ctx.host, log))
        inherited = await asyncio.to_thread(read_inherited_checkpoints, log) if log.header.parent_session else []
        return cls(ctx, Timeline(store, CheckpointLog(log, inherited), ctx.remember, settings, ctx.agent_dir, ctx.cwd))

    async def warm_up(self) -> None:
        """Offer recovery and run the slow first capture while the user types the first prompt."""
        self._show_count()
        await self.offer_recovery()
        self.last_snapshot = await self.timeline.capture()

    async def create_checkpoint(self, entry_id: str) -> None:
        timeline = self.timeline
        if self.last_snapshot is None and not self._ctx.ui.available and await timeline.has_interrupted_restore():
            self._ctx.warn("A restore was interrupted. Start pi to finish it, or roll it back with `pi rewind undo`.")
        self.last_snapshot = await timeline.create_checkpoint(entry_id)
        self.is_failing = False
        self._show_count()
        omitted = self.last_snapshot.notes.omitted
        if new_omissions := {path: omitted[path] for path in omitted.keys() - self._reported_omissions}:
            self._reported_omissions |= new_omissions.keys()
            reportable_omissions = {
                path: reason for path, reason in new_omissions.items() if reason not in ("private", "encrypted")
            }
            if reportable_omissions and not timeline.settings.silent_checkpoints:
                self._ctx.ui.notify("\n".join(report.format_omissions("Checkpoints omit:", reportable_omissions)))
        if timeline.store.added_count >= self._added_count_at_prune + PRUNE_INTERVAL:
            await self._prune_or_warn()

    def _show_count(self) -> None:
        count = len(self.timeline.checkpoint_log.checkpoints)
        self._set_status(format_count(count, "checkpoint") if count else None)

    def _set_status(self, text: str | None) -> None:
        if not self.timeline.settings.silent_checkpoints:
            self._ctx.ui.status("rewind", text)

    @contextlib.contextmanager
    def show_saving_status(self) -> Iterator[None]:
        """Show a status that explains why a tool call is waiting, for the duration of the block."""
        self._set_status("saving a checkpoint…")
        try:
            yield
        finally:
            self._show_count()

    async def restore(self, destination: RestoreTarget) -> None:
        self._show_result(await self.timeline.restore(destination))

    async def roll_back(self) -> None:
        self._show_result(await self.timeline.recover(finish=False))

    def _show_result(self, plan: Plan | None) -> None:
        if plan:
            self._ctx.ui.notify(report.format_result(plan), "warning" if plan.skipped else "info")

    async def offer_recovery(self) -> bool:
        """Offer to finish or roll back an interrupted restore. Return whether there was one."""
        if not await self.timeline.has_interrupted_restore():
            return False
        finish_option = "Finish the restore"
        rollback_option = "Roll back"
        title = "A restore was interrupted, so only some of its files were restored. Edits made since then are kept."
        choice = await self._ctx.ui.select(title, [finish_option, rollback_option, "Decide later"])
        if choice in (finish_option, rollback_option):
            try:
                self._show_result(await self.timeline.recover(finish=choice == finish_option))
            except PiError as error:
                self._ctx.ui.notify(str(error), "error")
        return True

    async def copy_to_fork(self, fork: SessionController) -> None:
        """Copy the checkpoints and the last restore to `fork`, which cannot read them from an unsaved session."""
        self.is_forking = False
        fork.timeline.checkpoint_log = CheckpointLog(
            fork.timeline.checkpoint_log.log, self.timeline.checkpoint_log.checkpoints
        )
        if restore_record := self.timeline.checkpoint_log.last_restore:
            async with fork.timeline.store.create_lock():
                await fork.timeline.record_restore(replace(restore_record, notice=""))

    async def prune(self) -> int:
        store = self.timeline.store
        self._added_count_at_prune = store.added_count
        await self._record_labels()
        return await prune_snapshots(store, self.timeline.settings.retention)

    async def _prune_or_warn(self) -> None:
        try:
            await self.prune()
        except PiError as error:
            self._ctx.warn(f"Checkpoints were not pruned. {error}")

    async def _record_labels(self) -> None:
        if self.timeline.checkpoint_log.has_labels:
            async with self.timeline.store.create_lock():
                self.timeline.record_usage()

    async def close(self) -> None:
        await self._prune_or_warn()
