"""Continuations, waits, and the conditions that pause a goal."""

import asyncio
import itertools

import pytest

from pi import Context, SessionOptions, Summary, hookimpl, replace, tool
from pi.events import AgentStart, CompactionEnd
from pi.testing import call, fail, say
from pi.utils import encode_json
from tests.plugins.goal.helpers import (
    BLOCKED_CALL,
    COMPLETE_CALL,
    GOAL_TOOLS,
    BlockingTool,
    FakeClock,
    complete_task,
    create_progressing_model,
    drain_event_loop,
    get_continuations,
    get_goal_state,
    get_tool_names,
    load_goal,
    request_wait,
    send_prompt,
)
from tests.support.programs import commit_all

START_COMMAND = "/goal-direct Tidy the zebra pen\n1. Sweep\n2. Rake"


@hookimpl(tryfirst=True)
def pi_compact():
    return Summary("Work was done.")


async def test_session_without_goal_has_no_goal_tools_or_prompt(pi):
    await pi.run("My goal is to tidy up. Keep going until it is done.")
    await pi.run("/goal-status")
    await pi.run("/goal-list")
    await pi.run("again")
    assert len(pi.model.requests) == 2
    assert "goal" not in pi.model.requests[-1].system.replace(str(pi.project), "").lower()
    assert not GOAL_TOOLS & get_tool_names(pi.model.requests[-1])
    assert not (pi.agent_dir / "goals").exists()


async def test_tool_schemas_are_at_most_2000_bytes(pi):
    await pi.run(START_COMMAND, BLOCKED_CALL)
    goal_tools = [tool for tool in pi.model.requests[0].tools if tool.name in GOAL_TOOLS]
    assert len(goal_tools) == 4
    assert len(encode_json([{"type": "function", "function": tool} for tool in goal_tools])) <= 2000


@pytest.mark.parametrize(
    "steps",
    [
        ["done"],
        [call("get_goal"), "done"],
        [call("bash", command="exit 1"), "done"],
        [call("update_goal_task", id="1", status="pending", note="Thinking."), "done"],
    ],
)
async def test_three_runs_without_progress_pause_as_stalled(pi, steps):
    await pi.run(START_COMMAND, *steps * 5)
    assert get_goal_state(pi) == "paused (stalled)"
    assert len(pi.seen(AgentStart)) == 3


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize(
    ("command", "reason", "run_count"), [("echo x >> log", "limit", 6), ("echo x > log", "stalled", 4)]
)
async def test_repeated_call_is_progress_only_if_file_changes(pi, is_repository, command, reason, run_count):
    if is_repository:
        commit_all(pi.project)
    pi.configure(goal={"maxAutonomousRuns": 6})
    await pi.run(START_COMMAND, *[call("bash", command=command), "done"] * 9)
    assert load_goal(pi)["reason"] == reason
    assert len(pi.seen(AgentStart)) == run_count


async def test_progress_resets_idle_run_count(pi):
    await pi.run(START_COMMAND, "a", "b", complete_task("1"), "c")
    assert get_goal_state(pi) == "paused (stalled)"
    assert len(pi.seen(AgentStart)) == 6


async def test_idle_turn_limit_pauses_endless_run(pi):
    pi.model.default_step = COMPLETE_CALL
    await pi.run(START_COMMAND)
    assert get_goal_state(pi) == "paused (stalled)"
    assert len(pi.model.requests) == 50


async def test_default_run_limit_applies_and_settings_reload_only_on_resume(pi):
    pi.model.default_step = create_progressing_model()

    def change_run_limit(request):
        pi.configure(goal={"maxAutonomousRuns": 2})
        return "Changed."

    await pi.run(START_COMMAND, change_run_limit)
    assert get_goal_state(pi) == "paused (limit)"
    assert len(pi.seen(AgentStart)) == 50
    await pi.run("/goal-resume")
    assert get_goal_state(pi) == "paused (limit)"
    assert load_goal(pi)["counters"]["runs"] == 2
    assert load_goal(pi)["usage"]["runs"] == 52


