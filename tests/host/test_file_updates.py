"""File updates by concurrent processes, and by processes that are killed."""

import os
import signal

import pytest

from pi.testing import ScriptedServer, call

EDITS_PER_PROCESS = 100

INTERRUPTING_PLUGIN = """
import os, signal
from pi import hookimpl

@hookimpl
def pi_tool_call():
    fsync = os.fsync

    def interrupt(descriptor):
        fsync(descriptor)
        if any(name.startswith(".pi-") for name in os.listdir("src")):
            os.fsync = fsync
            os.kill(os.getpid(), signal.{signal})

    os.fsync = interrupt
"""


def test_concurrent_processes_lose_no_edit_of_one_file(cli):
    names = [[f"{prefix}{index}" for index in range(EDITS_PER_PROCESS)] for prefix in "ab"]
    path = cli.write("shared.txt", "".join(f"<{name}>=old\n" for group in names for name in group))
    providers = {}
    for index, group in enumerate(names):
        edits = [call("edit", path="shared.txt", oldText=f"<{name}>=old", newText=f"<{name}>=new") for name in group]
        providers[f"server{index}"] = cli.enter_context(ScriptedServer(*edits)).provider()
    cli.write(cli.agent_dir / "models.json", {"providers": providers})
    processes = [cli.start("-ne", "--no-session", "--model", f"{name}/m1", "-p", "go") for name in providers]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert path.read_text().count("=new") == 2 * EDITS_PER_PROCESS


def start_interrupted_edit(cli, signal_name):
    """Start a process that sends itself `signal_name` after it has written the temporary file of an edit."""
    cli.write("src/a.txt", "old")
    plugin = cli.write(cli.root / "interrupt.py", INTERRUPTING_PLUGIN.format(signal=signal_name))
    cli.serve_model(call("edit", path="src/a.txt", oldText="old", newText="new"))
    return cli.start("-ne", "-e", plugin, "--no-session", "-p", "go")


def test_next_run_removes_the_temporary_file_of_a_killed_edit(cli):
    assert start_interrupted_edit(cli, "SIGKILL").wait(60) == -signal.SIGKILL
    assert len(os.listdir(cli.project / "src")) == 2
    cli.serve_model()
    cli.expect_success("-ne", "--no-session", "-p", "hello")
    assert os.listdir(cli.project / "src") == ["a.txt"]
    assert (cli.project / "src/a.txt").read_text() == "old"


def test_concurrent_run_keeps_the_temporary_file_of_an_edit_in_progress(cli):
    process = start_interrupted_edit(cli, "SIGSTOP")
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    cli.serve_model()
    cli.expect_success("-ne", "--no-session", "-p", "hello")
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0
    assert (cli.project / "src/a.txt").read_text() == "new"


@pytest.mark.parametrize(("name", "is_removed"), [(".pi-0123456789ab.tmp", True), (".pi-notes.tmp", False)])
async def test_write_removes_only_stale_temporary_files_in_its_directory(pi, name, is_removed):
    (pi.project / name).write_text("left behind")
    await pi.call("write", path="a", content="x")
    assert (pi.project / name).exists() != is_removed
