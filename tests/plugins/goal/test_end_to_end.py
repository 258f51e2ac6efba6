"""A `pi` process runs a goal in a small Git project, is killed, and resumes it."""

import json
import sys

import pytest

from pi.testing import call, fail, say
from tests.plugins.goal.helpers import (
    APPROVE_CALL,
    BLOCKED_CALL,
    COMPLETE_CALL,
    complete_task,
    get_goal_state,
    load_goal,
    propose_goal,
    reject_completion,
    request_wait,
)
from tests.support.programs import commit_all
from tests.support.rpc import RpcClient
from tests.support.terminal import ESCAPE, Terminal, encode_ctrl_key
from tests.support.waiting import wait_until

OBJECTIVE = "Implement slug() for page titles"
VERIFY_COMMAND = f"{sys.executable} -B check.py"
TASKS = ("Join words with dashes", "Lower the case")


def write_implementation(expression):
    return call("bash", command=f"echo 'def slug(title): return {expression}' > slug.py")


STEPS_BEFORE_KILL = [
    write_implementation('"-".join(title.split())'),
    "Words are joined.",
    complete_task("1", "See slug.py."),
    say("On to the case.", input_tokens=120_000),
    "A summary of the work.",
    say("Thinking", ending="hang"),
]
STEPS_AFTER_KILL = [
    complete_task("2", "It should be lower case."),
    COMPLETE_CALL,
    write_implementation('"hello-world"'),
    COMPLETE_CALL,
    call("read", path="slug.py"),
    reject_completion("slug.py returns a constant."),
    "I see.",
    write_implementation('"-".join(title.lower().split())'),
    COMPLETE_CALL,
    APPROVE_CALL,
    "slug() works.",
]


def start_server(cli, *steps):
    return cli.serve_model(*(say(step) if isinstance(step, str) else step for step in steps))


@pytest.fixture
def cli(cli):
    cli.write(cli.agent_dir / "plugins.toml", "[plugins]\ngoal = true\npermissions = false\nrewind = false\n")
    cli.write("slug.py", "def slug(title): raise NotImplementedError\n")
    cli.write("check.py", "from slug import slug\n\nassert slug('Hello World') == 'hello-world', 'wrong slug'\n")
    commit_all(cli.project)
    return cli


def kill_during_goal(cli, server, process):
    assert server.hang_event.wait(120)
    messages_json = json.dumps(server.requests[-1]["messages"])
    assert "A summary of the work." in messages_json
    assert f"Objective: {OBJECTIVE}" in messages_json
    assert "Another session is running" in cli.expect_failure("-p", "/goal-resume")
    process.kill()
    process.wait()
    assert get_goal_state(cli) == "active"
    assert "paused (restart)  1/2" in cli.expect_success("-p", "/goal-list").stdout


