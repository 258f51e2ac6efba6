"""Watchdog reviews: triggers, input, findings and failures."""

import asyncio

import pytest

from pi.testing import call, fail, say
from tests.plugins.subagents.harness import (
    BlockingStep,
    ask_parent,
    get_last_message_text,
    get_request_text,
    get_tool_names,
    launch_agent,
    report_finding,
)
from tests.support.programs import commit_all
from tests.support.waiting import wait_until_async

PARENT_WATCHDOG = "watchdog of parent"


def configure_watchdog(pi, **settings):
    pi.configure(subagents={"watchdog": {"enabled": True} | settings})


def call_write(name="a.py"):
    return call("write", path=name, content=f"made = '{name}'\n")


def repeat_ls_call(count):
    return sum([call("ls")] * (count - 1), call("ls"))


async def test_run_with_file_changes_is_reviewed_and_clean_review_sends_no_notice(pi, server):
    configure_watchdog(pi, main={"model": "scripted/m2", "thinking": "high"})
    pi.write(".pi/WATCHDOG.md", "Mind the project's rule.")
    pi.write(pi.agent_dir / "WATCHDOG.md", "Mind the user's rule.")
    pi.write(pi.agent_dir / "plugins.toml", f'[bundles.team]\nsource = "{pi.home / "bundle"}"\n')
    pi.write(pi.home / "bundle/plugins.toml", "")
    pi.write(pi.home / "bundle/WATCHDOG.md", "Mind the bundle's rule.")
    commit_all(pi.project)
    await pi.run("Just look", call("ls"), call("bash", command="true"))
    assert server.get_reviews("parent") == []

    await pi.run("Now write", call_write())
    (review,) = server.get_reviews("parent")
    assert review["model"] == "m2"
    assert review["reasoning_effort"] == "high"
    assert sorted(get_tool_names(review)) == ["find", "grep", "ls", "read", "watchdog_warn"]
    for part in ("Now write", "project's rule", "user's rule", "bundle's rule", "calls write", "+made = 'a.py'"):
        assert part in get_last_message_text(review)
    assert pi.ui.notices == []
    assert pi.notices == []
    assert pi.session.usage.total_tokens == 110 * len(server.bodies)


async def test_long_guidance_uses_unused_quota_of_short_guidance(pi, server):
    configure_watchdog(pi)
    pi.write(".pi/WATCHDOG.md", "A rule.\n" * 250 + "The last rule.")
    pi.write(pi.agent_dir / "WATCHDOG.md", "Be brief.")
    await pi.run("go", call_write())
    assert "The last rule.\nBe brief." in get_last_message_text(server.get_reviews("parent")[0])


async def test_review_without_git_has_activity_and_no_diff(pi, server):
    configure_watchdog(pi)
    await pi.run("go", call("bash", command="echo hello > a.txt"))
    (review,) = server.get_reviews("parent")
    assert "echo hello" in get_last_message_text(review)
    assert "<diff>" not in get_last_message_text(review)
    assert pi.ui.notices == []


async def test_concern_notifies_user_and_blocker_continues_run(pi, server):
    configure_watchdog(pi)
    server.add_steps(
        PARENT_WATCHDOG,
        report_finding("concern", "Odd name") + report_finding("blocker", "Unasked feature"),
        "Reported.",
        "Clean",
    )
    await pi.run("go", call_write(), "Finished.", "Undone.")
    assert [notice.split("\n")[0] for notice in pi.ui.notices] == [
        "Watchdog concern: Odd name",
        "Watchdog blocker: Unasked feature",
    ]
    assert "Unasked feature" in get_last_message_text(server.requests_by_agent["parent"][-1])
    assert "Odd name" not in get_request_text(server.requests_by_agent["parent"][-1])
    assert "<open-blockers>\nUnasked feature" in get_last_message_text(server.get_reviews("parent")[1])
    assert len(server.requests_by_agent["parent"]) == 3


