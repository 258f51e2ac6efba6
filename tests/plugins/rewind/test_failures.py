"""Crashes, corruption and a full disk lose no data and never abort a turn."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys

import pytest

from pi import PiError
from pi.testing import call
from tests.plugins.rewind.project import STORE_REF, wrap_git
from tests.support.programs import ROOT

RESTRUCTURE_COMMAND = (
    "echo two > a.txt; rm -r docs; ln -s a.txt docs; echo x > made; echo precious > notes; echo notes > .gitignore"
)


@contextlib.contextmanager
def start_crashing_process(project, operation):
    """Yield a function that runs `operation` in a new process and returns whether it was killed at the given step."""
    command = [sys.executable, "-m", "tests.plugins.rewind.crashing_session", operation, project.pi.session.path]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def run_until_step(step):
            print(step, file=process.stdin, flush=True)
            exit_code = int(process.stdout.readline())
            assert exit_code in (0, -signal.SIGKILL)
            return exit_code != 0

        yield run_until_step


async def restructure_tree(project):
    project.write("docs/guide", "guide\n" * 20_000)
    project.write("notes", "draft")
    before = project.files
    await project.run_shell(RESTRUCTURE_COMMAND)
    return before, project.files


async def interrupt_restore(project, monkeypatch):
    """Start a restore that fails at its last file, and return the files before and after the agent's edits."""
    states = await restructure_tree(project)
    rename = os.replace

    def replace_or_fail(source, target):
        if os.path.basename(target) == "notes":
            raise OSError(28, "No space left on device", str(target))
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_or_fail)
        with pytest.raises(PiError, match=r"stopped part-way.*No space left"):
            await project.restore()
    assert project.files not in states
    return states


async def test_capture_survives_sigkill_at_every_step(project):
    initial_files = project.files
    await project.create_checkpoint()
    with start_crashing_process(project, "capture") as run_until_step:
        for step in itertools.count(1):
            await project.pi.close()
            project.write("a.txt", f"before the kill at {step}")
            killed = run_until_step(step)
            project.write("new", f"after the kill at {step}")
            await project.pi.restart()
            await project.create_checkpoint()
            commit = project.read_records()[-1]["commit"]
            assert project.git("show", f"{commit}:a.txt", f"{commit}:new") == project.read("a.txt") + project.read(
                "new"
            )
            if not killed:
                break
    assert step > 15
    assert project.ui.notices == []
    assert {record["commit"] for record in project.read_records()} <= set(project.git("rev-list", STORE_REF).split())
    project.git("fsck", "--strict")
    await project.restore(1)
    assert project.files == initial_files


async def test_restore_is_recoverable_after_sigkill_at_every_step(project):
    before, after = await restructure_tree(project)
    partial_restore_count = 0
    with start_crashing_process(project, "restore") as run_until_step:
        for step, choice in enumerate(itertools.cycle(("Finish", "Roll back")), 1):
            await project.pi.close()
            if not run_until_step(step):
                break
            remaining_files = {
                path: file for path, file in project.files.items() if not path.endswith(".pi-rewind-staged")
            }
            assert all(file in (before.get(path), after.get(path)) for path, file in remaining_files.items()), (
                "a partially written file"
            )
            partial_restore_count += remaining_files not in (before, after)
            if remaining_files == after and not project.has_path(".git/pi-rewind/journal.json"):
                continue
            project.git("prune", "--expire=now")
            project.ui.answer(choice)
            await project.pi.restart()
            await project.wait_for_checkpoints()
            was_recovery_offered = not project.ui.answers
            project.ui.answers.clear()
            assert was_recovery_offered or remaining_files == before
            if choice == "Finish" or not was_recovery_offered:
                assert project.files == before
                await project.undo()
            assert project.files == after
    assert partial_restore_count >= 5
    assert project.files == before


@pytest.mark.parametrize("choice", ["Finish", "Roll back"])
async def test_recovery_preserves_edits_made_after_the_interruption(project, monkeypatch, choice):
    before, after = await interrupt_restore(project, monkeypatch)
    project.write("a.txt", "edited since")
    project.write("fresh", "made since")
    edited_files = {path: project.files[path] for path in ("a.txt", "fresh")}
    project.ui.answer(choice)
    await project.pi.run("/rewind")
    assert project.files == (before if choice == "Finish" else after) | edited_files


async def test_interrupted_session_can_undo_a_restore_finished_by_another_session(project, monkeypatch):
    before, after = await interrupt_restore(project, monkeypatch)
    first_session_path = project.pi.session.path
    await project.pi.close()
    project.ui.answer("Finish")
    await project.pi.open()
    await project.wait_for_checkpoints()
    assert project.files == before
    await project.pi.open(first_session_path)
    await project.undo()
    assert project.files == after


