"""Scripted tool calls, goal file accessors and test doubles for the goal tests."""

import asyncio
import itertools
import json

from pi import tool
from pi.testing import call

COMPLETE_CALL = call("update_goal", status="complete", note="It all works.")
BLOCKED_CALL = call("update_goal", status="blocked", note="I need the password.")
APPROVE_CALL = call("goal_verdict", approved=True, findings="")
GOAL_TOOLS = {"propose_goal_draft", "get_goal", "update_goal_task", "update_goal"}


def reject_completion(findings):
    return call("goal_verdict", approved=False, findings=findings)


def complete_task(task_id, note="Checked."):
    return call("update_goal_task", id=task_id, status="done", note=note)


def request_wait(seconds):
    return call("update_goal", status="waiting", note="the build", seconds=seconds)


def propose_goal(*titles, objective="Ship it", **arguments):
    tasks = [{"id": str(number), "title": title} for number, title in enumerate(titles, 1)]
    return call("propose_goal_draft", objective=objective, tasks=tasks, **arguments)


def create_progressing_model():
    """Return a script step that makes one new tool call in each run, indefinitely."""
    request_indexes = itertools.count()

    def handle_request(request):
        index = next(request_indexes)
        return "More to do." if index % 2 else call("write", path="n.txt", content=str(index))

    return handle_request


def list_goal_files(harness):
    """Return the goal files, including archived ones, oldest first. `harness` is a `Harness` or a `Cli`."""
    paths = harness.agent_dir.glob("goals/*/**/*.json")
    return sorted(paths, key=lambda path: json.loads(path.read_text())["created"])


def load_goal(harness):
    """Return the parsed file of the newest goal."""
    return json.loads(list_goal_files(harness)[-1].read_text())


def get_goal_state(harness):
    goal = load_goal(harness)
    return f"{goal['state']} ({goal['reason']})" if goal["reason"] else goal["state"]


def get_tool_names(request):
    return {tool.name for tool in request.tools}


def get_continuations(session):
    return [message for message in session.messages if getattr(message, "custom_type", None) == "continuation"]


async def send_prompt(pi, text, *steps):
    """Submit `text` and reply with `steps`. Unlike `pi.run`, return once the session is idle, even during a wait."""
    pi.model.reply(*steps)
    await pi.session.prompt(text)


async def get_command_output(pi, command="/goal-status"):
    await pi.session.submit(command)
    return pi.ui.notices[-1]


class FakeClock:
    """Freezes the time of the running event loop. Only `advance` increments it."""

    def __init__(self):
        loop = asyncio.get_running_loop()
        self._now = loop.time()
        loop.time = lambda: self._now

    async def advance(self, seconds):
        await drain_event_loop()
        self._now += seconds
        await drain_event_loop()


async def drain_event_loop():
    """Yield to the event loop, so that ready tasks run."""
    for _ in range(10):
        await asyncio.sleep(0)


class BlockingTool:
    """A tool that blocks until `released` is set or the run is aborted."""

    def __init__(self):
        self.entered = asyncio.Event()
        self.released = asyncio.Event()

        @tool
        async def wait_for_release() -> str:
            """Block until released."""
            self.entered.set()
            await self.released.wait()
            return "released"

        self.tool = wait_for_release
