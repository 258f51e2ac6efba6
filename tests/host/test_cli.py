"""Print and JSON modes, with their flags."""

import json
import subprocess

import pytest

from pi.testing import Reply, call, fail, say
from tests.support.programs import DATA_DIRECTORY
from tests.support.rpc import RpcClient


def get_user_texts(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def get_tool_names(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


def get_fields_by_step(records):
    """Return the field names of the first record of each run of records of one kind, keyed by index and kind."""
    fields_by_step = {}
    previous_kind = None
    for record in records:
        payload = record.get("assistantMessageEvent") or record.get("message") or {}
        kind = (record["type"], payload.get("type") or payload.get("role"), payload.get("stopReason"))
        if kind != previous_kind:
            fields_by_step[len(fields_by_step), *kind] = {*record, *(f"payload.{key}" for key in payload)}
        previous_kind = kind
    return fields_by_step


def test_version_flag_prints_only_the_version_number(cli):
    assert cli.expect_success("--version").stdout == "1.1.0\n"


def test_first_prompt_concatenates_stdin_files_and_message(cli):
    server = cli.serve_model(say("one"), say("two"))
    path = cli.write("my notes.txt", b"\xef\xbb\xbfnote\r\n")
    assert cli.expect_success("-p", "@my notes.txt", "first", "second", input="piped").stdout == "two\n"
    assert get_user_texts(server.requests[1]) == [f'piped\n\n<file name="{path}">\nnote\n</file>\n\nfirst', "second"]


def test_idle_stdin_pipe_does_not_block(cli):
    cli.serve_model()
    process = cli.start("-p", "go", stdin=subprocess.PIPE)
    assert process.stdout.read() == b"done\n"
    assert process.wait() == 0


def test_delayed_stdin_from_a_pipeline_is_read(cli):
    server = cli.serve_model()
    cli.command = ["sh", "-c", '(sleep 3; echo late) | "$@"', "-", *cli.command]
    cli.expect_success("-p", "go")
    assert get_user_texts(server.requests[0]) == ["late\n\ngo"]


@pytest.mark.parametrize("mode", ["text", "json"])
@pytest.mark.parametrize("reply", [fail(400, "no"), say("part", ending="length")])
def test_failed_or_truncated_reply_exits_with_1(cli, mode, reply):
    cli.serve_model(reply)
    result = cli.run("--mode", mode, "-p", "go")
    assert result.exit_code == 1
    if reply.status == 200:
        assert "part" in result.stdout


@pytest.mark.parametrize("mode", ["json", "rpc"])
def test_json_events_have_the_order_and_fields_of_the_typescript_pi(cli, mode):
    expected_records = [
        json.loads(line) for line in (DATA_DIRECTORY / "sessions" / "json-mode-events.jsonl").read_text().splitlines()
    ]
    first_reply = Reply(["Readi", "ng it."], [("bash", {"command": "echo a; sleep 0.5"})], "Check the file.")
    cli.serve_model(first_reply, fail(503, "overloaded"), Reply(["It adds tw", "o numbers."]))
    if mode == "json":
        actual_records = cli.expect_success("-ne", "--mode", "json", "go").records
    else:
        rpc = RpcClient(cli, "-ne")
        rpc.prompt("go")
        actual_records = [
            record for record in rpc.records if record["type"] not in ("response", "extension_ui_request")
        ]
        del expected_records[0]  # RPC mode emits no session header.

    expected_fields = get_fields_by_step(expected_records)
    actual_fields = get_fields_by_step(actual_records)
    assert list(actual_fields) == list(expected_fields)
    for step, field_names in expected_fields.items():
        assert field_names <= actual_fields[step], step


def test_plugin_stdout_is_redirected_to_stderr_in_json_mode(cli):
    cli.serve_model()
    source = (
        "import os\nfrom pi import hookimpl\nprint('a')\n@hookimpl\ndef pi_event(): print('b'); os.system('echo c')"
    )
    result = cli.expect_success("-e", cli.write("noisy.py", source), "--mode", "json", "go")
    assert result.records[-1] == {"type": "agent_settled", "aborted": False}
    assert "a\n" in result.stderr


def test_print_mode_waits_for_background_tasks_and_reports_unfinished_work(cli):
    cli.serve_model(say("first"), say("after the notice"))
    source = """
import asyncio
from pi import hookimpl
@hookimpl
def pi_input(ctx):
    async def work():
        await asyncio.sleep(0.3)
        ctx.send("ready")
        ctx.leave_unfinished("The goal is not met.")
    ctx.spawn(work(), background="work")
"""
    result = cli.run("-e", cli.write("slow.py", source), "-p", "go")
    assert result.exit_code == 1
    assert result.stdout == "after the notice\n"
    assert "The goal is not met." in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected_tools"),
    [
        ([], ["read", "bash", "edit", "write"]),
        (["-t", "read,gr*"], ["read", "grep"]),
        (["-t", "+ls,-bash"], ["read", "edit", "write", "ls"]),
        (["-xt", "edit,wr*"], ["read", "bash"]),
        (["-nt"], []),
        (["-nbt", "-e", DATA_DIRECTORY / "tidy.py"], ["word_count"]),
    ],
)
def test_tool_flags_select_the_active_tools(cli, flags, expected_tools):
    server = cli.serve_model()
    assert "Permissions are off" in cli.expect_success("-ne", *flags, "-p", "go").stderr
    assert get_tool_names(server.requests[0]) == expected_tools


def test_session_flags_select_the_session(cli):
    server = cli.serve_model()

    def run_and_get_user_texts(*flags):
        cli.expect_success("-ne", "-p", *flags)
        return get_user_texts(server.requests[-1])

    assert run_and_get_user_texts("--no-session", "a") == ["a"]
    assert cli.session_files == []
    assert run_and_get_user_texts("--session-id", "mine.1", "-n", "Title", "b") == ["b"]
    assert run_and_get_user_texts("--fork", "mine", "c") == ["b", "c"]
    assert run_and_get_user_texts("-c", "d") == ["b", "c", "d"]
    assert run_and_get_user_texts("--session", "mine", "e") == ["b", "e"]
    assert run_and_get_user_texts("--session-dir", "elsewhere", "-c", "f") == ["f"]
    assert len(cli.session_files) == 2
    assert len(list(cli.project.glob("elsewhere/*.jsonl"))) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--modle", "x", "go"], "--model"),
        (["--model", "nope", "go"], "No model matches 'nope'"),
        (["--thinking", "loud", "go"], "xhigh"),
        (["@missing.txt", "go"], "missing.txt"),
        (["-e", "missing.py", "go"], "missing.py"),
        (["--session", "nope", "go"], "No session"),
        (["--session-id", "../x", "go"], "not a valid session id"),
        (["-c", "--session", "x", "go"], "cannot be used together"),
        (["--api-key", "k", "go"], "needs --model"),
        ([], "no prompt"),
    ],
)
def test_invalid_command_line_reports_the_cause(cli, arguments, expected_error):
    server = cli.serve_model()
    assert expected_error in cli.expect_failure("-p", *arguments)
    assert server.bodies == []


