"""Validation, parsing and revision of plans, and the rules for updating their tasks."""

import re
from collections import Counter

from pi import PiError, replace
from pi.utils import replace_surrogates, truncate_text
from pi_goal.record import Goal, Plan, Task, TaskStatus

MAX_OBJECTIVE_LENGTH = 8000
MAX_TASKS = 100
MAX_COMMANDS = 20
MAX_ID_LENGTH = 64
MAX_TEXT_LENGTH = 4000

_NUMBERED_LINE = re.compile(r"\s*\d+[.)]\s+(\S.*)")
_VERIFY_PREFIX = re.compile(r"\s*(?:[-*]\s+)?verify:\s*", re.IGNORECASE)
_VERIFY_LINE = re.compile(_VERIFY_PREFIX.pattern + r"`([^`]+)`\.?\s*", re.IGNORECASE)


def validate_text(text: str, label: str, max_length: int = MAX_TEXT_LENGTH, *, required: bool = True) -> str:
    """Return `text` stripped, with surrogates replaced. `label` identifies it in error messages.

    Raises:
        PiError: If it exceeds `max_length`, or is empty and `required`.
    """
    text = replace_surrogates(text).strip()
    if required and not text:
        raise PiError(f"{label} is empty.")
    if len(text) > max_length:
        raise PiError(f"{label} has {len(text)} characters, and the limit is {max_length}.")
    return text


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def create_task(task_id: str, title: str, done_when: str = "") -> Task:
    """Return a validated task. Each field becomes one line, so that it cannot forge another task in a list."""
    task_id = validate_text(_collapse_whitespace(task_id), "A task's id", MAX_ID_LENGTH)
    title = validate_text(_collapse_whitespace(title), f"The title of task {task_id}")
    done_when = validate_text(_collapse_whitespace(done_when), f"`doneWhen` of task {task_id}", required=False)
    return Task(task_id, title, done_when)


def create_plan(objective: str, tasks: list[Task], verify: list[str], *, ordered: bool) -> Plan:
    objective = validate_text(objective, "The objective", MAX_OBJECTIVE_LENGTH)
    _check_count(len(tasks), MAX_TASKS, "tasks")
    _check_count(len(verify), MAX_COMMANDS, "verify commands")
    for task_id, count in Counter(task.id for task in tasks).items():
        if count > 1:
            raise PiError(f"Two tasks have the id {task_id}.")
    if ordered and not tasks:
        raise PiError("An ordered goal needs at least one task.")
    commands = tuple(validate_text(command, "A verify command") for command in verify)
    return Plan(objective, tuple(tasks), commands, ordered)


def _check_count(count: int, max_count: int, label: str) -> None:
    if count > max_count:
        raise PiError(f"A goal may have {max_count} {label}, not {count}.")


def parse_plan(text: str, *, ordered: bool) -> Plan:
    """Parse `text`, all of which becomes the objective.

    Numbered lines become tasks. If there are none and `ordered` is true, every line but the verify commands does.
    """
    lines = validate_text(text.replace("\ufeff", ""), "The objective", MAX_OBJECTIVE_LENGTH).splitlines()
    commands = [match[1] for match in map(_VERIFY_LINE.fullmatch, lines) if match]
    titles = [match[1] for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    if ordered and not titles:
        titles = [line for line in lines if line.strip() and not _VERIFY_LINE.fullmatch(line)]
    tasks = [create_task(str(number), truncate_text(title, 500)) for number, title in enumerate(titles, 1)]
    return create_plan("\n".join(lines), tasks, commands, ordered=ordered)


def find_malformed_verify_lines(objective: str) -> list[str]:
    """Return the lines of `objective` that start with `verify:` but are not valid verify commands."""
    lines = objective.splitlines()
    return [line.strip() for line in lines if _VERIFY_PREFIX.match(line) and not _VERIFY_LINE.fullmatch(line)]


def revise_goal(goal: Goal, plan: Plan) -> Goal:
    """Return `goal` with `plan`. A task with the same `title` and `done_when` keeps its status, even with a new id."""
    unmatched_tasks = list(goal.tasks)
    matched_tasks: dict[str, Task] = {}
    for require_same_id in (True, False):
        for task in plan.tasks:
            if task.id in matched_tasks:
                continue
            for old_task in unmatched_tasks:
                has_same_text = old_task.title == task.title and old_task.done_when == task.done_when
                if has_same_text and (old_task.id == task.id or not require_same_id):
                    unmatched_tasks.remove(old_task)
                    matched_tasks[task.id] = replace(old_task, id=task.id)
                    break
    tasks = tuple(matched_tasks.get(task.id, task) for task in plan.tasks)
    return replace(goal, objective=plan.objective, tasks=tasks, verify=plan.verify)


def update_task(goal: Goal, task_id: str, status: TaskStatus, note: str, title: str) -> Goal:
    """Return `goal` with `status` and `note` set on the task `task_id`. A new id adds a task with `title`.

    Raises:
        PiError: If the update changes a title, violates the order of an ordered goal, or lacks a required `note`.
    """
    task_id = _collapse_whitespace(task_id)
    note = validate_text(note, "`note`", required=False)
    tasks = list(goal.tasks)
    task_index = next((index for index, task in enumerate(tasks) if task.id == task_id), len(tasks))
    if task_index == len(tasks):
        tasks.append(_create_additional_task(goal, task_id, title))
    elif title.split() not in ([], tasks[task_index].title.split()):
        raise PiError(f"Task {task_id} exists, and only the user can reword it, with /goal-tweak. Leave `title` out.")
    if goal.ordered:
        _check_order(tasks[:task_index], status)
    if not note and status in ("done", "skipped"):
        raise PiError(f"`{status}` needs {'evidence' if status == 'done' else 'a reason'} in `note`.")
    tasks[task_index] = replace(tasks[task_index], status=status, note=note)
    return replace(goal, tasks=tuple(tasks))


def _create_additional_task(goal: Goal, task_id: str, title: str) -> Task:
    if not title.strip():
        task_ids = ", ".join(task.id for task in goal.tasks) or "none"
        raise PiError(f"There is no task {task_id!r}. The ids are: {task_ids}.")
    if goal.ordered:
        raise PiError("Only the user can add a task to an ordered goal, with /goal-tweak.")
    _check_count(len(goal.tasks) + 1, MAX_TASKS, "tasks")
    return create_task(task_id, title)


def _check_order(preceding_tasks: list[Task], status: TaskStatus) -> None:
    if status == "skipped":
        raise PiError("Only the user can drop a task from an ordered goal, with /goal-tweak.")
    if status != "pending":
        for task in preceding_tasks:
            if task.status != "done":
                raise PiError(f"The tasks are ordered, and task {task.id} is not done: {task.title}")
