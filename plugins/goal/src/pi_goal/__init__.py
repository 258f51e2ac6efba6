"""Persistent goals that finish with evidence.

This module has no lazy imports, because registering a plugin reads all its attributes and would resolve them.
"""

from collections.abc import Iterator
from functools import partial

from pi import Command, Context, Deny, Tool, ToolCall, hookimpl
from pi_goal.controller_state import (
    GOAL_TAG,
    ControllerState,
    attach_child_meter,
    get_controller,
    is_child_session,
    run_command,
)
from pi_goal.settings import ENTRY_KIND, SETTINGS_KEY, GoalSettings

_COMMANDS = (
    ("goal", "[idea]", "Draft a goal with the agent, then confirm it"),
    ("sisyphus", "[idea]", "Draft a goal whose tasks are done in order"),
    ("goal-direct", "<objective>", "Start a goal at once; numbered lines become tasks"),
    ("sisyphus-direct", "<steps>", "Start a goal at once, with its steps done in order"),
    ("goal-status", "", "Show the goal's state, tasks, usage and last audit"),
    ("goal-pause", "", "Pause the goal after the current tool"),
    ("goal-resume", "[id]", "Resume a goal and reset its limit counters"),
    ("goal-tweak", "<change>", "Have the agent propose a revision of the goal"),
    ("goal-list", "", "List this project's open goals"),
    ("goal-clear", "", "Archive the goal, or drop the draft"),
)


@hookimpl
def pi_settings() -> dict[str, type]:
    return {SETTINGS_KEY: GoalSettings}


@hookimpl
def pi_commands(ctx: Context) -> list[Command]:
    if is_child_session(ctx):
        return []
    commands = []
    for name, hint, description in _COMMANDS:
        complete = _complete_goal_id if hint == "[id]" else None
        commands.append(Command(name, description, partial(run_command, name), hint, complete=complete))
    return commands


def _complete_goal_id(prefix: str, ctx: Context) -> list[str]:
    return [goal.id for goal in get_controller(ctx).state.store.list_open_goals()]


@hookimpl
def pi_session(ctx: Context) -> Iterator[None]:
    if is_child_session(ctx):
        attach_child_meter(ctx)
    elif ctx.recall(ENTRY_KIND, anywhere=True):
        get_controller(ctx)
    yield
    if controller := ctx.state(ControllerState).controller:
        controller.pause_for_restart("The session was closed.")


@hookimpl(optionalhook=True)
def pi_subagent_tags(ctx: Context) -> dict[str, str] | None:
    """Bind a subagent to its goal at launch, because it may leave the queue after the goal is paused or replaced."""
    goal_id = ctx.state(ControllerState).get_charged_goal_id()
    return {GOAL_TAG: goal_id} if goal_id else None


@hookimpl
def pi_input(ctx: Context) -> None:
    if controller := ctx.state(ControllerState).controller:
        controller.release_residual_budget()


@hookimpl
def pi_tools(ctx: Context) -> list[Tool] | None:
    return ctx.state(ControllerState).get_tools()


@hookimpl
def pi_tool_call(call: ToolCall, ctx: Context) -> Deny | None:
    return ctx.state(ControllerState).check_tool_call(call)


@hookimpl(trylast=True)  # Another plugin's continuation, such as watchdog feedback, has precedence.
def pi_before_settle(ctx: Context) -> str | None:
    controller = ctx.state(ControllerState).controller
    return controller.get_continuation() if controller else None