async def test_token_budget_is_checked_after_each_response(pi):
    pi.configure(goal={"tokenBudget": 2000})
    await pi.run("Before the goal", say("x", input_tokens=50_000))
    await pi.run(START_COMMAND, *(add_input_tokens(call("write", path=name, content=""), 990) for name in "abc"))
    assert get_goal_state(pi) == "paused (limit)"
    assert load_goal(pi)["counters"]["tokens"] == 2000
    assert [path.name for path in pi.project.iterdir()] == ["a"]


def add_input_tokens(reply, tokens):
    return reply + say("", input_tokens=tokens)


async def test_child_usage_counts_toward_budget_and_child_stops_at_limit(pi):
    @tool
    async def delegate(ctx: Context) -> None:
        """Run one child session."""
        async with await ctx.child() as child:
            await child.prompt("work")

    pi.use(delegate)
    pi.configure(goal={"tokenBudget": 25_000})
    pi.model.default_step = add_input_tokens(call("read", path="missing"), 10_000)
    await pi.run(START_COMMAND, call("delegate"))
    assert get_goal_state(pi) == "paused (limit)"
    assert len(pi.model.requests) == 4


async def test_concurrent_children_stop_at_budget(pi):
    @tool
    async def delegate(ctx: Context) -> None:
        """Run three child sessions concurrently."""
        children = [await ctx.child() for _ in range(3)]
        await asyncio.gather(*(child.prompt("work") for child in children))

    pi.use(delegate)
    pi.configure(goal={"tokenBudget": 45_000})
    await pi.run(START_COMMAND, call("delegate"), *[add_input_tokens(call("read", path="missing"), 10_000)] * 30)
    assert get_goal_state(pi) == "paused (limit)"
    assert 5 <= len(pi.model.requests) - 1 <= 7  # Two more requests can be in flight.


async def test_transient_errors_back_off_10_60_300_seconds_then_pause(pi):
    pi.configure(retry={"enabled": False})
    pi.model.default_step = fail(503, "Overloaded")
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND)
    for request_count, seconds in enumerate((10, 60, 300), 1):
        await clock.advance(seconds - 0.5)
        assert get_goal_state(pi) == "waiting"
        assert len(pi.model.requests) == request_count
        await clock.advance(1)
        await pi.session.wait()
    await clock.advance(10_000)
    assert get_goal_state(pi) == "paused (error)"
    assert len(pi.model.requests) == 4
    assert load_goal(pi)["usage"]["tokens"] == 0
    assert "Overloaded" in load_goal(pi)["detail"]


@pytest.mark.parametrize("host_retries", [True, False])
async def test_goal_recovers_after_two_rate_limit_errors(pi, host_retries):
    pi.configure(retry={"enabled": host_retries}, goal={"audit": {"enabled": False}})
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, "/goal-direct Tidy", fail(429), fail(429), COMPLETE_CALL)
    for seconds in (11, 61):
        await clock.advance(seconds)
        await pi.session.wait()
    assert get_goal_state(pi) == "complete"


async def test_retry_after_longer_than_backoff_is_honored(pi):
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND, fail(429, retry_after=900), BLOCKED_CALL)
    await clock.advance(899)
    assert len(pi.model.requests) == 1
    await clock.advance(2)
    await pi.session.wait()
    assert get_goal_state(pi) == "paused (blocked)"


@pytest.mark.parametrize("reply", [fail(401, "Bad key"), fail(429, "insufficient_quota"), fail(400, "Bad request")])
async def test_permanent_error_pauses_immediately(pi, reply):
    await pi.run(START_COMMAND, reply)
    assert get_goal_state(pi) == "paused (error)"
    assert len(pi.model.requests) == 1
    assert reply.deltas[0] in pi.ui.notices[-1]


