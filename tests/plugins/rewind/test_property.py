"""Random edits, checkpoints, restores and undos, checked against a model that uses Git to list included files."""

import os
import random
import shutil
import subprocess

import pytest

from tests.plugins.rewind.project import read_user_git_state

SEEDS = range(int(os.environ.get("PI_TEST_SEEDS", "3")))
PATH_COMPONENTS = ("a", "b", "c.log", "d e")
IGNORE_PATTERNS = ("*.log", "a", "b/", "/d e", "!a", "*", "a/b", "!*.log")


def is_same_or_nested(first_path, second_path):
    return f"{first_path}/".startswith(f"{second_path}/") or f"{second_path}/".startswith(f"{first_path}/")


def get_content_and_exec_bit(file):
    """Return the content or symlink target of `file`, and its executable bit."""
    return file and (file[0], bool((file[1] or 0) & 0o100))


class StateMachine:
    """A state machine whose operations are random edits, checkpoints and restores."""

    def __init__(self, project, seed):
        self.project = project
        self.root = project.root
        self.random = random.Random(seed)
        self.checkpoints = []

    def clear_path(self, name):
        """Remove whatever exists at `name` or blocks its parent directories, and return the absolute path."""
        path = self.root / name
        for component in (*reversed(path.parents[: name.count("/")]), path):
            if component.is_symlink() or component.is_file():
                component.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def generate_path(self):
        return "/".join(self.random.choices(PATH_COMPONENTS, k=self.random.choice((1, 1, 2, 2, 3))))

    def choose_existing_file(self):
        regular_files = sorted(name for name, (_, mode) in self.project.files.items() if mode and "ignore" not in name)
        return self.random.choice(regular_files) if regular_files else self.create_file()

    def create_file(self):
        name = self.generate_path()
        self.clear_path(name).write_bytes(self.random.randbytes(4) + b"\r\n\n")
        return name

    def edit_file(self):
        (self.root / self.choose_existing_file()).write_bytes(self.random.randbytes(7))

    def delete_path(self):
        self.clear_path(self.generate_path())

    def rename_path(self):
        old_path = self.choose_existing_file()
        old_path = self.random.choice((old_path, old_path.partition("/")[0]))
        new_path = self.generate_path()
        if not is_same_or_nested(old_path, new_path):
            (self.root / old_path).rename(self.clear_path(new_path))

    def change_mode(self):
        (self.root / self.choose_existing_file()).chmod(self.random.choice((0o600, 0o644, 0o755, 0o700)))

    def create_symlink(self):
        self.clear_path(self.generate_path()).symlink_to(
            self.random.choice(("a", "..", "nowhere", self.root.parent / "home"))
        )

    def write_ignore_rules(self):
        rule_file = self.random.choice((".gitignore", ".gitignore", "a/.gitignore", ".git/info/exclude"))
        self.clear_path(rule_file).write_text("\n".join(self.random.sample(IGNORE_PATTERNS, self.random.randrange(3))))

    def list_included_files(self):
        listed = self.project.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
        return {name: file for name, file in self.project.files.items() if name in listed}

    def assert_excluded_files_unchanged(self, before, included_files, expected_files):
        after = self.project.files
        for name in before.keys() - included_files.keys():
            if not any(name == path or path.startswith(f"{name}/") for path in expected_files):
                assert after.get(name) == before[name], f"{name} is not covered"

    def is_ignored_by(self, rules, name):
        """Return whether `git check-ignore` matches `name` in a temporary repository with the ignore files `rules`."""
        rules_repository = self.root.parent / f"rules-{id(rules)}"
        if not rules_repository.exists():
            self.project.git("init", "-q", rules_repository)
            for rule_file, text in rules.items():
                (rules_repository / rule_file).parent.mkdir(parents=True, exist_ok=True)
                (rules_repository / rule_file).write_bytes(text)
        return subprocess.run(["git", "check-ignore", "-q", name], cwd=rules_repository, check=False).returncode == 0

    async def create_checkpoint(self):
        files = {name: file[0] for name, file in self.project.files.items() if name.endswith(".gitignore")}
        rules = files | {".git/info/exclude": (self.root / ".git/info/exclude").read_bytes()}
        self.checkpoints.append((self.list_included_files(), rules))
        await self.project.create_checkpoint()
        stored_paths = self.project.git("ls-tree", "-rz", "--name-only", self.project.read_records()[-1]["commit"])
        assert set(stored_paths.split("\0")) - {""} == self.checkpoints[-1][0].keys()

    async def restore(self):
        index = self.random.randrange(len(self.checkpoints))
        expected_files, rules = self.checkpoints[index]
        before = self.project.files
        included_files = self.list_included_files()
        await self.project.restore(index + 1)
        after = self.project.files
        for name, file in expected_files.items():
            # otherwise excluded files keep a directory at that path
            if not any(path.startswith(f"{name}/") for path in after):
                assert get_content_and_exec_bit(after.get(name)) == get_content_and_exec_bit(file), name
        for name in included_files.keys() - expected_files.keys():
            if not any(path.startswith(f"{name}/") for path in expected_files):
                assert (name in after) == self.is_ignored_by(rules, name), name
        assert after.keys() <= before.keys() | expected_files.keys()
        self.assert_excluded_files_unchanged(before, included_files, expected_files)
        if after != before:
            await self.undo(before)
            if self.random.random() < 0.7:
                await self.undo(after)

    async def undo(self, expected):
        await self.project.undo()
        assert self.project.files == expected


@pytest.mark.parametrize("seed", SEEDS)
async def test_random_operation_sequences_match_the_model(project, seed):
    machine = StateMachine(project, seed)
    project.write("c.log", "tracked, whatever the rules say")
    project.write("b/a", "tracked")
    project.git("add", "c.log", "b/a")
    project.write("a.txt", "stashed")
    project.git("stash", "-q", "--", "a.txt")
    git_state = read_user_git_state(project.root)
    edits = [
        machine.create_file,
        machine.edit_file,
        machine.delete_path,
        machine.rename_path,
        machine.change_mode,
        machine.create_symlink,
        machine.write_ignore_rules,
    ]
    await machine.create_checkpoint()
    for _ in range(16):
        for edit in machine.random.choices(edits, (5, 2, 1, 2, 1, 1, 2), k=machine.random.randrange(6)):
            edit()
        await machine.random.choice((machine.create_checkpoint, machine.restore))()
        assert read_user_git_state(project.root) == git_state
    assert sorted(os.listdir(project.pi.home)) == [".pi"], "symlinks point into the home directory"
    project.git("fsck", "--strict")
