"""Drafts and tweaks: the read-only gate, and the user's confirmation of the agent's proposal."""

from pi import Deny, PiError, ToolCall
from pi_goal import display, plans, prompts
from pi_goal.controller import GoalController
from pi_goal.lifecycle import start_new_goal, start_stored_goal
from pi_goal.progress import GOAL_TOOLS
from pi_goal.record import Goal, Plan, Task

_CONFIRM_OPTION = "Confirm"
_CHANGE_OPTION = "Ask for changes"
_CANCEL_OPTION = "Cancel"


def check_draft_call(call: ToolCall) -> Deny | None:
    """Deny `call` if it is mutating and not a goal tool. A shell command can write anything, so it is mutating."""
    is_mutating = not call.read_only or any(effect.kind in ("write", "delete", "shell") for effect in call.effects)
    if is_mutating and call.name not in GOAL_TOOLS:
        return Deny("a goal is being drafted, so only reading is allowed. Propose it; the user's /goal-clear drops it.")
    return None


async def propose_plan(controller: GoalController, objective: str, tasks: list[Task], verify: list[str] | None) -> str:
    """Ask the user to confirm a plan, apply the decision, and return the tool result.

    In a tweak, `verify=None` keeps the goal's verify commands.
    """
    ctx = controller.ctx
    state = controller.state
    attached_goal = state.reload_goal()
    draft = state.draft
    if draft is None:
        raise PiError("No draft is open. Only the user opens one, with /goal or /goal-tweak.")
    if not ctx.ui.available:
        ctx.end_run()
        raise PiError("Nobody is here to confirm a goal. The user can start one with /goal-direct.")
    old_goal = attached_goal if draft.revised_goal_id else None
    if verify is None:
        verify = list(old_goal.verify) if old_goal else []
    plan = plans.create_plan(objective, tasks, verify, ordered=draft.ordered)
    if old_goal:
        question = f"Revise the goal?\n{display.format_revision(old_goal, plans.revise_goal(old_goal, plan))}"
    else:
        question = f"Start this goal?\n{display.format_proposal(plan)}"
    choice = await ctx.ui.select(question, [_CONFIRM_OPTION, _CHANGE_OPTION, _CANCEL_OPTION])
    feedback = await ctx.ui.input("What should change?") if choice == _CHANGE_OPTION else None
    if state.draft is not draft:
        raise PiError("The user has dropped this draft.")
    if choice == _CHANGE_OPTION:
        return _handle_change_request(controller, feedback)
    if old_goal:
        return await _finish_tweak(controller, old_goal, plan if choice == _CONFIRM_OPTION else None)
    if choice == _CONFIRM_OPTION:
        goal = await start_new_goal(controller, plan)
        return f"The user confirmed. Begin now.\n\n{prompts.format_goal(goal)}"
    await state.append_entry(None)
    ctx.end_run()
    return "The user cancelled the draft. There is no new goal."


def _handle_change_request(controller: GoalController, feedback: str | None) -> str:
    if feedback and feedback.strip():
        return f"The user wants changes. Propose again with them:\n{feedback}"
    controller.ctx.end_run()
    return "The user wants changes, and will say which."


async def _finish_tweak(controller: GoalController, old_goal: Goal, plan: Plan | None) -> str:
    """Apply `plan`, which is `None` if the user cancelled, and restart the goal if it was running before the tweak."""

    def apply_plan(goal: Goal) -> Goal:
        return plans.revise_goal(goal, plan) if plan else goal

    outcome = "The user confirmed the revision." if plan else "The user cancelled the revision."
    if controller.resume_after_tweak:
        controller.resume_after_tweak = False
        goal = await start_stored_goal(controller, old_goal, apply_plan)
        return f"{outcome} Go on.\n\n{prompts.format_goal(goal)}"
    goal = controller.state.update_goal(old_goal.id, apply_plan) if plan else old_goal
    await controller.state.append_entry(None)
    controller.ctx.end_run()
    return f"{outcome} The goal stays paused until the user resumes it.\n\n{prompts.format_goal(goal)}"
