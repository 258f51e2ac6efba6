"""Access to a goal's limits from a session that does not hold its lock."""

import contextlib

from pi import PiError
from pi_goal.record import Goal
from pi_goal.store import GoalStore
from pi_goal.usage import Charge


class Budget:
    """Appends one session's charges to the `UsageLog` of `goal`, and checks the limits against its file."""

    def __init__(self, store: GoalStore, goal: Goal) -> None:
        self._store = store
        self._goal = goal
        self._unlogged_charge = Charge()
        """Usage that could not be appended to the log yet. It still counts for this session."""

    @property
    def goal_id(self) -> str:
        return self._goal.id

    def add_charge(self, charge: Charge) -> None:
        self._unlogged_charge += charge
        if self._unlogged_charge != Charge() and self._store.append_charge(self._goal.id, self._unlogged_charge):
            self._unlogged_charge = Charge()

    def get_stop_reason(self) -> str | None:
        """Return the reason that no further request is allowed, or `None` if one is."""
        try:
            self._goal = self._store.read_goal(self._goal.id)
        except PiError:  # The root session reports the unreadable file. The last known limits still apply.
            with contextlib.suppress(PiError):
                self._goal = self._store.add_logged_usage(self._goal)
        goal = self._goal.with_usage(tokens=self._unlogged_charge.tokens)
        if goal.is_over_budget:
            return f"Goal {goal.id} has used its {goal.settings.token_budget:,} tokens (goal.tokenBudget)."
        if goal.reason == "limit":
            return f"Goal {goal.id} is paused (limit). {goal.detail}"
        return None
