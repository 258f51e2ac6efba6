"""Starting a new goal or restarting a paused one."""

from collections.abc import Callable

from pi import Context, PiError, replace
from pi.utils import describe_error
from pi_goal.controller import GoalController
from pi_goal.file_changes import FileChangeTracker
from pi_goal.progress import GOAL_TOOLS, ProgressTracker
from pi_goal.record import Goal, LimitCounters, Plan
from pi_goal.settings import SETTINGS_KEY, GoalSettings
from pi_goal.store import generate_goal_id


class SupersededError(PiError):
    """A later command invalidated a pending start."""

    def __init__(self) -> None:
        super().__init__("The goal was not started, because a later command superseded it.")


def read_current_settings(ctx: Context) -> GoalSettings:
    """Reread the settings files. A goal stores the result, so editing them cannot raise a running goal's limits."""
    return ctx.workspace.reload().settings.read(SETTINGS_KEY, GoalSettings)


async def pause_and_wait_until_idle(controller: GoalController, detail: str) -> None:
    """Pause the running goal with `detail`, and wait until the session is idle.

    Raises:
        PiError: If no model is usable. This is checked before the pause.
        SupersededError: If another command arrives during the wait.
    """
    ctx = controller.ctx
    session = ctx.session
    await ctx.models.resolve_api_and_auth(session.require_model())
    controller.pause_by_user(detail)
    token = controller.command_token
    if session.busy and not session.aborted:
        ctx.ui.notify("This starts when the agent has finished.")
    await session.wait()
    while session.busy:
        await session.wait()
    if controller.command_token is not token:
        raise SupersededError


async def ensure_goal_tools(controller: GoalController) -> None:
    """Register the goal tools if needed. Raises `PiError` if any of them is not active."""
    if not controller.state.has_entries:
        await controller.state.append_entry(None)
    missing_tools = ", ".join(sorted(GOAL_TOOLS - controller.ctx.active_tools.keys()))
    if missing_tools:
        raise PiError(f"A goal needs {missing_tools}, which this session's list of tools or a plugin withholds.")


async def start_new_goal(controller: GoalController, plan: Plan) -> Goal:
    token = controller.command_token = object()
    file_tracker = await FileChangeTracker.open(controller.ctx)
    goal = Goal(
        plan.objective,
        plan.tasks,
        plan.verify,
        plan.ordered,
        id=generate_goal_id(),
        settings=read_current_settings(controller.ctx),
        baseline=await file_tracker.create_baseline(),
    )
    return await _activate_goal(controller, token, file_tracker, goal, lambda: controller.state.save_goal(goal))


async def start_stored_goal(controller: GoalController, goal: Goal, transform: Callable[[Goal], Goal]) -> Goal:
    """Apply `transform` to the stored version of `goal`, and make the result active."""
    token = controller.command_token = object()

    def save_goal() -> None:
        controller.state.update_goal(goal.id, lambda stored_goal: transform(stored_goal).with_state("active"))

    file_tracker = await FileChangeTracker.open(controller.ctx)
    return await _activate_goal(controller, token, file_tracker, goal, save_goal)


def reset_limits(goal: Goal, settings: GoalSettings) -> Goal:
    return replace(goal, settings=settings, counters=LimitCounters())


async def _activate_goal(
    controller: GoalController,
    token: object,
    file_tracker: FileChangeTracker,
    goal: Goal,
    save_goal: Callable[[], None],
) -> Goal:
    fingerprint = await file_tracker.compute_fingerprint(goal)
    if controller.command_token is not token or controller.goal:
        raise SupersededError
    save_goal()
    assert controller.goal
    goal = controller.goal
    controller.start_tracking(ProgressTracker(file_tracker, fingerprint, goal))
    await controller.state.append_entry(None)
    return goal


async def submit_first_prompt(controller: GoalController, text: str, preface: str, *, is_from_user: bool) -> None:
    """Submit `text` after `preface`. Its origin is `user` only with `is_from_user`, for text that the user typed."""
    ctx = controller.ctx
    token = controller.command_token
    try:
        if is_from_user:
            disposition = await ctx.session.submit(text, preface=preface, if_busy="steer")
        else:
            disposition = await ctx.session.submit(
                text, preface=preface, if_busy="steer", origin="plugin", sender=ctx.plugin
            )
        if disposition == "handled":
            raise PiError("A plugin kept the goal's prompt from the agent.")
    except BaseException as error:
        controller.pause_after_abort("error", describe_error(error))
        raise
    if controller.command_token is not token:  # The goal was paused during `submit`.
        ctx.abort(gently=True)
