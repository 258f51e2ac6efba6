"""The run lifecycle: questions, steering, limits, scheduling and the writer lock."""

import asyncio

import pytest

from pi.testing import call, fail, say
from tests.plugins.subagents.harness import (
    ENDLESS_SHELL_CALL,
    BlockingStep,
    ask_parent,
    call_action,
    get_last_message_text,
    get_request_text,
    launch_agent,
)
from tests.support.programs import commit_all, is_running
from tests.support.waiting import wait_until_async


async def test_question_unblocks_parent_and_reply_resolves_child_tool_call(pi, server):
    server.add_steps("work", ask_parent("Tabs or spaces?"), "Used tabs.")
    await pi.run("go", launch_agent("scout"), call_action("reply", "scout-1", "Tabs."))

    question, result = (tool_result.text for tool_result in pi.results)
    assert "Tabs or spaces?" in question
    assert "scout-1 completed" in result
    assert "Used tabs." in result
    *_, call_message, result_message = server.requests_by_agent["work"][1]["messages"]
    assert result_message["tool_call_id"] == call_message["tool_calls"][0]["id"]
    assert "the parent agent's words, not approval by the user:\n<reply>\nTabs." in result_message["content"]
    assert pi.notices == []


async def test_question_interrupts_wait_action(pi, server):
    server.add_steps("work", ask_parent(), "Went left.")
    await pi.run(
        "go",
        launch_agent("scout", background=True),
        call_action("wait"),
        call_action("reply", "scout-1", "Left."),
        call_action("wait"),
    )
    assert "Which way?" in pi.results[1].text
    assert get_request_text(server.requests_by_agent["parent"][-1]).count("Went left.") == 1


async def test_question_unblocks_all_calls_and_other_run_reports_later(pi, server):
    slow_reply = BlockingStep("Slow result.")
    server.add_steps("slow", slow_reply)
    server.add_steps("work", ask_parent())
    await pi.run_turn(launch_agent("oracle", "slow") + launch_agent("scout"))
    assert [result.text.split(".")[0] for result in pi.results] == [
        "oracle-1 is running",
        "scout-1 is waiting for a decision",
    ]
    assert pi.session.background

    slow_reply.release()
    await pi.session.wait(background=True)
    assert "Slow result." in get_last_message_text(server.requests_by_agent["parent"][-1])
    assert pi.load_record("scout-1")["state"] == "waiting"


async def test_progress_update_joins_next_request_without_starting_run(pi, server):
    final_reply = BlockingStep()
    server.add_steps("work", call("contact_supervisor", reason="progress_update", message="Halfway."), final_reply)
    await pi.run_turn(launch_agent("scout", background=True))
    await wait_until_async(lambda: final_reply.started.is_set() and pi.session.queued_notices)
    assert not pi.session.busy
    await pi.run_turn()
    assert "Halfway." in get_request_text(server.requests_by_agent["parent"][2])
    assert len(server.requests_by_agent["parent"]) == 3
    await pi.run("go", call_action("stop"))


async def test_simultaneous_results_are_delivered_once_in_one_turn(pi, server):
    parent_reply = BlockingStep(call_action("wait"))
    first_reply = BlockingStep("Result one.")
    second_reply = BlockingStep("Result two.")
    server.add_steps("one", first_reply)
    server.add_steps("two", second_reply)
    steps = (
        launch_agent("scout", "one", background=True) + launch_agent("scout", "two", background=True),
        parent_reply,
        call_action("wait"),
    )
    run_task = asyncio.ensure_future(pi.run("go", *steps))
    await wait_until_async(parent_reply.started.is_set)
    first_reply.release()
    second_reply.release()
    await wait_until_async(lambda: len(pi.session.queued_notices) == 2)
    parent_reply.release()
    await run_task

    for body in server.requests_by_agent["parent"][2:]:
        assert get_request_text(body).count("Result one.") == 1
        assert get_request_text(body).count("Result two.") == 1
    assert len(server.requests_by_agent["parent"]) == 4
    assert pi.load_record("scout-1")["delivered"]


async def test_steering_is_delivered_after_current_tool(pi, server):
    server.add_steps("work", call("bash", command="touch began; until [ -e go ]; do sleep 0.01; done; echo finished"))
    await pi.run_turn(launch_agent("worker", background=True))
    await wait_until_async((pi.project / "began").exists)
    await pi.run_turn(call_action("steer", "worker-1", "Use the new API."), call("bash", command="touch go"))
    await pi.session.wait(background=True)
    request_text = get_request_text(server.requests_by_agent["work"][-1])
    assert request_text.index("finished") < request_text.index("Use the new API.")


