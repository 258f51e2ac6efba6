"""Soak test: a long, seeded session with every plugin, injected provider failures and SIGKILL.

.venv/bin/python -m tests.soak.soak [TURNS [KILLS [SEED]]]
"""

import contextlib
import json
import os
import random
import sqlite3
import sys
import tempfile
import threading
import time
import tomllib
from collections import Counter
from pathlib import Path

from pi.testing import Reply, call, fail, say
from tests.support.cli import Cli
from tests.support.programs import commit_all, require_tool, run_git
from tests.support.rpc import RpcClient

CONTEXT_WINDOW = 48_000
PROVIDER_FAILURES = (
    fail(503, "busy"),
    fail(429, "slow down"),
    say("cut", ending="cut"),
    fail(400, "maximum context length is 1"),
)


class RandomModel:
    """Replies to the main session with random tool calls and failures, and to other requests with a constant."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.turn_count = 0
        self.server = None

    def __call__(self, request):
        self.server.bodies[:] = [b""] * len(self.server.bodies)
        if not any(tool["function"]["name"] == "web_enable" for tool in request.get("tools", ())):
            return say('{"facts": []}')  # Valid for memory extraction. Other callers accept any text.
        turn_index = self.turn_count
        self.turn_count += 1
        path = f"f{self.random.randrange(30)}.py"
        replies, weights = zip(*self._build_weighted_replies(turn_index, path), strict=True)
        [reply] = self.random.choices(replies, weights)
        if reply in PROVIDER_FAILURES:
            return reply
        return reply + Reply(input_tokens=len(json.dumps(request)) // 4)

    def _build_weighted_replies(self, turn_index, path):
        return [
            (self.random.choice(PROVIDER_FAILURES), 4),
            (say(f"Turn {turn_index}. " + "Some words of a reply. " * 40), 12),
            (call("read", path=path) + call("grep", pattern="value"), 20),
            (
                call(
                    "edit",
                    path=path,
                    edits=[{"oldText": "# end", "newText": f"value_{turn_index} = {turn_index}\n# end"}],
                ),
                15,
            ),
            (call("bash", command=f"seq {self.random.choice([5, 500, 5000])}"), 15),
            (call("bash", command="sleep 600 & sleep 0.05; kill $!"), 4),
            (call("ctx_execute", language="shell", code="seq 3000", intent="2999"), 3),
            (call("memory_add", target="project", content=f"Fact {turn_index % 40} holds."), 2),
            (call("mcp", tool="git_git_status", args={"repo_path": "."}), 1),
            (call("subagent", agent="scout", task="Look"), 3),
            (call("subagent", agent="scout", task="Look", **{"async": True}), 0.5),
        ]


def set_up_project(cli, model):
    for index in range(30):
        cli.write(f"f{index}.py", "value = 0\n" * 100 + "# end\n")
    commit_all(cli.project)
    cli.expect_success("install", "--offline", "delegation", "workbench", "mcp", "gateway", "local")
    cli.configure(
        extensions=["+builtin:mcp"],
        subagents={"toolActivation": "eager"},
        lsp={"servers": [{"id": "ty", "bin": require_tool("ty"), "args": ["server"], "include": ["**/*.py"]}]},
    )
    cli.write(cli.agent_dir / "mcp.json", {"mcpServers": {"git": {"command": require_tool("mcp-server-git")}}})
    model.server = cli.serve_model(*[model] * 100_000, contextWindow=CONTEXT_WINDOW, maxTokens=4000)


def run_process(cli, model, turn_count, kill_delay):
    """Run one process for `turn_count` turns, then kill it after `kill_delay` seconds, or close it if that is `None`.

    Return the ids of the entries that it acknowledged, its warnings and errors, and its resident memory in MB at each
    `agent_settled`.
    """
    rpc = RpcClient(cli, "--yes", "--offline", "--session-id", "soak")
    final_turn = model.turn_count + turn_count
    entry_ids = []
    notices = []
    memory_samples = []
    kill_timer = None
    rpc.send("follow_up", message="Go on.")
    for line in rpc.process.stdout:
        if not line.endswith(b"\n"):
            break
        record = json.loads(line)
        if record["type"] == "message_end":
            entry_ids.append(record["entryId"])
        if record["type"] == "extension_error" or record.get("notifyType", "info") != "info" or "error" in record:
            notices.append(record.get("error") or record["message"])
        if model.turn_count >= final_turn and kill_delay is not None and not kill_timer:
            kill_timer = threading.Timer(kill_delay, rpc.process.kill)
            kill_timer.start()
        if record["type"] == "agent_settled" and not rpc.process.stdin.closed:
            with contextlib.suppress(OSError, IndexError):
                memory_samples.append(int(Path(f"/proc/{rpc.process.pid}/statm").read_text().split()[1]) / 256)
                if kill_timer or model.turn_count < final_turn:
                    rpc.send("follow_up", message="Go on.")
                else:
                    rpc.process.stdin.close()
    assert rpc.process.wait() == (0 if kill_delay is None else -9), rpc.process.stderr.read()
    with contextlib.suppress(OSError):
        rpc.process.stdin.close()
    return entry_ids, notices, memory_samples


def find_running_processes(cli):
    """Return the command line of each process whose `HOME` is `cli.home`."""
    command_lines = []
    for process_directory in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(f"HOME={cli.home}\0") in (process_directory / "environ").read_bytes():
                command_lines.append((process_directory / "cmdline").read_bytes())
    return command_lines


def assert_all_processes_exit(cli):
    """Wait until five consecutive scans find no process of `cli`, which lets a background agent finish.

    One scan is insufficient, because the `environ` file of a process is empty while it starts.
    """
    deadline = time.monotonic() + 30
    empty_scan_count = 0
    while empty_scan_count < 5:
        command_lines = find_running_processes(cli)
        empty_scan_count = 0 if command_lines else empty_scan_count + 1
        assert time.monotonic() < deadline, command_lines
        time.sleep(0.02)


def find_corrupt_files(cli):
    """Yield the path and the error of each data file in `cli.agent_dir` that cannot be parsed."""
    readers = {
        ".json": lambda path: json.loads(path.read_bytes()),
        ".jsonl": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
        ".toml": lambda path: tomllib.loads(path.read_text()),
        ".db": _check_database,
        ".sqlite": _check_database,
    }
    for path in cli.agent_dir.rglob("*"):
        if path.suffix not in readers or not path.is_file():
            continue
        try:
            readers[path.suffix](path)
        except (ValueError, sqlite3.Error) as error:
            yield f"{path}: {error}"


def _check_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        result = database.execute("pragma integrity_check").fetchone()[0]
    if result != "ok":
        raise ValueError(result)


def run_soak(cli, turn_count=5000, kill_count=100, seed=1):
    """Run about half of `turn_count` in `kill_count` killed processes and half in a final one. Return the metrics."""
    model = RandomModel(seed)
    kill_random = random.Random(seed)
    set_up_project(cli, model)
    acknowledged_ids = []
    notice_counts = Counter()
    for process_index in range(kill_count + 1):
        if process_index < kill_count:
            process_turn_count = kill_random.randint(0, turn_count // kill_count)
            kill_delay = kill_random.random() / 10
        else:
            process_turn_count = max(turn_count - model.turn_count, turn_count // 2)
            kill_delay = None
        entry_ids, notices, memory_samples = run_process(cli, model, process_turn_count, kill_delay)
        acknowledged_ids += entry_ids
        notice_counts.update(notices)
        assert_all_processes_exit(cli)
    [session_path] = cli.session_files
    entries = [json.loads(line) for line in session_path.read_bytes().splitlines()][1:]
    stored_ids = {entry["id"] for entry in entries}
    assert [entry_id for entry_id in acknowledged_ids if entry_id not in stored_ids] == []
    assert [entry for entry in entries if entry["parentId"] not in stored_ids] == entries[:1]
    assert list(find_corrupt_files(cli)) == []
    assert all(path.read_text().endswith("# end\n") for path in cli.project.glob("f*.py"))
    run_git(cli.project, "fsck", "--no-dangling")
    assert all("codegraph" in notice for notice in notice_counts), notice_counts
    quarter_length = len(memory_samples) // 4
    peak_memory = [round(max(memory_samples[: quarter_length * quarter + 1])) for quarter in (1, 2, 3, 4)]
    return {
        "turns": model.turn_count,
        "entries": len(entries),
        "compactions": sum(entry["type"] == "compaction" for entry in entries),
        "session MB": round(session_path.stat().st_size / 2**20, 1),
        "MB in each quarter of the last process": peak_memory,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Cli(Path(root)) as cli:
        print(run_soak(cli, *map(int, sys.argv[1:])))
