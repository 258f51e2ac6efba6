"""When checkpoints are created, and when they are disabled."""

import asyncio
import os

import pytest

from pi import PiError, SessionOptions
from pi.testing import call
from pi.utils import FileLock
from tests.plugins.rewind.project import STORE_REF, Project, wrap_git
from tests.support.programs import run_git
from tests.support.waiting import wait_until_async


def call_write(path):
    return call("write", path=path, content="x")


async def test_checkpoint_precedes_the_prompt_and_follows_each_modifying_turn(project):
    await project.pi.run(
        "go", call("read", path="a.txt"), call_write("b") + call_write("c"), call("bash", command="true")
    )
    replies = project.get_entry_ids("assistant")
    records = project.read_records()
    assert [record["entryId"] for record in records] == [project.get_last_entry_id("user"), replies[1], replies[2]]
    assert [project.git("ls-tree", "--name-only", record["commit"]).split() for record in records[:2]] == [
        ["a.txt"],
        ["a.txt", "b", "c"],
    ]
    assert records[1]["commit"] == records[2]["commit"]
    assert project.git("rev-list", "--count", records[1]["commit"]) == "1"
    assert project.git("rev-list", "--count", STORE_REF) == "4", "two snapshots and two links"
    assert project.ui.statuses["rewind"] == "3 checkpoints"
    assert "rewind" not in project.pi.model.sent.replace(str(project.root), "")


async def test_summary_entries_record_the_current_state(project):
    project.pi.configure(compaction={"keepRecentTokens": 1})
    first_prompt_id = await project.run_shell("echo two > a.txt")
    await project.create_checkpoint()
    project.write("a.txt", "at the compaction")
    await project.pi.session.compact()
    project.write("a.txt", "at the move")
    project.ui.answer("Keep files")
    await project.pi.session.navigate(first_prompt_id, summary_instructions="")
    log = project.pi.session.log
    content_by_entry_type = {
        log.get_node(record["entryId"]).type: project.git("show", f"{record['commit']}:a.txt")
        for record in project.read_records()
    }
    assert content_by_entry_type["compaction"] == "at the compaction"
    assert content_by_entry_type["branch_summary"] == "at the move"


async def test_plugin_started_run_has_a_checkpoint_before_its_first_change(project):
    session = await project.pi.open()
    project.pi.model.reply(call_write("b"))
    session.get_context("other").send("Wake up.")
    await session.wait()
    assert await project.restore(1) == "Restored 1 file: 1 deleted."


async def test_slow_capture_blocks_only_the_first_modifying_tool(project, monkeypatch, tmp_path):
    blocking_script = (
        f'case "$*" in *ls-files*) touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.01; done; esac'
    )
    monkeypatch.setenv("PATH", wrap_git(tmp_path / "bin", blocking_script))
    project.ui.available = False

    async def reply_after_capture_starts(request):
        await wait_until_async((tmp_path / "begun").exists)
        return call_write("a.txt")

    run_task = asyncio.create_task(project.pi.run("go", call("read", path="a.txt"), reply_after_capture_starts))
    await wait_until_async(lambda: run_task.done() or project.ui.statuses.get("rewind") == "saving a checkpoint…")
    assert len(project.pi.model.requests) == 2
    assert project.read_records() == []
    assert project.read("a.txt") == "one\n"
    (tmp_path / "go").touch()
    await run_task
    assert [project.git("show", f"{record['commit']}:a.txt") for record in project.read_records()] == ["one", "x"]


