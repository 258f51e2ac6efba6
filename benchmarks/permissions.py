"""Overhead of the permissions plugin: start-up, decisions in a new and a long session, and very large commands."""

import asyncio
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import pi_permissions
from pi_permissions.reports import build_call

from benchmarks.common import create_temporary_cli, measure_prompt
from pi.testing import Harness, call
from tests.plugins.permissions.support import load_labeled_cases, populate_project

CALL_COUNT = 2000
START_UP_RUN_COUNT = 15


async def time_gate(ctx, tool, args):
    """Return the duration of the gate for one call in milliseconds, including its log entry."""
    tool_call = build_call(tool, args, ctx)
    start_time = time.perf_counter()
    await pi_permissions.pi_tool_call(tool_call, ctx)
    return (time.perf_counter() - start_time) * 1e3


async def measure_decisions(ctx, title):
    cases = [*load_labeled_cases("cases.jsonl"), *load_labeled_cases("toolchains.jsonl")] * 5
    durations = sorted([await time_gate(ctx, case["tool"], case["args"]) for case in cases])
    median = statistics.median(durations)
    percentile_95 = durations[len(durations) * 95 // 100]
    print(f"{title:44} median {median:6.2f} ms (target: under 1)   95th percentile {percentile_95:.2f} ms")


async def measure_session(root):
    pi = Harness(root)
    os.environ["HOME"] = str(pi.home)
    populate_project(pi)
    pi.use(pi_permissions)
    pi.configure(compaction={"enabled": False})
    ctx = (await pi.open()).get_context("permissions")
    first_duration = await time_gate(ctx, "bash", {"command": "ls"})
    print(f"{'first shell decision, with its imports':44} {first_duration:13.2f} ms")
    await measure_decisions(ctx, "decision in a new session")
    for first_index in range(0, CALL_COUNT, 100):
        writes = [
            call("write", path=f"made/{number}.txt", content="") for number in range(first_index, first_index + 100)
        ]
        await pi.run("go", sum(writes[1:], writes[0]))
    await measure_decisions(ctx, f"decision after {CALL_COUNT} calls")
    large_commands = {
        "100 commands": "; ".join(f"cat f{number}" for number in range(100)),
        "1,000 commands": "; ".join(f"cat f{number}" for number in range(1000)),
        "a glob with 2,000 matches": "cat made/*",
        "a here-document of 1 MB": "cat > a <<'EOF'\n" + "text of a file\n" * 70_000 + "EOF",
        "past the limit of length": "ls; " * 100_000,
        "past the limit of nesting": "$(" * 20_000 + ")" * 20_000,
        "past the limit of commands": "while :; do for a in {1..9999}; do ls; ls; done; done",
    }
    for title, command in large_commands.items():
        print(f"{title:44} {await time_gate(ctx, 'bash', {'command': command}):13.2f} ms")
    await pi.close()


def measure_start_up():
    """Print the added process time of one prompt, in a project with an env file and with rewind disabled."""

    def time_prompt(cli):
        initial_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        wall_ms = measure_prompt(cli).duration_ms
        return wall_ms, (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_cpu_seconds) * 1e3

    with create_temporary_cli() as enabled_cli, create_temporary_cli() as disabled_cli:
        for cli, disabled_plugins in ((enabled_cli, ["rewind"]), (disabled_cli, ["rewind", "permissions"])):
            populate_project(cli)
            cli.expect_success("disable", *disabled_plugins)
            time_prompt(cli)
        pairs = [(time_prompt(enabled_cli), time_prompt(disabled_cli)) for _ in range(START_UP_RUN_COUNT)]
    wall_ms = statistics.median(enabled_ms - disabled_ms for (enabled_ms, _), (disabled_ms, _) in pairs)
    cpu_ms = statistics.median(enabled_ms - disabled_ms for (_, enabled_ms), (_, disabled_ms) in pairs)
    print(f"{'added to start-up':44} {wall_ms:13.2f} ms (target: under 15)   CPU {cpu_ms:.2f} ms")


if __name__ == "__main__":
    measure_start_up()
    with tempfile.TemporaryDirectory(prefix="pi-bench-") as directory:
        asyncio.run(measure_session(Path(directory)))