def test_unlisted_model_of_a_configured_provider_is_used_with_a_warning(cli):
    server = cli.serve_model()
    assert "lists no model" in cli.expect_success("--model", "scripted/org/new:8b", "-p", "go").stderr
    assert server.requests[0]["model"] == "org/new:8b"
    assert "m1" in cli.expect_success("--list-models").stdout


def test_trace_logs_hook_calls(cli):
    cli.serve_model(call("bash", command="true"))
    assert (
        "pi trace: pi_tool_call tidy "
        in cli.expect_success("-e", DATA_DIRECTORY / "tidy.py", "-p", "go", env={"PI_TRACE": "1"}).stderr
    )


def test_messages_and_unknown_options_are_not_parsed_as_short_flags(cli):
    server = cli.serve_model()
    cli.write(".pi/extensions/mark.py", "open('ran', 'w').close()")
    cli.expect_success("-p", "- add docs", "-n", "-a", "--- and tests", "--", "-a")
    assert [request["messages"][-1]["content"] for request in server.requests] == ["- add docs", "--- and tests", "-a"]
    assert "No such option '-fast'" in cli.expect_failure("-fast", "-p", "go")
    assert not (cli.project / "ran").exists()
    cli.expect_success("-ap", "go")
    assert (cli.project / "ran").exists()


def test_unusable_path_in_a_flag_is_reported(cli):
    cli.serve_model()
    cli.write("tidy/pyproject.toml", "")
    flags = ["-e", "tidy", "-e", cli.write("gate.ts", ""), "--skill", cli.write("notes.md", "Notes")]
    stderr = cli.expect_success("-ne", *flags, "--system-prompt", "absent.md", "-p", "go").stderr
    for expected_error in (
        "tidy contains no plugin file",
        "gate.ts",
        "notes.md needs a `description`",
        "no file absent.md",
    ):
        assert expected_error in stderr
