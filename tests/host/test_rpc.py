"""RPC mode: commands, events, dialogs and the transport."""

import asyncio
import base64
import io
import json
import os
import signal
import time
from pathlib import Path

import pytest
from pi_py_sdk import PiAgent, PiConfig
from PIL import Image

from pi.testing import Reply, call, fail, say
from tests.support.cli import PI_EXECUTABLE
from tests.support.programs import is_running
from tests.support.rpc import RpcClient
from tests.support.waiting import wait_until

DIALOG_PLUGIN_SOURCE = """
from pi import Ask, Command, hookimpl

@hookimpl
def pi_tool_call(call):
    if call.name == "write":
        return Ask("It writes.")

async def survey(arguments, ctx):
    ui = ctx.ui
    answers = [await ui.select("Pick", ["a", "b"]), await ui.confirm("Sure?", "Really"), await ui.input("Name", "x")]
    answers.append(await ui.editor("Text", "draft"))
    ui.status("k", "on"), ui.widget("k", ["line"]), ui.title("T"), ui.draft("next")
    ui.notify(repr(answers))

@hookimpl
def pi_commands():
    print("noise from a plugin")
    return [Command("survey", "Asks four things", survey)]
"""


def get_texts(messages, role):
    return [message["content"][0]["text"] for message in messages if message["role"] == role]


def test_third_party_client_prompts_steers_aborts_forks_and_approves(cli, monkeypatch):
    server = cli.serve_model(
        call("bash", command="until [ -e go ]; do sleep 0.02; done; echo ran"),
        call("write", path="made.txt", content="approved"),
        say("finished"),
        say("endless", ending="hang"),
    )
    plugin = cli.write("asks.py", DIALOG_PLUGIN_SOURCE)
    monkeypatch.setattr(os, "environ", cli.env)

    async def run_client():
        config = PiConfig(bin=PI_EXECUTABLE, cwd=str(cli.project), extra_args=["-ne", "-e", str(plugin)])
        async with PiAgent(config=config) as agent:
            agent.on_ui_request(lambda request: request.options[0])
            async for event in agent.prompt_stream("first", timeout=100):
                if event.type == "tool_execution_start" and event.toolName == "bash":
                    await agent.steer("also this")
                    cli.write("go", "")
            assert await agent.get_last_assistant_text() == "finished"
            async for event in agent.prompt_stream("second", timeout=100):
                if event.type == "message_update":
                    await agent.abort()
            assert (await agent.get_messages())[-1].stopReason == "aborted"
            original_state = await agent.get_state()
            fork_messages = await agent.get_fork_messages()
            assert [fork_message["text"] for fork_message in fork_messages] == ["first", "also this", "second"]
            assert await agent.fork(fork_messages[2]["entryId"]) == {"cancelled": False, "text": "second"}
            assert (await agent.get_state())["sessionId"] != original_state["sessionId"]
            assert await agent.get_last_assistant_text() == "finished"

    asyncio.run(run_client())
    assert (cli.project / "made.txt").read_text() == "approved"
    assert "also this" in json.dumps(server.requests[1]["messages"][-1])


