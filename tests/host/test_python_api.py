"""Embedding pi in a Python program."""

import asyncio
import contextlib

import pytest

from pi import UI, open_session
from pi.events import AgentSettled, AgentStart, MessageUpdate, ToolExecutionStart
from pi.testing import Reply, call, say

GATE_PLUGIN_SOURCE = "from pi import *\n@hookimpl\ndef pi_tool_call(call): return Ask('It asks.')"


async def test_events_can_be_iterated_while_steering(pi):
    session = await pi.open()
    pi.model.reply(call("bash", command="true"), "steered")
    async for event in session.stream("go"):
        if isinstance(event, ToolExecutionStart):
            assert await session.steer("and this") == "queued"
    assert isinstance(event, AgentSettled)
    assert [message.text for message in session.user_messages] == ["go", "and this"]


async def test_closing_the_event_stream_aborts_the_run(pi):
    session = await pi.open()
    pi.model.reply(say("endless", ending="hang"))
    async with contextlib.aclosing(session.stream("go")) as events:
        async for event in events:
            if isinstance(event, MessageUpdate):
                break
    assert session.busy is False
    assert session.messages[-1].stop_reason == "aborted"
    assert (await session.prompt("again")).text == "done"


async def test_open_session_applies_project_trust_and_gates(pi, cli, monkeypatch):
    class ApprovingUI(UI):
        """Selects the first option of every dialog, which approves the call."""

        available = True

        async def select(self, title, options):
            return options[0]

    async def is_command_allowed(**options):
        cli.serve_model(call("bash", command="echo ran"))
        async with open_session(cli.project, save=False, **options) as session:
            await session.prompt("go")
            return not session.messages[-2].is_error

    monkeypatch.setenv("HOME", str(cli.home))
    cli.write(".pi/extensions/gate.py", GATE_PLUGIN_SOURCE)
    assert await is_command_allowed()  # The project is untrusted, so its plugin did not load.
    assert not await is_command_allowed(trust=True)
    assert await is_command_allowed(trust=True, yes=True)
    assert await is_command_allowed(trust=True, ui=ApprovingUI())
    assert not cli.session_files


async def test_concurrent_sessions_on_one_host_are_isolated(pi):
    def respond_to_request(request):
        name = request.messages[0].text
        return call("write", path=name, content=name) if len(request.messages) == 1 else f"wrote {name}"

    pi.model.default_step = respond_to_request
    host = await pi.start()
    sessions = {f"s{index}x": await host.open() for index in range(100)}
    replies = await asyncio.gather(*(session.prompt(name) for name, session in sessions.items()))
    assert [reply.text for reply in replies] == [f"wrote {name}" for name in sessions]
    for name, session in sessions.items():
        assert [other_name for other_name in sessions if f'"{other_name}"' in session.path.read_text()] == [name]


@pytest.mark.parametrize(
    ("method_name", "expected_stop_reason"), [("steer", "stop"), ("wait", "stop"), ("abort", "aborted")]
)
async def test_session_methods_do_not_deadlock_under_backpressure(pi, method_name, expected_stop_reason):
    session = await pi.open()
    received_events = []
    pi.model.reply(Reply(["word "] * 1000))
    session.subscribe(received_events.append)
    async with asyncio.timeout(20):
        async for event in session.stream("go"):
            if isinstance(event, AgentStart):
                while len(received_events) <= 64:
                    await asyncio.sleep(0.001)
                await asyncio.sleep(0.05)
                assert len(received_events) < 100  # Backpressure has paused the agent.
                if method_name == "steer":
                    await session.steer("more")
                else:
                    await getattr(session, method_name)()
    assert type(event) is AgentSettled
    assert session.messages[-1].stop_reason == expected_stop_reason
