import json
import shutil

import pytest

from pi import hookimpl
from pi.testing import call, say
from tests.support.programs import DATA_DIRECTORY
from tests.support.waiting import wait_until_async

API_KEY = "sk-ant-api03-" + "a1B2" * 10
pytestmark = pytest.mark.usefixtures("memory_directory")


async def search_sessions(pi, query, **options):
    return (await pi.call("session_search", query=query, **options)).text


def build_message_line(role, text):
    return json.dumps(
        {"type": "message", "timestamp": "2025-02-03T10:00:00Z", "message": {"role": role, "content": text}}
    )


def write_session(pi, name, *lines, cwd=None):
    header = json.dumps({"type": "session", "version": 3, "id": name, "cwd": str(cwd or pi.project)})
    return pi.write(pi.agent_dir / "sessions" / "--old--" / f"2025_{name}.jsonl", "\n".join([header, *lines, ""]))


async def import_sessions(pi):
    await pi.run("/memory-index-sessions")
    return pi.ui.notices[-1]


@pytest.mark.parametrize(
    ("message_text", "query"),
    [("We chose Postgres for billing", "billing"), ("यह किताब अच्छी है", "किताब"), ("我们讨论了记忆", "记忆")],
)
async def test_new_session_is_searchable_from_next_session(pi, message_text, query):
    await pi.run(message_text, "कुतुब मीनार")
    earlier_session_id = pi.session.id
    await pi.close()
    await pi.open()
    text = await search_sessions(pi, query)
    assert f"project, session {earlier_session_id})\n{message_text}\n</remembered>" in text
    assert "कुतुब" not in text


async def test_only_user_and_assistant_text_is_indexed(pi):
    pi.write("notes.txt", "walrus")
    await pi.run("look", say("Looking for penguins.", thinking="narwhal") + call("read", path="notes.txt"))
    await pi.session.prompt("see this", preface="orca")
    await pi.session.prompt("dolphin", origin="plugin")
    await pi.session.wait(background=True)
    assert "Nothing matches" in await search_sessions(pi, "walrus narwhal orca dolphin")
    assert "Looking for penguins." in await search_sessions(pi, "penguin", role="assistant")
    assert "Nothing matches" in await search_sessions(pi, "penguin", role="user")


async def test_secret_in_conversation_is_absent_from_memory_files_and_index(pi, memory_directory):
    @hookimpl
    def pi_secrets():
        return ["opensesame77"]

    pi.use(pi_secrets)
    write_session(pi, "old", build_message_line("user", f"earlier I pasted opensesame77 and 密钥是{API_KEY}"))
    pi.write(memory_directory / "USER.md", f"Hermes once pasted {API_KEY}")
    add_call = call("memory_add", target="memory", content=f"The key is {API_KEY}")
    await pi.run(f"I pasted {API_KEY}, my password is hunter22 and DB_TOKEN=zq9x8w7v", add_call, f"Got {API_KEY}.")
    assert pi.results[0].is_error
    await import_sessions(pi)
    search_output = await search_sessions(pi, "pasted") + (await pi.call("memory_search", query="pasted")).text
    assert search_output.count("pasted") == 3

    files = [*pi.agent_dir.glob("memory-index/*"), *memory_directory.glob("MEMORY*")]
    stored_bytes = (b"".join(file.read_bytes() for file in files) + search_output.encode()).lower()
    assert stored_bytes.count(b"pasted") >= 6
    assert [word for word in (b"a1b2a1b2", b"opensesame77", b"hunter22", b"zq9x8w7v") if word in stored_bytes] == []


async def test_secret_is_detected_after_each_supported_prefix(pi):
    prefixes = ["my api key: ", "API Key is ", "İşte the KEY:\n", "**Token:** `", "Bearer ", "aws secret "]
    prefixes += ["MY PASSWORD IS ", "the password's ", "mysql -u root -p", "https://hooks.slack.com/services/T0/B0/"]
    secret_messages = [f"pasted {prefix}9F8e7d6c5b4a39281706f{index}" for index, prefix in enumerate(prefixes)]
    safe_message = "pasted the cache key: build-linux-x64-v2, which came with commit 9a8e7d6c5b4a39281706f"
    write_session(pi, "old", *(build_message_line("user", text) for text in [*secret_messages, safe_message]))
    await import_sessions(pi)
    search_output = await search_sessions(pi, "pasted", limit=20)
    assert search_output.count("pasted") == len(prefixes) + 1
    assert "9F8e" not in search_output
    assert safe_message in search_output
    for text in [*secret_messages, safe_message]:
        assert (await pi.call("memory_add", target="memory", content=text)).is_error == (text != safe_message), text