async def test_new_restore_first_rolls_back_an_interrupted_restore(project, monkeypatch):
    before, after = await interrupt_restore(project, monkeypatch)
    project.ui.answer("Decide later", "Restore files")
    await project.pi.session.navigate(project.get_last_entry_id("user"))
    assert project.files == before
    await project.undo()
    assert project.files == after


async def test_non_interactive_session_only_warns_about_an_interrupted_restore(project, monkeypatch):
    _, after = await interrupt_restore(project, monkeypatch)
    mixed_files = project.files
    project.ui.available = False
    await project.pi.restart()
    await project.run_shell("true")
    assert "A restore was interrupted" in project.ui.notices[-1]
    assert project.files == mixed_files
    await project.undo()
    assert project.files == after


async def test_checkpoints_and_undo_survive_gc(project):
    before, after = await restructure_tree(project)
    for operation, expected in ((project.restore, before), (project.undo, after), (project.undo, before)):
        project.git("reflog", "expire", "--expire=now", "--all")
        project.git("gc", "-q", "--prune=now")
        await operation()
        assert project.files == expected


@pytest.mark.parametrize(("name", "content"), [("index", "junk" * 9), ("index", ""), ("HEAD", ""), ("config", "[x")])
async def test_corrupt_private_directory_is_rebuilt(project, name, content):
    await project.create_checkpoint()
    project.write(f".git/pi-rewind/{name}", content)
    project.write(".git/pi-rewind/index.lock", "")
    await project.run_shell("echo two > a.txt")
    assert project.ui.notices == []
    await project.restore(2)
    assert project.read("a.txt") == "one\n"


async def test_failed_capture_warns_once_without_recording_or_aborting(project, monkeypatch, tmp_path):
    await project.create_checkpoint()
    with monkeypatch.context() as patch:
        patch.setenv(
            "PATH", wrap_git(tmp_path / "bin", 'case "$*" in *write-tree*) echo "disk full $$" >&2; exit 1; esac')
        )
        project.write("a.txt", "unseen")
        prompt = await project.run_shell("echo two > a.txt")
    assert len(project.read_records()) == 1
    assert project.read("a.txt") == "two\n"
    (warning,) = project.ui.notices
    assert warning.startswith("No checkpoint was taken. git write-tree failed: disk full")
    for entry in (project.get_last_entry_id("assistant"), prompt):  # neither may fall back to the older checkpoint
        await project.pi.session.navigate(entry)
    assert project.ui.dialogs == []
    await project.create_checkpoint()
    assert project.git("show", f"{project.read_records()[-1]['commit']}:a.txt") == "two"


async def test_restore_changes_no_file_if_the_undo_snapshot_fails(project):
    project.pi.configure(rewind={"maxCheckpointMB": 0.01})
    project.write("notes", "draft")
    await project.run_shell("head -c 20000 /dev/zero > notes; echo notes > .gitignore; echo two > a.txt")
    after = project.files
    with pytest.raises(PiError, match="new data is over the limit"):
        await project.restore()
    assert project.files == after


async def test_only_new_data_counts_against_the_limit(project):
    project.pi.configure(rewind={"maxCheckpointMB": 0.01})
    project.write("tracked", "x" * 50_000)
    project.git("add", "tracked")
    await project.pi.run("go", call("write", path="new", content="y" * 50_000))
    assert len(project.read_records()) == 1
    (warning,) = project.ui.notices
    assert "over the limit" in warning


async def test_ref_is_updated_by_compare_and_swap(project, monkeypatch, tmp_path):
    await project.create_checkpoint()
    concurrent_commit = project.git("commit-tree", "HEAD^{tree}", "-p", STORE_REF, "-p", "HEAD", "-m", "Another writer")
    update_command = f'"$real" update-ref {STORE_REF} {concurrent_commit}'
    race_script = f'case "$*" in *update-ref*) mkdir {tmp_path}/once 2>/dev/null && {update_command}; esac'
    monkeypatch.setenv("PATH", wrap_git(tmp_path / "bin", race_script))
    await project.run_shell("echo two > a.txt")
    assert project.git("rev-parse", f"{STORE_REF}^1", f"{STORE_REF}^2").split() == [
        concurrent_commit,
        project.read_records()[-1]["commit"],
    ]


async def test_checkpoints_continue_after_the_ref_and_its_objects_are_deleted(project):
    await project.run_shell("echo x > new")
    project.git("update-ref", "-d", STORE_REF)
    project.git("gc", "-q", "--prune=now")
    await project.run_shell("echo y > new")
    assert "1 expired" in await project.get_status()
    await project.restore(3)
    assert project.read("new") == "x\n"
