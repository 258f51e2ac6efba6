"""`/subagents-fleet` and the exit dialog, in a pseudo-terminal."""

import pytest

from pi.testing import call, say
from tests.plugins.subagents.harness import (
    BlockingStep,
    ask_parent,
    get_last_message_text,
    get_request_text,
    launch_agent,
    load_record,
)
from tests.support.programs import is_running
from tests.support.terminal import ESCAPE, Terminal

WAIT_FOR_FILE_CALL = call("bash", command="until [ -e go ]; do sleep 0.02; done")


def test_fleet_menu_views_steers_answers_stops_and_resumes_run(cli, server):
    server.add_steps("parent", launch_agent("worker", "work on the parser", background=True), "Launched.")
    blocked_reply = BlockingStep()
    server.add_steps(
        "work",
        say("Reading the grammar.") + WAIT_FOR_FILE_CALL,
        ask_parent("Tabs or spaces?"),
        blocked_reply,
        "All finished.",
    )
    terminal = Terminal(cli)
    terminal.submit("go")
    terminal.expect("Launched.")

    def get_state():
        return load_record(cli.agent_dir, "worker-1")["state"]

    def submit_action(action, message):
        terminal.select_option(action)
        terminal.wait_until(lambda: f"{action} worker-1" in terminal.visible_text)
        terminal.drain_output(0.8)
        terminal.submit(message)

    terminal.submit("/subagents-fleet")
    terminal.wait_until(
        lambda: "worker-1 scripted/m1:medium running (async) bash" in " ".join(terminal.visible_text.split())
    )
    terminal.select_option("worker-1: work on the parser")
    terminal.wait_until(lambda: "Reading the grammar." in terminal.visible_text)

    submit_action("Steer", "Keep it small")
    terminal.expect("worker-1 (running)")
    cli.write("go", "")
    terminal.wait_until(lambda: "Question: Tabs or spaces?" in terminal.visible_text)
    submit_action("Reply", "Tabs")
    terminal.wait_until(blocked_reply.started.is_set)
    assert "the user's own words:\n<reply>\nTabs" in get_request_text(server.requests_by_agent["work"][2])
    assert "the user's own words:\n<message>\nKeep it small" in get_request_text(server.requests_by_agent["work"][2])

    terminal.wait_until(lambda: "worker-1 (running)" in terminal.visible_text)
    terminal.select_option("Stop")
    terminal.wait_until(lambda: get_state() == "stopped")
    submit_action("Resume", "Finish it")
    terminal.wait_until(lambda: "worker-1 (completed)" in terminal.visible_text)
    assert "Finish it" in get_last_message_text(server.requests_by_agent["work"][-1])

    terminal.select_option("View the transcript")
    terminal.expect("→ contact_supervisor")
    terminal.expect_absent("esc cancel")


def test_escape_stops_foreground_child(cli, server):
    server.add_steps("parent", launch_agent("worker"))
    server.add_steps("work", WAIT_FOR_FILE_CALL)
    terminal = Terminal(cli)
    terminal.submit("go")
    terminal.wait_until(lambda: server.requests_by_agent["work"] and "agents: 1 running" in terminal.visible_text)
    terminal.send(ESCAPE)
    terminal.wait_until(lambda: load_record(cli.agent_dir, "worker-1")["state"] == "stopped")


@pytest.mark.parametrize(("choice", "expected_state"), [("Stop them", "stopped"), ("Leave them running", "running")])
def test_exit_dialog_stops_or_detaches_background_runs(cli, server, choice, expected_state):
    server.add_steps("parent", launch_agent("worker", background=True), "Launched.")
    server.add_steps("work", WAIT_FOR_FILE_CALL)
    terminal = Terminal(cli)
    terminal.submit("go")
    terminal.wait_until(lambda: server.requests_by_agent["work"] and "Launched." in terminal.text)
    terminal.submit("/quit")
    terminal.select_option(choice)
    assert terminal.wait_for_exit() == 0
    record = load_record(cli.agent_dir, "worker-1")
    assert record["state"] == expected_state
    assert is_running(record["pid"]) == (expected_state == "running")
