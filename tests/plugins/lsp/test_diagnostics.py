import pytest

from pi import Deny, SessionOptions, hookimpl
from tests.support.programs import is_running
from tests.support.waiting import wait_until_async

CLEAN_REPORT = "[lsp fake] No problems."


@pytest.mark.parametrize("mode", ["push", "unversioned", "pull"])
async def test_write_result_includes_diagnostics(servers, write_file, mode):
    servers.write_config(servers.build_entry(mode))
    assert await write_file("ok\n🙂 BAD\n") == "[lsp fake] 1 problem:\n2:3 error: bad word"
    assert await write_file("ok\n") == CLEAN_REPORT
    lines = (await write_file("BAD\n" * 25)).splitlines()
    assert (lines[0]) == ("[lsp fake] 25 problems:")
    assert (lines[20:]) == (["20:1 error: bad word", "… and 5 more."])
    assert await write_file("BAD", "other.md") == ""


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"bin": "no-such-server"}, "the program no-such-server was not found"),
        ({"mode": "starting", "diagnosticsWaitMs": 100}, "it is still starting"),
        ({"mode": "starting", "startupTimeoutMs": 100}, "it did not start in 0.1 seconds"),
        ({"maxFileSizeBytes": 1}, "the file is over 1 bytes"),
    ],
)
async def test_unavailable_server_reports_not_checked(pi, servers, write_file, entry, reason):
    servers.write_config(servers.build_entry(**entry))
    for text in ("one", "two"):
        assert (await write_file(text)).startswith(f"[lsp fake] Not checked: {reason}")
    is_startup_failure = "bin" in entry or "startupTimeoutMs" in entry
    assert len(pi.ui.notices) == (1 if is_startup_failure else 0)


async def test_report_timeout_reports_not_checked(pi, servers, write_file):
    servers.write_config(servers.build_entry("silent", diagnosticsWaitMs=100))
    pi.write("a.txt", "")
    result = await pi.call("lsp_diagnostics", path="a.txt")
    assert (result.is_error) is True
    assert (result.text) == ("[lsp fake] Not checked: it sent no report in time.")
    assert (await write_file("BAD")).startswith("[lsp fake] Not checked: it sent no report in time.")


@pytest.mark.parametrize("mode", ["push", "unversioned"])
async def test_late_report_for_old_text_is_dropped(pi, servers, write_file, mode):
    servers.write_config(servers.build_entry(mode, diagnosticsWaitMs=1500))
    pi.write("a.txt", "")
    assert (await pi.call("lsp_diagnostics", path="a.txt")).text == CLEAN_REPORT
    assert "Not checked" in await write_file("LATE BAD")
    assert await write_file("fixed") == CLEAN_REPORT
    assert (await pi.call("lsp_diagnostics", path="a.txt")).text == CLEAN_REPORT


async def test_late_unversioned_clean_report_is_not_applied_to_new_text(pi, servers, write_file):
    servers.write_config(servers.build_entry("unversioned", diagnosticsWaitMs=500))
    pi.write("a.txt", "")
    assert (await pi.call("lsp_diagnostics", path="a.txt")).text == CLEAN_REPORT
    for text in ("LATE", "SLOW BAD"):
        assert "Not checked" in await write_file(text)


async def test_crash_is_reported_once_and_next_use_restarts_the_server(pi, servers, write_file):
    servers.write_config(servers.build_entry())
    reason = "it stopped. It exited with code 1. Its last output:\nstack overflow"
    assert await write_file("CRASH") == f"[lsp fake] Not checked: {reason}"
    assert await write_file("fine") == CLEAN_REPORT
    assert pi.ui.notices == [f"The language server fake failed: {reason}"]