def test_state_model_and_mode_commands(cli):
    server = cli.serve_model(say("one"), reasoning=True)
    provider = server.provider(reasoning=True)
    provider["models"].append({"id": "m2", "headers": {"X-Key": "private-value"}})
    cli.write(cli.agent_dir / "models.json", {"providers": {"scripted": provider}})
    rpc = RpcClient(cli, "-ne", "--models", "scripted/*")
    for command, arguments in {
        "set_steering_mode": {"mode": "all"},
        "set_follow_up_mode": {"mode": "all"},
        "set_auto_compaction": {"enabled": False},
        "set_thinking_level": {"level": "low"},
        "set_session_name": {"name": "Named"},
    }.items():
        rpc.send(command, **arguments)  # Commands apply in order, so no response is awaited.
    state = rpc.call("get_state")
    assert state["model"]["id"] == "m1"
    expected_state = {
        "steeringMode": "all",
        "followUpMode": "all",
        "autoCompactionEnabled": False,
        "thinkingLevel": "low",
    }
    assert (expected_state | {"sessionName": "Named", "isStreaming": False, "messageCount": 0}).items() <= state.items()
    assert rpc.call("cycle_thinking_level") == {"level": "medium"}
    assert rpc.call("get_available_thinking_levels")["levels"] == ["off", "minimal", "low", "medium", "high"]
    assert rpc.call("cycle_model")["model"]["id"] == "m2"
    assert rpc.call("cycle_thinking_level") is None
    assert "m2" in [model["id"] for model in rpc.call("get_available_models")["models"]]
    assert rpc.call("set_model", provider="scripted", modelId="m1")["contextWindow"] == 128_000
    assert "no model 'm9'" in rpc.expect_error("set_model", provider="scripted", modelId="m9")
    assert rpc.call("get_last_assistant_text") == {"text": None}
    rpc.prompt("go")
    stats = rpc.call("get_session_stats")
    assert stats["userMessages"] == 1
    assert stats["assistantMessages"] == 1
    assert stats["tokens"]["total"] == 110
    assert stats["contextUsage"]["tokens"] == 110
    assert rpc.close() == 0
    assert "private-value" not in json.dumps(rpc.records)


def test_messages_are_queued_during_a_run_and_can_be_cleared(cli):
    server = cli.serve_model(say("working", ending="hang"))
    rpc = RpcClient(cli, "-ne")
    assert rpc.call("prompt", message="go") == {"disposition": "started"}
    server.hang_event.wait()
    assert "streamingBehavior" in rpc.expect_error("prompt", message="too soon")
    assert rpc.call("prompt", message="a", streamingBehavior="steer") == {"disposition": "queued"}
    rpc.call("follow_up", message="b")
    assert rpc.call("get_state")["pendingMessageCount"] == 2
    assert rpc.call("clear_queue") == {"steering": ["a"], "followUp": ["b"]}
    rpc.wait_for_record("queue_update", steering=[], followUp=[])
    rpc.call("abort")
    assert rpc.call("get_state")["isStreaming"] is False


def test_last_assistant_text_skips_replies_without_text(cli):
    cli.serve_model(say("Looking.") + call("bash", command="true"), fail(400, "no"))
    rpc = RpcClient(cli, "-ne")
    rpc.prompt("go")
    assert rpc.call("get_last_assistant_text") == {"text": "Looking."}


def test_retries_can_be_aborted_and_disabled(cli):
    cli.configure(retry={"baseDelayMs": 50_000})
    server = cli.serve_model(fail(503, "busy"), fail(503, "busy"))
    rpc = RpcClient(cli, "-ne")
    rpc.call("prompt", message="go")
    rpc.wait_for_record("auto_retry_start")
    rpc.call("abort_retry")
    rpc.wait_for_record("agent_settled")
    rpc.call("set_auto_retry", enabled=False)
    rpc.prompt("again")
    assert len(server.bodies) == 2


def test_session_and_tree_commands(cli):
    cli.serve_model(say("A"), say("B"), say("left behind: B"), say("C"))
    rpc = RpcClient(cli, "-ne")
    rpc.prompt("one")
    rpc.prompt("two")
    first_session_path = rpc.call("get_state")["sessionFile"]
    first_entry_id, second_entry_id = (
        fork_message["entryId"] for fork_message in rpc.call("get_fork_messages")["messages"]
    )
    rpc.call("set_label", entryId=first_entry_id, label="start")
    navigation = rpc.call("navigate_tree", entryId=second_entry_id, summarize=True)
    assert navigation["cancelled"] is False
    assert navigation["editorText"] == "two"
    rpc.prompt("three")
    messages = rpc.call("get_messages")["messages"]
    assert get_texts(messages, "user") == ["one", "three"]
    assert any("left behind: B" in message.get("summary", "") for message in messages)

    entries = rpc.call("get_entries")["entries"]
    assert rpc.call("get_entries", since=entries[-2]["id"])["entries"] == entries[-1:]
    nodes = rpc.call("get_tree")["tree"]
    nodes_by_id = {}
    while nodes:
        node = nodes.pop()
        nodes_by_id[node["entry"]["id"]] = node
        nodes += node["children"]
    assert nodes_by_id.keys() == {entry["id"] for entry in entries}
    assert nodes_by_id[first_entry_id]["label"] == "start"
    assert len(nodes_by_id[nodes_by_id[second_entry_id]["entry"]["parentId"]]["children"]) == 2

    rpc.call("set_session_name", name="Original")
    rpc.call("clone")
    assert get_texts(rpc.call("get_messages")["messages"], "user") == ["one", "three"]
    rpc.call("new_session")
    assert rpc.call("get_messages") == {"messages": []}
    summaries_by_path = {summary["path"]: summary for summary in rpc.call("list_sessions")["sessions"]}
    assert len(summaries_by_path) == 2
    assert summaries_by_path[first_session_path]["name"] == "Original"
    assert summaries_by_path[first_session_path]["firstMessage"] == "one"
    assert "missing.jsonl" in rpc.expect_error("switch_session", sessionPath="missing.jsonl")
    rpc.call("switch_session", sessionPath=first_session_path)
    assert rpc.call("get_last_assistant_text") == {"text": "C"}
    assert "three" in Path(rpc.call("export_html")["path"]).read_text()


