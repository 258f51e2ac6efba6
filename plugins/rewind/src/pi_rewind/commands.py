"""The `/rewind` command."""

from pi import Context, PiError
from pi.utils import format_count, format_suggestion, format_table
from pi_rewind import report
from pi_rewind.recorder import Recorder
from pi_rewind.session_controller import SessionController
from pi_rewind.timeline import RestoreTarget


async def run_rewind_command(arguments: str, ctx: Context) -> None:
    actions = {"": _select_and_restore, "undo": _undo_restore, "status": _show_status, "prune": _prune_snapshots}
    action = arguments.strip().lower()
    if action not in actions:
        raise PiError(f"/rewind expects undo, status, prune or no argument.{format_suggestion(action, actions)}")
    await actions[action](ctx, ctx.state(Recorder))


def _require_idle(ctx: Context) -> None:
    if ctx.session.busy:
        raise PiError("Cannot restore files while the agent is working. Wait for it, or abort it.")


async def _select_and_restore(ctx: Context, recorder: Recorder) -> None:
    _require_idle(ctx)
    if not ctx.ui.available:
        raise PiError("/rewind needs a user to pick a checkpoint. From a script, use `pi rewind restore N --yes`.")
    if await recorder.run_job(SessionController.offer_recovery):
        recorder.send_restore_notices()
        return

    async def build_choices(controller: SessionController) -> dict[str, RestoreTarget]:
        timeline = controller.timeline
        checkpoints = timeline.checkpoint_log.checkpoints
        rows = report.build_rows(timeline.checkpoint_log.log, checkpoints, await timeline.store.read_snapshots())
        available_rows = [row for row in reversed(rows) if not row.expired]
        return {
            f"{row.number}. {row.local_time}  {row.description}": checkpoints[row.number - 1] for row in available_rows
        }

    checkpoints = await recorder.run_job(build_choices)
    if not checkpoints:
        ctx.ui.notify("This session has no checkpoint to restore.")
    elif choice := await ctx.ui.select("Restore the files of which checkpoint?", list(checkpoints)):
        await _confirm_and_restore(ctx, recorder, checkpoints[choice], "Restore the files?")


async def _undo_restore(ctx: Context, recorder: Recorder) -> None:
    _require_idle(ctx)
    if await recorder.run_job(lambda controller: controller.timeline.has_interrupted_restore()):
        await recorder.run_job(SessionController.roll_back)
        recorder.send_restore_notices()
    elif restore_record := await recorder.run_job(lambda controller: controller.timeline.find_undoable_restore()):
        await _confirm_and_restore(ctx, recorder, restore_record, "Undo the last restore?")
    else:
        raise PiError("This session has no restore to undo.")


async def _confirm_and_restore(ctx: Context, recorder: Recorder, destination: RestoreTarget, question: str) -> None:
    preview = await recorder.run_job(lambda controller: controller.timeline.build_preview(destination))
    if not preview.plan.steps:
        ctx.ui.notify(preview.format_text())
    elif not ctx.ui.available or await ctx.ui.confirm(question, preview.format_text()):
        _require_idle(ctx)  # a notification may have started a run during the dialog
        await recorder.run_job(lambda controller: controller.restore(destination))
        recorder.send_restore_notices()


async def _show_status(ctx: Context, recorder: Recorder) -> None:
    async def format_status(controller: SessionController) -> str:
        timeline = controller.timeline
        snapshot = await timeline.capture()
        stored_snapshots = await timeline.store.read_snapshots()
        checkpoints = timeline.checkpoint_log.checkpoints
        expired_count = sum(checkpoint.commit not in stored_snapshots for checkpoint in checkpoints)
        megabytes = await timeline.store.measure_size() / 2**20
        expired_suffix = f", {expired_count} expired" if expired_count else ""
        rows = [
            ("Checkpoints", f"{len(checkpoints)} in this session{expired_suffix}"),
            ("Stored", f"{format_count(len(stored_snapshots), 'snapshot')} of all sessions, {megabytes:.1f} MB"),
            ("Undo", "available" if await timeline.find_undoable_restore() else "nothing to undo"),
        ]
        return "\n".join([format_table(rows), *report.format_omissions("Omitted:", snapshot.notes.omitted, 100)])

    ctx.ui.show(await recorder.run_job(format_status))


async def _prune_snapshots(ctx: Context, recorder: Recorder) -> None:
    async def prune_and_report(controller: SessionController) -> str:
        if not controller.timeline.settings.retention.has_limits:
            return "Nothing expires until rewind.retention sets maxSnapshots or maxAgeDays."
        return f"{format_count(await controller.prune(), 'snapshot')} expired. `git gc` frees their space in time."

    ctx.ui.show(await recorder.run_job(prune_and_report))
