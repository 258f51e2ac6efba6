"""The prompts for the agent that works on a goal."""

from pi.utils import encode_json, truncate_text
from pi_goal.display import format_state
from pi_goal.record import Goal, Task
from pi_goal.session_state import Draft

CONTINUE_PROMPT = "Continue the goal. When it is met, or you must wait or cannot go on, say so with update_goal."
WAIT_ENDED_PROMPT = f"The wait is over. {CONTINUE_PROMPT}"
RESUME_PROMPT = "Resume the goal."

_GOAL_RULES = """\
The user has set a goal. While it is active, work on it without waiting to be prompted; you are continued after each \
answer. Record each task with update_goal_task, and give evidence that someone else could check. When all is done, \
call update_goal with `complete`: the claim is checked, and saying "done" ends nothing. Use `blocked` if only the user \
can help, and `waiting` instead of polling."""

_DRAFT_RULES = """\
Until the user confirms, you may read and ask questions, but change nothing and run no command. Then call \
propose_goal_draft: an objective that stands on its own, tasks whose end can be checked, and any shell commands that \
would prove success."""

_REVISION_RULES = """\
The user wants to revise the goal above. Propose all of it anew; a task keeps its progress only if you repeat its \
title and doneWhen exactly."""


def format_instructions(goal: Goal) -> str:
    """Return the rules, tasks, verify commands and last rejection of `goal`, without its objective."""
    parts = [_GOAL_RULES]
    if goal.tasks:
        heading = "Tasks, strictly in this order:" if goal.ordered else "Tasks:"
        parts.append("\n".join([heading, *map(_format_task, goal.tasks)]))
    if goal.verify:
        parts.append(f"These commands must pass: {encode_json(goal.verify).decode()}")
    if goal.audits and goal.audits[-1].outcome == "rejected":
        parts.append(f"The last claim of completion was rejected: {encode_json(goal.audits[-1].findings).decode()}")
    return "\n\n".join(parts)


def format_objective(goal: Goal) -> str:
    return f"Objective: {goal.objective}"


def format_goal(goal: Goal) -> str:
    return f"{format_instructions(goal)}\n\n{format_objective(goal)}"


def format_status(goal: Goal) -> str:
    """Return the result of the `get_goal` tool."""
    state = f"The goal is {format_state(goal)}. {goal.detail}".rstrip()
    run_usage = f"{goal.counters.runs} of {goal.settings.max_autonomous_runs} runs are used."
    return f"{state} {run_usage}\n\n{format_goal(goal)}"


def format_draft_instructions(draft: Draft, goal: Goal | None) -> str:
    if draft.revised_goal_id and goal:
        return f"{format_goal(goal)}\n\n{_REVISION_RULES} {_DRAFT_RULES}"
    order_rule = " Its tasks will be done strictly in the order that you list them." if draft.ordered else ""
    return f"Draft a goal with the user.{order_rule} {_DRAFT_RULES}"


def _format_task(task: Task) -> str:
    fields = {
        "id": task.id,
        "title": task.title,
        "doneWhen": task.done_when,
        "status": task.status,
        "note": truncate_text(task.note, 300),
    }
    return encode_json({key: value for key, value in fields.items() if value}).decode()
