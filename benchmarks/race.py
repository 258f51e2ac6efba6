"""Compares pi with the TypeScript Pi (the peer) in alternating runs. A ratio above 1 means that pi is better.

    .venv/bin/python -m benchmarks.race [host|main|all] [SCENARIO...]

`host` compares `pi -ne` with the peer without packages. `main` compares pi with its five main plugins to the peer with
three packages. `all` compares pi with every plugin to the peer without packages.
"""

import contextlib
import json
import os
import pty
import select
import signal
import sys
import termios
import time
from functools import partial

from benchmarks.common import (
    FLAGS,
    MODEL_LIMITS,
    PEER_COMMAND,
    PEER_PACKAGES,
    PI_COMMAND,
    compare_variants,
    create_temporary_cli,
    measure_prompt,
    write_long_session,
)
from pi.testing import Reply, call

MAIN_PLUGINS = ("permissions", "rewind", "subagents", "web_access", "goal")
OTHER_PLUGINS = (
    "search",
    "mcp",
    "codegraph",
    "lsp",
    "rtk",
    "context_mode",
    "context_view",
    "memory",
    "codex",
    "local",
    "gateway",
)
PEER_MAIN_PACKAGES = [
    PEER_PACKAGES / name for name in ("pi-subagents", "pi-web-access", "@gotgenes/pi-permission-system")
]


def measure_startup(cli):
    """Measure one prompt with one reply, from launch to exit."""
    measurement = measure_prompt(cli)
    return {
        "ms": measurement.duration_ms,
        "MB": measurement.peak_memory_mb,
        "request bytes": len(measurement.server.bodies[0]),
    }


def measure_first_input(cli):
    """Measure the time from launch in a terminal until the model receives a line typed into the editor."""
    server = cli.serve_model(**MODEL_LIMITS)
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (40, 120))
    start_time = time.perf_counter()
    process = cli.start(*FLAGS, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env={"TERM": "xterm-256color"})
    has_typed = False
    output = b""
    while not server.bodies:
        if time.perf_counter() - start_time > 60:
            raise SystemExit(f"The typed line never reached the model: {output[-300:]!r}")
        if select.select([master_fd], [], [], 0.005)[0]:
            chunk = os.read(master_fd, 65536)
            output += chunk
            for query, response in ((b"\x1b[6n", b"\x1b[1;1R"), (b"\x1b[c", b"\x1b[?62c")):
                os.write(master_fd, response * chunk.count(query))
        if has_typed:
            os.write(master_fd, b"\r")
        elif b"m1" in output and not termios.tcgetattr(slave_fd)[3] & termios.ICANON:
            has_typed = True
            os.write(master_fd, b"go")
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    os.close(master_fd)
    os.close(slave_fd)
    return {"ms": (server.request_times[0] - start_time) * 1e3}


def measure_turns(cli, replies, expected_text):
    """Measure the mean turn time for `replies`. The last tool result must contain `expected_text`."""
    measurement = measure_prompt(cli, *replies)
    if expected_text not in json.dumps(json.loads(measurement.server.bodies[-1])["messages"][-1]):
        raise SystemExit(f"The last tool result lacks {expected_text!r}.")
    return {
        "ms/turn": (measurement.server.request_times[-1] - measurement.server.request_times[0]) * 1e3 / len(replies),
        "MB": measurement.peak_memory_mb,
    }


def measure_reads(cli):
    """Measure 300 turns that each read a different file of 4 KB."""
    for index in range(300):
        cli.write(f"f{index}.txt", f"line of file {index} with some text in it ....\n" * 100)
    return measure_turns(cli, [call("read", path=f"f{index}.txt") for index in range(300)], "file 299")


def measure_commands(cli):
    """Measure 100 turns that each run a short command."""
    return measure_turns(cli, [call("bash", command=f"echo step-{index}") for index in range(100)], "step-99")


def measure_streaming(cli):
    """Measure a reply of 30,000 deltas, then a file of 200 KB written through argument deltas of 16 characters."""
    text = "x = 1  # a line of generated code\n" * 6000
    target = cli.project / "big.py"
    target.unlink(missing_ok=True)
    server = measure_prompt(cli, Reply(["word "] * 30_000) + call("write", path="big.py", content=text)).server
    if target.read_text() != text:
        raise SystemExit("big.py differs from what the model sent.")
    return {"ms": (server.request_times[1] - server.request_times[0]) * 1e3}


def measure_resume(cli):
    """Measure resuming a session of 45 MB and 20,000 entries that was compacted near its end."""
    measurement = measure_prompt(cli, flags=("--session", write_long_session(cli, 20_000)))
    if b"entry 19999 " not in measurement.server.bodies[0] or b"entry 19979 " in measurement.server.bodies[0]:
        raise SystemExit("The resumed context must contain entry 19999 and must not contain entry 19979.")
    return {"ms": measurement.duration_ms, "MB": measurement.peak_memory_mb}


SCENARIOS = {
    "start": measure_startup,
    "first_key": measure_first_input,
    "read": measure_reads,
    "shell": measure_commands,
    "stream": measure_streaming,
    "resume": measure_resume,
}


def main(configuration="host", *scenario_names):
    plugins = {"host": (), "main": MAIN_PLUGINS, "all": MAIN_PLUGINS + OTHER_PLUGINS}[configuration]
    with contextlib.ExitStack() as stack:
        pi_cli = stack.enter_context(create_temporary_cli(PI_COMMAND if plugins else (*PI_COMMAND, "-ne")))
        peer_cli = stack.enter_context(create_temporary_cli(PEER_COMMAND))
        if plugins:
            pi_cli.expect_success("install", *plugins)
        if configuration == "main":
            for package in PEER_MAIN_PACKAGES:
                peer_cli.expect_success("install", package)
        for cli in (pi_cli, peer_cli):
            measure_startup(cli)  # Warm the caches, so that no measured launch is the first.
        for name in scenario_names or (SCENARIOS if configuration == "host" else ("start", "first_key")):
            compare_variants(
                name,
                {"ours": partial(SCENARIOS[name], pi_cli), "peer": partial(SCENARIOS[name], peer_cli)},
                run_count=11,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