async def test_stop_kills_child_processes_and_resume_keeps_history(pi, server):
    server.add_steps("work", say("Half done.") + ENDLESS_SHELL_CALL, "All done.")
    await pi.run_turn(launch_agent("worker", background=True))
    await wait_until_async((pi.project / "pid").exists)
    stop_result = await pi.get_tool_result(call_action("stop", "worker-1"))
    assert "worker-1 stopped" in stop_result
    assert "<partial-result>\nHalf done." in stop_result
    assert not is_running((pi.project / "pid").read_text())
    assert not is_running(pi.load_record("worker-1")["pid"])
    assert pi.lock_holders == []

    resume_result = await pi.get_tool_result(
        call("subagent", action="resume", id="worker-1", message="Finish.", **{"async": False})
    )
    assert "All done." in resume_result
    assert "Half done." in get_request_text(server.requests_by_agent["work"][-1])
    assert "<message>\nFinish." in get_last_message_text(server.requests_by_agent["work"][-1])
    assert pi.notices == []


async def test_timeout_cancels_tool_and_releases_slot_and_lock(pi, server, background):
    pi.configure(subagents={"maxConcurrent": 1})
    pi.write_agent("stuck", "tools: bash\ntimeoutMs: 1500")
    server.add_steps("work", ENDLESS_SHELL_CALL)
    await pi.run("go", launch_agent("stuck", background=background))
    assert "stuck-1 failed" in get_request_text(server.requests_by_agent["parent"][-1])
    assert "limit of 1.5 seconds" in pi.load_record("stuck-1")["cause"]
    assert not any(is_running(path.read_text()) for path in pi.project.glob("pid"))
    assert "worker-1 completed" in await pi.get_tool_result(launch_agent("worker", "next"))


async def test_waiting_run_releases_slot_and_pauses_timeout(pi, server):
    pi.configure(subagents={"maxConcurrent": 1})
    server.add_steps("work", ask_parent())
    await pi.run("go", launch_agent("scout"), launch_agent("oracle", "other"))
    assert "oracle-1 completed" in pi.results[1].text
    assert pi.load_record("scout-1")["state"] == "waiting"
    assert pi.load_record("scout-1")["runningSince"] is None


async def test_runs_over_max_concurrent_are_queued_and_accept_steer_and_stop(pi, server):
    pi.configure(subagents={"maxConcurrent": 1})
    first_reply = BlockingStep()
    server.add_steps("one", first_reply)
    launch_calls = launch_agent("scout", "one") + launch_agent("worker", "two") + launch_agent("scout", "three")
    run_task = asyncio.ensure_future(pi.run("go", launch_calls))
    await wait_until_async(
        lambda: first_reply.started.is_set() and pi.ui.statuses["subagents"] == "agents: 1 running, 2 queued"
    )
    await pi.run_command("/subagents-fleet stop worker-1")
    await pi.run_command("/subagents-fleet steer scout-2 Be brief.")
    assert pi.lock_holders == []
    first_reply.release()
    await run_task
    assert [result.text.split(" (")[0] for result in pi.results] == [
        "scout-1 completed",
        "worker-1 stopped",
        "scout-2 completed",
    ]
    assert "two" not in server.requests_by_agent
    assert "the user's own words:\n<message>\nBe brief." in get_request_text(server.requests_by_agent["three"][-1])
    assert pi.ui.statuses["subagents"] is None

    await pi.run("go", call_action("resume", "worker-1"))
    assert "<task>\ntwo" in get_request_text(server.requests_by_agent["two"][0])


@pytest.mark.parametrize(
    ("steps", "expected_cause", "request_count"),
    [
        ([fail(500, "overloaded")] * 2, "overloaded", 3),
        ([say(" ")] * 2, "empty reply", 3),
        ([say("Partly so far", ending="length")], "output limit", 2),
        ([call("ls")] * 9, "limit of 4 turns", 4),
    ],
)
async def test_failed_run_reports_cause_and_partial_result(pi, server, steps, expected_cause, request_count):
    pi.configure(subagents={"maxTurns": 4}, retry={"maxRetries": 1})
    server.add_steps("work", say("Partly so far") + call("ls"), *steps)
    result = await pi.get_tool_result(launch_agent("scout"))
    assert result.startswith("scout-1 failed")
    assert expected_cause in result
    assert "<partial-result>\nPartly so far" in result
    assert len(server.requests_by_agent["work"]) == request_count


