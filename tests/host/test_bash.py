"""The `bash` tool: output, environment and process cleanup."""

import signal
from pathlib import Path

import pytest

from pi.testing import call
from tests.support.programs import is_running
from tests.support.waiting import wait_until

SIGTERM_IGNORING_COMMAND = "(trap '' TERM; sleep 100) & echo $! > pid; wait"


async def test_result_has_stdout_stderr_and_exit_code(pi):
    result = await pi.call("bash", command="echo out; echo err >&2; printf '\\xff'; exit 3")
    assert result.is_error is True
    assert result.text == "out\nerr\n\ufffd\n\nThe command exited with code 3."


async def test_truncated_output_keeps_the_tail_and_is_saved_in_full(pi):
    result = await pi.call("bash", command="seq 5000")
    assert result.text.startswith("3001\n")
    assert Path(result.details["fullOutputPath"]).read_text().split() == [str(index + 1) for index in range(5000)]


async def test_command_receives_prefix_and_environment_variables(pi):
    pi.configure(shellCommandPrefix="FIRST=1")
    result = await pi.call("bash", command="cat; echo $FIRST $AI_AGENT $PI_CODING_AGENT $PI_MODEL $PI_SESSION_ID")
    assert result.text.split() == ["1", "pi", "true", "m1", pi.session.id]


async def test_background_job_does_not_block_and_terminates_with_the_session(pi):
    await pi.call("bash", command="(while :; do echo tick >&2; sleep 0.01; done) & echo $! > pid")
    pid = (pi.project / "pid").read_text()
    await pi.call("bash", command="sleep 0.1")
    assert is_running(pid)
    await pi.close()
    assert not is_running(pid)


@pytest.mark.parametrize(
    "command", [SIGTERM_IGNORING_COMMAND, "timeout 100 sh -c 'echo $$ > pid; exec sleep 100'; true"]
)
async def test_timeout_terminates_all_descendant_processes(pi, command):
    assert "stopped after 1 seconds" in (await pi.call("bash", command=command, timeout=1)).text
    wait_until(lambda: not is_running((pi.project / "pid").read_text()), 5)


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)]
)
def test_signal_terminates_child_processes_and_session_resumes(cli, signal_number, exit_code):
    server = cli.serve_model(call("bash", command=SIGTERM_IGNORING_COMMAND))
    process = cli.start("-ne", "-p", "go")
    pid = wait_until(lambda: (cli.project / "pid").exists() and (cli.project / "pid").read_text())
    process.send_signal(signal_number)
    assert process.wait(30) == exit_code
    wait_until(lambda: not is_running(pid), 10)
    cli.expect_success("-ne", "-c", "-p", "again")
    assert [message["role"] for message in server.requests[-1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "user",
    ]
