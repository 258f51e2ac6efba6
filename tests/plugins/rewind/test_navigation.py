"""Restoring files with and without conversation navigation."""

import pytest
from pi_worktree import WriterLock

from pi import NavigationRefused, PiError
from pi.testing import call, fail, say


async def run_two_edits(project):
    return [await project.run_shell(f"echo {word} > a.txt") for word in ("two", "three")]


def spy_on_options(project):
    recorded_options = []
    select = project.ui.select

    async def record_select(title, options):
        recorded_options.append(list(options))
        return await select(title, options)

    project.ui.select = record_select
    return recorded_options


async def test_each_entry_kind_maps_to_its_checkpoint(project):
    first_prompt_id, second_prompt_id = await run_two_edits(project)
    tool_turn_id, final_reply_id, *_ = project.get_entry_ids("assistant")
    tool_result_id = project.get_entry_ids("toolResult")[0]
    last_reply_id = project.get_last_entry_id("assistant")
    for entry, content in [
        (first_prompt_id, "one"),
        (tool_turn_id, "two"),
        (last_reply_id, "three"),
        (tool_result_id, "two"),
        (first_prompt_id, "one"),
    ]:
        project.ui.answer("Restore files")
        await project.pi.session.navigate(entry)
        assert project.read("a.txt") == f"{content}\n"
    for entry in (final_reply_id, second_prompt_id):
        project.write("a.txt", "else")
        project.ui.answer("Restore files")
        await project.pi.session.navigate(entry)
        assert project.read("a.txt") == "two\n"
    await project.create_checkpoint()
    assert "restored files" not in project.pi.model.sent, "the conversation was navigated too"


async def test_undo_is_offered_only_after_a_restore_and_cancels_navigation(project):
    first_prompt_id, second_prompt_id = await run_two_edits(project)
    options = spy_on_options(project)
    session = project.pi.session
    project.ui.answer("Restore files", "Undo")
    await session.navigate(second_prompt_id)
    messages = session.messages
    with pytest.raises(NavigationRefused):
        await session.navigate(first_prompt_id)
    assert options == [
        ["Keep files", "Restore files", "Cancel"],
        ["Keep files", "Restore files", "Undo last restore", "Cancel"],
    ]
    assert project.ui.dialogs[-1].endswith("With undo: 1 file (1 to change).")
    assert project.read("a.txt") == "three\n"
    assert session.messages == messages


async def test_no_dialog_if_files_match_or_ui_is_unavailable(project):
    first_prompt_id = await project.run_shell("echo two > a.txt")
    await project.pi.session.navigate(project.get_entry_ids("assistant")[0])
    await project.pi.session.fork()
    project.ui.available = False
    await project.pi.session.navigate(first_prompt_id)
    assert project.ui.dialogs == []
    assert project.read("a.txt") == "two\n"


async def test_preview_flags_external_changes(project):
    project.write("old", "x")
    await project.run_shell("echo two > a.txt; rm old")
    project.write("between", "x")
    await project.run_shell("echo x > ours")
    project.write("after", "x")
    await project.restore(1)
    assert project.ui.dialogs[-1].splitlines() == [
        "Restore the files?",
        "5 files (1 to add, 1 to change, 3 to delete); 2 changed outside this session:",
        "  delete after  (changed outside this session)",
        "  delete between  (changed outside this session)",
        "  change a.txt",
        "  add    old",
        "  delete ours",
    ]
    assert project.ui.notices[-1] == "Restored 5 files: 1 added, 1 changed, 3 deleted."


async def test_restore_overwrites_edits_of_another_session(project):
    await project.create_checkpoint()
    session_path = project.pi.session.path
    await project.pi.close()
    await project.pi.open()
    await project.run_shell("echo theirs > a.txt")
    await project.pi.open(session_path)
    await project.restore()
    assert "change a.txt  (changed outside this session)" in project.ui.dialogs[-1]
    await project.undo()
    assert "outside" not in project.ui.dialogs[-1]
    assert project.read("a.txt") == "theirs\n"


@pytest.mark.parametrize("restart", [False, True])
async def test_model_is_notified_once_after_a_restore_without_navigation(project, restart):
    await project.run_shell("echo two > a.txt")
    await project.restore()
    request_count = len(project.pi.model.requests)
    if restart:
        await project.pi.restart()
    await project.create_checkpoint()
    await project.create_checkpoint()
    assert len(project.pi.model.requests) == request_count + 2
    assert project.pi.model.sent.count("changed: a.txt") == 1


async def test_model_is_notified_if_navigation_fails_after_the_restore(project):
    first_prompt_id, _ = await run_two_edits(project)
    project.ui.answer("Restore files")
    project.pi.model.reply(fail(401))
    with pytest.raises(PiError):
        await project.pi.session.navigate(first_prompt_id, summary_instructions="")
    await project.create_checkpoint()
    assert "changed: a.txt" in project.pi.model.sent


@pytest.mark.parametrize("save", [True, False])
async def test_fork_inherits_undo_and_parent_checkpoints(project, save):
    host = await project.pi.start()
    await project.pi.open(host.create_log(save=save))
    await run_two_edits(project)
    parent = project.pi.session
    project.ui.answer("Files and conversation")
    child, _ = await parent.fork(project.get_entry_ids("assistant")[0])
    assert project.read_records("op", child)[-1]["undo"] == project.read_records("op")[-1]["undo"]
    await parent.close()
    project.ui.answer(True, "2. ", True)
    await child.prompt("/rewind undo")
    assert project.read("a.txt") == "three\n"
    if save:
        await project.pi.close()
        child = await project.pi.open(child.path)
    await child.prompt("/rewind")
    assert project.read("a.txt") == "two\n"


async def test_restore_is_refused_during_a_turn(project):
    await project.run_shell("echo two > a.txt")
    project.pi.model.reply(say("Thinking", ending="hang"))
    await project.pi.session.submit("go")
    await project.pi.model.hang_event.wait()
    for line in ("/rewind", "/rewind undo"):
        with pytest.raises(PiError, match="agent is working"):
            await project.pi.session.submit(line)


async def test_held_writer_lock_blocks_restore_and_navigation(project):
    prompt = await project.run_shell("echo two > a.txt")
    leaf_id = project.pi.session.log.leaf_id
    with WriterLock(project.pi.agent_dir, project.root).acquire("worker-1"):
        project.ui.answer("Restore files")
        with pytest.raises(NavigationRefused, match="worker-1"):
            await project.pi.session.navigate(prompt)
    assert project.read("a.txt") == "two\n"
    assert project.pi.session.log.leaf_id == leaf_id


async def test_declining_changes_nothing(project):
    await project.pi.run("go", call("write", path="b", content="x"))
    project.ui.answer(None, "1. ", False)
    await project.pi.run("/rewind")
    await project.pi.run("/rewind")
    assert project.has_path("b")
    with pytest.raises(PiError, match="no restore to undo"):
        await project.undo()
