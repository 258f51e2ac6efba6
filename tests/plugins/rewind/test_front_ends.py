"""End-to-end tests with the default plugins: the `pi rewind` subcommand, RPC and the terminal."""

import json

import pytest

from pi.testing import call, say
from tests.plugins.rewind.project import read_stored_content
from tests.support.programs import commit_all, run_git
from tests.support.rpc import RpcClient
from tests.support.terminal import ESCAPE, Terminal, encode_ctrl_key


@pytest.fixture
def tracked_file(cli):
    """A committed file, which the agent changes for each of two prompts."""
    path = cli.write("a.txt", "one\n")
    commit_all(cli.project)
    edits = [(call("bash", command=f"echo {word} > a.txt"), say(f"Wrote {word}.")) for word in ("two", "three")]
    cli.server = cli.serve_model(*edits[0], *edits[1])
    return path


def test_subcommands_list_diff_restore_and_undo(cli, tracked_file):
    cli.write(".env", "TOKEN=hunter2hunter2")
    assert cli.expect_success("-p", "first\x1b[2J").stderr == ""
    rows = json.loads(cli.expect_success("rewind", "list", "--json").stdout)
    assert [(row["number"], row["kind"], row["expired"]) for row in rows] == [(1, "prompt", False), (2, "turn", False)]
    list_output = cli.expect_success("rewind", "list").stdout
    assert "before: first\\x1b[2J" in list_output
    assert "after: bash echo two > a.txt" in list_output
    assert "-two\n+one\n" in cli.expect_success("rewind", "diff", 1).stdout
    assert "Nothing was changed" in cli.expect_failure("rewind", "restore", 1)
    assert tracked_file.read_text() == "two\n"
    assert "Restored 1 file" in cli.expect_success("rewind", "restore", 1, input="y\n").stdout
    assert tracked_file.read_text() == "one\n"
    cli.expect_success("rewind", "undo", "--yes", "--session", cli.session_files[0])
    assert tracked_file.read_text() == "two\n"
    cli.expect_success("-c", "-p", "second")
    assert "changed: a.txt" in json.dumps(cli.server.requests[-1])
    assert len(cli.session_files) == 1
    assert "hunter2" not in read_stored_content(cli.project)


@pytest.mark.parametrize("directory", [".", ".pi/sessions"])
def test_session_log_in_the_work_tree_is_neither_stored_nor_restored(cli, tracked_file, directory):
    (cli.project / directory).mkdir(parents=True, exist_ok=True)  # a directory that pi creates would be ignored by Git
    rpc = RpcClient(cli, "--session-dir", directory)
    rpc.prompt("first hunter2")
    rpc.prompt("second")
    assert "hunter2" not in read_stored_content(cli.project)
    (session,) = (cli.project / directory).glob("*.jsonl")
    run_git(cli.project, "add", session)
    cli.write(f"{directory}/data.jsonl", "{}")
    before = session.read_bytes()
    rpc.send("navigate_tree", entryId=rpc.call("get_fork_messages")["messages"][0]["entryId"])
    rpc.select_option("Restore files")
    rpc.wait_for_record("response", command="navigate_tree")
    rpc.close()
    assert session.read_bytes().startswith(before)
    assert tracked_file.read_text() == "one\n"
    assert (cli.project / directory / "data.jsonl").exists() is False


def test_subcommand_errors_name_the_cause(cli, tracked_file):
    assert "has no session" in cli.expect_failure("rewind", "list")
    rpc = RpcClient(cli)
    rpc.prompt("first")
    assert "Another pi is writing" in cli.expect_failure("rewind", "restore", 1, "--yes")
    rpc.close()
    assert "no checkpoint 0: the session has 2" in cli.expect_failure("rewind", "restore", 0, "--yes")
    assert "no restore to undo" in cli.expect_failure("rewind", "undo", "--yes")
    run_git(cli.root, "init", "-q", "other")
    assert "belongs to" in cli.expect_failure(
        "rewind", "list", "--session", cli.session_files[0], cwd=cli.root / "other"
    )
    run_git(cli.project, "update-ref", "-d", "refs/pi-rewind/host-store")
    assert cli.expect_success("rewind", "list").stdout.count("expired") == 2
    assert "has expired" in cli.expect_failure("rewind", "restore", 1, "--yes")