async def test_child_usage_is_counted_once(pi, server, background):
    server.add_steps("work", say("Found it.", input_tokens=990), say("Again.", input_tokens=490))
    await pi.run("go", launch_agent("scout", background=background))
    await pi.run("go", call_action("status", "scout-1"), call_action("status", "scout-1"))
    await pi.restart()

    def count_child_tokens():
        return pi.session.usage.total_tokens - 110 * len(server.requests_by_agent["parent"])

    assert count_child_tokens() == 1000
    await pi.run("go", call_action("resume", "scout-1"))
    assert count_child_tokens() == 1500


async def test_writer_lock_rejects_second_writer_but_not_readers_or_worktrees(pi, server):
    pi.write_agent("shell", "tools: bash")
    pi.write("sub/file", "")
    commit_all(pi.project)
    server.add_steps("work", ask_parent())
    server.add_steps("apart", call("write", path=str(pi.project / "stray"), content=""))
    steps = (
        launch_agent("shell", "second", cwd="sub"),
        launch_agent("scout", "reads"),
        launch_agent("worker", "apart", worktree=True),
    )
    await pi.run("go", launch_agent("worker"), *steps)
    _, refused_result, reader_result, worktree_result = (tool_result.text for tool_result in pi.results)
    assert refused_result.startswith("worker-1 (process")
    assert "scout-1 completed" in reader_result
    assert "worker-2 completed" in worktree_result
    assert "worker-1 is the one writer" in get_last_message_text(server.requests_by_agent["apart"][1])


@pytest.mark.parametrize("is_repository", [True, False], ids=["git", "plain"])
async def test_parent_can_write_only_while_writer_waits_and_reply_lists_changes(pi, server, is_repository):
    if is_repository:
        commit_all(pi.project)
    question_reply = BlockingStep(call("write", path="code.py", content="1") + ask_parent())
    final_reply = BlockingStep()
    server.add_steps("work", question_reply, final_reply)
    write_inside_call, write_outside_call = (
        call("write", path=path, content="x") for path in ("docs/ledger.md", "../outside.md")
    )
    await pi.run_turn(launch_agent("worker", background=True), write_inside_call, write_outside_call)
    assert [result.is_error for result in pi.results] == [False, True, False]
    assert "worker-1 is the one writer" in pi.results[1].text

    server.add_steps(
        "parent",
        write_inside_call,
        call_action("reply", "worker-1", "Go on."),
        call("write", path="late.md", content=""),
    )
    question_reply.release()
    await wait_until_async(lambda: len(pi.results) == 6 and final_reply.started.is_set())
    assert [result.is_error for result in pi.results[3:]] == [False, False, True]
    assert get_last_message_text(server.requests_by_agent["work"][1]).endswith(
        "changed while you waited: docs/ledger.md"
    )
    final_reply.release()
    await pi.session.wait(background=True)
    assert pi.load_record("worker-1")["changed"] == ["code.py"]


async def test_abort_stops_foreground_runs_and_defers_background_results(pi, server):
    background_reply = BlockingStep("From behind.")
    server.add_steps("behind", background_reply)
    server.add_steps("work", ENDLESS_SHELL_CALL)
    run_task = asyncio.ensure_future(
        pi.run_turn(launch_agent("scout", "behind", background=True), launch_agent("worker"))
    )
    await wait_until_async((pi.project / "pid").exists)
    await pi.session.abort()
    await run_task
    assert pi.load_record("worker-1")["state"] == "stopped"
    assert not is_running((pi.project / "pid").read_text())

    background_reply.release()
    await pi.session.wait(background=True)
    assert pi.load_record("scout-1")["state"] == "completed"
    assert len(server.requests_by_agent["parent"]) == 2
    await pi.run("And now?")
    assert [
        get_request_text(server.requests_by_agent["parent"][2]).count(part)
        for part in ("From behind.", "worker-1 stopped")
    ] == [1, 1]


async def test_abort_stops_foreground_run_while_parent_is_idle(pi, server):
    server.add_steps("slow", say("", ending="hang"))
    server.add_steps("work", ask_parent())
    await pi.run_turn(launch_agent("oracle", "slow") + launch_agent("scout"))
    await pi.session.abort()
    await pi.session.wait(background=True)
    assert [pi.load_record(run_id)["state"] for run_id in ("oracle-1", "scout-1")] == ["stopped", "stopped"]
    assert len(server.requests_by_agent["parent"]) == 2


