import json
import os
import sys
import threading
import time

import pytest

from pi.utils import FileLock
from tests.support.waiting import wait_until


async def test_no_tools_are_registered_without_servers(pi, servers, write_file):
    assert await write_file("BAD") == ""
    assert len(pi.model.requests[0].tools) == 4


async def test_each_root_gets_a_process_with_expanded_placeholders(pi, servers, write_file):
    placeholders = [
        "{workspace}",
        "{root}",
        "{file}",
        "{relFile}",
        "{dir}",
        "{relDir}",
        "{config}",
        "{configDir}",
        "{x} $y",
    ]
    overrides = {
        "rootMarkers": ["*.proj"],
        "bin": "tools/run",
        "config": "etc/rc",
        "cwd": "tools",
        "exclude": ["gen/**"],
    }
    servers.write_config(
        servers.build_entry("push", *placeholders, **overrides, languageIdByExtension={".txt": "prose"})
    )
    for root in ("one", "two words"):
        pi.write(f"{root}/a.proj", "")
        pi.write(f"{root}/tools/run", f'#!/bin/sh\nexec {sys.executable} "$@"').chmod(0o755)
    for path in ("one/src/a.txt", "one/b.txt", "two words/c.txt"):
        assert "bad word" in await write_file("BAD", path)
    assert await write_file("BAD", "one/gen/d.txt") == ""
    first, second = servers.get_logged("start")
    root = pi.project / "one"
    expected = [pi.project, root, root / "src/a.txt", "src/a.txt", root / "src", "src", root / "etc/rc", root / "etc"]
    assert first["argv"] == [*map(str, expected), "{x} $y"]
    assert second["cwd"] == str(pi.project / "two words" / "tools")
    assert servers.get_logged("textDocument/didOpen")[0]["textDocument"]["languageId"] == "prose"


@pytest.mark.parametrize(("trust", "expected_arguments"), [(True, [["project"]]), (False, [["user"], ["second"]])])
async def test_trusted_project_overrides_entries_by_id(pi, servers, write_file, trust, expected_arguments):
    pi.trust = trust
    servers.write_config(servers.build_entry("push", "user"), servers.build_entry("push", "second", id="second"))
    servers.write_config(
        servers.build_entry("push", "project"), {"id": "second", "enabled": False}, path=".pi/lsp.json"
    )
    await write_file("x")
    assert sorted(start["argv"] for start in servers.get_logged("start")) == sorted(expected_arguments)


async def test_changed_project_entry_requires_approval(pi, servers, write_file):
    pi.trust = None
    pi.write(pi.agent_dir / "trust.json", json.dumps({str(pi.project): True}))
    servers.write_config(servers.build_entry("push", "first"), path=".pi/lsp.json")
    assert "No problems" in await write_file("1")
    servers.write_config(servers.build_entry("push", "changed"), path=".pi/lsp.json")
    await pi.restart()
    pi.ui.answer(False)
    for text in "23":
        assert "not approved" in await write_file(text)
    (dialog,) = pi.ui.dialogs
    assert '"changed"' in dialog
    pi.ui.answer(True)
    for text in "45":
        await pi.restart()
        assert "No problems" in await write_file(text)
    assert [start["argv"] for start in servers.get_logged("start")] == [["first"], ["changed"], ["changed"]]


async def test_entry_added_after_trust_requires_approval(pi, servers, write_file):
    await add_unapproved_entry(pi, servers)
    pi.ui.answer(False)
    assert "not approved" in await write_file("1")
    assert (servers.events) == ([])


async def test_invalid_entry_is_reported_and_valid_entries_are_used(pi, servers, write_file):
    document = json.dumps({"servers": [{"id": "half"}, servers.build_entry(colour="red")]}, indent=2)
    pi.write(pi.agent_dir / "lsp.json", f"// mine\n{document}".replace("\n", "\r\n").encode("utf-8-sig"))
    pi.write(".pi/lsp.json", '{"version": 2}')
    assert "bad word" in await write_file("BAD")
    expected = ["missing required field `bin`", "no effect: colour", "`version` is not valid"]
    for fragment, notice in zip(expected, pi.ui.notices, strict=True):
        assert fragment in notice


async def test_presets_select_program_root_and_files(pi, servers, write_file, monkeypatch):
    entry = servers.build_entry("pull")
    pi.write(pi.home / "kotlin-lsp", f'#!/bin/sh\nexec {entry["bin"]} {" ".join(entry["args"])} "$@"').chmod(0o755)
    monkeypatch.setenv("PATH", str(pi.home) + os.pathsep + str(pi.project))
    timeout_override = '{ id = "kotlin", diagnosticsWaitMs = 60000 }'
    pi.write(pi.agent_dir / "settings.toml", f'[lsp]\npresets = ["kotlin", "java"]\nservers = [{timeout_override}]')
    for name in ("app/settings.gradle.kts", "app/lib/build.gradle.kts"):
        pi.write(name, "")
    assert "[lsp kotlin] 1 problem" in await write_file("BAD", "app/lib/src/main/kotlin/build/A.kt")
    assert await write_file("BAD", "app/lib/build/B.kt") == ""
    assert [(start["argv"], start["cwd"]) for start in servers.get_logged("start")] == [
        (["--stdio"], str(pi.project / "app"))
    ]
    assert "[lsp java] Not checked: the program jdtls was not found" in await write_file("", "app/A.java")


async def add_unapproved_entry(pi, servers):
    """Trust the project, add a server entry afterwards, and return the path of `approved.json`."""
    pi.trust = None
    pi.write(pi.agent_dir / "trust.json", json.dumps({str(pi.project): True}))
    await pi.run()
    servers.write_config(servers.build_entry(), path=".pi/lsp.json")
    await pi.restart()
    (path,) = pi.agent_dir.rglob("approved.json")
    return path


async def test_approval_file_with_newer_version_blocks_the_server_and_is_unchanged(pi, servers, write_file):
    path = await add_unapproved_entry(pi, servers)
    content = '{"version": 2, "approved": []}'
    path.write_text(content)
    assert "has format 2, which needs a newer pi" in await write_file("1")
    assert pi.ui.dialogs == []
    assert servers.events == []
    assert path.read_text() == content


async def test_approval_waits_for_the_lock_and_keeps_a_concurrent_update(pi, servers, write_file):
    path = await add_unapproved_entry(pi, servers)
    lock_acquired = threading.Event()

    def update_under_lock():
        with FileLock(path.with_name(".approved.json.lock")):
            lock_acquired.set()
            wait_until(lambda: pi.ui.dialogs)
            time.sleep(0.2)  # an update that ignored the lock would complete now, and be overwritten
            path.write_text('{"version": 1, "approved": ["concurrent"]}')

    writer = threading.Thread(target=update_under_lock)
    writer.start()
    assert lock_acquired.wait(60)
    pi.ui.answer(True)
    assert "No problems" in await write_file("1")
    writer.join()
    stored = json.loads(path.read_text())
    assert stored["version"] == 1
    assert len(stored["approved"]) == 2
    assert stored["approved"][1] == "concurrent"
