"""Enforcement of a goal's limits in child sessions.

A child may run in another process, and may outlive the goal's pause or its parent. If no controller can accept its
usage, it appends that to the goal's `UsageLog`. It reads the goal from disk before each request.
"""

import contextlib
from collections.abc import Callable

from pi import AssistantMessage, Context, PiError
from pi.events import CompactionStart, Event, MessageEnd, TurnEnd, TurnStart
from pi_goal.budget import Budget
from pi_goal.store import GoalStore
from pi_goal.usage import Charge, UsageCounter
lazy from pi_goal.controller import GoalController


class ChildMeter:
    """Charges a child session to its goal, and aborts the child when that goal has reached a limit.

    Args:
        ctx: The child's context.
        goal_id: The goal to charge. If `None`, the child joins the next goal that its root session runs.
        get_root_controller: Returns the controller of the root session, or `None` if it has none in this process.
    """

    def __init__(
        self, ctx: Context, goal_id: str | None, get_root_controller: Callable[[], GoalController | None]
    ) -> None:
        self._ctx = ctx
        self._get_root_controller = get_root_controller
        self._store = GoalStore(ctx.root)
        self._usage_counter = UsageCounter(ctx, self._enforce_limits)
        self._budget: Budget | None = None
        if goal_id is not None:
            with contextlib.suppress(PiError):  # The root session reports an unreadable file.
                self._budget = Budget(self._store, self._store.read_goal(goal_id))
        ctx.session.subscribe(self._handle_event, updates=False)

    @property
    def goal_id(self) -> str | None:
        return self._budget.goal_id if self._budget else None

    def _handle_event(self, event: Event) -> None:
        match event:
            case CompactionStart() | TurnStart() | TurnEnd() | MessageEnd(message=AssistantMessage()):
                self._enforce_limits()

    def _enforce_limits(self) -> None:
        """Charge the usage since the previous call, then abort the child if its goal allows no further request."""
        charge = self._usage_counter.take_charge()
        if self._budget is None:
            goal = self._store.find_running_goal(self._ctx.session.root.id)
            if goal is None:
                return
            self._budget = Budget(self._store, goal)
        controller = self._get_root_controller()
        if controller and controller.goal and controller.goal.id == self._budget.goal_id:
            controller.add_child_charge(charge)
        else:
            self._budget.add_charge(charge)
        if controller and charge != Charge():
            controller.handle_usage()
        stop_reason = self._budget.get_stop_reason()
        self._ctx.leave_unfinished(stop_reason)
        if stop_reason:
            self._ctx.abort(gently=True)
