"""Per-session plugin state. The other modules are imported only when a session needs a controller or a meter."""

from pi import Context, Deny, Tool, ToolCall
lazy from pi_goal.child_meter import ChildMeter
lazy from pi_goal.commands import COMMAND_HANDLERS
lazy from pi_goal.controller import GoalController
lazy from pi_goal.drafts import check_draft_call
lazy from pi_goal.tools import build_tools

GOAL_TAG = "goal"
"""The key in a child's `SessionOptions.tags` whose value is the id of the goal that it is charged to."""


class ControllerState:
    """Holds the `GoalController` of a top-level session, or the `ChildMeter` of a child session."""

    controller: GoalController | None = None
    meter: ChildMeter | None = None
    _tools: list[Tool] | None = None

    def get_charged_goal_id(self) -> str | None:
        """Return the id of the goal that a child launched by this session now is charged to."""
        if self.meter:
            return self.meter.goal_id
        return self.controller.get_charged_goal_id() if self.controller else None

    def get_tools(self) -> list[Tool] | None:
        """Return the goal tools, or `None` if the session has never had a goal or a draft."""
        if not (self.controller and self.controller.state.has_entries):
            return None
        if self._tools is None:
            self._tools = build_tools(self.controller)
        return self._tools

    def check_tool_call(self, call: ToolCall) -> Deny | None:
        """Deny `call` if it is mutating and a draft is open."""
        if self.controller and self.controller.state.draft:
            return check_draft_call(call)
        return None


def get_controller(ctx: Context) -> GoalController:
    """Return the session's `GoalController`, creating it if needed."""
    state = ctx.state(ControllerState)
    if state.controller is None:
        state.controller = GoalController(ctx.root)  # The context of a tool is valid only during its call.
    return state.controller


def attach_child_meter(ctx: Context) -> None:
    """Charge the child session `ctx` to the goal in its `GOAL_TAG` tag, or else to its parent's goal."""
    goal_id = ctx.session.options.tags.get(GOAL_TAG)
    if goal_id is None and ctx.session.parent:
        goal_id = ctx.session.parent.get_context(ctx.plugin).state(ControllerState).get_charged_goal_id()
    root_state = ctx.root.state(ControllerState)
    ctx.state(ControllerState).meter = ChildMeter(
        ctx, goal_id if isinstance(goal_id, str) else None, lambda: root_state.controller
    )


async def run_command(name: str, arguments: str, ctx: Context) -> None:
    await COMMAND_HANDLERS[name](arguments.strip(), get_controller(ctx))


def is_child_session(ctx: Context) -> bool:
    """Return whether `ctx` is a child session. One in a separate process has `options.agent` but no `parent`."""
    return bool(ctx.session.parent or ctx.session.options.agent)
