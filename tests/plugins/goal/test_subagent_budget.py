"""A goal's limits apply to its subagents and the watchdog, in every process and in every state of the goal."""

import json

import pytest

from pi.events import AgentEnd
from pi.testing import call, say
from tests.plugins.goal.helpers import BLOCKED_CALL, get_goal_state, load_goal
from tests.plugins.subagents.harness import (
    AgentScriptServer,
    BlockingStep,
    SubagentHarness,
    ask_parent,
    call_action,
    launch_agent,
)
from tests.support.programs import commit_all
from tests.support.waiting import wait_until, wait_until_async

START_COMMAND = "/goal-direct Survey the code"
REPLY_TOKENS = 110
"""Default usage of one `ScriptedServer` reply."""
LARGE_REPLY_TOKENS = 10_000
LARGE_REPLY = call("ls") + say("", input_tokens=LARGE_REPLY_TOKENS - 10)


@pytest.fixture
def server():
    with AgentScriptServer() as script_server:
        yield script_server


@pytest.fixture
def pi(pi, server, tmp_path, monkeypatch):
    """Return the harness with both plugins, a budget of 2.5 large replies and one slot for subagents."""
    harness = SubagentHarness(tmp_path / "harness", server)
    monkeypatch.setenv("HOME", str(harness.home))
    harness.plugins["goal"] = "goal"
    harness.configure(goal={"tokenBudget": 25_000}, subagents={"maxConcurrent": 1})
    return harness


@pytest.fixture
def blocked_reply():
    reply = BlockingStep(LARGE_REPLY)
    yield reply
    reply.release()


def launch_scouts(*tasks, background=True):
    reply = say("")
    for task in tasks:
        reply += launch_agent("scout", task, background=background)
    return reply


def count_requests(server, *agents):
    return sum(len(server.requests_by_agent[agent]) for agent in agents)


async def start_with_queued_scout(pi, blocked_reply):
    """Leave the goal `waiting`, with scout `first` in a request and scout `second` in the queue."""
    pi.server.add_steps("first", blocked_reply)
    pi.server.add_steps("second", *[LARGE_REPLY] * 10)
    await pi.run_turn(
        launch_agent("scout", "first", background=True), launch_scouts("second"), "Launched.", prompt=START_COMMAND
    )
    await wait_until_async(blocked_reply.started.is_set)


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
async def test_queued_subagent_sends_no_request_after_budget_is_exhausted(pi, server, background):
    pi.configure(goal={"tokenBudget": 300})
    tasks = ["first", "second", "third"]
    for task in tasks:
        server.add_steps(task, *[call("ls")] * 8)
    await pi.run(START_COMMAND, launch_scouts(*tasks, background=background))
    assert get_goal_state(pi) == "paused (limit)"
    assert sorted(count_requests(server, task) for task in tasks)[:2] == [0, 0]
    assert len(server.bodies) <= 4  # The parent and a background child can each have one request in flight.
    for index in (1, 2, 3):
        record = pi.load_record(f"scout-{index}")
        assert record["state"] == "stopped"
        if record["usage"]["totalTokens"] == 0 and background:
            assert "goal.tokenBudget" in record["cause"]


@pytest.mark.parametrize("command", ["/goal-pause", "/goal-clear"])
async def test_subagents_share_remaining_budget_of_paused_or_cleared_goal(pi, server, blocked_reply, command):
    await start_with_queued_scout(pi, blocked_reply)
    if command == "/goal-clear":
        pi.ui.answer(True)
    await pi.run_command(command)
    blocked_reply.release()
    await pi.session.wait(background=True)
    assert pi.load_record("scout-1")["state"] == "completed"
    assert pi.load_record("scout-2")["state"] == "stopped"
    assert count_requests(server, "second") == 2
    assert f"{3 * LARGE_REPLY_TOKENS + REPLY_TOKENS * (len(server.bodies) - 3):,} tokens" in await pi.run_command(
        "/goal-status"
    )


async def test_subagents_of_replaced_goal_are_charged_to_that_goal(pi, server, blocked_reply):
    await start_with_queued_scout(pi, blocked_reply)
    pi.configure(goal={"tokenBudget": 5000})
    await pi.run_turn("Waiting.", prompt="/goal-direct Another objective")
    server.add_steps("parent", "Noted.", BLOCKED_CALL)
    blocked_reply.release()
    await pi.session.wait(background=True)
    assert count_requests(server, "second") == 2
    assert get_goal_state(pi) == "paused (blocked)"
    assert load_goal(pi)["usage"]["tokens"] < 1000


async def test_run_limit_stops_running_and_queued_subagents(pi, server, blocked_reply):
    pi.configure(goal={"tokenBudget": 0, "maxAutonomousRuns": 1})
    server.add_steps("first", blocked_reply, LARGE_REPLY)

    def finish_run(body):
        assert blocked_reply.started.wait(60)
        return "Launched."

    await pi.run_turn(launch_scouts("first"), launch_scouts("second"), finish_run, prompt=START_COMMAND)
    blocked_reply.release()
    await pi.session.wait(background=True)
    assert get_goal_state(pi) == "paused (limit)"
    assert count_requests(server, "first") == 1
    assert count_requests(server, "second") == 0
    assert "goal.maxAutonomousRuns" in pi.load_record("scout-2")["cause"]