async def test_500_continuations_are_small_and_preserve_request_prefix(pi):
    @tool(read_only=True)
    async def read_item(index: int) -> str:
        """Read one item."""
        return "seen"

    pi.use(read_item)
    pi.configure(goal={"maxAutonomousRuns": 501})
    pi.model.models = [replace(model, context_window=10**7) for model in pi.model.models]
    file_sizes = []
    request_indexes = itertools.count(10_000)

    def handle_request(request):
        index = next(request_indexes)
        if index % 2:
            file_sizes.append(pi.session.path.stat().st_size)
            return say("More.", input_tokens=100)
        return add_input_tokens(call("read_item", index=index), 100)

    pi.model.default_step = handle_request
    await pi.run(START_COMMAND)
    assert len(get_continuations(pi.session)) == 500
    assert max(len(message.text.encode()) for message in get_continuations(pi.session)) <= 200
    assert pi.model.sent.count("zebra") == 1
    assert max(size - previous_size for previous_size, size in itertools.pairwise(file_sizes)) < 2000
    for previous_request, request in itertools.pairwise(pi.model.requests):
        assert previous_request.system == request.system
        assert previous_request.tools == request.tools
        assert request.messages[: len(previous_request.messages)] == previous_request.messages


@pytest.mark.parametrize(
    "trigger",
    [
        [add_input_tokens(complete_task("1"), 120_000)],
        [complete_task("1"), say("Half way.", input_tokens=120_000)],
        [complete_task("1"), fail(400, "prompt is too long")],
    ],
    ids=["within a run", "between runs", "overflow"],
)
async def test_goal_is_resent_after_compaction(pi, trigger):
    pi.use(pi_compact)
    await pi.run(START_COMMAND, *trigger, complete_task("2"), BLOCKED_CALL)
    messages_json = encode_json(pi.model.requests[len(trigger)].messages).decode()
    assert len(pi.seen(CompactionEnd)) == 1
    assert "Work was done." in messages_json
    assert messages_json.count("Objective: Tidy the zebra pen") == 1
    assert [task["status"] for task in load_goal(pi)["tasks"]] == ["done", "done"]


@pytest.mark.parametrize("sends_notice", [True, False])
async def test_goal_waits_for_background_task_without_request(pi, sends_notice):
    finished = asyncio.Event()

    @tool
    async def start_background_task(ctx: Context) -> None:
        """Start work in the background."""

        async def wait_and_notify():
            await finished.wait()
            if sends_notice:
                ctx.send("The child has finished.")

        ctx.spawn(wait_and_notify(), background="worker-1")

    pi.use(start_background_task)
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND, call("start_background_task"), "Started.", BLOCKED_CALL)
    await clock.advance(10_000)
    assert get_goal_state(pi) == "waiting"
    assert load_goal(pi)["detail"] == "For worker-1."
    assert len(pi.model.requests) == 2
    finished.set()
    await pi.session.wait(background=True)
    assert get_goal_state(pi) == "paused (blocked)"
    assert len(pi.model.requests) == 3
    assert len(get_continuations(pi.session)) == (0 if sends_notice else 1)


async def test_child_session_has_no_goal_tools_or_continuation(pi):
    @tool
    async def delegate(ctx: Context) -> str:
        """Run one child session."""
        async with await ctx.child(SessionOptions(history=ctx.session.messages)) as child:
            return (await child.prompt("work")).text

    pi.use(delegate)
    await pi.run(START_COMMAND, call("delegate"), "The child's answer.", BLOCKED_CALL)
    assert [bool(GOAL_TOOLS & get_tool_names(request)) for request in pi.model.requests] == [True, False, True]
    assert pi.results[0].text == "The child's answer."


async def test_requested_wait_sends_no_request_until_it_expires(pi):
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND, request_wait(900), BLOCKED_CALL)
    await clock.advance(899)
    assert get_goal_state(pi) == "waiting"
    assert len(pi.model.requests) == 1
    await clock.advance(2)
    await pi.session.wait()
    assert len(pi.model.requests) == 2
    assert len(get_continuations(pi.session)) == 1


async def test_waits_count_only_toward_run_limit(pi):
    pi.configure(goal={"maxAutonomousRuns": 5})
    pi.model.default_step = request_wait(5)
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND)
    for _ in range(9):
        await clock.advance(6)
        await pi.session.wait()
    assert get_goal_state(pi) == "paused (limit)"
    assert len(pi.model.requests) == 5


@pytest.mark.parametrize("source", ["user", "notice"])
async def test_prompt_or_notice_cancels_wait_timer(pi, source):
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND, request_wait(100), request_wait(1000))
    if source == "user":
        await pi.session.prompt("Any news?")
    else:
        await send_notice(pi)
    await clock.advance(500)
    assert get_goal_state(pi) == "waiting"
    assert len(pi.model.requests) == 2
    assert get_continuations(pi.session) == []


