"""Transcripts that pi writes must not appear in `git status`."""

from pathlib import Path

import pytest

from pi.testing import call
from tests.support.programs import commit_all, run_git
from tests.support.rpc import RpcClient
from tests.support.terminal import Terminal


@pytest.fixture
def cli(cli):
    commit_all(cli.project)
    return cli


@pytest.mark.parametrize("repository", ["project", "root"])
def test_default_export_path_is_printed_and_absent_from_git_status(cli, repository):
    cli.serve_model()
    cli.expect_success("-ne", "-p", "private prompt")
    work_tree = getattr(cli, repository)
    commit_all(work_tree)
    path = Path(cli.expect_success("--export", cli.session_files[0]).stdout.strip())
    assert path.parent == cli.agent_dir / "exports"
    assert "private prompt" in path.read_text()
    assert run_git(work_tree, "status", "--short") == ""


def test_rpc_export_defaults_to_agent_directory(cli):
    cli.serve_model()
    path = Path(RpcClient(cli, "-ne").call("export_html")["path"])
    assert path.parent == cli.agent_dir / "exports"
    assert run_git(cli.project, "status", "--short") == ""


def test_export_command_reports_the_path(cli):
    cli.serve_model()
    terminal = Terminal(cli, "-ne", columns=300)
    terminal.submit("/export")
    terminal.expect(f"Wrote {cli.agent_dir}/exports/pi-session-")
    assert run_git(cli.project, "status", "--short") == ""


def test_session_directory_created_in_work_tree_is_ignored(cli):
    cli.serve_model(call("bash", command="seq 100000"))
    cli.expect_success("--session-dir", ".pi/sessions", "-p", "go")
    assert list(cli.project.glob(".pi/sessions/*.jsonl"))
    cli.write(".pi/settings.json", {})
    assert run_git(cli.project, "status", "--short", "--untracked-files") == "?? .pi/settings.json"


def test_existing_session_directory_gets_no_ignore_file(cli):
    cli.serve_model()
    cli.write("notes/todo.txt", "")
    cli.expect_success("-ne", "--session-dir", "notes", "-p", "go")
    assert "notes/todo.txt" in run_git(cli.project, "status", "--short", "--untracked-files")
