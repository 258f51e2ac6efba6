"""A command that changes a plugin set exits with 0 if and only if the change is in effect."""

import shutil
import sys

import pytest

from pi.config.manifest import Manifest
from tests.support.packages import make_wheel

# Fails the Nth write of pi's own process with ENOSPC. A persistent fault also fails every later write.
FAULT_INJECTOR = """
import errno, os, sys, pi.cli

root, fault_index, mode = sys.argv.pop(1), int(sys.argv.pop(1)), sys.argv.pop(1)
write_count = 0

def inject_fault(event, arguments):
    global write_count
    is_write = event in ("os.rename", "os.mkdir") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    is_journal_deletion = event == "os.remove" and str(arguments[0]).endswith("plugins.pending")
    if event == "os.mkdir" and os.path.isdir(arguments[0]):
        return
    if (is_write or is_journal_deletion) and str(arguments[0]).startswith(root):
        if "/store/tmp-" in str(arguments[0]) and event != "os.rename" and not str(arguments[0]).endswith(".json"):
            return  # The resolver's temporary files; the file size limit test covers them.
        write_count += 1
        if write_count == fault_index or (write_count > fault_index and mode == "persistent" and is_write):
            os.write(2, b"[fault injected]")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arguments[0]))

sys.addaudithook(inject_fault)
pi.cli.main()
"""
COMMANDS = {
    "install": ("install", "rtk"),
    "install-project": ("install", "-l", "rtk"),
    "remove": ("remove", "lsp"),
    "enable": ("enable", "local"),
    "disable": ("disable", "lsp"),
    "update": ("update",),
    "sync": ("sync",),
}


class Scenario:
    """A user's set and a project's set, with a command that changes at least one of them."""

    def __init__(self, cli, command_name):
        self.cli = cli
        self.arguments = COMMANDS[command_name]
        self.directories = (cli.agent_dir, cli.project / ".pi")
        cli.write(cli.agent_dir / "plugins.toml", "[plugins]\nlsp = true\nlocal = false\n")
        cli.write(".pi/plugins.toml", "[plugins]\ncodex = true\n")
        if command_name == "sync":
            cli.configure(packages=["npm:pi-goal-x"])  # The project has no lock yet, so both sets change.
        elif command_name == "update":
            cli.expect_success("install", make_wheel(cli.root, "tidy"))
            make_wheel(cli.root, "tidy", prelude="# a new revision")
        cli.expect_success("trust")
        for index, directory in enumerate(self.directories):
            shutil.copytree(directory, cli.root / f"backup-{index}")
        self.old_state = self.read_state()
        cli.expect_success(*self.arguments)
        self.new_state = self.read_state()
        assert self.new_state != self.old_state

    def restore_backup(self):
        for index, directory in enumerate(self.directories):
            shutil.rmtree(directory)
            shutil.copytree(self.cli.root / f"backup-{index}", directory)

    def read_state(self):
        manifests = [Manifest.read("user", directory) for directory in self.directories]
        return [(manifest.text, manifest.lock_text) for manifest in manifests]

    def run_with_prefix(self, *prefix):
        """Run the command from the old state, with `prefix` as the program. Assert the exit code matches the state."""
        self.restore_backup()
        original_command = self.cli.command
        self.cli.command = list(prefix)
        result = self.cli.run(*self.arguments)
        self.cli.command = original_command
        assert result.exit_code in (0, 1), result
        assert self.read_state() == (self.new_state if result.exit_code == 0 else self.old_state), result
        return result

    def find_journals(self):
        return [path for directory in self.directories for path in directory.glob("plugins.pending")]


@pytest.fixture(params=COMMANDS)
def scenario(request, cli, index):
    return Scenario(cli, request.param)


@pytest.mark.parametrize(
    ("command_name", "mode"),
    # A transient fault lets the rollback succeed. `sync` is the command that rolls back two sets.
    [*((name, "persistent") for name in COMMANDS), ("install", "transient"), ("sync", "transient")],
)
def test_exit_code_matches_state_at_every_failing_write(cli, index, command_name, mode):
    scenario = Scenario(cli, command_name)
    failure_count = 0
    for fault_index in range(1, 100):
        injector = (sys.executable, "-B", "-c", FAULT_INJECTOR, str(cli.root), str(fault_index), mode)
        result = scenario.run_with_prefix(*injector)
        if "[fault injected]" not in result.stderr:
            break
        if result.exit_code == 1:
            failure_count += 1
            assert "No space left on device" in result.stderr
            assert not scenario.find_journals()
        elif scenario.find_journals():
            assert "The change is in effect" in result.stderr
            cli.expect_success("sync")
            assert not scenario.find_journals()
    else:
        pytest.fail("The command made 100 or more writes.")
    assert failure_count >= 5


def test_exit_code_matches_state_under_file_size_limit(cli, scenario):
    for kilobytes in (0, 1):
        script = f'ulimit -f {kilobytes}; PYTHONDONTWRITEBYTECODE=1 exec "$@"'
        scenario.run_with_prefix("bash", "-c", script, "-", *cli.command)


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/full is specific to Linux")
def test_unwritable_output_does_not_fail_the_command(cli, scenario):
    result = scenario.run_with_prefix("sh", "-c", 'exec "$@" >/dev/full 2>&1', "-", *cli.command)
    assert result.exit_code == 0
