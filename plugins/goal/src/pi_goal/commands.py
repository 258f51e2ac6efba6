"""The handlers of the slash commands."""

from collections.abc import Awaitable, Callable
from functools import partial

from pi import PiError
from pi_goal import display, plans, prompts
from pi_goal.controller import GoalController
from pi_goal.lifecycle import (
    ensure_goal_tools,
    pause_and_wait_until_idle,
    read_current_settings,
    reset_limits,
    start_new_goal,
    start_stored_goal,
    submit_first_prompt,
)
from pi_goal.record import Goal
from pi_goal.session_state import Draft, GoalLockedError

SEARCH_TOOLS = ("grep", "find", "ls")
_NO_GOAL_MESSAGE = "This session has no goal. Start one with /goal or /goal-direct, or see /goal-list."
_NO_OPEN_GOAL_MESSAGE = "This project has no open goal."
_REPLACED_DETAIL = "Another goal was started."


async def draft_goal(idea: str, controller: GoalController, *, ordered: bool) -> None:
    ctx = controller.ctx
    _require_interactive_ui(controller, f"Start one with /{'sisyphus' if ordered else 'goal'}-direct.")
    plans.validate_text(idea, "The idea", plans.MAX_OBJECTIVE_LENGTH, required=False)
    await ensure_goal_tools(controller)
    await pause_and_wait_until_idle(controller, _REPLACED_DETAIL)
    ctx.activate(*(name for name in SEARCH_TOOLS if name in ctx.all_tools))  # A draft cannot use the shell.
    await _open_draft(controller, Draft(ordered), f"Idea: {idea}" if idea else "")


async def revise_goal(change: str, controller: GoalController) -> None:
    if not change:
        raise PiError("Missing argument: /goal-tweak <change>")
    _require_interactive_ui(controller, "Start a new goal with /goal-direct.")
    goal = _get_modifiable_goal(controller)
    was_running = bool(controller.goal) or controller.resume_after_tweak
    await ensure_goal_tools(controller)
    await pause_and_wait_until_idle(controller, "It is being revised.")
    controller.resume_after_tweak = was_running
    await _open_draft(controller, Draft(goal.ordered, goal.id), f"Change: {change}")


async def _open_draft(controller: GoalController, draft: Draft, user_text: str) -> None:
    await controller.state.append_entry(draft)
    instructions = prompts.format_draft_instructions(draft, controller.state.goal)
    prompt = user_text or "Ask what the goal should be."
    await submit_first_prompt(controller, prompt, instructions, is_from_user=bool(user_text))


async def start_direct_goal(text: str, controller: GoalController, *, ordered: bool) -> None:
    plan = plans.parse_plan(controller.ctx.mask(text), ordered=ordered)
    read_current_settings(controller.ctx)  # Invalid settings must raise before the running goal is paused.
    await ensure_goal_tools(controller)
    await pause_and_wait_until_idle(controller, _REPLACED_DETAIL)
    goal = await start_new_goal(controller, plan)
    for line in plans.find_malformed_verify_lines(goal.objective):
        hint = "Expected one command in backticks on its own line: verify: `COMMAND`"
        controller.ctx.ui.notify(f'"{display.format_headline(line)}" will not be run. {hint}', "warning")
    instructions = prompts.format_instructions(goal)
    await submit_first_prompt(controller, prompts.format_objective(goal), instructions, is_from_user=True)


async def resume_goal(goal_id: str, controller: GoalController) -> None:
    goal = await _select_goal_to_resume(goal_id.lower(), controller)
    if goal is None:
        return
    apply_reset = partial(reset_limits, settings=read_current_settings(controller.ctx))
    running_goal = controller.goal
    if running_goal and running_goal.id == goal.id and running_goal.state != "waiting" and not _is_aborting(controller):
        controller.save_goal(apply_reset(running_goal))
        controller.ctx.ui.notify("The goal is already running. Its limit counters were reset.")
        return
    await ensure_goal_tools(controller)
    is_same_goal = running_goal is not None and running_goal.id == goal.id
    await pause_and_wait_until_idle(controller, "" if is_same_goal else _REPLACED_DETAIL)
    goal = await start_stored_goal(controller, goal, apply_reset)
    await submit_first_prompt(controller, prompts.RESUME_PROMPT, prompts.format_goal(goal), is_from_user=False)


def _is_aborting(controller: GoalController) -> bool:
    return controller.ctx.session.busy and controller.ctx.session.aborted


