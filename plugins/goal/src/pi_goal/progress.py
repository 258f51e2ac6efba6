"""Progress tracking for stall detection."""

import hashlib

import msgspec

from pi.events import TurnEnd
from pi_goal.file_changes import FileChangeTracker
from pi_goal.record import Goal

GOAL_TOOLS = frozenset({"propose_goal_draft", "get_goal", "update_goal_task", "update_goal"})


class ProgressTracker:
    """Detects progress: a changed file, a changed task status, or a successful tool call that is not a repetition."""

    def __init__(self, file_tracker: FileChangeTracker, fingerprint: str, goal: Goal) -> None:
        self.file_tracker = file_tracker
        self._fingerprint = fingerprint
        self._task_statuses = _get_task_statuses(goal)
        self._call_hashes: set[bytes] = set()
        self._has_run_progress = False
        self.idle_turn_count = 0
        """The number of consecutive turns in this run without a changed task status or a new call."""

    def record_turn(self, turn: TurnEnd, goal: Goal) -> None:
        successful_ids = {result.tool_call_id for result in turn.tool_results if not result.is_error}
        call_hashes = {
            hashlib.sha256(msgspec.json.encode([call.name, call.arguments], order="sorted")).digest()
            for call in turn.message.calls
            if call.id in successful_ids and call.name not in GOAL_TOOLS
        }
        task_statuses = _get_task_statuses(goal)
        has_progress = not call_hashes <= self._call_hashes or task_statuses != self._task_statuses
        self._call_hashes |= call_hashes
        self._task_statuses = task_statuses
        self._has_run_progress |= has_progress
        self.idle_turn_count = 0 if has_progress else self.idle_turn_count + 1

    async def detect_file_changes(self, goal: Goal) -> bool:
        """Return whether a file has changed since the previous call, and reset `idle_turn_count`."""
        previous_fingerprint = self._fingerprint
        self._fingerprint = await self.file_tracker.compute_fingerprint(goal)
        has_changed = self._fingerprint != previous_fingerprint
        self._has_run_progress |= has_changed
        self.idle_turn_count = 0
        return has_changed

    async def end_run(self, goal: Goal) -> bool:
        """Return whether the run made progress, and reset that flag for the next run."""
        await self.detect_file_changes(goal)
        has_progress = self._has_run_progress
        self._has_run_progress = False
        return has_progress


def _get_task_statuses(goal: Goal) -> list[tuple[str, str]]:
    """Return the id and status of each task. Notes are excluded, so that editing one is not progress."""
    return [(task.id, task.status) for task in goal.tasks]
