"""Session files: compatibility, recovery from corruption, locking and navigation."""

import json
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi import PiError
from pi.events import MessageEnd
from pi.testing import call, say
from tests.support.harness import run_in_harness
from tests.support.programs import DATA_DIRECTORY, require_tool

SAMPLE_SESSION_PATH = DATA_DIRECTORY / "sessions" / "tree-v3.jsonl"


def get_user_texts(session):
    return [message.text for message in session.messages if message.role == "user"]


@pytest.mark.parametrize(
    "transform_bytes",
    [
        bytes,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n")[:-2],
    ],
)
async def test_typescript_session_resumes_with_the_expected_context(pi, transform_bytes):
    expected = json.loads(SAMPLE_SESSION_PATH.with_suffix(".expect.json").read_text())
    models = [{"id": "alpha"}, {"id": "beta", "reasoning": True}]
    pi.write(pi.agent_dir / "models.json", json.dumps({"providers": {"mock": {"api": "scripted", "models": models}}}))
    session = await pi.open(pi.write("s.jsonl", transform_bytes(SAMPLE_SESSION_PATH.read_bytes())))
    assert [message.role for message in session.messages] == expected["roles"]
    assert session.log.leaf_id == expected["leafId"]
    assert session.model.ref == expected["model"]
    assert session.thinking == expected["thinkingLevel"]
    assert session.log.name == expected["sessionName"]
    await pi.run()
    assert [text for text in expected["must_contain"] if text not in pi.model.sent] == []
    assert [text for text in expected["must_not_contain"] if text in pi.model.sent] == []
    assert pi.ui.notices == []


def test_python_and_typescript_pi_append_to_the_same_session(cli):
    python_command = cli.command
    typescript_command = [require_tool("typescript-pi"), "--offline"]
    server = cli.serve_model(
        say("Looking.", thinking="hmm") + call("bash", command="echo from-the-tool"), say("first answer")
    )
    cli.expect_success("-p", "first question\u2028here")
    cli.command = typescript_command
    assert cli.expect_success("-c", "-p", "second question").stdout == "done\n"
    messages_json = json.dumps(server.requests[-1]["messages"], ensure_ascii=False)
    for text in ("first question\u2028here", "from-the-tool", "first answer"):
        assert text in messages_json
    cli.command = python_command
    cli.expect_success("-c", "-p", "third question")
    assert "second question" in json.dumps(server.requests[-1])
    assert len(cli.session_files) == 1


async def test_version_1_is_migrated(pi):
    def build_user_entry(text):
        return {"type": "message", "message": {"role": "user", "content": text}}

    hook_entry = {"type": "message", "message": {"role": "hookMessage", "customType": "x", "content": "note"}}
    compaction = {"type": "compaction", "summary": "gist", "firstKeptEntryIndex": 2, "tokensBefore": 1}
    lines = [
        {"type": "session", "id": "old"},
        build_user_entry("dropped"),
        build_user_entry("kept"),
        compaction,
        hook_entry,
    ]
    await pi.open(pi.write("s.jsonl", "".join(json.dumps(line) + "\n" for line in lines)))
    for session in (pi.session, await pi.restart()):
        assert [message.role for message in session.messages] == ["compactionSummary", "user", "custom"]


@pytest.mark.parametrize("corrupt_line", [lambda line: line[:40] + b"\n", lambda line: b"\0\xff\n", lambda line: b""])
async def test_corrupt_line_is_skipped_and_reported(pi, corrupt_line):
    for text in ("one", "two", "three"):
        await pi.run(text)
    await pi.close()
    lines = pi.session.path.read_bytes().splitlines(keepends=True)
    pi.session.path.write_bytes(b"".join(corrupt_line(line) if b'"two"' in line else line for line in lines))
    assert get_user_texts(await pi.restart()) == ["one", "three"]
    assert "The rest is loaded" in pi.ui.notices[0]


async def test_file_truncated_at_any_offset_resumes(pi):
    await pi.run("one", call("bash", command="echo hi"))
    await pi.close()
    path = pi.session.path
    data = path.read_bytes()
    for size in range(data.index(b"\n") + 1, len(data), 211):
        path.write_bytes(data[:size])
        await pi.restart()
        await pi.run("after")
        assert get_user_texts(await pi.restart())[-1] == "after"
        await pi.close()


def test_full_disk_is_reported_and_saved_entries_resume(cli):
    server = cli.serve_model(say("short"), say("long " * 5000))
    cli.expect_success("-ne", "-p", "one")
    with cli.limit_file_size(12):
        result = cli.run("-ne", "-c", "-p", "two")
    assert result.exit_code == 1
    assert result.stdout.startswith("long")
    assert "were not saved" in result.stderr
    assert "could not read" not in cli.expect_success("-ne", "-c", "-p", "three").stderr
    assert [message["content"] for message in server.requests[-1]["messages"][1:]] == ["one", "short", "two", "three"]


async def test_session_file_is_created_lazily_private_and_locked(pi):
    session = await pi.open()
    assert not session.path.exists()
    await pi.run()
    assert stat.S_IMODE(session.path.stat().st_mode) == 0o600
    assert stat.S_IMODE(session.path.parent.stat().st_mode) == 0o700
    with pytest.raises(PiError, match="Another pi is writing"):
        await pi.open(session.path)


async def test_non_session_file_is_rejected_and_unmodified(pi):
    path = pi.write("notes.jsonl", "my notes\n")
    with pytest.raises(PiError, match="not a session file"):
        await pi.open(path)
    assert path.read_text() == "my notes\n"


async def test_navigation_can_summarize_the_previous_branch(pi):
    await pi.run("one")
    await pi.run("two")
    pi.model.reply("what was tried")
    navigation = await pi.session.navigate(pi.seen(MessageEnd)[-2].entry_id, summary_instructions="")
    await pi.run("other")
    assert navigation.prompt.text == "two"
    assert "what was tried" in pi.model.sent
    assert get_user_texts(pi.session) == ["one", "other"]


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["prompt", "prompt", "navigate", "fork", "restart"]), st.integers(0, 99)), max_size=14
    )
)
def test_context_is_always_the_path_to_the_leaf(steps):
    async def run_scenario(pi):
        await pi.run("start")
        branch = ["start"]
        branches = {pi.session.log.leaf_id: branch}
        for step_index, (step, target_index) in enumerate(steps):
            target = list(branches)[target_index % len(branches)]
            if step == "prompt":
                text = f"line\u2028{step_index}"
                await pi.run(text)
                branch = [*branch, text]
                branches[pi.session.log.leaf_id] = branch
            elif step == "navigate":
                await pi.session.navigate(target)
                branch = branches[target]
            elif step == "fork":
                assert get_user_texts((await pi.session.fork(target))[0]) == branches[target]
            else:
                await pi.restart()
            assert get_user_texts(pi.session) == branch

    run_in_harness(run_scenario)