async def test_import_reports_progress_and_is_incremental(pi, monkeypatch):
    paths = [
        write_session(
            pi, f"s{index}", build_message_line("user", f"topic{index}"), build_message_line("assistant", "agreed")
        )
        for index in range(40)
    ]
    status_texts = []
    monkeypatch.setattr(pi.ui, "status", lambda key, text: status_texts.append(text))
    assert await import_sessions(pi) == "Indexed 40 sessions (80 new passages); 0 were up to date."
    assert f"Indexing {'█' * 10}{'░' * 10} 20/40" in status_texts
    assert status_texts[-1] is None
    assert await import_sessions(pi) == "Indexed 0 sessions (0 new passages); 40 were up to date."

    with paths[0].open("a") as file:
        file.write(build_message_line("user", "appended") + "\n")
    write_session(
        pi,
        "s1",
        build_message_line("user", "rewritten at greater length than before"),
        build_message_line("assistant", "so it was"),
    )
    paths[2].unlink()
    assert await import_sessions(pi) == "Indexed 2 sessions (3 new passages); 37 were up to date."
    for query, expected_count in [
        ("topic0", 1),
        ("appended", 1),
        ("rewritten", 1),
        ("topic1", 0),
        ("topic2", 0),
        ("agreed", 1),
    ]:
        assert (await search_sessions(pi, query)).count("\n- (") == expected_count, query


async def test_deleted_session_is_excluded_from_next_search(pi):
    path = write_session(pi, "old", build_message_line("user", "regrettable"))
    await import_sessions(pi)
    path.unlink()
    assert "Nothing matches" in await search_sessions(pi, "regrettable")


async def test_import_skips_corrupt_lines_and_non_session_files(pi):
    partial_line = build_message_line("user", "finished later")
    path = write_session(pi, "old", "{broken", build_message_line("user", "intact \ud83d"))
    path.write_text(path.read_text() + partial_line[:30])
    pi.write(path.with_name("other.jsonl"), "not a session\n")
    shutil.copy(DATA_DIRECTORY / "sessions" / "tree-v3.jsonl", path.parent)
    report = await import_sessions(pi)
    assert report.startswith("Indexed 2 sessions")
    assert "other.jsonl is not a session file" in report
    path.write_text(path.read_text() + partial_line[30:])
    await import_sessions(pi)
    assert "intact" in await search_sessions(pi, "intact")
    assert "(user, 2025-02-03, project, session old)\nfinished later" in await search_sessions(pi, "finished")


async def test_other_projects_require_project_argument(pi, tmp_path):
    write_session(pi, "a", build_message_line("user", "budget of shop"), cwd=tmp_path / "shop")
    write_session(pi, "b", build_message_line("user", "budget of a namesake"), cwd=tmp_path / "elsewhere" / "project")
    await import_sessions(pi)
    assert "project='*'" in await search_sessions(pi, "budget")
    for project, expected_count in [("project", 0), ("shop", 1), ("*", 2)]:
        assert (await search_sessions(pi, "budget", project=project)).count("budget") == expected_count


async def test_long_message_is_excerpted_around_match(pi):
    write_session(
        pi, "old", build_message_line("assistant", "filler " * 3000 + "the culprit was DNS " + "filler " * 3000)
    )
    await import_sessions(pi)
    text = await search_sessions(pi, "culprit")
    assert "the culprit was DNS" in text
    assert len(text) < 900


async def test_corrupt_index_is_not_opened_at_startup_and_is_rebuilt_in_background(pi):
    await pi.run("We chose Postgres")
    await pi.close()
    index_path = pi.agent_dir / "memory-index" / "sessions.db"
    index_path.write_bytes(b"?" * 9000)

    def check_index_and_search(request):
        assert index_path.read_bytes() == b"?" * 9000
        return call("session_search", query="postgres")

    await pi.open()
    await pi.run("go", check_index_and_search)
    assert "still being built" in pi.results[-1].text
    await wait_until_async(lambda: any(notice.startswith("Indexed") for notice in pi.ui.notices))
    assert (await search_sessions(pi, "postgres")).endswith("We chose Postgres\n</remembered>")


async def test_concurrent_imports_index_session_once(pi):
    write_session(pi, "long", *(build_message_line("user", f"remark{index}") for index in range(1800)))
    sessions = [await pi.open(), await pi.open()]
    for session in sessions:
        await session.prompt("/memory-index-sessions")
    for session in sessions:
        await session.wait(background=True)
    assert sum(int(notice.split("(")[1].split()[0]) for notice in pi.ui.notices) == 1800
    assert (await search_sessions(pi, "remark0 remark500 remark1799")).count("\n- (") == 3
