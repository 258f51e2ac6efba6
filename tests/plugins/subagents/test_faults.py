"""Killed processes and provider errors. Each run reaches a final state, reports once, and releases its resources."""

import os
import signal

import pytest
from pi_worktree import WriterLock

from pi.testing import call, fail, say
from tests.plugins.subagents.harness import (
    ENDLESS_SHELL_CALL,
    BlockingStep,
    ask_parent,
    call_action,
    get_last_message_text,
    get_request_text,
    launch_agent,
    load_record,
)
from tests.support.programs import is_running
from tests.support.waiting import wait_until


def assert_resources_released(cli, run_id):
    record = load_record(cli.agent_dir, run_id)
    for pid in (record["pid"], *(path.read_text() for path in cli.project.glob("pid"))):
        wait_until(lambda pid=pid: not is_running(pid))
    assert WriterLock.all_holders(cli.agent_dir) == []
    assert not (record["socket"] and os.path.exists(os.path.dirname(record["socket"])))
    assert record["delivered"]


def count_in_parent_request(server, substring):
    """Return the number of occurrences of `substring` in the parent's last request."""
    return get_request_text(server.requests_by_agent["parent"][-1]).count(substring)


def test_foreground_run_of_killed_parent_is_interrupted_and_resumable(cli, server):
    server.add_steps("parent", launch_agent("worker"))
    server.add_steps("work", say("Begun.") + ENDLESS_SHELL_CALL, "Recovered.")
    parent = cli.start("-p", "go")
    wait_until((cli.project / "pid").exists)
    parent.kill()
    parent.wait()

    assert "worker-1 interrupted" in cli.expect_success("-c", "-p", "What now?").stderr
    assert count_in_parent_request(server, "worker-1 interrupted") == 1
    assert len(server.requests_by_agent["work"]) == 1
    assert_resources_released(cli, "worker-1")

    server.add_steps("parent", call_action("resume", "worker-1"))
    cli.expect_success("-c", "-p", "Resume it")
    assert "outcome is unknown" in get_request_text(server.requests_by_agent["work"][1])
    assert (cli.project / "runs").read_text() == "ran\n"
    assert count_in_parent_request(server, "worker-1 interrupted") == 1
    assert count_in_parent_request(server, "Recovered.") == 1


@pytest.mark.parametrize("reopen_time", ["after it ended", "while it runs"])
def test_runner_outlives_killed_parent_and_result_is_delivered_once(cli, server, reopen_time):
    blocked_reply = BlockingStep(say("All done.", input_tokens=990))
    server.add_steps("parent", launch_agent("worker", background=True))
    server.add_steps("work", call("write", path="a.py", content="1"), blocked_reply)
    parent = cli.start("-p", "go")
    wait_until(lambda: blocked_reply.started.is_set() and len(server.requests_by_agent["parent"]) == 2)
    os.killpg(parent.pid, signal.SIGKILL)
    parent.wait()
    assert [holder.name for holder in WriterLock.all_holders(cli.agent_dir)] == ["worker-1"]

    if reopen_time == "after it ended":
        blocked_reply.release()
        wait_until(lambda: load_record(cli.agent_dir, "worker-1")["state"] == "completed")
    else:
        server.add_steps("parent", lambda body: blocked_reply.release() or "Waiting.")
    cli.expect_success("-c", "-p", "And?")
    cli.expect_success("-c", "-p", "Anything else?")
    assert count_in_parent_request(server, "All done.") == 1
    assert count_in_parent_request(server, "Changed files: a.py") == 1
    usage_lines = [line for line in cli.session_files[0].read_text().splitlines() if '"type":"usage"' in line]
    assert sum(int(line.split('"totalTokens":')[1].split(",")[0]) for line in usage_lines) == 1110
    assert_resources_released(cli, "worker-1")


def test_question_is_delivered_after_killed_parent_restarts(cli, server):
    blocked_question = BlockingStep(ask_parent("Left or right?"))
    server.add_steps("parent", launch_agent("scout", background=True))
    server.add_steps("work", blocked_question, "Went left.")
    parent = cli.start("-p", "go")
    wait_until(lambda: blocked_question.started.is_set() and len(server.requests_by_agent["parent"]) == 2)
    parent.kill()
    parent.wait()
    blocked_question.release()
    wait_until(lambda: load_record(cli.agent_dir, "scout-1")["state"] == "waiting")

    server.add_steps("parent", call_action("reply", "scout-1", "Left."))
    cli.expect_success("-c", "-p", "And?")
    assert count_in_parent_request(server, "Left or right?") == 1
    assert count_in_parent_request(server, "Went left.") == 1
    assert_resources_released(cli, "scout-1")