# Each step: the choice (`None` is Escape), the selected prompt, the expected file content, and whether it navigates.
TREE_STEPS = [
    ("Cancel", "second", "three", False),
    (None, "second", "three", False),
    ("Restore files", "second", "two", True),
    ("Undo last restore", "first", "three", False),
    ("Keep files", "first", "three", True),
]
FORK_STEPS = [
    ("Cancel", "second", "three", False),
    (None, "second", "three", False),
    ("Files only", "first", "one", False),
    ("Undo last restore", "second", "three", False),
    ("Files and conversation", "second", "two", True),
    ("Undo last restore", "first", "three", False),
    ("Conversation only", "first", "three", True),
]
parametrize_navigation = pytest.mark.parametrize(
    ("command", "steps"), [("tree", TREE_STEPS), ("fork", FORK_STEPS)], ids=["tree", "fork"]
)


@parametrize_navigation
def test_each_choice_over_rpc(cli, tracked_file, command, steps):
    rpc = RpcClient(cli)
    rpc.prompt("first")
    rpc.prompt("second")
    entries = {message["text"]: message["entryId"] for message in rpc.call("get_fork_messages")["messages"]}
    for choice, prompt, content, navigates in steps:
        before = rpc.call("get_state")["sessionId"], rpc.call("get_messages")
        request = rpc.send({"tree": "navigate_tree", "fork": "fork"}[command], entryId=entries[prompt])
        if choice:
            rpc.select_option(choice)
        else:
            dialog = rpc.wait_for_record("extension_ui_request", method="select")
            assert "change a.txt" in dialog["title"]
            rpc.write({"type": "extension_ui_response", "id": dialog["id"], "cancelled": True})
        assert rpc.wait_for_record("response", id=request)["data"]["cancelled"] is not navigates
        assert tracked_file.read_text() == f"{content}\n"
        assert (rpc.call("get_messages") != before[1]) is navigates
        assert (rpc.call("get_state")["sessionId"] != before[0]) is (navigates and command == "fork")
    assert rpc.close() == 0


@parametrize_navigation
def test_each_choice_in_a_terminal(cli, tracked_file, command, steps):
    terminal = Terminal(cli, rows=50)
    for prompt, word in (("first", "two"), ("second", "three")):
        terminal.submit(prompt)
        terminal.expect(f"Wrote {word}.")
        terminal.expect_absent("Working")
    terminal.expect("4 checkpoints")
    navigation_message = {"tree": b"Moved.", "fork": b"Forked:"}[command]
    for choice, prompt, content, navigates in steps:
        restores = tracked_file.read_text() != f"{content}\n"
        output_offset = len(terminal.raw_output)
        terminal.submit(f"{encode_ctrl_key('u')}/{command}")
        terminal.select_option(f"you: {prompt}" if command == "tree" else prompt)
        if command == "tree":
            terminal.select_option("No summary")
        terminal.wait_until(lambda: "change a.txt" in terminal.visible_text and "Cancel" in terminal.visible_text)
        if choice:
            terminal.select_option(choice)
        else:
            terminal.drain_output(0.8)
            terminal.send(ESCAPE)
        terminal.expect_absent("Restore the files too?")
        expected_outputs = []
        if restores:
            expected_outputs.append(b"Restored 1 file")
        if navigates:
            expected_outputs.append(navigation_message)
        for expected_output in expected_outputs:
            terminal.wait_until(
                lambda expected_output=expected_output, output_offset=output_offset: (
                    expected_output in terminal.raw_output[output_offset:]
                )
            )
        assert tracked_file.read_text() == f"{content}\n"
        assert (navigation_message in terminal.raw_output[output_offset:]) == navigates
    assert "Denied" not in terminal.text


def test_recovery_is_offered_when_a_terminal_starts(cli, tracked_file):
    cli.expect_success("-p", "first")
    before, after = (row["commit"] for row in json.loads(cli.expect_success("rewind", "list", "--json").stdout))
    cli.write(".git/pi-rewind/journal.json", {"v": 1, "undo": after, "target": before})
    terminal = Terminal(cli, ready_text="A restore was interrupted")
    terminal.select_option("Finish")
    terminal.expect("Restored 1 file")
    assert tracked_file.read_text() == "one\n"