def test_switch_session_uses_the_working_directory_of_the_session(cli):
    cli.serve_model(say("A"))
    other_directory = cli.root / "elsewhere"
    other_directory.mkdir()
    cli.expect_success("-ne", "-p", "go", cwd=other_directory)
    rpc = RpcClient(cli, "-ne")
    assert rpc.call("list_sessions") == {"sessions": []}
    [summary] = rpc.call("list_sessions", all=True)["sessions"]
    rpc.call("switch_session", sessionPath=summary["path"])
    assert rpc.call("bash", command="pwd")["output"] == f"{other_directory}\n"


def test_get_tree_serializes_a_deeply_nested_session(cli):
    cli.serve_model()
    lines = [{"type": "session", "version": 3, "id": "long", "cwd": str(cli.project)}]
    lines += [
        {"type": "custom", "customType": "x", "id": f"e{index}", "parentId": f"e{index - 1}" if index else None}
        for index in range(5000)
    ]
    rpc = RpcClient(cli, "-ne", "--session", cli.write("long.jsonl", "\n".join(map(json.dumps, lines))))
    rpc.send("get_tree")
    line = next(line for line in rpc.process.stdout if b'"get_tree"' in line)
    assert line.count(b'"children":[') >= 5000
    assert line.count(b"[") == line.count(b"]")


def test_bash_output_is_streamed_and_added_to_the_context_and_can_be_aborted(cli):
    server = cli.serve_model()
    rpc = RpcClient(cli, "-ne")
    result = rpc.call("bash", command="echo seen; sleep 0.3; echo later; exit 3")
    assert result == {"output": "seen\nlater\n", "exitCode": 3, "cancelled": False, "truncated": False}
    assert (
        "".join(record["delta"] for record in rpc.records if record["type"] == "bash_execution_update")
        == "seen\nlater\n"
    )
    command_id = rpc.send("bash", command="echo unseen; sleep 100", excludeFromContext=True)
    rpc.wait_for_record("bash_execution_update", id=command_id)
    rpc.call("abort_bash")
    assert rpc.wait_for_record("response", id=command_id)["data"]["cancelled"]
    rpc.prompt("go")
    assert b"later" in server.bodies[0]
    assert b"unseen" not in server.bodies[0].split(b'"role":"user"', 1)[1].split(b'"tools"')[0]


def test_compact_returns_the_summary(cli):
    cli.configure(compaction={"keepRecentTokens": 1})
    cli.serve_model(say("A"), say("B"), say("the gist"))
    rpc = RpcClient(cli, "-ne")
    rpc.prompt("one")
    rpc.prompt("two")
    assert "the gist" in rpc.call("compact", customInstructions="be brief")["summary"]