@pytest.mark.parametrize(
    ("signal_number", "kill_parent"), [(signal.SIGKILL, False), (signal.SIGTERM, False), (signal.SIGKILL, True)]
)
def test_killed_runner_is_reported_as_interrupted(cli, server, signal_number, kill_parent):
    server.add_steps("parent", launch_agent("worker", background=True))
    server.add_steps("work", say("Begun.") + ENDLESS_SHELL_CALL)
    parent = cli.start("-p", "go")
    wait_until((cli.project / "pid").exists)
    if kill_parent:
        parent.kill()
    runner_pid = load_record(cli.agent_dir, "worker-1")["pid"]
    os.kill(runner_pid, signal_number)
    assert parent.wait(60) == (-signal.SIGKILL if kill_parent else 0)
    wait_until(lambda: not is_running(runner_pid))
    cli.expect_success("-c", "-p", "And?")
    assert count_in_parent_request(server, "worker-1 interrupted") == 1
    assert count_in_parent_request(server, "<partial-result>\nBegun.") == 1
    assert_resources_released(cli, "worker-1")


async def test_unresponsive_runner_is_killed_after_stop_timeout(pi, server, monkeypatch):
    monkeypatch.setattr("pi_subagents.background.remote.KILL_TIMEOUT_SECONDS", 0)
    server.add_steps("work", ask_parent())
    await pi.run("go", launch_agent("worker", background=True))
    runner_pid = pi.load_record("worker-1")["pid"]
    os.kill(runner_pid, signal.SIGSTOP)
    assert "worker-1 stopped" in await pi.get_tool_result(call_action("stop", "worker-1"))
    assert not is_running(runner_pid)
    assert pi.lock_holders == []


def test_provider_error_fails_run_with_partial_result(cli, server, background):
    server.add_steps("parent", launch_agent("worker", background=background))
    server.add_steps("work", say("Begun.") + call("write", path="a.py", content="1"), *[fail(503, "It is down")] * 4)
    cli.expect_success("-p", "go")
    parts = ("worker-1 failed", "It is down", "Changed files: a.py", "<partial-result>\nBegun.")
    assert [count_in_parent_request(server, part) for part in parts] == [1] * 4
    assert_resources_released(cli, "worker-1")


@pytest.mark.parametrize("fault", ["settings", "crash"])
def test_runner_startup_failure_sends_one_notice(cli, server, fault):
    def inject_fault(body):
        if fault == "settings":
            cli.write(cli.agent_dir / "settings.json", "{broken")
        else:
            cli.write(cli.home / "subagents.py", "import os, sys; print('Out of luck', flush=True); os._exit(3)")
        return launch_agent("worker", background=True)

    server.add_steps("parent", inject_fault)
    cli.expect_success("-p", "go")
    assert count_in_parent_request(server, "worker-1 failed") == 1
    assert (
        count_in_parent_request(
            server, "is not valid JSON" if fault == "settings" else "exited with code 3. Out of luck"
        )
        == 1
    )
    assert not server.requests_by_agent["work"]
    assert_resources_released(cli, "worker-1")


def test_print_mode_sends_one_reminder_then_stops_waiting_run(cli, server, background):
    server.add_steps("parent", launch_agent("worker", background=background))
    server.add_steps("work", ask_parent())
    cli.expect_success("-p", "go")
    assert count_in_parent_request(server, "Which way?") == 1
    assert count_in_parent_request(server, "Still waiting for your decision: worker-1") == 1
    assert "worker-1 stopped" in get_last_message_text(server.requests_by_agent["parent"][-1])
    assert_resources_released(cli, "worker-1")


def test_runner_inherits_api_key_and_exits_with_unsaved_session(cli, server):
    server.add_steps("parent", launch_agent("worker", background=True))
    server.add_steps("work", call("bash", command="echo $PPID > runner"), ENDLESS_SHELL_CALL)
    parent = cli.start("--no-session", "--model", "scripted/m2", "--api-key", "from-the-command-line", "-p", "go")
    wait_until((cli.project / "pid").exists)
    parent.terminate()
    parent.wait(60)
    assert {headers["authorization"] for headers in server.headers} == {"Bearer from-the-command-line"}
    assert not any(is_running((cli.project / name).read_text()) for name in ("runner", "pid"))