@pytest.mark.parametrize("follow_up", ["launch", "resume", "parent"])
async def test_run_started_by_notice_after_pause_uses_goal_budget(pi, server, blocked_reply, follow_up):
    server.add_steps("first", blocked_reply, "First result.", *[LARGE_REPLY] * 10)
    server.add_steps("second", *[LARGE_REPLY] * 10)
    await pi.run_turn(launch_scouts("first"), "Launched.", prompt=START_COMMAND)
    await pi.run_command("/goal-pause")
    steps = {
        "launch": [launch_agent("scout", "second")],
        "resume": [call_action("resume", "scout-1")],
        "parent": [LARGE_REPLY] * 10,
    }
    server.add_steps("parent", *steps[follow_up])
    blocked_reply.release()
    await pi.session.wait(background=True)
    assert 3 * LARGE_REPLY_TOKENS < pi.session.usage.total_tokens < 4 * LARGE_REPLY_TOKENS


async def test_subagent_resumed_by_goal_is_charged_once(pi, server):
    server.add_steps("first", LARGE_REPLY, "First result.", *[LARGE_REPLY] * 10)
    resume_call = call("subagent", action="resume", id="scout-1", **{"async": True})
    await pi.run(START_COMMAND, launch_agent("scout", "first"), resume_call, "Resumed.")
    assert get_goal_state(pi) == "paused (limit)"
    assert count_requests(server, "first") == 4
    assert load_goal(pi)["usage"]["tokens"] == pi.session.usage.total_tokens


async def test_subagent_launched_before_goal_joins_its_budget(pi, server, blocked_reply):
    server.add_steps("first", blocked_reply, *[LARGE_REPLY] * 10)
    await pi.run_turn(launch_scouts("first"), "Launched.")
    await wait_until_async(blocked_reply.started.is_set)
    await pi.run_turn("Waiting.", prompt=START_COMMAND)
    blocked_reply.release()
    await pi.session.wait(background=True)
    assert get_goal_state(pi) == "paused (limit)"
    assert count_requests(server, "first") == 3


async def test_work_requested_by_user_after_limit_is_not_limited(pi, server):
    server.add_steps("first", *[LARGE_REPLY] * 4, "First result.")
    await pi.run(START_COMMAND, launch_agent("scout", "first"))
    goal_tokens = load_goal(pi)["usage"]["tokens"]

    await pi.run_command("/subagents-fleet resume scout-1")
    await pi.session.wait(background=True)
    assert pi.load_record("scout-1")["state"] == "completed"

    server.add_steps("second", LARGE_REPLY, "Second result.")
    assert "Second result." in await pi.get_tool_result(launch_agent("scout", "second"))
    assert f"{goal_tokens:,} tokens" in await pi.run_command("/goal-status")


async def test_goal_resume_gives_stopped_subagent_a_new_budget(pi, server):
    server.add_steps("first", *[LARGE_REPLY] * 4, "First result.")
    await pi.run(START_COMMAND, launch_agent("scout", "first"))
    await pi.run("/goal-resume", call_action("resume", "scout-1"), BLOCKED_CALL)
    assert pi.load_record("scout-1")["state"] == "completed"
    assert load_goal(pi)["usage"]["tokens"] == pi.session.usage.total_tokens


async def test_subagent_answered_after_budget_is_exhausted_sends_no_request(pi, server):
    server.add_steps("first", ask_parent(), LARGE_REPLY)
    await pi.run_turn(launch_scouts("first"), "Launched.", *[LARGE_REPLY] * 3, prompt=START_COMMAND)
    await wait_until_async(lambda: get_goal_state(pi) == "paused (limit)")
    await pi.run_command("/subagents-fleet reply scout-1 Left.")
    await pi.session.wait(background=True)
    assert count_requests(server, "first") == 1


async def test_watchdog_starts_no_review_after_budget_is_exhausted(pi, server):
    commit_all(pi.project)
    pi.configure(subagents={"watchdog": {"enabled": True, "cadence": {"everyNTools": 5}}})
    server.add_steps("watchdog of parent", *[LARGE_REPLY] * 10)

    async def wait_for_review(event):
        if isinstance(event, AgentEnd):
            await wait_until_async(lambda: any("watchdog review failed" in notice for notice in pi.ui.notices))

    (await pi.open()).subscribe(wait_for_review)
    await pi.run(START_COMMAND, *[call("ls")] * 4, call("ls") + say("", input_tokens=30_000))
    assert count_requests(server, "watchdog of parent") == 0
    assert "goal.tokenBudget" in pi.ui.notices[-1]


def test_runners_share_budget_after_pi_is_killed(cli, server):
    cli.write(cli.agent_dir / "models.json", server.models_config)
    cli.write(cli.agent_dir / "plugins.toml", "[plugins]\ngoal = true\nsubagents = true\n")
    cli.configure(goal={"tokenBudget": 45_000}, subagents={"toolActivation": "eager"})
    blocked_replies = {"first": BlockingStep(LARGE_REPLY), "second": BlockingStep(LARGE_REPLY)}
    for task, reply in blocked_replies.items():
        cli.callback(reply.release)
        server.add_steps(task, reply, *[LARGE_REPLY] * 10)
    server.add_steps("parent", launch_scouts("first", "second"), "Launched.")
    process = cli.start("-p", START_COMMAND)
    wait_until(
        lambda: all(reply.started.is_set() for reply in blocked_replies.values()) and get_goal_state(cli) == "waiting"
    )
    process.kill()
    process.wait()
    for reply in blocked_replies.values():
        reply.release()
    run_paths = list(cli.agent_dir.glob("sessions/*/*.data/subagents/*/run.json"))
    wait_until(lambda: all(json.loads(path.read_text())["state"] == "stopped" for path in run_paths))
    request_count = count_requests(server, "first", "second")
    assert 5 <= request_count <= 6
    total_tokens = request_count * LARGE_REPLY_TOKENS + 2 * REPLY_TOKENS
    assert f"{total_tokens:,} tokens" in cli.expect_success("-c", "-p", "/goal-status").stdout
