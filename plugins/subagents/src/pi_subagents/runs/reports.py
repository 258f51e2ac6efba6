"""Formatting of runs for the parent model and the user."""

from collections.abc import Iterable

from pi.utils import format_table
from pi_subagents.runs.record import RunRecord
from pi_subagents.runs.run import Run
from pi_subagents.text import format_names, wrap_in_tag


def format_report(run: Run) -> str:
    """Return the question of `run` if it is waiting, and otherwise its result."""
    record = run.record
    if run.state == "waiting":
        return _format_question(record)
    usage = record.usage
    lines = [f"{run.id} {run.state} ({record.model}, {usage.total_tokens} tokens, ${usage.cost.total:.4f})."]
    if record.cause:
        lines.append(f'{record.cause} Action "resume" continues it.')
    if record.changed_files:
        lines.append(f"Changed files: {format_names(record.changed_files)}")
    if worktree := record.worktree:
        lines.append(
            f"Its work is on the branch {worktree.branch}, in the worktree {worktree.path}. "
            f"`git diff {worktree.base[:12]} {worktree.branch}` shows it."
        )
    lines += record.notes
    if record.text:
        lines.append(wrap_in_tag("result" if run.state == "completed" else "partial-result", record.text))
    return "\n".join(lines)


def _format_question(record: RunRecord) -> str:
    lines = [f'{record.id} is waiting for a decision. Answer with action "reply" and id "{record.id}".']
    if record.worktree:
        lines.append(f"It works in {record.cwd}. Give that as `cwd` to a reviewer.")
    if record.changed_files:
        lines.append(f"Changed so far: {format_names(record.changed_files)}")
    lines.append(wrap_in_tag("question", record.question or ""))
    return "\n".join(lines)


def format_run_table(runs: Iterable[Run]) -> str:
    rows = [_format_row(run) for run in runs]
    if not rows:
        return "No subagent has run yet."
    return format_table([("id", "model", "state", "tool", "time", "cost"), *rows])


def _format_row(run: Run) -> tuple[str, ...]:
    record = run.record
    minutes, seconds = divmod(int(record.running_time), 60)
    state = f"{run.state} (async)" if record.background and not record.has_ended else run.state
    activity = record.activity if run.state == "running" else ""
    return run.id, record.model, state, activity, f"{minutes}:{seconds:02}", f"${record.usage.cost.total:.4f}"
