"""A project's goal files, and the locks that restrict each goal to one running session."""

import contextlib
import os
import re
from pathlib import Path

import msgspec

from pi import Context, PiError, replace
from pi.utils import FileLock, JsonStore, atomic_write, create_private_directory, describe_error, encode_json
from pi_goal.record import FORMAT_VERSION, Goal
from pi_goal.usage import Charge, UsageLog

_ID_PATTERN = re.compile(r"[0-9a-f]{8}")


def generate_goal_id() -> str:
    return os.urandom(4).hex()


class GoalStore:
    """Reads, writes, locks and archives the goal files of the project of `ctx`."""

    def __init__(self, ctx: Context) -> None:
        self._directory = ctx.agent_dir / "goals" / ctx.project_key
        self._warn = ctx.warn

    def _get_path(self, goal_id: str) -> Path:
        if not _ID_PATTERN.fullmatch(goal_id):
            raise PiError(f"Invalid goal id {goal_id!r}: expected 8 hexadecimal digits. See /goal-list.")
        return self._directory / f"{goal_id}.json"

    def _get_archive_path(self, goal_id: str) -> Path:
        return self._directory / "archived" / self._get_path(goal_id).name

    def _get_usage_log(self, goal_id: str) -> UsageLog:
        """Return the log of `goal_id`. Archiving does not move it, because the goal's children may still be running."""
        return UsageLog(self._directory / "usage" / self._get_path(goal_id).with_suffix(".jsonl").name)

    def append_charge(self, goal_id: str, charge: Charge) -> bool:
        """Add `charge` to the goal `goal_id` without holding its lock. On a write error, warn and return `False`."""
        try:
            self._get_usage_log(goal_id).append_charge(charge)
        except OSError as error:
            self._warn(f"Cannot record usage for goal {goal_id}: {describe_error(error)}.")
            return False
        return True

    def add_logged_usage(self, goal: Goal) -> Goal:
        """Return `goal` with the charges after its `usage_log_offset` added."""
        try:
            charge, offset = self._get_usage_log(goal.id).read_charges(goal.usage_log_offset)
        except OSError as error:
            raise PiError(f"Cannot read the usage log of goal {goal.id}: {describe_error(error)}.") from None
        return replace(goal.with_usage(tokens=charge.tokens, cost=charge.cost), usage_log_offset=offset)

    def find_running_goal(self, session_id: str) -> Goal | None:
        """Return the goal that is running in the session `session_id`. Unreadable files are skipped."""
        for path in self._directory.glob("*.json"):
            with contextlib.suppress(PiError):
                goal = self._load_goal(path.stem)
                if goal.session == session_id and self.read_goal(goal.id).is_running:
                    return goal
        return None

    def try_lock(self, goal_id: str) -> FileLock | None:
        """Acquire and return the write lock of the goal `goal_id`, or return `None` if it is already held."""
        lock = FileLock(self._get_path(goal_id).with_suffix(".lock"))
        try:
            return lock if lock.try_acquire() else None
        except OSError as error:
            raise PiError(f"Cannot lock the goal: {describe_error(error)}.") from None

    def read_goal(self, goal_id: str) -> Goal:
        """Return the goal `goal_id`. If it is stored as running but its lock is free, pause it first."""
        goal = self._load_goal(goal_id)
        if goal.is_running and (lock := self.try_lock(goal_id)):
            try:
                goal = self.read_locked_goal(goal_id)
                with contextlib.suppress(PiError):  # The next reader derives the same state.
                    self.write_goal(goal)
            finally:
                lock.release()
        return goal

    def read_locked_goal(self, goal_id: str) -> Goal:
        """Return the goal `goal_id`, whose lock the caller has just acquired. A running state is stale and pauses."""
        goal = self._load_goal(goal_id)
        return goal.with_pause("restart", "It was cut off while it ran.") if goal.is_running else goal

    def _load_goal(self, goal_id: str) -> Goal:
        candidate_paths = (self._get_path(goal_id), self._get_archive_path(goal_id))
        path = next(filter(Path.exists, candidate_paths), None)
        if path is None:
            raise PiError(f"This project has no goal {goal_id}. See /goal-list.")
        goal = JsonStore(path, Goal, version=FORMAT_VERSION).read()
        if goal.id != goal_id:
            raise PiError(f"{path} holds the goal {goal.id!r}, which does not match its name.")
        return self.add_logged_usage(goal)

    def list_open_goals(self) -> list[Goal]:
        """Return the goals that have not ended, oldest first. An unreadable file is reported and not modified."""
        goals = []
        for path in self._directory.glob("*.json"):
            try:
                goals.append(self.read_goal(path.stem))
            except PiError as error:
                self._warn(f"The goal file {path.name} cannot be read, and is kept. {error}")
        return sorted((goal for goal in goals if not goal.has_ended), key=lambda goal: goal.created_at)

    def write_goal(self, goal: Goal) -> None:
        """Write `goal` as indented JSON. The caller must hold its lock.

        An ended goal is written first and then moved to the archive, so exactly one file holds it at any time.
        """
        path = self._get_path(goal.id)
        try:
            atomic_write(path, msgspec.json.format(encode_json(goal)) + b"\n", private=True)
        except OSError as error:
            raise PiError(f"Cannot save the goal: {describe_error(error)}.") from None
        if goal.has_ended:
            try:
                path.replace(create_private_directory(self._get_archive_path(goal.id).parent) / path.name)
                path.with_suffix(".lock").unlink(missing_ok=True)
            except OSError as error:
                self._warn(f"The goal has ended, but its file could not be archived: {describe_error(error)}.")
