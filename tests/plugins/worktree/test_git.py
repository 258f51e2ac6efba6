"""The options of the shared Git runner."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest
from pi_worktree import Git, GitError

from tests.support.programs import is_running
from tests.support.waiting import wait_until


@pytest.fixture
def git(tmp_path):
    runner = Git(tmp_path)
    runner.run_sync("init", "-q")
    return runner


def read_environment(git):
    output = git.with_config("alias.print-environment", "!env").run_sync("print-environment")
    return dict(line.split("=", 1) for line in output.decode().splitlines() if "=" in line)


def test_run_sync_streams_input_and_output_larger_than_a_pipe(git):
    content = b"line\n" * 200_000
    assert git.run_sync("stripspace", input=content) == content


def test_run_sync_tolerates_unread_input(git):
    assert git.run_sync("version", input=b"x" * 1_000_000).startswith(b"git version")


def test_run_sync_enforces_max_bytes(git):
    assert git.run_sync("stripspace", input=b"abc\n", max_bytes=4) == b"abc\n"
    with pytest.raises(GitError, match="more than 1000 bytes"):
        git.with_config("alias.repeat", "!yes").run_sync("repeat", max_bytes=1000)


def test_run_sync_times_out(git):
    with pytest.raises(GitError, match="timed out") as raised:
        git.with_config("alias.wait", "!sleep 600").run_sync("wait", timeout=0.1)
    assert raised.value.exit_code is None


def test_error_has_exit_code_and_stderr(git):
    with pytest.raises(GitError) as raised:
        git.run_sync("cat-file", "blob", "missing")
    assert raised.value.exit_code == 128
    assert "missing" in raised.value.stderr
    assert git.run_sync("cat-file", "blob", "missing", ok=(128,)) == b""


def test_executable_selects_the_binary(tmp_path):
    assert Git(tmp_path, env={"PATH": ""}, executable=shutil.which("git")).run_sync("version")
    with pytest.raises(GitError, match="not installed"):
        Git(tmp_path, executable=str(tmp_path / "git")).run_sync("version")


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({}, set()),
        ({"allows_network": True}, {"GIT_SSL_CAINFO"}),
        ({"inherits_git_variables": True}, {"GIT_SSL_CAINFO", "GIT_INDEX_FILE"}),
    ],
)
def test_options_select_inherited_git_variables(tmp_path, monkeypatch, options, expected_names):
    names = {"GIT_SSL_CAINFO", "GIT_INDEX_FILE"}
    for name in names:
        monkeypatch.setenv(name, os.devnull)
    assert names & read_environment(Git(tmp_path, **options)).keys() == expected_names


def test_transports_require_allows_network(git):
    url = git.cwd.as_uri()
    with pytest.raises(GitError, match="not allowed"):
        git.run_sync("ls-remote", url)
    assert Git(git.cwd, allows_network=True).run_sync("ls-remote", url) == b""


async def test_process_started_with_ctx_ends_with_the_session(pi):
    session = await pi.open()
    git = Git(pi.project, ctx=session.get_context("test"))
    assert await git.text("stripspace", input=b"text  \n") == "text"
    async with git.with_config("alias.wait", "!sleep 600").start("wait") as process:
        await session.close()
        assert await asyncio.wait_for(process.wait(), 10) != 0


async def test_cancellation_during_start_terminates_the_process_group(pi):
    pid_file = pi.project / "pid"
    git = Git(pi.project).with_config("alias.wait", f"!echo $$ > {pid_file}; exec sleep 20")
    task = asyncio.create_task(git.run("wait"))
    for _ in range(2):  # enough iterations to start Git, but not to connect its pipes
        await asyncio.sleep(0)
    pid = wait_until(lambda: pid_file.exists() and pid_file.read_text().strip())
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asyncio.wait_for(task, 10)
    wait_until(lambda: not is_running(pid), timeout=10)


def test_importing_git_does_not_import_the_snapshot_modules():
    script = "import sys; from pi_worktree import Git; assert 'pi_worktree.shadow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