def test_plugin_ui_calls_become_extension_ui_requests(cli):
    cli.serve_model()
    rpc = RpcClient(cli, "-ne", "-e", cli.write("asks.py", DIALOG_PLUGIN_SOURCE))
    [command] = [command for command in rpc.call("get_commands")["commands"] if command["name"] == "survey"]
    assert command["source"] == "extension"
    assert command["sourceInfo"]["path"] == str(cli.project / "asks.py")
    command_id = rpc.send("prompt", message="/survey")
    answers = {"select": {"value": "z"}, "confirm": {"confirmed": True}, "input": {"value": "Ada"}}
    for method, answer in (answers | {"editor": {"cancelled": True}}).items():
        request = rpc.wait_for_record("extension_ui_request", method=method)
        assert rpc.call("get_state")["isStreaming"] is False
        rpc.write({"type": "extension_ui_response", "id": request["id"], **answer})
    assert rpc.wait_for_record("response", id=command_id)["data"] == {"disposition": "handled"}
    rpc.wait_for_record("extension_ui_request", method="notify", message="[None, True, 'Ada', None]")
    rpc.wait_for_record("extension_ui_request", method="setStatus", statusKey="k", statusText="on")
    rpc.wait_for_record("extension_ui_request", method="setWidget", widgetLines=["line"])
    rpc.wait_for_record("extension_ui_request", method="setTitle", title="T")
    rpc.wait_for_record("extension_ui_request", method="set_editor_text", text="next")


def test_prompt_images_are_validated(cli):
    server = cli.serve_model(input=["text", "image"])
    png_buffer = io.BytesIO()
    Image.new("RGB", (4, 4)).save(png_buffer, "PNG")
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png_buffer.getvalue()).decode()}
    rpc = RpcClient(cli, "-ne")
    assert "damaged" in rpc.expect_error("prompt", message="see", images=[image | {"data": "AAAA"}])
    rpc.prompt("see", images=[image])
    assert image["data"].encode() in server.bodies[0]


def test_invalid_input_returns_an_error_and_the_process_continues(cli):
    cli.serve_model()
    rpc = RpcClient(cli, "-ne")
    for line, command, cause in [
        (b"{not json", "parse", "Cannot read"),
        (b"[1]", "parse", "object"),
        (b'{"id":1}', "parse", "`type`"),
        (b"\xff\xfe", "parse", "utf-8"),
        (b"[" * 100_000, "parse", "nested"),
        (b'{"type":"get_stat"}', "get_stat", "Did you mean get_state?"),
        (b'{"type":"_moved"}', "_moved", "Unknown command"),
        (b'{"type":"prompt"}', "prompt", "message"),
        (b'{"type":"set_thinking_level","level":"huge"}', "set_thinking_level", "huge"),
        (b'{"type":"fork","entryId":"nope"}', "fork", "no entry 'nope'"),
        (b"x" * 65 * 2**20, "parse", "64 MB"),
    ]:
        rpc.write(line)
        response = rpc.wait_for_record("response")
        assert response["success"] is False
        assert response["command"] == command
        assert cause in response["error"]
        rpc.write(b'\r\n\xef\xbb\xbf{"id":7,"type":"get_state"}\r')
        assert rpc.wait_for_record("response")["id"] == 7


def test_slow_reader_applies_backpressure(cli):
    server = cli.serve_model(Reply(["word "] * 30_000) + call("bash", command="true"))
    rpc = RpcClient(cli, "-ne")
    rpc.call("prompt", message="go")
    wait_until(lambda: server.bodies)
    time.sleep(1.5)
    assert len(server.bodies) == 1
    lines = iter(rpc.process.stdout.readline, b'{"type":"agent_settled","aborted":false}\n')
    assert sum(b'"delta":"word "' in line for line in lines) == 30_000


@pytest.mark.parametrize(("disconnect_method", "exit_code"), [("stdin", 0), ("stdout", 0), ("signal", 143)])
def test_client_disconnect_aborts_the_run(cli, disconnect_method, exit_code):
    cli.serve_model(call("bash", command="echo $$ > pid; while :; do echo more; sleep 0.05; done"))
    rpc = RpcClient(cli, "-ne")
    rpc.call("prompt", message="go")
    rpc.wait_for_record("tool_execution_update")
    if disconnect_method == "signal":
        rpc.process.send_signal(signal.SIGTERM)
    else:
        getattr(rpc.process, disconnect_method).close()
    assert rpc.process.wait(60) == exit_code
    assert not is_running(int((cli.project / "pid").read_text()))
    assert "Aborted" in cli.session_files[0].read_text()