async def send_notice(pi):
    pi.session.get_context("other").send("News.")
    await pi.session.wait()


@pytest.mark.parametrize("seconds", [0, 3601])
async def test_wait_seconds_out_of_range_is_rejected(pi, seconds):
    await pi.run(START_COMMAND, request_wait(seconds), BLOCKED_CALL)
    assert pi.results[0].text == "`seconds` must be from 1 to 3600."


async def test_abort_pauses_goal_and_prompt_does_not_resume_it(pi):
    blocking_tool = BlockingTool()
    pi.use(blocking_tool.tool)
    await pi.open()
    pi.model.reply(call("wait_for_release"))
    await pi.session.submit(START_COMMAND)
    await blocking_tool.entered.wait()
    await pi.session.abort()
    assert get_goal_state(pi) == "paused (user)"
    assert pi.results[0].is_error
    await pi.run("What happened?", complete_task("1"), "You pressed Esc.")
    assert "Only the user can resume it" in pi.results[1].text
    assert get_goal_state(pi) == "paused (user)"
    assert len(pi.model.requests) == 3
    await pi.run("/goal-resume", BLOCKED_CALL)
    assert get_goal_state(pi) == "paused (blocked)"


async def test_pause_finishes_current_tool_and_skips_remaining_calls(pi):
    blocking_tool = BlockingTool()
    pi.use(blocking_tool.tool)
    await pi.open()
    pi.model.reply(call("wait_for_release") + call("write", path="late", content=""))
    await pi.session.submit(START_COMMAND)
    await blocking_tool.entered.wait()
    await pi.session.submit("/goal-pause")
    blocking_tool.released.set()
    await pi.session.wait(background=True)
    assert get_goal_state(pi) == "paused (user)"
    assert pi.results[0].text == "released"
    assert len(pi.model.requests) == 1
    assert not (pi.project / "late").exists()


@pytest.mark.parametrize("use_abort", [True, False])
async def test_pause_or_abort_cancels_wait(pi, use_abort):
    clock = FakeClock()
    await pi.open()
    await send_prompt(pi, START_COMMAND, request_wait(60))
    if use_abort:
        await pi.session.abort()
    else:
        await pi.run("/goal-pause")
    await clock.advance(100)
    assert get_goal_state(pi) == "paused (user)"
    assert len(pi.model.requests) == 1


async def test_queued_prompt_precedes_continuation(pi):
    async def queue_follow_up(request):
        await pi.session.follow_up("By the way?")
        await drain_event_loop()
        return "Working."

    await pi.run(START_COMMAND, queue_follow_up, "An answer.", BLOCKED_CALL)
    assert [request.messages[-1].origin for request in pi.model.requests] == ["user", "user", "plugin"]


async def test_other_plugin_continuation_has_precedence(pi):
    continuation_prompts = ["That test is wrong."]

    @hookimpl
    def pi_before_settle():
        return continuation_prompts.pop() if continuation_prompts else None

    pi.use(pi_before_settle, name="critic")
    await pi.run(START_COMMAND)
    assert [message.sender for message in get_continuations(pi.session)] == ["critic", "goal"]
    assert get_goal_state(pi) == "paused (stalled)"


async def test_stall_limit_stops_other_plugin_continuations(pi):
    @hookimpl
    def pi_before_settle():
        return "Not yet."

    pi.use(pi_before_settle, name="critic")
    await pi.run(START_COMMAND)
    assert get_goal_state(pi) == "paused (stalled)"
    assert len(pi.model.requests) == 3


async def test_queued_prompt_is_processed_after_limit(pi):
    async def queue_follow_up(request):
        await pi.session.follow_up("By the way?")
        return add_input_tokens(call("get_goal"), 5000)

    pi.configure(goal={"tokenBudget": 5000})
    reply = await pi.run(START_COMMAND, queue_follow_up, "An answer.")
    assert get_goal_state(pi) == "paused (limit)"
    assert reply.text == "An answer."
    assert len(pi.model.requests) == 2
