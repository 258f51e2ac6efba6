"""The goal and draft that are attached to a session.

A goal is running if and only if a `GoalSessionState` holds its lock. Every change is written before it is displayed or
acted on, and a failed write releases the lock, which makes every reader treat the goal as paused. This keeps the file,
the status line and the agent's activity consistent.
"""

import contextlib
from collections.abc import Callable

from msgspec import Struct, field

from pi import Context, PiError, replace
from pi.utils import FileLock, convert_data
from pi_goal import display
from pi_goal.record import FORMAT_VERSION, Goal
from pi_goal.settings import ENTRY_KIND
from pi_goal.store import GoalStore


class GoalLockedError(PiError):
    """Another session holds the lock of the goal `goal_id`."""

    def __init__(self, goal_id: str) -> None:
        super().__init__(f"Another session is running goal {goal_id}. Pause it there first.")


class Draft(Struct, frozen=True):
    """An open request for the agent to propose a goal or a revision."""

    ordered: bool
    revised_goal_id: str | None = field(default=None, name="revises")
    """Set for `/goal-tweak`."""


class _GoalEntry(Struct, frozen=True):
    """The data of an `ENTRY_KIND` session entry."""

    version: int = FORMAT_VERSION
    goal_id: str | None = field(default=None, name="goal")
    draft: Draft | None = None


def _read_last_entry(ctx: Context, *, all_branches: bool) -> _GoalEntry:
    if entries := ctx.recall(ENTRY_KIND, anywhere=all_branches):
        with contextlib.suppress(PiError):  # Another program may have written an entry of the same kind.
            return convert_data(entries[-1], _GoalEntry, source="the session")
    return _GoalEntry()


class GoalSessionState:
    """Loads, locks, saves and displays the goal and draft of one session."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._lock: FileLock | None = None
        self._last_started_id: str | None = None
        self.goal_id: str | None = None
        self.store = GoalStore(ctx)
        self.goal: Goal | None = None
        self.draft: Draft | None = None
        self.has_entries = False
        """Whether this session has ever had a goal or a draft. From then on it has the goal tools."""

    @property
    def running_goal(self) -> Goal | None:
        """`goal` if this session holds its lock, and otherwise `None`."""
        return self.goal if self._lock else None

    def restore_from_log(self) -> None:
        """Load the goal id from the newest entry on any branch, and the draft from the current branch."""
        self.has_entries = bool(self._ctx.recall(ENTRY_KIND, anywhere=True))
        self.goal_id = _read_last_entry(self._ctx, all_branches=True).goal_id
        self.draft = _read_last_entry(self._ctx, all_branches=False).draft
        self.reload_goal()

    def reload_goal(self) -> Goal | None:
        """Return the attached goal. Without its lock, reread the file, which another process may have changed."""
        if not self._lock:
            try:
                self.goal = self.store.read_goal(self.goal_id) if self.goal_id else None
            except PiError as error:
                self.goal = None
                self._ctx.warn(f"This session's goal cannot be read. {error}")
        if self.draft and self.draft.revised_goal_id and not self._is_open(self.draft.revised_goal_id):
            self.draft = None
        self._update_ui()
        return self.goal

    def save_logged_usage(self) -> None:
        """Copy new charges from the usage log into the paused goal's file, so that it matches the status line."""
        if not self.goal or self.goal.state != "paused":
            return
        with contextlib.suppress(PiError):  # The charges stay in the log, which every reader adds.
            if self.store.add_logged_usage(self.goal) != self.goal:
                self.update_goal(self.goal.id, lambda stored_goal: stored_goal)

    def _is_open(self, goal_id: str) -> bool:
        return bool(self.goal and self.goal.id == goal_id and not self.goal.has_ended)

    def update_goal(self, goal_id: str, transform: Callable[[Goal], Goal]) -> Goal:
        """Lock and read the open goal `goal_id`, and save the result of `transform`. No goal may be running here."""
        self._lock = self._acquire_lock(goal_id)
        try:
            stored_goal = self.store.read_locked_goal(goal_id)
            if stored_goal.has_ended:
                raise PiError(f"Goal {goal_id} is already {stored_goal.state}.")
            goal = transform(stored_goal)
        except BaseException:
            self._release_lock()
            self.reload_goal()
            raise
        self.save_goal(goal)
        return goal

    def save_goal(self, goal: Goal) -> None:
        """Write `goal` and attach it to the session. No other goal may be running in this session."""
        try:
            self._lock = self._lock or self._acquire_lock(goal.id)
            goal = replace(self.store.add_logged_usage(goal), session=self._ctx.session.id)
            self.store.write_goal(goal)
        except PiError:
            self._release_lock()
            self.reload_goal()
            raise
        self.goal = goal
        self.goal_id = goal.id
        if goal.is_running:
            self._last_started_id = goal.id
        else:
            self._release_lock()
        self._update_ui()

    def _acquire_lock(self, goal_id: str) -> FileLock:
        if lock := self.store.try_lock(goal_id):
            return lock
        raise GoalLockedError(goal_id)

    def _release_lock(self) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    async def append_entry(self, draft: Draft | None) -> None:
        """Set the open draft to `draft`, and store it with `goal_id` in the session log."""
        is_first_entry = not self.has_entries
        self.has_entries = True
        self.draft = draft
        self._update_ui()
        await self._ctx.remember(ENTRY_KIND, _GoalEntry(goal_id=self.goal_id, draft=draft))
        if is_first_entry:
            await self._ctx.refresh_tools()

    def _update_ui(self) -> None:
        goal = self.goal
        ctx = self._ctx
        ctx.ui.status("goal", display.format_status_line(goal, has_draft=bool(self.draft), has_lock=bool(self._lock)))
        ctx.ui.widget("goal", display.render_widget(goal) if goal and not goal.has_ended else None)
        if goal and goal.id == self._last_started_id:
            ctx.leave_unfinished(None if goal.state == "complete" else display.describe_state(goal))
