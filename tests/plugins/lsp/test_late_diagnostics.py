"""Diagnostics that arrive after the tool result reach the model with a later request."""

import asyncio
import json
import os

import pytest

from pi import CustomMessage, Deny, SessionOptions, hookimpl
from pi.events import MessageEnd
from pi.testing import call
from tests.support.waiting import wait_until_async

CLEAN_REPORT = "[lsp fake] No problems."


def build_diagnostic(message, severity=1):
    position = {"line": 0, "character": 0}
    return {"range": {"start": position, "end": position}, "message": message, "severity": severity}


def get_notices(pi):
    """Return the text of each lsp notice, without its heading line."""
    messages = [event.message for event in pi.seen(MessageEnd) if isinstance(event.message, CustomMessage)]
    return [message.text.partition("\n")[2] for message in messages]


@pytest.fixture
def send_server_message(pi, servers):
    """Return a function that makes the fake server send a message, and returns once pi has processed it."""
    fifo = pi.home / "messages.fifo"
    os.mkfifo(fifo)
    servers.environment["MESSAGE_FIFO"] = str(fifo)
    servers.write_config(servers.build_entry())

    async def send_message(**message):
        reply_count = len(servers.get_logged("barrier"))
        await asyncio.to_thread(fifo.write_text, json.dumps(message) + "\n")
        await wait_until_async(lambda: len(servers.get_logged("barrier")) > reply_count)

    return send_message


@pytest.fixture
def publish(pi, send_server_message):
    async def publish_diagnostics(*messages, path="a.txt", severity=1, **params):
        diagnostics = [build_diagnostic(message, severity) for message in messages]
        params |= {"uri": (pi.project / path).as_uri(), "diagnostics": diagnostics}
        await send_server_message(method="textDocument/publishDiagnostics", params=params)

    return publish_diagnostics


async def wait_for_notice(pi):
    async with asyncio.timeout(20):
        while not get_notices(pi):
            await asyncio.sleep(0.05)
            await pi.run()


@pytest.mark.parametrize("mode", ["push", "unversioned", "pull"])
async def test_error_after_the_run_is_sent_once_with_the_next_prompt(pi, servers, write_file, publish, mode):
    servers.write_config(servers.build_entry(mode))
    assert await write_file("text") == CLEAN_REPORT
    request_count = len(pi.model.requests)
    await publish("type mismatch")
    assert len(pi.model.requests) == request_count
    await pi.run()
    assert len(pi.model.requests) == request_count + 1
    assert "type mismatch" in pi.model.sent
    await pi.run()
    assert get_notices(pi) == ["[lsp fake, a.txt] 1 problem:\n1:1 error: type mismatch"]


async def test_error_during_a_run_is_sent_with_its_next_request(pi, publish):
    async def publish_then_read(request):
        await publish("type mismatch")
        return call("read", path="a.txt")

    await pi.run("go", call("write", path="a.txt", content="text"), publish_then_read)
    assert len(pi.model.requests) == 3
    assert "type mismatch" in pi.model.sent


@pytest.mark.parametrize(
    ("path", "severity", "expected_request_count"), [("a.txt", 1, 3), ("a.txt", 2, 2), ("b.txt", 1, 2)]
)
async def test_only_an_error_in_a_checked_file_extends_the_run_and_only_once(
    pi, publish, path, severity, expected_request_count
):
    async def publish_then_finish(request):
        await publish(f"problem {len(pi.model.requests)}", path=path, severity=severity)
        return "done"

    pi.write("b.txt", "text")
    pi.model.default_step = publish_then_finish
    await pi.run("go", call("write", path="a.txt", content="text"))
    assert len(pi.model.requests) == expected_request_count
    await pi.run("go", "done")
    assert f"problem {expected_request_count}" in pi.model.sent


async def test_only_the_latest_of_several_publications_is_sent(pi, write_file, publish):
    await write_file("BAD")
    await publish("first")
    await publish("second")
    await pi.run()
    await publish("transient")
    await publish("second")
    await pi.run()
    await publish()
    await pi.run()
    assert get_notices(pi) == ["[lsp fake, a.txt] 1 problem:\n1:1 error: second", "[lsp fake, a.txt] No problems."]


async def test_diagnostics_already_in_a_tool_result_are_not_repeated(pi, write_file, publish):
    await write_file("BAD")
    await publish("bad word")
    await pi.run()
    assert get_notices(pi) == []


async def test_error_is_dropped_if_the_model_rewrites_the_file(pi, publish):
    async def publish_then_write(request):
        await publish("type mismatch")
        return call("write", path="a.txt", content="fixed")

    await pi.run("go", call("write", path="a.txt", content="text"), publish_then_write)
    await publish("for the old version", version=1)
    await pi.run()
    assert get_notices(pi) == []


