"""Expiry and pinning of snapshots."""

import json
import time

import pytest

from pi import PiError
from pi.testing import call
from tests.plugins.rewind.project import STORE_REF, wrap_git


async def run_edits(project, *contents):
    await project.pi.run("go", *(call("bash", command=f"printf {content} > a.txt") for content in contents))


def read_reachable_contents(project):
    """Return the content of `a.txt` in each snapshot that is reachable from the store's ref."""
    return {
        project.git("show", f"{commit}:a.txt")
        for commit in project.git("rev-list", "--max-parents=0", STORE_REF).split()
    }


async def test_nothing_expires_by_default(project):
    await run_edits(project, "1", "2")
    await project.pi.run("/rewind prune")
    await project.pi.close()
    assert read_reachable_contents(project) == {"one", "1", "2"}


async def test_pruning_keeps_checkpoints_of_other_sessions_within_the_limits(project):
    project.pi.configure(rewind={"retention": {"maxSnapshots": 2}})
    project.git("config", "core.logAllRefUpdates", "always")
    await run_edits(project, "a1", "a2", "a3")
    first_session = project.pi.session
    oldest_commit = project.read_records()[0]["commit"]
    await project.pi.open()
    await run_edits(project, "b1", "b2")
    await project.pi.run("/rewind prune")
    assert project.ui.notices[-1].startswith("2 snapshots expired")
    assert read_reachable_contents(project) == {"a2", "a3", "b1", "b2"}, (
        "each session's current one, and the two newest others"
    )
    project.git("gc", "-q", "--prune=now")
    assert oldest_commit not in project.git("cat-file", "--batch-all-objects", "--batch-check")
    project.ui.answer("3. ", True)
    await first_session.prompt("/rewind")
    assert project.read("a.txt") == "a2"


async def test_expired_checkpoint_is_not_offered(project):
    project.pi.configure(rewind={"retention": {"maxSnapshots": 0}})
    await run_edits(project, "1", "2")
    await project.pi.restart()
    assert "3 in this session, 2 expired" in await project.get_status()
    await project.pi.session.navigate(project.get_last_entry_id("user"))
    assert project.ui.dialogs == []
    assert project.read("a.txt") == "2"


async def test_max_age_keeps_undo_labeled_and_last_work_tree_snapshots(project, monkeypatch, tmp_path):
    project.pi.configure(rewind={"retention": {"maxAgeDays": 1, "pinLabeledEntries": True}})
    linked_root = tmp_path / "linked"
    project.git("worktree", "add", "-q", linked_root)
    (linked_root / "a.txt").write_text("linked")
    await project.pi.open(cwd=linked_root)
    await project.wait_for_checkpoints()
    await project.pi.open()
    await run_edits(project, "labelled", "old", "current", "undo")
    await project.restore(4)
    project.pi.session.set_label(project.get_entry_ids("assistant")[0], "good")
    await project.pi.run("/rewind prune")
    assert len(read_reachable_contents(project)) == 6
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + 2 * 86_400)
    await project.pi.close()
    assert read_reachable_contents(project) == {"linked", "labelled", "current", "undo"}


async def test_pruning_runs_at_the_snapshot_interval(project, monkeypatch):
    monkeypatch.setattr("pi_rewind.session_controller.PRUNE_INTERVAL", 7)
    project.pi.configure(rewind={"retention": {"maxSnapshots": 3}})
    await run_edits(project, *map(str, range(1, 9)))
    assert read_reachable_contents(project) == {"3", "4", "5", "6", "7", "8"}


async def test_pi_rewind_hooks_ref_and_entries_are_unchanged(project):
    project.pi.configure(rewind={"retention": {"maxSnapshots": 0}})
    foreign_commit = project.git("commit-tree", "HEAD^{tree}", "-m", "pi rewind snapshot")
    project.git("update-ref", "refs/pi-rewind/store", foreign_commit)
    await run_edits(project, "1")
    data = {"v": 2, "snapshots": [foreign_commit], "bindings": [[project.get_last_entry_id("user"), 0]]}
    await project.pi.session.get_context("other").remember("rewind-turn", data)
    before = project.pi.session.path.read_bytes()
    await run_edits(project, "2")
    await project.pi.close()
    project.git("gc", "-q", "--prune=now")
    assert read_reachable_contents(project) == {"2"}
    assert project.git("rev-parse", "refs/pi-rewind/store^{commit}") == foreign_commit
    assert project.pi.session.path.read_bytes().startswith(before)


@pytest.mark.parametrize("content", ["{", json.dumps({"v": 2})])
async def test_unreadable_usage_file_aborts_pruning(project, content):
    project.pi.configure(rewind={"retention": {"maxSnapshots": 0}})
    await run_edits(project, "1")
    project.write(".git/pi-rewind/sessions/other.json", content)
    with pytest.raises(PiError, match=r"other\.json"):
        await project.pi.run("/rewind prune")
    assert read_reachable_contents(project) == {"one", "1"}


async def test_pruning_fails_if_the_ref_changes_concurrently(project, monkeypatch, tmp_path):
    project.pi.configure(rewind={"retention": {"maxSnapshots": 0}})
    await run_edits(project, "1")
    foreign_commit = project.git("commit-tree", "HEAD^{tree}", "-p", STORE_REF, "-m", "Another writer")
    race_script = f'case "$*" in *update-ref*) "$real" update-ref {STORE_REF} {foreign_commit}; esac'
    with monkeypatch.context() as patch:
        patch.setenv("PATH", wrap_git(tmp_path / "bin", race_script))
        with pytest.raises(PiError, match="update-ref"):
            await project.pi.run("/rewind prune")
    assert project.git("rev-parse", STORE_REF) == foreign_commit
