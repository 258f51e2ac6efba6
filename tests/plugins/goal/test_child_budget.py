"""The token budget applies to every child session of a goal, whichever plugin opens it."""

import asyncio
import json

from pi import Context, hookimpl, tool
from pi.testing import call, say
from tests.plugins.goal.helpers import BLOCKED_CALL, COMPLETE_CALL, get_goal_state, list_goal_files, load_goal

START_COMMAND = "/goal-direct Survey the code"
LARGE_REPLY = call("read", path="missing") + say("", input_tokens=10_000)


@tool
async def pause_and_run_child(ctx: Context) -> None:
    """Pause the goal, then run one child session."""
    await ctx.session.submit("/goal-pause")
    async with await ctx.child() as child:
        await child.prompt("work")


async def test_auditor_stops_at_budget(pi):
    pi.configure(goal={"tokenBudget": 25_000})
    await pi.run(START_COMMAND, COMPLETE_CALL + say("", input_tokens=100), *[LARGE_REPLY] * 10)
    assert get_goal_state(pi) == "paused (limit)"
    assert len(pi.model.requests) == 4


async def test_nested_and_chained_children_send_no_request_after_limit(pi):
    @tool
    async def delegate(ctx: Context) -> None:
        """Run three children in sequence, each with a nested child."""
        for _ in range(3):
            async with await ctx.child() as child, await child.get_context("test").child() as nested_child:
                await nested_child.prompt("work")
                await child.prompt("work")

    pi.use(delegate)
    pi.configure(goal={"tokenBudget": 25_000})
    await pi.run(START_COMMAND, call("delegate") + say("", input_tokens=100), *[LARGE_REPLY] * 20)
    assert len(pi.model.requests) == 4
    assert load_goal(pi)["usage"]["tokens"] == pi.session.usage.total_tokens


async def test_child_is_not_compacted_after_limit(pi):
    compacted_sessions = []

    @hookimpl
    def pi_compact(ctx):
        compacted_sessions.append(ctx.session)

    @tool
    async def delegate(ctx: Context) -> None:
        """Prompt one child twice."""
        async with await ctx.child() as child:
            await child.prompt("work " * 100)
            await child.prompt("continue")

    pi.use(delegate, pi_compact)
    pi.configure(goal={"tokenBudget": 25_000})
    await pi.run(START_COMMAND, call("delegate"), say("Result.", input_tokens=10_000_000))
    assert compacted_sessions == []
    assert len(pi.model.requests) == 2


async def test_children_of_paused_goal_share_one_budget(pi):
    @tool
    async def delegate(ctx: Context) -> None:
        """Pause the goal, then run three children concurrently."""
        children = [await ctx.child() for _ in range(3)]
        await ctx.session.submit("/goal-pause")
        await asyncio.gather(*(child.prompt("work") for child in children))

    pi.use(delegate)
    pi.configure(goal={"tokenBudget": 45_000})
    await pi.run(START_COMMAND, call("delegate"), *[LARGE_REPLY] * 30)
    assert get_goal_state(pi) == "paused (user)"
    assert 5 <= len(pi.model.requests) - 1 <= 7  # Two more requests can be in flight.


async def test_goal_file_without_usage_log_keys_keeps_its_totals(pi):
    await pi.run(START_COMMAND, BLOCKED_CALL)
    await pi.close()
    document = load_goal(pi)
    document.pop("session", None)
    document.pop("usageLogOffset", None)
    document["usage"]["tokens"] = 1234
    list_goal_files(pi)[0].write_text(json.dumps(document))
    await pi.open()
    await pi.run("/goal-resume", BLOCKED_CALL)
    assert load_goal(pi)["usage"]["tokens"] == 1234 + pi.session.usage.total_tokens


async def test_partial_line_in_usage_log_loses_no_later_charge(pi):
    def append_partial_line(request):
        (path,) = pi.agent_dir.glob("goals/*/usage/*.jsonl")
        with path.open("ab") as file:
            file.write(b'\n{"tokens":99')
        return LARGE_REPLY

    pi.use(pause_and_run_child)
    await pi.run(START_COMMAND, call("pause_and_run_child"), LARGE_REPLY, append_partial_line, "Result.")
    await pi.run("/goal-resume", BLOCKED_CALL)
    assert load_goal(pi)["usage"]["tokens"] == pi.session.usage.total_tokens


async def test_child_stops_at_budget_when_usage_log_is_not_writable(pi):
    def block_usage_directory(request):
        (list_goal_files(pi)[0].parent / "usage").touch()
        return call("pause_and_run_child")

    pi.use(pause_and_run_child)
    pi.configure(goal={"tokenBudget": 25_000})
    await pi.run(START_COMMAND, block_usage_directory, *[LARGE_REPLY] * 20)
    assert len(pi.model.requests) == 4
    assert any("Cannot record usage" in notice for notice in pi.ui.notices)


async def test_manual_compaction_after_limit_is_not_charged_to_goal(pi):
    pi.configure(goal={"tokenBudget": 25_000})
    await pi.run(START_COMMAND, *[LARGE_REPLY] * 3)
    goal_tokens = load_goal(pi)["usage"]["tokens"]
    pi.model.reply("A summary.")
    assert "A summary." in (await pi.session.compact()).summary
    await pi.run("/goal-status")
    assert f"In all: 1 runs, {goal_tokens:,} tokens" in pi.ui.notices[-1]