async def test_file_changed_on_disk_is_checked_again_instead(pi, write_file, publish):
    await write_file("text")
    await publish("type mismatch")
    pi.write("a.txt", "ok\nBAD")
    await wait_for_notice(pi)
    assert get_notices(pi) == ["[lsp fake, a.txt] 1 problem:\n2:1 error: bad word"]


async def test_errors_in_other_files_are_sent_if_readable_and_current(pi, write_file, publish):
    @hookimpl
    def pi_tool_call(call):
        return Deny("private") if any(effect.path.name == "private.txt" for effect in call.effects) else None

    pi.use(pi_tool_call)
    await write_file("text")
    for name in ("caller.txt", "private.txt", "changed.txt", "deleted.txt", "excluded.md", "../outside.txt"):
        await publish("missing import", path=pi.write(name, "text").resolve())
    await publish("unused import", path=pi.write("warning.txt", "text"), severity=2)
    pi.write("changed.txt", "other text")
    (pi.project / "deleted.txt").unlink()
    await pi.run()
    await publish(path="caller.txt")
    await pi.run()
    assert get_notices(pi) == [
        "[lsp fake, caller.txt] 1 problem:\n1:1 error: missing import",
        "[lsp fake, caller.txt] No problems.",
    ]


async def test_notice_is_bounded_and_lists_checked_files_first(pi, write_file, publish):
    await write_file("text", "z.txt")
    for index in range(12):
        await publish("one", "two", "three", path=pi.write(f"{index}.txt", "text"))
    await publish("type mismatch", path="z.txt")
    await pi.run()
    (notice,) = get_notices(pi)
    assert notice.startswith("[lsp fake, z.txt] 1 problem:")
    assert notice.count(" error: ") == 20
    assert notice.endswith("Diagnostics changed in 3 more files.")


async def test_malformed_publication_does_not_hide_other_files(pi, write_file, publish, send_server_message):
    await write_file("text")
    params = {"uri": (pi.project / "a.txt").as_uri(), "diagnostics": [{"message": "no range"}]}
    await send_server_message(method="textDocument/publishDiagnostics", params=params)
    await publish("missing import", path=pi.write("b.txt", "text"))
    await pi.run()
    assert get_notices(pi) == ["[lsp fake, b.txt] 1 problem:\n1:1 error: missing import"]


@pytest.mark.parametrize("mode", ["push", "pull"])
async def test_edit_made_while_the_server_starts_is_checked_later(pi, servers, write_file, mode):
    servers.write_config(servers.build_entry(mode, diagnosticsWaitMs=300, env={"STARTUP_SECONDS": "0.6"}))
    assert "still starting" in await write_file("BAD")
    await wait_for_notice(pi)
    assert get_notices(pi) == ["[lsp fake, a.txt] 1 problem:\n1:1 error: bad word"]


async def test_error_after_the_timeout_is_sent(pi, servers, write_file, publish):
    servers.write_config(servers.build_entry(diagnosticsWaitMs=500))
    await pi.call("lsp_diagnostics", path=str(pi.write("a.txt", "")))
    assert "Not checked" in await write_file("SLOW")
    await publish("type mismatch")
    await pi.run()
    assert "type mismatch" in pi.model.sent


async def test_pull_that_timed_out_continues_in_the_background(pi, servers, write_file):
    servers.write_config(servers.build_entry("pull", diagnosticsWaitMs=300, env={"PULL_SECONDS": "0.4"}))
    await pi.call("lsp_diagnostics", path=str(pi.write("a.txt", "")))
    assert "no report in time" in await write_file("BAD")
    await wait_for_notice(pi)
    assert get_notices(pi) == ["[lsp fake, a.txt] 1 problem:\n1:1 error: bad word"]


async def test_unversioned_error_that_may_describe_older_text_is_not_sent(pi, servers, write_file, publish):
    servers.write_config(servers.build_entry("unversioned", diagnosticsWaitMs=500))
    await pi.call("lsp_diagnostics", path=str(pi.write("a.txt", "")))
    await write_file("SLOW BAD")
    await write_file("SLOW fixed")
    await publish("for the old text")
    await pi.run()
    assert get_notices(pi) == []


async def test_refresh_request_pulls_diagnostics_again(pi, servers, write_file, send_server_message):
    servers.write_config(servers.build_entry("pull"))
    assert await write_file("INDEXED") == CLEAN_REPORT
    await send_server_message(id="refresh", method="workspace/diagnostic/refresh")
    await wait_for_notice(pi)
    assert get_notices(pi) == ["[lsp fake, a.txt] 1 problem:\n1:1 error: bad word"]


async def test_error_after_a_child_has_closed_reaches_the_parent(pi, publish):
    await pi.run()
    async with await pi.session.get_context("test").child(SessionOptions()) as child:
        pi.model.reply(call("write", path="a.txt", content="text"))
        await child.prompt("go")
    await publish("type mismatch")
    await pi.run()
    assert "type mismatch" in pi.model.sent
