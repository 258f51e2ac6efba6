"""Execution of `find`, search programs and Git to list the files that a command selects.

These programs run before any verdict and outside the sandbox, so they must not modify files or start other programs.
"""

import os
import shutil
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

lazy from pi_worktree import Git, GitError

from pi_permissions.data_files import load_data_file
from pi_permissions.policy.patterns import PatternSet

MAX_MATCHES = 10_000
TIMEOUT_SECONDS = 5
MAX_OUTPUT_BYTES = 2**21


def _find_trusted_executable(name: str, directory: str) -> str | None:
    """Return the executable that a shell in `directory` would run for `name`, or `None` if its path is untrusted."""
    search_path = os.pathsep.join(os.path.join(directory, entry) for entry in os.get_exec_path())
    executable = shutil.which(name, path=search_path)
    if executable and os.path.normpath(executable) in PatternSet(load_data_file("shell")["listingPrograms"]):
        return executable
    return None


def split_names(output: bytes | None) -> list[str] | None:
    """Return the NUL-terminated names in `output`, or `None` if it is `None` or has more than `MAX_MATCHES`."""
    if output is None:
        return None
    names = os.fsdecode(output).split("\0")[:-1]
    return None if len(names) > MAX_MATCHES else names


def list_files(argv: Sequence[str], directory: str, *, must_succeed: bool = True) -> list[str] | None:
    """Return the NUL-terminated names that `argv` prints, or `None` on a failure, a timeout or too much output."""
    executable = _find_trusted_executable(argv[0], directory)
    if not executable:
        return None
    try:
        process = subprocess.Popen(
            [executable, *argv[1:]],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError, ValueError:
        return None
    timer = threading.Timer(TIMEOUT_SECONDS, process.kill)
    timer.start()
    with process:
        assert process.stdout
        output = process.stdout.read(MAX_OUTPUT_BYTES)
        is_truncated = len(output) == MAX_OUTPUT_BYTES
        if is_truncated:
            process.kill()
    timer.cancel()
    if is_truncated or process.returncode < 0 or (must_succeed and process.returncode):
        return None
    return split_names(output)


def run_git(
    arguments: Sequence[str],
    directory: str,
    *,
    input: bytes | None = None,
    settings: Sequence[str] = (),
    must_succeed: bool = True,
    max_bytes: int | None = MAX_OUTPUT_BYTES,
) -> bytes | None:
    """Return the stdout of a read-only Git command, or `None` on a failure, a timeout or more than `max_bytes`.

    Git inherits the `GIT_*` variables, so that it uses the same repository and index as the evaluated command.
    `settings` are `key=value` pairs for `git -c`.
    """
    executable = _find_trusted_executable("git", directory)
    if not executable:
        return None
    git = Git(Path(directory), settings=tuple(settings), executable=executable, inherits_git_variables=True)
    exit_codes = (0,) if must_succeed else range(256)  # a negative code, from a signal, is always a failure
    try:
        return git.run_sync(*arguments, input=input, ok=exit_codes, timeout=TIMEOUT_SECONDS, max_bytes=max_bytes)
    except GitError:
        return None


def list_git_files(arguments: Sequence[str], directory: str) -> list[str] | None:
    """Return the paths that `git ls-files ARGUMENTS` prints in `directory`, or `None` if the listing fails."""
    return split_names(run_git(["ls-files", "-z", *arguments], directory))
