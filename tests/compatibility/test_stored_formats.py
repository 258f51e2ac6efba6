"""Everything that pi 1.0.0 stores opens whole. The released program writes each fixture during the test."""

import json
import re

from pi.testing import call, say
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.programs import commit_all
from tests.support.rpc import RpcClient

PAGE_TEXT = "The stored page says that the launch code is periwinkle."


class PageHandler(QuietHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(PAGE_TEXT)))
        self.end_headers()
        self.wfile.write(PAGE_TEXT.encode())


def get_last_result(server):
    return server.requests[-1]["messages"][-1]["content"]


def run_calls(cli, *replies, flags=()):
    """Run one prompt with the scripted `replies`, and return the last tool result that the model received."""
    server = cli.serve_model(*replies)
    cli.expect_success(*flags, "-p", "go")
    return get_last_result(server)


def read_session(cli):
    rpc = RpcClient(cli, "-c")
    data = {command: rpc.call(command) for command in ("get_entries", "get_tree", "get_messages", "get_session_stats")}
    assert rpc.close() == 0
    return data


def test_session_with_branches_labels_and_a_compaction(cli, use_release):
    cli.write("a.txt", "content\n")
    cli.serve_model(say("Reading.", thinking="plan") + call("read", path="a.txt"))
    with use_release():
        rpc = RpcClient(cli)
        for prompt in ("first", "second", "third"):
            rpc.prompt(f"{prompt} " * 100)
        entry_id = rpc.call("get_fork_messages")["messages"][-1]["entryId"]
        rpc.call("set_label", entryId=entry_id, label="abandoned")
        rpc.call("navigate_tree", entryId=entry_id, summarize=True)
        rpc.call("bash", command="echo typed by the user")
        rpc.call("set_session_name", name="Released")
        rpc.prompt("fourth")
        rpc.call("compact")
        rpc.close()
        expected = read_session(cli)
    entry_types = {entry["type"] for entry in expected["get_entries"]["entries"]}
    assert entry_types >= {"message", "label", "branch_summary", "compaction", "session_info", "model_change"}
    assert read_session(cli) == expected


def test_plugin_sets_locks_and_source_approvals(cli, use_release, release_directory):
    manifest = (release_directory / "examples/template/pyproject.toml").read_text()
    cli.write("local_plugin/pyproject.toml", manifest.partition("[tool.uv.sources]")[0])
    cli.write("local_plugin/README.md", "A plugin.")
    cli.write("local_plugin/src/pi_my_plugin/__init__.py", (release_directory / "examples/tool.py").read_text())
    with use_release():
        cli.expect_success("install", "goal", "rtk")
        cli.expect_success("disable", "rtk")
        cli.expect_success("trust")
        cli.expect_success("install", "-l", "./local_plugin")
        expected = {row["name"]: row["state"] for row in json.loads(cli.expect_success("list", "--json").stdout)}
    assert expected.items() >= {"goal": "enabled", "rtk": "disabled", "my_plugin": "enabled"}.items()
    cli.write("a.txt", "a\nccc\n")
    assert run_calls(cli, call("longest_lines", path="a.txt", count=1)) == "line 2: 3"
    assert {row["name"]: row["state"] for row in json.loads(cli.expect_success("list", "--json").stdout)} == expected


def test_permission_approvals(cli, use_release):
    cli.configure(permissions={"rules": {"bash": {"printf *": "ask"}}})
    command = call("bash", command="printf approved")
    assert "needs approval" in run_calls(cli, command)
    cli.serve_model(command)
    with use_release():
        rpc = RpcClient(cli)
        rpc.send("prompt", message="go")
        rpc.select_option("Always allow")
        rpc.wait_for_record("agent_settled")
        rpc.close()
    assert run_calls(cli, command) == "approved"


def test_checkpoints(cli, use_release):
    original = b"one\r\n\xff\n"
    path = cli.write("a.txt", original)
    commit_all(cli.project)
    with use_release():
        run_calls(cli, call("bash", command="echo two > a.txt; echo new > b.txt"))
        expected = cli.expect_success("rewind", "list", "--json")
    assert cli.expect_success("rewind", "list", "--json").stdout == expected.stdout
    cli.expect_success("rewind", "restore", "1", "--yes")
    assert path.read_bytes() == original
    assert not (cli.project / "b.txt").exists()
    cli.expect_success("rewind", "undo", "--yes")
    assert path.read_text() == "two\n"


def test_goals(cli, use_release):
    cli.configure(goal={"maxAutonomousRuns": 1})
    with use_release():
        cli.expect_success("install", "goal")
        cli.serve_model(call("update_goal_task", id="1", status="done", note="The parser test passes."))
        cli.run("-p", "/goal-direct Migrate\n1. Port the parser\n2. Port the printer\nverify: `true`")
        expected = cli.run("-c", "-p", "/goal-status")
    status = cli.run("-c", "-p", "/goal-status")
    for fact in ("Port the parser", "Port the printer", "The parser test passes.", "true", "paused"):
        assert fact in expected.stdout + expected.stderr
        assert fact in status.stdout + status.stderr


def test_subagent_runs(cli, use_release):
    commit_all(cli.project)
    with use_release():
        cli.expect_success("install", "subagents")
        launch = call("subagent", agent="worker", task="Create a.txt")
        child_replies = call("write", path="a.txt", content="x"), say("I created the periwinkle file.")
        run_calls(cli, call("subagents_enable"), launch, *child_replies)
    status = run_calls(cli, call("subagent", action="status", id="worker-1"), flags=["-c"])
    for fact in ("completed", "periwinkle", "a.txt"):
        assert fact in status
    server = cli.serve_model(call("subagent", action="resume", id="worker-1", message="Continue"))
    cli.expect_success("-c", "-p", "go")
    assert "I created the periwinkle file." in json.dumps(server.requests[1]["messages"])


def test_stored_pages(cli, use_release):
    cli.configure(web={"allowRanges": ["127.0.0.1/32"]})
    with use_release(), LoopbackServer(PageHandler) as site:
        cli.expect_success("install", "web_access")
        result = run_calls(cli, call("web_enable"), call("fetch_content", url=f"{site.origin}/page"), flags=["--yes"])
    response_id = re.search(r"responseId\W+([\w-]+)", result)[1]
    assert PAGE_TEXT in run_calls(cli, call("get_search_content", responseId=response_id), flags=["-c"])


def test_memory(cli, use_release):
    commit_all(cli.project)
    facts = {"user": "Prefers periwinkle themes", "project": "The periwinkle service deploys on Fridays"}
    with use_release():
        cli.expect_success("install", "memory")
        additions = [call("memory_add", target=target, content=fact) for target, fact in facts.items()]
        run_calls(cli, *additions, call("session_search", query="go"), say("The conversation mentions marigold."))
        cli.expect_success("-p", "/memory-pin Always answer briefly")
    server = cli.serve_model(call("memory_search", query="periwinkle"))
    cli.expect_success("-p", "go")
    for fact in facts.values():
        assert fact in get_last_result(server)
    assert "Always answer briefly" in server.requests[0]["messages"][0]["content"]
    assert "marigold" in run_calls(cli, call("session_search", query="marigold"))