async def test_read_only_non_interactive_run_cancels_its_checkpoint(project, monkeypatch, tmp_path):
    project.ui.available = False

    async def reply_after_capture_starts(request):
        await wait_until_async(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        return call("read", path="a.txt")

    with monkeypatch.context() as patch:
        blocking_script = f'case "$*" in *write-tree*) echo $$ > {tmp_path}/pid; exec sleep 50; esac'
        patch.setenv("PATH", wrap_git(tmp_path / "bin", blocking_script))
        await project.pi.run("look", reply_after_capture_starts)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    assert project.read_records() == []
    assert project.ui.notices == []
    await project.pi.run("work", call_write("a.txt"))
    assert [project.git("show", f"{record['commit']}:a.txt") for record in project.read_records()] == ["one", "x"]


async def test_concurrent_sessions_share_one_capture(project, monkeypatch, tmp_path):
    project.ui.available = False
    sessions = [await project.pi.open() for _ in range(6)]
    await asyncio.gather(*(session.prompt("/rewind prune") for session in sessions))
    monkeypatch.setenv("PATH", wrap_git(tmp_path / "bin", f'case "$*" in *batch-check*) echo >> {tmp_path}/n; esac'))
    project.ui.available = True
    project.write("a.txt", "before the prompts")
    with FileLock(project.root / ".git/pi-rewind/lock"):
        runs = asyncio.gather(*(session.prompt("look") for session in sessions))
        await wait_until_async(lambda: len(project.pi.model.requests) >= len(sessions))
        await asyncio.sleep(0.01)
    await runs
    await asyncio.gather(*(session.prompt("/rewind prune") for session in sessions))
    (commit,) = {project.read_records(session=session)[0]["commit"] for session in sessions}
    assert project.git("show", f"{commit}:a.txt") == "before the prompts"
    assert (tmp_path / "n").read_text() == "\n", "each capture reads the ref once"


async def test_plugin_does_not_subscribe_to_streaming_updates(project):
    await project.create_checkpoint()
    unobserved_session = await project.pi.session.host.open()
    assert not unobserved_session._components.events.has_update_listeners


async def test_child_session_creates_no_checkpoints(project):
    await project.create_checkpoint()
    child = await project.pi.session.get_context("other").child(SessionOptions(agent="worker"))
    project.pi.model.reply(call_write("b"))
    await child.prompt("work")
    assert project.has_path("b")
    assert project.read_records(session=child) == []


async def test_silent_checkpoints_hides_status_and_notices_but_not_warnings(project):
    project.pi.configure(rewind={"silentCheckpoints": True, "maxCheckpointMB": 0.01})
    project.git("init", "-q", "nested")
    await project.run_shell("head -c 20000 /dev/zero > big")
    assert project.ui.statuses == {}
    assert [notice.partition(".")[0] for notice in project.ui.notices] == ["No checkpoint was taken"]


async def test_enabled_false_disables_checkpoints(project):
    project.pi.configure(rewind={"enabled": False})
    await project.run_shell("echo two > a.txt")
    assert project.read_records() == []
    assert project.ui.notices == []
    assert project.has_path(".git/pi-rewind") is False
    with pytest.raises(PiError, match=r"rewind\.enabled"):
        await project.get_status()


@pytest.mark.parametrize("interactive", [True, False])
@pytest.mark.parametrize("cause", ["is not in a Git repository", "Git is not installed", "The repository is all of"])
async def test_unavailable_checkpoints_produce_one_notice(pi, monkeypatch, cause, interactive):
    project = Project(pi)
    pi.ui.available = interactive
    has_repository = "not in a" not in cause
    if has_repository:
        run_git(pi.project, "init", "-q")
        if "installed" in cause:
            monkeypatch.setenv("PATH", "/nowhere")
        else:
            monkeypatch.setenv("HOME", str(pi.project))
    await pi.run("go", call_write("a"), call_write("b"))
    await pi.session.navigate(project.get_last_entry_id("user"))
    (notice,) = pi.ui.notices
    assert notice.startswith("Checkpoints are off.")
    assert cause in notice
    assert project.has_path("b") is True
    assert project.has_path(".git") == has_repository
    assert project.has_path(".git/pi-rewind") is False


async def test_checkpoints_start_after_git_init_and_never_recreate_a_deleted_repository(pi):
    project = Project(pi)
    await project.run_shell("git init -q")
    await project.run_shell("echo x > b")
    assert await project.restore(1) == "Restored 1 file: 1 deleted."
    await project.run_shell("rm -rf .git")
    assert pi.ui.notices[-1].endswith(".git no longer exists.")
    assert not project.has_path(".git")


async def test_invalid_setting_error_names_the_key(project):
    project.pi.configure(rewind={"maxFileMB": "ten"})
    with pytest.raises(PiError, match=r"settings\.json: `rewind\.maxFileMB`"):
        await project.pi.start()


async def test_status_reports_counts_size_and_omitted_files(project):
    project.write("big", b"\0" * (10 * 2**20 + 1))
    await project.run_shell("head -c 1048576 /dev/urandom > noise")
    status = await project.get_status()
    for expected_text in ("2 in this session", "2 snapshots of all sessions, 1.0 MB", "big (larger than maxFileMB)"):
        assert expected_text in status
    with pytest.raises(PiError, match="Did you mean status"):
        await project.pi.run("/rewind stats")