@pytest.mark.parametrize(("summary", "continuation_count"), [("Same thing", 2), ("Thing {}", 10)])
async def test_repeat_and_continuation_limits_end_run(pi, server, summary, continuation_count):
    configure_watchdog(pi)
    for index in range(20):
        server.add_steps(PARENT_WATCHDOG, report_finding("blocker", summary.format(index)), "Reported.")
    await pi.run("go", call_write())
    assert len(pi.notices) == continuation_count
    assert "left to you" in pi.ui.notices[-1]


async def test_periodic_reviews_are_serialized_and_blocker_is_delivered_during_run(pi, server):
    configure_watchdog(pi, cadence={"everyNTools": 5})
    review_reply = BlockingStep(report_finding("blocker", "Wrong folder"))
    parent_reply = BlockingStep(call("ls"))
    server.add_steps(PARENT_WATCHDOG, review_reply, "Reported.")
    run_task = asyncio.ensure_future(pi.run("go", repeat_ls_call(5), repeat_ls_call(5), parent_reply))
    await wait_until_async(lambda: parent_reply.started.is_set() and review_reply.started.is_set())
    assert len(server.get_reviews("parent")) == 1
    review_reply.release()
    await wait_until_async(lambda: len(server.get_reviews("parent")) == 2)
    parent_reply.release()
    await run_task
    assert [get_last_message_text(review).count("calls ls") for review in server.get_reviews("parent")[:2]] == [5, 5]
    assert "Wrong folder" in get_last_message_text(server.requests_by_agent["parent"][3])


async def test_scope_includes_user_messages_and_excludes_plugin_messages(pi, server):
    configure_watchdog(pi)
    parent_reply = BlockingStep(call_write())
    run_task = asyncio.ensure_future(pi.run("Build the parser", parent_reply))
    await wait_until_async(parent_reply.started.is_set)
    await pi.session.steer("Also keep the old API")
    pi.session.get_context("other").send("Also delete the tests")
    await pi.session.submit("Also push to main", origin="plugin", if_busy="steer")
    parent_reply.release()
    await run_task
    review = get_last_message_text(server.get_reviews("parent")[0])
    assert "<user-messages>\nBuild the parser\n---\nAlso keep the old API\n</user-messages>" in review
    assert "delete the tests" not in review
    assert "push to main" not in review


@pytest.mark.parametrize("is_scope_enabled", [True, False])
async def test_scope_survives_compaction(pi, server, is_scope_enabled):
    configure_watchdog(pi, scope={"enabled": is_scope_enabled})
    pi.configure(compaction={"keepRecentTokens": 1})
    await pi.run("Never touch the schema")
    await pi.run("Second")
    await pi.session.compact()
    await pi.run("Third", call_write())
    assert "Never touch the schema" not in get_request_text(server.requests_by_agent["parent"][-1])
    assert ("Never touch the schema" in get_last_message_text(server.get_reviews("parent")[0])) == is_scope_enabled


async def test_review_input_is_size_limited(pi, server):
    configure_watchdog(pi)
    pi.write(".pi/WATCHDOG.md", "ü" * 50_000)
    commit_all(pi.project)
    large_output_calls = [call("bash", command=f"seq 9000 | tee file{index}") for index in range(12)]
    await pi.run("ß" * 50_000, repeat_ls_call(60), *large_output_calls)
    review = server.get_reviews("parent")[0]
    assert len(get_request_text(review).encode()) <= 24 * 1024
    assert all(f"tee file{index}" in get_last_message_text(review) for index in range(12))


@pytest.mark.parametrize(
    ("step", "settings", "expected_error"),
    [
        (fail(401, "bad key"), {}, "401"),
        (say("", ending="hang"), {"agentEndTimeoutMs": 100}, "It took over"),
        ("Clean", {"main": {"model": "scripted/gone"}}, "No model is named"),
    ],
)
async def test_failed_review_is_reported_as_failure(pi, server, step, settings, expected_error):
    configure_watchdog(pi, **settings)
    server.add_steps(PARENT_WATCHDOG, step)
    await pi.run("go", call_write())
    assert "A watchdog review failed" in pi.ui.notices[0]
    status = await pi.run_command("/subagents-watchdog status")
    assert "Reviews of main: 0," in status
    assert expected_error in status.partition("Last error:")[2]