async def test_shell_changes_are_sent_before_a_request(pi, servers, write_file):
    servers.write_config(servers.build_entry())
    pi.write("gone.txt", "")
    for name in ("a.txt", "b.txt", "c.txt"):
        await write_file("fine", name)
    await pi.call("bash", command="echo BAD > a.txt; echo new > b.txt; rm c.txt gone.txt; touch made.txt x.md")
    assert "1:1 error" in (await pi.call("lsp_diagnostics", path="a.txt")).text
    changes = servers.get_logged("workspace/didChangeWatchedFiles")[-1]["changes"]
    change_types = {change["uri"].rpartition("/")[2]: change["type"] for change in changes}
    assert change_types == {"made.txt": 1, "a.txt": 2, "b.txt": 2, "c.txt": 3, "gone.txt": 3}
    assert [change["contentChanges"][0]["text"] for change in servers.get_logged("textDocument/didChange")] == [
        "new\n",
        "BAD\n",
    ]
    assert servers.get_logged("textDocument/didClose")[0]["textDocument"]["uri"].endswith("c.txt")
    for force, expected_change_count in ((False, 2), (True, 3)):
        await pi.call("lsp_diagnostics", path="a.txt", force=force)
        assert len(servers.get_logged("textDocument/didChange")) == expected_change_count


async def test_file_is_rechecked_after_another_file_changes(pi, servers, write_file):
    servers.write_config(servers.build_entry())
    await write_file("imports b")
    await write_file("fine", "b.txt")
    for _ in range(2):
        await pi.call("lsp_diagnostics", path="a.txt")
        assert [change["contentChanges"] for change in servers.get_logged("textDocument/didChange")] == [
            [{"text": "imports b"}]
        ]


async def test_server_requests_receive_responses(servers, write_file):
    servers.write_config(servers.build_entry(settings={"a": {"b": 1}}, initializationOptions={"x": 2}))
    await write_file("one")
    await write_file("two")
    settings, error = servers.get_logged("reply")
    assert (settings) == ([1, None])
    assert (error["code"]) == (-32601)
    assert servers.get_logged("initialize")[0]["initializationOptions"] == {"x": 2}


async def test_content_of_denied_file_is_not_shown(pi, servers):
    @hookimpl
    def pi_tool_call(call):
        return Deny("private") if any(effect.path.name == "private.txt" for effect in call.effects) else None

    pi.use(pi_tool_call)
    servers.write_config(servers.build_entry())
    pi.write("a.txt", "x\n")
    pi.write("private.txt", "the password")
    assert (await pi.call("lsp_definition", path="a.txt", line=1, character=1)).text == "private.txt:1:1"
    assert (await pi.call("lsp_symbols", path="private.txt")).text.startswith("Denied")
    assert "no line 0" in (await pi.call("lsp_hover", path="a.txt", line=0, character=1)).text
    assert "line 1 has 1" in (await pi.call("lsp_hover", path="a.txt", line=1, character=9)).text
    assert "may not be read" in (await pi.call("lsp_hover", path="a.txt", line=1, character=1)).text
    assert servers.get_logged("textDocument/hover") == []
    pi.write("b.txt", "x\n")
    assert (await pi.call("lsp_hover", path="b.txt", line=1, character=1)).text == "Nothing was found."


@pytest.mark.parametrize("mode", ["push", "ignore_shutdown"])
async def test_server_is_shared_with_children_and_shut_down_gracefully(pi, servers, write_file, mode):
    servers.write_config(servers.build_entry(mode))
    await pi.run("/lsp")
    assert (pi.ui.notices[-1]) == ("fake: starts when needed, for **/*.txt")
    assert (servers.events) == ([])
    await write_file("BAD")
    async with await pi.session.get_context("test").child(SessionOptions()) as child:
        assert "bad word" in (await child.get_context("test").call_tool("lsp_diagnostics", path="a.txt")).text
    await pi.run("/lsp")
    assert pi.ui.notices[-1] == f"fake: running, in {pi.project}"
    await pi.run("/lsp restart")
    (start,) = servers.get_logged("start")
    await wait_until_async(lambda: not is_running(start["pid"]))
    assert [event for event, _ in servers.events if event in ("shutdown", "exit")] == ["shutdown", "exit"]
    assert await write_file("fine") == CLEAN_REPORT
