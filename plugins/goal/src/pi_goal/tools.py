"""The model's four tools. None can change the objective, the verify commands or the limits, or resume a goal."""

from typing import Annotated, Any, Literal

from msgspec import Struct

from pi import Context, PiError, Tool, ToolResult, tool
from pi_goal import display, plans, prompts
from pi_goal.completion import claim_completion
from pi_goal.controller import MAX_WAIT_SECONDS, GoalController
from pi_goal.drafts import propose_plan
from pi_goal.record import Goal, TaskStatus

DEFAULT_WAIT_SECONDS = 60


# The tool schema would include a class docstring, so this description is a comment:
# one element of the `tasks` argument of `propose_goal_draft`.
class ProposedTask(Struct, rename="camel"):
    id: str
    title: str
    done_when: str | None = None


def _stringify_ids(args: Any) -> Any:
    """Convert integer task ids in `args`, which models often send, to strings."""
    if not isinstance(args, dict):
        return args
    if isinstance(args.get("id"), int):
        args = args | {"id": str(args["id"])}
    if isinstance(args.get("tasks"), list):
        args = args | {"tasks": [_stringify_ids(task) for task in args["tasks"]]}
    return args


def build_tools(controller: GoalController) -> list[Tool]:
    """Return the goal tools, bound to `controller`."""

    @tool(prepare=_stringify_ids)
    async def propose_goal_draft(
        ctx: Context,
        objective: str,
        tasks: list[ProposedTask],
        verify: Annotated[list[str] | None, "Shell commands that must pass at the end"] = None,
    ) -> str:
        """Put a goal to the user to confirm. Only while the user has a draft or a tweak open."""
        plan_tasks = [plans.create_task(*ctx.mask([task.id, task.title, task.done_when or ""])) for task in tasks]
        return await propose_plan(controller, ctx.mask(objective), plan_tasks, ctx.mask(verify))

    @tool(read_only=True)
    async def get_goal() -> str:
        """Show the goal: its state, tasks and objective."""
        goal = controller.state.reload_goal()
        return prompts.format_status(goal) if goal else "There is no goal."

    @tool(prepare=_stringify_ids)
    async def update_goal_task(
        ctx: Context,
        id: str,
        status: TaskStatus,
        note: Annotated[str | None, "Evidence for done, the reason for skipped"] = None,
        title: Annotated[str | None, "With a new id, adds a task"] = None,
    ) -> str:
        """Set the status of one of the goal's tasks."""
        goal = _require_running_goal(controller)
        goal = plans.update_task(goal, id, status, ctx.mask(note or ""), ctx.mask(title or ""))
        controller.save_goal(goal)
        next_task = next((task for task in goal.tasks if task.is_open), None)
        return f"Saved. The first open task is {next_task.id}." if next_task else "Saved. No task is open."

    @tool
    async def update_goal(
        ctx: Context,
        status: Literal["complete", "blocked", "waiting"],
        note: Annotated[str, "The evidence, what you need from the user, or what you wait for"],
        seconds: Annotated[int | None, "For waiting: 1 to 3600"] = None,
    ) -> ToolResult | str:
        """Claim that the goal is complete, which is then checked; pause it as blocked; or sleep."""
        goal = _require_running_goal(controller)
        note = plans.validate_text(ctx.mask(note), "`note`")
        if status == "complete":
            return await claim_completion(controller, goal, note, ctx)
        if status == "blocked":
            controller.pause_goal("blocked", note)
            ctx.end_run()
            return "The goal is paused until the user resumes it."
        if seconds is None:
            seconds = DEFAULT_WAIT_SECONDS
        if not 1 <= seconds <= MAX_WAIT_SECONDS:
            raise PiError(f"`seconds` must be from 1 to {MAX_WAIT_SECONDS}.")
        controller.start_timed_wait(goal, seconds, note)
        ctx.end_run()
        return f"You are woken in {seconds} s, or sooner by a notice or the user."

    return [propose_goal_draft, get_goal, update_goal_task, update_goal]


def _require_running_goal(controller: GoalController) -> Goal:
    if controller.goal:
        return controller.goal
    goal = controller.state.reload_goal()
    if goal is None:
        raise PiError("There is no goal. Only the user starts one.")
    if goal.has_ended:
        raise PiError(f"The goal is already {goal.state}.")
    state = "driven by another session" if goal.is_running else display.format_state(goal)
    raise PiError(f"The goal is {state}. Only the user can resume it; do not work on it until then.")