async def _select_goal_to_resume(goal_id: str, controller: GoalController) -> Goal | None:
    """Return the goal `goal_id`, else the attached goal, else one of the open goals. `None` if the user cancels."""
    store = controller.state.store
    attached_id = controller.state.goal_id
    goal: Goal | None
    if goal_id:
        goal = store.read_goal(goal_id)
    else:
        goal = store.read_goal(attached_id) if attached_id else None
        if goal is None or goal.has_ended:
            goal = await _select_open_goal(controller)
    if goal is None:
        return None
    if goal.has_ended:
        raise PiError(f"Goal {goal.id} is already {goal.state}.")
    _check_not_locked(controller, goal)
    return goal


async def _select_open_goal(controller: GoalController) -> Goal | None:
    goals = controller.state.store.list_open_goals()
    if not goals:
        raise PiError(_NO_OPEN_GOAL_MESSAGE)
    if len(goals) == 1:
        return goals[0]
    if not controller.ctx.ui.available:
        raise PiError(f"Name a goal: /goal-resume ID\n{display.format_goal_table(goals, None)}")
    goals_by_label = {f"{goal.id}  {display.format_headline(goal.objective)}": goal for goal in goals}
    label = await controller.ctx.ui.select("Resume which goal?", list(goals_by_label))
    return goals_by_label[label] if label else None


async def pause_goal(arguments: str, controller: GoalController) -> None:
    controller.pause_by_user()
    controller.ctx.ui.notify(display.describe_state(_get_modifiable_goal(controller)))


async def show_status(arguments: str, controller: GoalController) -> None:
    goal = controller.state.reload_goal()
    parts = []
    if controller.state.draft:
        parts.append("A draft is open: the agent may only read until you confirm it, or drop it with /goal-clear.")
    if goal:
        parts.append(display.format_report(goal))
    controller.ctx.ui.show("\n".join(parts) or _NO_GOAL_MESSAGE)


async def list_goals(arguments: str, controller: GoalController) -> None:
    attached_goal = controller.state.reload_goal()
    goals = controller.state.store.list_open_goals()
    controller.ctx.ui.show(display.format_goal_table(goals, attached_goal) if goals else _NO_OPEN_GOAL_MESSAGE)


async def clear_goal(arguments: str, controller: GoalController) -> None:
    state = controller.state
    state.reload_goal()
    if draft := state.draft:
        if await _request_confirmation(controller, "Drop the draft?", "") and state.draft is draft:
            controller.pause_by_user()
            controller.ctx.abort(gently=True)
            await state.append_entry(None)
            controller.ctx.ui.notify("The draft is dropped.")
        return
    goal = _get_modifiable_goal(controller)
    if await _request_confirmation(
        controller, "Archive this goal unfinished?", display.format_headline(goal.objective)
    ):
        controller.pause_by_user()
        cleared_goal = state.update_goal(goal.id, lambda stored_goal: stored_goal.with_state("cleared"))
        controller.ctx.ui.notify(display.describe_state(cleared_goal))


async def _request_confirmation(controller: GoalController, title: str, message: str) -> bool:
    if not controller.ctx.ui.available and controller.ctx.host.options.yes:
        return True
    _require_interactive_ui(controller, "--yes confirms it.")
    return await controller.ctx.ui.confirm(title, message)


def _require_interactive_ui(controller: GoalController, hint: str) -> None:
    if not controller.ctx.ui.available:
        raise PiError(f"This command needs confirmation, but the session is not interactive. {hint}")


def _get_modifiable_goal(controller: GoalController) -> Goal:
    """Return the attached goal. Raises `PiError` if there is none, it has ended, or another session has locked it."""
    goal = controller.state.reload_goal()
    if goal is None or goal.has_ended:
        raise PiError(_NO_GOAL_MESSAGE)
    _check_not_locked(controller, goal)
    return goal


def _check_not_locked(controller: GoalController, goal: Goal) -> None:
    if goal.is_running and not (controller.goal and controller.goal.id == goal.id):
        raise GoalLockedError(goal.id)


COMMAND_HANDLERS: dict[str, Callable[[str, GoalController], Awaitable[None]]] = {
    "goal": partial(draft_goal, ordered=False),
    "sisyphus": partial(draft_goal, ordered=True),
    "goal-direct": partial(start_direct_goal, ordered=False),
    "sisyphus-direct": partial(start_direct_goal, ordered=True),
    "goal-status": show_status,
    "goal-pause": pause_goal,
    "goal-resume": resume_goal,
    "goal-tweak": revise_goal,
    "goal-list": list_goals,
    "goal-clear": clear_goal,
}
