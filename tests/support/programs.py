"""Helpers for external programs, which `.ci/install` provides, and for Git, ports and processes."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = ROOT / "tests" / "data"
TOOLS_DIRECTORY = Path(os.environ.get("PI_TEST_TOOLS") or Path.home() / ".cache" / "pi-test-tools")
PATH = f"{TOOLS_DIRECTORY / 'bin'}{os.pathsep}{os.environ['PATH']}"


def require_tool(name):
    """Return the path of the program or file `name` from `.ci/install`. If it is missing, skip, or fail in CI."""
    if program_path := shutil.which(name, path=PATH):
        return program_path
    if (TOOLS_DIRECTORY / name).exists():
        return str(TOOLS_DIRECTORY / name)
    message = f"{name} is not installed; .ci/install provides it"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def run_git(directory, *arguments):
    """Run Git with `arguments` in `directory`, assert exit code 0, and return its stripped stdout."""
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    result = subprocess.run(["git", *identity, *map(str, arguments)], cwd=directory, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return os.fsdecode(result.stdout).strip()


def commit_all(directory, message="Change"):
    """Commit all files in `directory`, creating a repository if it has none. Return the commit hash."""
    if not (directory / ".git").exists():
        run_git(directory, "init", "-q", "-b", "main")
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-q", "--allow-empty", "-m", message)
    return run_git(directory, "rev-parse", "HEAD")


def find_free_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        return bound_socket.getsockname()[1]


def is_running(pid):
    """Return whether the process `pid` exists and is not a zombie."""
    result = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True, check=False)
    return result.stdout.strip()[:1] not in ("", "Z")
