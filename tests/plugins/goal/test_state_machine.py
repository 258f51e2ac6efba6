"""The status line, goal file and agent activity stay consistent for any sequence of commands, replies and faults."""

import asyncio
import contextlib
import errno
import json
import os
from unittest import mock

import pi_goal
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pi import PiError, Summary, hookimpl
from pi.testing import call, fail, say
from pi.utils import FileLock
from tests.plugins.goal.helpers import (
    APPROVE_CALL,
    BLOCKED_CALL,
    COMPLETE_CALL,
    FakeClock,
    complete_task,
    drain_event_loop,
    get_tool_names,
    list_goal_files,
    propose_goal,
    reject_completion,
    request_wait,
)
from tests.support.harness import run_in_harness

RUNNING_STATES = ("active", "waiting", "auditing")
COMMANDS = [
    "/goal-direct Tidy",
    "/sisyphus-direct 1. Sweep",
    "/goal tidy",
    "/goal-tweak less",
    "/goal-pause",
    "/goal-resume",
    "/goal-clear",
    "A question?",
]
REPLIES = {
    "say": say("Done."),
    "task": complete_task("1"),
    "complete": COMPLETE_CALL,
    "blocked": BLOCKED_CALL,
    "wait": request_wait(30),
    "propose": propose_goal("Sweep"),
    "overloaded": fail(503),
    "refused": fail(401),
    "full": call("get_goal") + say("", input_tokens=120_000),
}
VERDICTS = {
    "complete": APPROVE_CALL,
    "task": APPROVE_CALL,
    "say": reject_completion("No."),
    "wait": reject_completion("No."),
    "refused": fail(401),
}
EVENTS = ["escape", "tick", "compact", "navigate", "restart", "notice", "fail a write", "fail the next but one"]
STEPS = st.lists(st.sampled_from([*COMMANDS, *REPLIES, *REPLIES, *EVENTS]), min_size=15, max_size=40)


@hookimpl(tryfirst=True)
def pi_compact():
    return Summary("Work was done.")


class GoalSimulation:
    """Blocks each model request until a step supplies its reply, so that a command can occur at any point of a run."""

    def __init__(self, pi):
        self.pi = pi
        self.clock = FakeClock()
        self.request = None
        self.reply_future = None
        self.command_tasks = []
        self.failing_writes = []
        self.has_write_failed = False
        pi.use(pi_goal, pi_compact)
        pi.configure(retry={"enabled": False}, goal={"maxAutonomousRuns": 4, "audit": {"maxRejections": 2}})
        pi.model.default_step = self._wait_for_reply
        pi.ui.answer(*["Confirm"] * 100)

    async def _wait_for_reply(self, request):
        self.request = request
        self.reply_future = asyncio.get_running_loop().create_future()
        return await self.reply_future

    @property
    def has_pending_request(self):
        return self.reply_future is not None and not self.reply_future.done()

    @property
    def is_auditing(self):
        return self.has_pending_request and "goal_verdict" in get_tool_names(self.request)

    def fsync(self, descriptor):
        """Replace `os.fsync`, and raise `ENOSPC` for the writes that `failing_writes` marks."""
        if self.failing_writes and self.failing_writes.pop(0):
            self.has_write_failed = True
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def apply_step(self, step):
        pi = self.pi
        session = self.pi.session
        if step in COMMANDS:
            self.command_tasks.append(asyncio.create_task(self._submit_prompt(step)))
        elif step in REPLIES:
            if self.has_pending_request:
                self.reply_future.set_result(VERDICTS.get(step, "Fine.") if self.is_auditing else REPLIES[step])
        elif step == "escape":
            session.get_context("user").abort()
        elif step == "tick":
            await self.clock.advance(70)
        elif step == "notice":
            session.get_context("other").send("News.")
        elif step == "restart":
            for command in self.command_tasks:
                command.cancel()
            if session.path.exists():
                await pi.restart()
            else:
                await asyncio.sleep(0)
        elif step.startswith("fail"):
            self.failing_writes = [False, True] if "but one" in step else [True]
        else:
            with contextlib.suppress(PiError):
                await (session.compact() if step == "compact" else session.navigate(session.log.nodes[0].id))
        await self._wait_until_blocked()

    async def _submit_prompt(self, text):
        with contextlib.suppress(PiError):
            await self.pi.session.steer(text)

    async def _wait_until_blocked(self):
        """Wait until a model request is pending, or the session and all commands are idle."""
        for _ in range(3):
            await drain_event_loop()
            while not self.has_pending_request and (
                self.pi.session.busy or not all(task.done() for task in self.command_tasks)
            ):
                await asyncio.sleep(0)

    def assert_invariants(self):
        pi = self.pi
        session = self.pi.session
        goals_by_id = {goal["id"]: goal for goal in (json.loads(path.read_text()) for path in list_goal_files(pi))}
        locked_ids = [path.stem for path in pi.agent_dir.glob("goals/*/*.lock") if is_locked(path)]
        entries = session.get_context("goal").recall("goal", anywhere=True)
        goal = goals_by_id.get(entries[-1]["goal"]) if entries else None
        state = goal and goal["state"]
        if state in RUNNING_STATES and not locked_ids:  # The write of the paused state failed.
            state = "paused"

        assert locked_ids == ([goal["id"]] if state in RUNNING_STATES else [])
        status = pi.ui.statuses.get("goal")
        if status == "goal draft":
            assert state not in RUNNING_STATES
        elif state in (None, "cleared"):
            assert status is None
        else:
            assert status.startswith(f"goal {state}")
            tokens = goal["counters"]["tokens"]
            if self.has_write_failed:  # A charge may then be only in the usage log, which every reader adds.
                tokens += count_unsaved_tokens(pi, goal)
            assert f"{goal['counters']['runs']}/4 runs · {tokens:,} tokens" in status
            assert goal["counters"]["runs"] <= 4
        if state == "complete":
            assert goal["audits"][-1]["outcome"] == "approved"
            assert all(task["status"] == "done" for task in goal["tasks"])

        assert len(session.background) == (1 if state == "waiting" else 0)
        if state in RUNNING_STATES:
            assert self.has_pending_request == (state != "waiting")
            assert self.is_auditing == (state == "auditing")
        elif self.has_pending_request and getattr(self.request.messages[-1], "text", "").endswith("with update_goal."):
            assert session.aborted, "a goal that is not running was continued"


def count_unsaved_tokens(pi, goal):
    """Return the tokens in the usage log of `goal` after its `usageLogOffset`."""
    path = next(pi.agent_dir.glob(f"goals/*/usage/{goal['id']}.jsonl"), None)
    lines = path.read_bytes()[goal["usageLogOffset"] :].split() if path else []
    return sum(json.loads(line)["tokens"] for line in lines)


def is_locked(path):
    lock = FileLock(path)
    was_free = lock.try_acquire()
    lock.release()
    return not was_free


@settings(max_examples=150)
@given(STEPS)
@example(["/goal-direct Tidy", "say", "fail the next but one", "/goal-pause", "say", "tick"])
def test_status_goal_file_and_activity_stay_consistent(steps):
    async def run_scenario(pi):
        simulation = GoalSimulation(pi)
        await pi.open()
        with mock.patch("os.fsync", simulation.fsync):
            for step in [COMMANDS[len(steps) % 3], *steps]:
                await simulation.apply_step(step)
                simulation.assert_invariants()
        for command in simulation.command_tasks:
            command.cancel()
        await asyncio.gather(*(task for task in simulation.command_tasks if task.done() and not task.cancelled()))

    run_in_harness(run_scenario)