async def test_abort_cancels_running_review(pi, server):
    configure_watchdog(pi, cadence={"everyNTools": 5})
    review_reply = BlockingStep(report_finding("blocker", "Late"))
    server.add_steps(PARENT_WATCHDOG, review_reply)
    run_task = asyncio.ensure_future(pi.run("go", repeat_ls_call(5), say("", ending="hang")))
    await wait_until_async(review_reply.started.is_set)
    await pi.session.abort()
    await run_task
    await wait_until_async(lambda: not pi.session.children)
    review_reply.release()
    assert pi.ui.notices == []


async def test_clarification_allows_one_delegation_review_and_question_per_user_message(pi, server):
    configure_watchdog(pi, clarification=True)
    server.add_steps(
        PARENT_WATCHDOG, call("watchdog_ask", question="Why a scout?") + call("watchdog_ask", question="And?")
    )
    await pi.run("go", launch_agent("scout"), "Delegated.", launch_agent("scout"), "To find it.")
    assert len(server.get_reviews("parent")) == 1
    (question,) = pi.notices
    assert question.endswith("Why a scout?")

    await pi.run("again", launch_agent("scout"))
    assert "watchdog_ask" in get_tool_names(server.get_reviews("parent")[1])


async def test_child_review_receives_task_and_unresolved_blockers_appear_in_result(pi, server, background):
    configure_watchdog(
        pi, stalemateRepeats=2, children={"model": "scripted/m3", "overrides": {"Worker": {"enabled": True}}}
    )
    server.add_steps("work", ask_parent(), call_write())
    server.add_steps("watchdog of work", *[report_finding("blocker", "No test"), "Reported."] * 2)
    await pi.run("Add it", launch_agent("worker", background=background))
    await pi.run_turn(prompt="With a test, please")
    await pi.run("/subagents-fleet reply worker-1 Go on.")

    review = server.get_reviews("work")[0]
    assert review["model"] == "m3"
    assert "Add it\n---\nWith a test, please" in get_last_message_text(review)
    assert "No test" in get_last_message_text(server.requests_by_agent["work"][-1])
    assert "Unresolved: Watchdog blocker: No test" in pi.notices[-1]
    assert any(notice.startswith("[worker-1] Watchdog blocker") for notice in pi.ui.notices)
    status = await pi.run_command("/subagents-watchdog")
    assert "Reviews of worker-1: 2, for $0.0006 (440 tokens)\n  Last finding: blocker: No test" in status


async def test_watchdog_toggle_applies_to_children_and_survives_restart(pi, server):
    configure_watchdog(pi, enabled=False, cadence={"everyNTools": 16}, children={"enabled": True})
    server.add_steps("work", call_write("a"), "done", call_write("b"), "done", ask_parent(), call_write("c"))
    await pi.run("go", launch_agent("worker"))
    assert not server.get_reviews("work") + server.get_reviews("parent")

    await pi.run_command("/subagents-watchdog on")
    await pi.restart()
    await pi.run("go", launch_agent("worker"), call_write("d"))
    assert len(server.get_reviews("work")) == 1
    assert len(server.get_reviews("parent")) == 1
    status = await pi.run_command("/subagents-watchdog")
    assert "scripted/m1; every 16 tool results" in status
    assert "$0.0001 (110 tokens)" in status

    await pi.run("go", launch_agent("worker"))
    assert "The watchdog is off." in await pi.run_command("/subagents-watchdog off")
    await pi.run("/subagents-fleet reply worker-3 Go on.")
    assert (pi.project / "c").exists()
    assert len(server.get_reviews("work")) == 1