def assert_goal_completed(cli, server):
    results = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert "update_goal" in [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    assert any("AssertionError: wrong slug" in text for text in results)
    assert any("returns a constant" in text for text in results)
    assert "-def slug(title): raise NotImplementedError" in server.requests[4]["messages"][-1]["content"]
    assert [audit["outcome"] for audit in load_goal(cli)["audits"]] == ["rejected", "rejected", "approved"]
    assert get_goal_state(cli) == "complete"
    assert load_goal(cli)["usage"]["runs"] == 4
    assert len(server.requests) == len(STEPS_AFTER_KILL)
    assert "lower()" in (cli.project / "slug.py").read_text()


def test_goal_runs_from_draft_to_completion_over_rpc(cli):
    proposal = propose_goal(*TASKS, objective=OBJECTIVE, verify=[VERIFY_COMMAND])
    server = start_server(cli, call("read", path="slug.py"), proposal, *STEPS_BEFORE_KILL)
    first_client = RpcClient(cli)
    first_client.send("prompt", message="/sisyphus slugs")
    assert VERIFY_COMMAND in first_client.select_option("Confirm")["title"]
    first_client.wait_for_record("compaction_end")
    kill_during_goal(cli, server, first_client.process)

    server = start_server(cli, *STEPS_AFTER_KILL)
    second_client = RpcClient(cli, "--continue")
    second_client.prompt("/goal-resume")
    assert second_client.close() == 0
    assert_goal_completed(cli, server)


def test_goal_runs_to_completion_in_print_mode(cli):
    server = start_server(cli, *STEPS_BEFORE_KILL)
    process = cli.start("-p", f"/sisyphus-direct {OBJECTIVE}\n1. {TASKS[0]}\n2. {TASKS[1]}\nverify: `{VERIFY_COMMAND}`")
    kill_during_goal(cli, server, process)
    server = start_server(cli, *STEPS_AFTER_KILL)
    assert cli.expect_success("--continue", "-p", "/goal-resume").stdout == "slug() works.\n"
    assert_goal_completed(cli, server)


@pytest.mark.parametrize(
    ("steps", "expected_error"),
    [
        ([], "paused (stalled)"),
        ([BLOCKED_CALL], "paused (blocked). I need the password."),
        ([fail(401, "Bad key")], "paused (error). 401: Bad key"),
        ([say("Costly.", input_tokens=9000)], "paused (limit)"),
        ([COMPLETE_CALL, "Approved!"], "paused (audit)"),
    ],
)
def test_print_mode_fails_with_pause_reason(cli, steps, expected_error):
    cli.configure(goal={"tokenBudget": 5000})
    start_server(cli, *steps)
    assert expected_error in cli.expect_failure("-p", "/goal-direct Tidy")


def test_print_mode_completes_wait_and_paused_goal_does_not_fail_other_prompts(cli):
    server = start_server(cli, request_wait(1), BLOCKED_CALL)
    assert "paused (blocked)" in cli.expect_failure("-p", "/goal-direct Tidy")
    assert cli.expect_success("-c", "-p", "What now?").stdout == "done\n"
    assert "/goal-direct" in cli.expect_failure("-p", "/goal tidy")
    assert "--yes" in cli.expect_failure("-c", "-p", "/goal-clear")
    cli.expect_success("-c", "--yes", "-p", "/goal-clear")
    assert get_goal_state(cli) == "cleared"
    assert len(server.requests) == 3


def test_session_without_goal_imports_only_hook_modules(cli):
    start_server(cli)
    cli.expect_success("-p", "Builds the plugin set.")
    lines = cli.expect_success("-p", "hello", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported_modules = {line.split()[-1] for line in lines if "pi_goal." in line or "pi_worktree" in line}
    assert imported_modules == {"pi_goal.settings", "pi_goal.controller_state"}


def test_terminal_shows_dialogs_and_widget_and_escape_pauses(cli):
    server = start_server(
        cli,
        propose_goal(TASKS[0], objective=OBJECTIVE),
        propose_goal(*TASKS, objective=OBJECTIVE, verify=["true"]),
        complete_task("1"),
        call("bash", command="touch started; sleep 600"),
        propose_goal(TASKS[0], "Keep the case", objective=OBJECTIVE),
    )
    terminal = Terminal(cli, rows=40)
    terminal.submit("/goal slugs")
    terminal.select_option("Ask for changes")
    terminal.expect("What should change?")
    terminal.drain_output(0.8)
    terminal.submit("Mind the case")
    terminal.expect("$ true")
    terminal.select_option("Confirm")
    terminal.expect("goal active · 1/2 tasks")
    terminal.expect(f"[x] {TASKS[0]}")
    wait_until((cli.project / "started").exists)
    terminal.send(ESCAPE)
    terminal.expect("goal paused (user)")

    terminal.submit("/goal-tweak keep the case")
    terminal.expect("+   [ ] 2. Keep the case")
    terminal.select_option("Confirm")
    terminal.expect("[ ] Keep the case")
    terminal.submit("/goal-status")
    terminal.expect("Evidence: Checked.")
    terminal.submit("/goal-clear")
    terminal.select_option("Yes")
    terminal.expect("is cleared")
    terminal.expect_absent("Goal: Implement")
    assert "Mind the case" in server.requests[1]["messages"][-1]["content"]
    assert get_goal_state(cli) == "cleared"
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("step", "expected_text"), [(request_wait(3600), "goal waiting"), (say("Thinking", ending="hang"), "Thinking")]
)
def test_terminal_escape_pauses_and_exit_does_not_block(cli, step, expected_text):
    server = start_server(cli, step, step)
    terminal = Terminal(cli)
    terminal.submit("/goal-direct Tidy")
    terminal.expect(expected_text)
    terminal.send(ESCAPE)
    terminal.expect("goal paused (user)")
    terminal.submit("/goal-resume")
    terminal.wait_until(
        lambda: len(server.bodies) == 2 and get_goal_state(cli) == ("waiting" if step.calls else "active")
    )
    terminal.send(encode_ctrl_key("d"))
    assert terminal.wait_for_exit() == 0
    assert get_goal_state(cli) == "paused (restart)"