async def test_close_interrupts_foreground_runs_and_reopen_reports_once(pi, server):
    pi.configure(subagents={"maxConcurrent": 1})
    server.add_steps("asks", ask_parent())
    server.add_steps("work", ENDLESS_SHELL_CALL)
    steps = launch_agent("scout", "asks"), launch_agent("worker") + launch_agent("oracle", "later")
    run_task = asyncio.ensure_future(pi.run_turn(*steps))
    await wait_until_async(lambda: (pi.project / "pid").exists() and pi.load_record("oracle-1")["state"])
    await pi.session.abort(closing=True)
    await pi.restart()
    await run_task
    assert pi.lock_holders == []
    assert not pi.session.busy
    await pi.run()
    await pi.restart()
    await pi.run()
    request_text = get_request_text(server.requests_by_agent["parent"][-1])
    assert [request_text.count(f"{run_id} interrupted") for run_id in ("scout-1", "worker-1", "oracle-1")] == [1, 1, 1]
    assert "later" not in server.requests_by_agent


async def test_result_stored_before_crash_is_not_redelivered(pi, server):
    await pi.run("go", launch_agent("scout"))
    await pi.close()
    (path,) = pi.agent_dir.glob("sessions/*/*.data/subagents/scout-1/run.json")
    path.write_text(path.read_text().replace('"delivered":true', '"delivered":false'))
    pi.write(path.parent.with_name("torn-1") / "run.json", "{")
    await pi.restart()
    await pi.run()
    assert get_request_text(server.requests_by_agent["parent"][-1]).count("scout-1 completed") == 1
    assert pi.load_record("scout-1")["delivered"]
    assert any("torn-1/run.json is not valid JSON" in notice for notice in pi.ui.notices)


async def test_withheld_tool_result_is_redelivered_as_notice(pi, server):
    pi.add_plugin("filter", "from pi import hookimpl\n@hookimpl\ndef pi_tool_result(): raise ValueError('Too strict')")
    server.add_steps("work", "Found it.")
    await pi.run("go", launch_agent("scout"))
    assert "withheld" in pi.results[0].text
    assert get_request_text(server.requests_by_agent["parent"][-1]).count("Found it.") == 1
    assert "Too strict" in pi.take_failures()[0]


async def test_fleet_command_prints_table_and_attributes_reply_to_user(pi, server):
    server.add_steps("work", say("Thinking \x1b[2J aloud.") + ask_parent())
    await pi.run("go", launch_agent("scout"))
    assert (await pi.run_command("/subagents-fleet")).splitlines()[1].split()[:3] == [
        "scout-1",
        "scripted/m1:medium",
        "waiting",
    ]
    assert "Thinking \\x1b[2J aloud.\n→ contact_supervisor" in await pi.run_command("/subagents-fleet view scout-1")
    await pi.run("/subagents-fleet reply scout-1 Take the left one.")
    assert "the user's own words:\n<reply>\nTake the left one." in get_last_message_text(
        server.requests_by_agent["work"][1]
    )
    assert [notice.split("\n")[0][:30] for notice in pi.notices] == [
        "The user answered the question",
        "scout-1 completed (scripted/m1",
    ]


@pytest.mark.parametrize("is_repository", [True, False], ids=["git", "plain"])
@pytest.mark.parametrize(("first_cwd", "second_cwd"), [(".", "app"), ("app", ".")])
async def test_writer_locks_of_nested_directories_conflict(pi, server, first_cwd, second_cwd, is_repository):
    pi.write("app/file", "")
    if is_repository:
        commit_all(pi.project / "app")
    server.add_steps("work", call("write", path=str(pi.project / "app/made"), content=""), ask_parent())
    await pi.run("go", launch_agent("worker", cwd=first_cwd), launch_agent("worker", "second", cwd=second_cwd))
    assert (pi.project / "app/made").exists()
    assert pi.results[1].text.startswith("worker-1 (process")


async def test_model_passed_to_resume_persists(pi, server):
    server.add_steps("work", fail(401, "no credit"))
    resume_call = call("subagent", action="resume", id="scout-1", model="scripted/m2")
    await pi.run("go", launch_agent("scout"), resume_call, call_action("resume", "scout-1"))
    assert [body["model"] for body in server.requests_by_agent["work"]] == ["m1", "m2", "m2"]
