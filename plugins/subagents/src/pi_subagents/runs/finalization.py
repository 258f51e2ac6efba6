"""Finalization of a run, for every final state."""

from pathlib import Path

from pi_worktree import WriterLock

from pi import Context, PiError
from pi.utils import atomic_write, describe_error
from pi_subagents.runs.job import Stop
from pi_subagents.runs.record import RunDirectory, RunRecord
from pi_subagents.text import count_bytes, truncate_bytes
lazy from pi_subagents.runs.worktrees import finalize_worktree

MAX_RESULT_BYTES = 16_000


async def finalize_run(
    ctx: Context, directory: RunDirectory, record: RunRecord, stop: Stop, lock: WriterLock | None = None
) -> None:
    """Commit the run's worktree, release `lock`, and save `record` with the state and cause from `stop`."""
    try:
        if record.worktree and Path(record.worktree.path).exists():
            has_changes = await finalize_worktree(ctx, record.worktree, record.id)
            if not has_changes:
                record.worktree = None
                record.notes.append("It changed nothing, so its worktree and branch were removed.")
    except (OSError, PiError) as error:
        record.notes.append(f"Its work is in the worktree and not yet on the branch: {describe_error(error)}")
    finally:
        if lock:
            lock.release()
        record.cause = stop.cause or None
        record.activity = ""
        record.running_since = None
        record.create_report(stop.state)
        _truncate_result(directory, record)
        save_record_or_warn(ctx, directory, record)


def _truncate_result(directory: RunDirectory, record: RunRecord) -> None:
    full_text = record.text
    if count_bytes(full_text) <= MAX_RESULT_BYTES:
        return
    record.text = truncate_bytes(full_text, MAX_RESULT_BYTES)
    try:
        atomic_write(directory.result_path, full_text, private=True)
    except OSError:
        record.notes.append(f"Its whole answer is at the end of {directory.transcript_path}")
    else:
        record.notes.append(f"Its whole answer is in {directory.result_path}")


def save_record_or_warn(ctx: Context, directory: RunDirectory, record: RunRecord) -> None:
    """Save `record`. A write error is only a warning, so that a full disk does not fail the run."""
    try:
        directory.save_record(record)
    except (OSError, PiError) as error:
        ctx.warn(f"The state of {record.id} cannot be saved: {describe_error(error)}")
