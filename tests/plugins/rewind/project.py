"""Helpers that drive a Git project through the test harness with user commands."""

import os
import shutil
import stat
from pathlib import Path

from pi import CustomEntry, Deny, hookimpl
from pi.testing import call
from tests.support.programs import commit_all, run_git

STORE_REF = "refs/pi-rewind/host-store"


def read_files(root):
    """Return the content and mode of every file under `root`, and the target of every symlink."""
    files = {}
    for directory, subdirectories, names in os.walk(root):
        if Path(directory) == root:
            subdirectories[:] = [name for name in subdirectories if name != ".git"]
            names = [name for name in names if name != ".git"]
        for path in (Path(directory, name) for name in (*subdirectories, *names)):
            if path.is_symlink():
                files[str(path.relative_to(root))] = (os.readlink(path), None)
            elif path.is_file():
                files[str(path.relative_to(root))] = (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
    return files


def read_user_git_state(root):
    """Return the refs and Git files that no checkpoint or restore may modify."""
    directory = Path(run_git(root, "rev-parse", "--absolute-git-dir"))
    refs = [line for line in run_git(root, "for-each-ref").splitlines() if not line.endswith(STORE_REF)]
    names = ("HEAD", "index", "config", "logs/HEAD", "logs/refs/stash")
    return refs, {name: (directory / name).read_bytes() for name in names if (directory / name).exists()}


def read_stored_content(root):
    """Return the content of all checkpoint objects, which `git push --mirror` would send."""
    object_ids = run_git(root, "rev-list", "--objects", "--no-object-names", STORE_REF).split()
    return "\n".join(run_git(root, "cat-file", "-p", object_id) for object_id in object_ids)


def wrap_git(directory, script):
    """Return a `PATH` whose `git`, created in `directory`, runs the shell `script` before the real binary."""
    directory.mkdir(exist_ok=True)
    git_path = shutil.which("git")
    (directory / "git").write_text(f'#!/bin/sh\nreal="{git_path}"\n{script}\nexec "$real" "$@"\n')
    (directory / "git").chmod(0o755)
    return f"{directory}{os.pathsep}{os.environ['PATH']}"


def create_deny_hook(*names):
    @hookimpl
    def pi_tool_call(call):
        if any(effect.kind == "read" and effect.path.name in names for effect in call.effects):
            return Deny("A secret.")

    return pi_tool_call


class Project:
    """The harness's project directory with the rewind plugin loaded."""

    def __init__(self, pi):
        self.pi = pi
        self.root = pi.project
        self.ui = pi.ui
        self.write = pi.write
        pi.use("rewind")

    @classmethod
    def create_committed(cls, pi):
        pi.write("a.txt", "one\n")
        commit_all(pi.project)
        return cls(pi)

    def git(self, *arguments):
        return run_git(self.root, *arguments)

    def read(self, path):
        return (self.root / path).read_bytes().decode()

    def has_path(self, path):
        return os.path.lexists(self.root / path)

    @property
    def files(self):
        return read_files(self.root)

    async def wait_for_checkpoints(self):
        """Wait for the checkpoints that are still running in the background."""
        await self.pi.run("/rewind prune")
        self.ui.notices.pop()

    async def create_checkpoint(self, prompt="look"):
        """Send a prompt that changes no files, and return its entry id."""
        await self.pi.run(prompt)
        await self.wait_for_checkpoints()
        return self.get_last_entry_id("user")

    async def run_shell(self, command, prompt="work"):
        """Make the agent run `command`, and return the entry id of the prompt."""
        await self.pi.run(prompt, call("bash", command=command))
        assert not self.pi.results[-1].is_error, self.pi.results[-1]
        return self.get_last_entry_id("user")

    def get_entry_ids(self, role):
        return [node.id for node in self.pi.session.log.nodes if node.kind == role]

    def get_last_entry_id(self, role):
        return self.get_entry_ids(role)[-1]

    def read_records(self, kind="point", session=None):
        log = (session or self.pi.session).log
        return [entry.data for entry in log.find_entries(CustomEntry, f"host-rewind-{kind}", anywhere=True)][::-1]

    async def _run_command(self, line, *answers):
        """Run the slash command `line` with the dialog `answers`, and return the last notice."""
        self.ui.answer(*answers)
        try:
            await self.pi.run(line)
        finally:
            self.ui.answers.clear()  # there is no confirmation dialog if the files already match
        return self.ui.notices[-1]

    async def restore(self, number=1):
        return await self._run_command("/rewind", f"{number}. ", True)

    async def undo(self):
        return await self._run_command("/rewind undo", True)

    async def get_status(self):
        return await self._run_command("/rewind status")
