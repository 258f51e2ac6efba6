"""Process cleanup after pi or a runner receives a signal, with and without a saved session."""

import json
import os
import shlex
import signal
import sys

import pytest
from pi_worktree import WriterLock

from pi.testing import call
from tests.plugins.subagents.harness import (
    BlockingStep,
    ask_parent,
    call_action,
    get_request_text,
    launch_agent,
    load_record,
)
from tests.support.programs import commit_all, is_running, run_git
from tests.support.waiting import wait_until

EXIT_TIMEOUT = 20
SIGNALS = [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
SETSID = f"{shlex.quote(sys.executable)} -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"


def build_sleep_command(name):
    """Return a command that ignores SIGTERM, writes its PID to `$HOME/NAME.pid` and sleeps."""
    return f"""sh -c 'trap "" TERM; echo $$ > ~/{name}.tmp; mv ~/{name}.tmp ~/{name}.pid; exec sleep 90'"""


SHELL_STEPS = [
    call("bash", command=f"{build_sleep_command('job')} &"),
    call("bash", command=f"set -m; {build_sleep_command('group')} &"),
    call("bash", command=f"{SETSID} {build_sleep_command('session')} & {build_sleep_command('foreground')}; wait"),
]
SHELL_PROCESS_NAMES = ["job", "group", "session", "foreground"]

RUNNER_PLUGIN = """\
import os, pathlib, sys, time
from pi_subagents import *

if sys.argv[0].endswith("runner.py"):
    home = pathlib.Path.home()
    (home / "runner.tmp").write_text(str(os.getpid()))
    (home / "runner.tmp").rename(home / "runner.pid")
    if (home / "block-startup").exists():
        time.sleep(90)
"""


@pytest.fixture
def cli(cli):
    cli.write(cli.home / "subagents.py", RUNNER_PLUGIN)
    (cli.root / "tmp").mkdir()
    cli.env["TMPDIR"] = str(cli.root / "tmp")
    yield cli
    for path in cli.home.glob("*.pid"):
        if is_running(path.read_text()):
            os.kill(int(path.read_text()), signal.SIGKILL)


def wait_for_pids(cli, *names):
    pids = {}
    for name in names:
        path = cli.home / f"{name}.pid"
        wait_until(path.exists)
        pids[name] = int(path.read_text())
    return pids


def assert_processes_exit(pids):
    for pid in pids.values():
        wait_until(lambda pid=pid: not is_running(pid), EXIT_TIMEOUT)


def send_signal_and_wait(process, signal_number):
    process.send_signal(signal_number)
    process.wait(60)


def create_blocked_reply(cli, reply="done"):
    blocked_reply = BlockingStep(reply)
    cli.callback(blocked_reply.release)
    return blocked_reply


def load_unsaved_record(cli):
    for path in cli.root.glob("tmp/*/subagents/worker-1/run.json"):
        return json.loads(path.read_text())
    return {}


@pytest.mark.parametrize("signal_number", SIGNALS)
def test_unsaved_session_terminates_worker_and_its_shell_processes(cli, server, background, signal_number):
    server.add_steps("parent", launch_agent("worker", background=background))
    server.add_steps("work", *SHELL_STEPS)
    parent = cli.start("--no-session", "-p", "go")
    pids = wait_for_pids(cli, *SHELL_PROCESS_NAMES)
    if background:
        pids |= wait_for_pids(cli, "runner")
    send_signal_and_wait(parent, signal_number)
    assert_processes_exit(pids)
    assert len(server.requests_by_agent["work"]) == len(SHELL_STEPS)
    assert WriterLock.all_holders(cli.agent_dir) == []


@pytest.mark.parametrize("signal_number", SIGNALS)
def test_unsaved_session_terminates_runner_during_model_request(cli, server, signal_number):
    blocked_reply = create_blocked_reply(cli, call("write", path="late.txt", content="x"))
    server.add_steps("parent", launch_agent("worker", background=True))
    server.add_steps("work", blocked_reply)
    parent = cli.start("--no-session", "-p", "go")
    wait_until(blocked_reply.started.is_set)
    socket_path = load_unsaved_record(cli)["socket"]
    send_signal_and_wait(parent, signal_number)
    assert_processes_exit(wait_for_pids(cli, "runner"))
    assert not (cli.project / "late.txt").exists()
    assert not os.path.exists(os.path.dirname(socket_path))


def test_unsaved_session_terminates_runner_that_waits_for_reply(cli, server):
    server.add_steps("parent", launch_agent("worker", background=True), create_blocked_reply(cli))
    server.add_steps("work", ask_parent())
    parent = cli.start("--no-session", "-p", "go")
    wait_until(lambda: load_unsaved_record(cli).get("state") == "waiting")
    send_signal_and_wait(parent, signal.SIGKILL)
    assert_processes_exit(wait_for_pids(cli, "runner"))
    assert WriterLock.all_holders(cli.agent_dir) == []


def test_unsaved_session_terminates_runner_with_blocked_event_loop(cli, server):
    cli.write(cli.home / "block-startup", "")
    server.add_steps("parent", launch_agent("worker", background=True))
    parent = cli.start("--no-session", "-p", "go")
    pids = wait_for_pids(cli, "runner")
    socket_path = load_unsaved_record(cli)["socket"]
    send_signal_and_wait(parent, signal.SIGKILL)
    assert_processes_exit(pids)
    assert not server.requests_by_agent["work"]
    assert not os.path.exists(os.path.dirname(socket_path))


def test_unsaved_session_terminates_resumed_runner(cli, server):
    blocked_reply = create_blocked_reply(cli)
    resume_call = call("subagent", action="resume", id="worker-1", **{"async": True})
    server.add_steps("parent", launch_agent("worker"), resume_call)
    server.add_steps("work", "First result.", blocked_reply)
    parent = cli.start("--no-session", "-p", "go")
    wait_until(blocked_reply.started.is_set)
    send_signal_and_wait(parent, signal.SIGKILL)
    assert_processes_exit(wait_for_pids(cli, "runner"))


def test_runner_commits_its_worktree_when_unsaved_parent_is_killed(cli, server):
    commit_all(cli.project)
    blocked_reply = create_blocked_reply(cli)
    server.add_steps("parent", launch_agent("worker", background=True, worktree=True))
    server.add_steps("work", call("write", path="a.py", content="1"), blocked_reply)
    parent = cli.start("--no-session", "-p", "go")
    wait_until(blocked_reply.started.is_set)
    send_signal_and_wait(parent, signal.SIGKILL)
    assert_processes_exit(wait_for_pids(cli, "runner"))
    branch = run_git(cli.project, "branch", "--list", "pi/*", "--format=%(refname)")
    assert run_git(cli.project, "show", f"{branch}:a.py") == "1"


@pytest.mark.parametrize("signal_number", SIGNALS)
def test_saved_session_keeps_runner_and_its_background_job_until_run_ends(cli, server, signal_number):
    blocked_reply = create_blocked_reply(cli, call("write", path="late.txt", content="x"))
    server.add_steps("parent", launch_agent("worker", background=True))
    server.add_steps("work", SHELL_STEPS[1], blocked_reply)
    parent = cli.start("-p", "go")
    wait_until(blocked_reply.started.is_set)
    pids = wait_for_pids(cli, "runner", "group")
    send_signal_and_wait(parent, signal_number)
    assert is_running(pids["group"])
    blocked_reply.release()
    assert_processes_exit(pids)
    assert load_record(cli.agent_dir, "worker-1")["state"] == "completed"
    assert (cli.project / "late.txt").exists()


@pytest.mark.parametrize("signal_number", SIGNALS)
def test_signal_to_runner_terminates_its_shell_processes(cli, server, signal_number):
    server.add_steps("parent", launch_agent("worker", background=True))
    server.add_steps("work", *SHELL_STEPS)
    parent = cli.start("-p", "go")
    pids = wait_for_pids(cli, "runner", *SHELL_PROCESS_NAMES)
    os.kill(pids["runner"], signal_number)
    assert parent.wait(60) == 0
    assert_processes_exit(pids)
    parent_request = get_request_text(server.requests_by_agent["parent"][-1])
    assert parent_request.count("worker-1 interrupted") == 1
    if signal_number != signal.SIGKILL:
        assert signal_number.name in parent_request


def test_stop_action_terminates_background_jobs_in_other_process_groups(cli, server, background):
    def stop_worker(body):
        wait_for_pids(cli, "group")
        return call_action("stop", "worker-1")

    blocked_reply = create_blocked_reply(cli)
    server.add_steps("parent", launch_agent("worker", background=background), stop_worker, blocked_reply)
    server.add_steps("work", SHELL_STEPS[1], ask_parent())
    cli.start("-p", "go")
    wait_until(blocked_reply.started.is_set)
    assert_processes_exit(wait_for_pids(cli, "group"))


def test_sigkill_of_pi_terminates_background_jobs_of_nested_pi(cli, server):
    nested_command = shlex.join([*cli.command, "--no-session", "-p", "<task>\nnested"])
    blocked_reply = create_blocked_reply(cli)
    server.add_steps("parent", call("bash", command=nested_command))
    server.add_steps("nested", SHELL_STEPS[0], blocked_reply)
    parent = cli.start("--no-session", "-p", "go")
    wait_until(blocked_reply.started.is_set)
    pids = wait_for_pids(cli, "job")
    send_signal_and_wait(parent, signal.SIGKILL)
    assert_processes_exit(pids)
