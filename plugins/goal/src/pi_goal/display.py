"""Formatting of goals and plans for the user interface."""

import difflib
import textwrap
from collections.abc import Sequence

from pi.utils import escape_controls, format_table
from pi_goal.record import Goal, Plan, Task

MAX_WIDGET_TASKS = 5
MAX_HEADLINE_LENGTH = 72
_STATUS_MARKERS = {"pending": "[ ]", "active": "[>]", "done": "[x]", "skipped": "[-]"}


def format_state(goal: Goal) -> str:
    return f"{goal.state} ({goal.reason})" if goal.reason else goal.state


def describe_state(goal: Goal) -> str:
    """Return the id, state and detail of `goal` as a message."""
    return escape_controls(f"Goal {goal.id} is {format_state(goal)}. {goal.detail}".rstrip())


def format_status_line(goal: Goal | None, *, has_draft: bool, has_lock: bool) -> str | None:
    if has_draft:
        return "goal draft"
    if goal is None or goal.state == "cleared":
        return None
    suffix = " elsewhere" if goal.is_running and not has_lock else ""
    parts = [f"goal {format_state(goal)}{suffix}"]
    if goal.tasks:
        parts.append(f"{_format_task_progress(goal)} tasks")
    return " · ".join([*parts, *_format_limits(goal)])


def render_widget(goal: Goal) -> list[str]:
    """Return lines with the objective and up to `MAX_WIDGET_TASKS` tasks around the first open one."""
    first_open_index = next((index for index, task in enumerate(goal.tasks) if task.is_open), len(goal.tasks))
    start_index = max(0, min(first_open_index - 1, len(goal.tasks) - MAX_WIDGET_TASKS))
    visible_tasks = goal.tasks[start_index : start_index + MAX_WIDGET_TASKS]
    lines = [f"Goal: {format_headline(goal.objective)}"]
    lines += [f"  {_STATUS_MARKERS[task.status]} {format_headline(task.title)}" for task in visible_tasks]
    if remaining_count := len(goal.tasks) - start_index - len(visible_tasks):
        lines.append(f"  and {remaining_count} more")
    return lines


def format_report(goal: Goal) -> str:
    """Return the output of `/goal-status`."""
    counters = goal.counters
    settings = goal.settings
    lines = [
        describe_state(goal),
        *_format_plan(goal, include_notes=True),
        f"Since the last start or resume: {', '.join(_format_limits(goal))}",
        f"In a row: {counters.idle_runs}/{settings.no_progress_runs} runs without progress, "
        f"{counters.rejections}/{settings.audit.max_rejections} rejections",
        f"In all: {goal.usage.runs} runs, {goal.usage.tokens:,} tokens, ${goal.usage.cost:.2f}",
    ]
    if goal.audits:
        audit = goal.audits[-1]
        lines.append(f"Last audit: {audit.outcome}, {audit.created_at.astimezone():%Y-%m-%d %H:%M}")
        lines += _indent_lines(audit.findings)
    return escape_controls("\n".join(lines))


def format_goal_table(goals: Sequence[Goal], attached_goal: Goal | None) -> str:
    rows = [["", "ID", "STATE", "TASKS", "OBJECTIVE"]]
    for goal in goals:
        marker = "*" if attached_goal and attached_goal.id == goal.id else ""
        rows.append([marker, goal.id, format_state(goal), _format_task_progress(goal), format_headline(goal.objective)])
    return format_table(rows)


def format_proposal(plan: Plan) -> str:
    return escape_controls("\n".join(_format_plan(plan)))


def format_revision(old_plan: Plan, new_plan: Plan) -> str:
    """Return a line diff from `old_plan` to `new_plan` that includes every unchanged line."""
    old_lines = _format_plan(old_plan)
    new_lines = _format_plan(new_plan)
    matcher = difflib.SequenceMatcher(None, old_lines, new_lines)
    lines = []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation == "equal":
            lines += [f"  {line}" for line in old_lines[old_start:old_end]]
        else:
            lines += [f"- {line}" for line in old_lines[old_start:old_end]]
            lines += [f"+ {line}" for line in new_lines[new_start:new_end]]
    return escape_controls("\n".join(lines))


def format_headline(text: str) -> str:
    """Return `text` as one line of at most `MAX_HEADLINE_LENGTH` characters."""
    line = escape_controls(" ".join(text.split()))
    return line if len(line) <= MAX_HEADLINE_LENGTH else f"{line[: MAX_HEADLINE_LENGTH - 1]}…"


def _format_plan(plan: Plan, *, include_notes: bool = False) -> list[str]:
    """Return the lines of `plan`. Only headings are unindented, so that model text cannot forge one."""
    lines = ["Objective:", *_indent_lines(plan.objective)]
    if plan.tasks:
        lines.append("Tasks, in order:" if plan.ordered else "Tasks:")
        for task in plan.tasks:
            lines += _format_task(task, include_notes)
    lines.append("Verify:" if plan.verify else "Verify: no commands")
    for command in plan.verify:
        lines += _indent_lines(f"$ {command}")
    return lines


def _format_task(task: Task, include_note: bool) -> list[str]:
    lines = [f"  {_STATUS_MARKERS[task.status]} {task.id}. {task.title}"]
    if task.done_when:
        lines.append(f"      Done when: {task.done_when}")
    if include_note and task.note:
        label = "Evidence" if task.status == "done" else "Note"
        lines += _indent_lines(f"{label}: {task.note}", 6)
    return lines


def _indent_lines(text: str, width: int = 2) -> list[str]:
    return textwrap.indent(text, " " * width).splitlines()


def _format_task_progress(goal: Goal) -> str:
    return f"{sum(task.status == 'done' for task in goal.tasks)}/{len(goal.tasks)}"


def _format_limits(goal: Goal) -> list[str]:
    budget = f"/{goal.settings.token_budget:,}" if goal.settings.token_budget else ""
    return [
        f"{goal.counters.runs}/{goal.settings.max_autonomous_runs} runs",
        f"{goal.counters.tokens:,}{budget} tokens",
    ]
