"""Shared benchmark helpers. Run a benchmark from the repository root: `.venv/bin/python -m benchmarks.NAME`."""

import contextlib
import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.cli import PI_EXECUTABLE, Cli
from tests.support.programs import TOOLS_DIRECTORY, run_git

PI_COMMAND = (os.environ.get("PI_BENCH_COMMAND") or PI_EXECUTABLE,)
"""The command under test: `PI_BENCH_COMMAND` if set, otherwise the `pi` of this checkout."""
PEER_COMMAND = (str(TOOLS_DIRECTORY / "bin" / "typescript-pi"),)
PEER_PACKAGES = TOOLS_DIRECTORY / "npm" / "typescript-pi" / "node_modules"
MODEL_LIMITS = {"contextWindow": 10_000_000, "maxTokens": 32_000}
FLAGS = ("--offline", "--model", "scripted/m1")


@contextlib.contextmanager
def create_temporary_cli(command=PI_COMMAND):
    """Yield a `Cli` for `command` with an empty home directory and an empty Git repository as its project."""
    with tempfile.TemporaryDirectory(prefix="pi-bench-") as root, Cli(Path(root), command) as cli:
        run_git(cli.project, "init", "-q")
        yield cli


class PromptMeasurement(NamedTuple):
    """The duration, peak memory and `ScriptedServer` of one run in print mode."""

    duration_ms: float
    peak_memory_mb: float
    """The peak resident memory of the largest process in MB, as GNU time reports it."""
    server: object


def measure_prompt(cli, *replies, flags=()):
    """Measure one prompt in print mode from launch to exit, with the scripted `replies` and additional `flags`."""
    server = cli.serve_model(*replies, **MODEL_LIMITS)
    original_command = cli.command
    peak_memory_path = cli.root / "peak"
    cli.command = ["/usr/bin/time", "-f", "%M", "-o", str(peak_memory_path), *original_command]
    start_time = time.perf_counter()
    result = cli.expect_success(*FLAGS, *flags, "-p", "go")
    seconds = time.perf_counter() - start_time
    cli.command = original_command
    if "done" not in result.stdout or len(server.bodies) <= len(replies):
        raise SystemExit(f"The run ended early, after {len(server.bodies)} requests: {result.stderr[-300:]}")
    return PromptMeasurement(seconds * 1e3, int(peak_memory_path.read_text().split()[-1]) / 1024, server)


def write_long_session(cli, message_count):
    """Write a session of `message_count` 2 KB messages and a compaction that keeps the last 20. Return its path."""
    timestamp = "2026-01-01T00:00:00.000Z"
    cost = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite", "total"), 0)
    usage = {"input": 1, "output": 1, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 2, "cost": cost}
    assistant_fields = {"role": "assistant", "api": "openai-completions", "provider": "scripted", "model": "m1"}
    role_fields = ({"role": "user"}, assistant_fields | {"usage": usage, "stopReason": "stop"})
    path = cli.root / "long.jsonl"
    with open(path, "w") as file:
        header = {"type": "session", "version": 3, "id": "long", "timestamp": timestamp, "cwd": str(cli.project)}
        print(json.dumps(header), file=file)
        for index in range(message_count + 1):
            content = [{"type": "text", "text": f"entry {index} " + "lorem ipsum " * 165}]
            entry = {"type": "message", "message": {**role_fields[index % 2], "content": content, "timestamp": 0}}
            if index == message_count:
                entry = {
                    "type": "compaction",
                    "summary": "gist",
                    "firstKeptEntryId": f"{index - 20:08x}",
                    "tokensBefore": 9,
                }
            tree_fields = {
                "id": f"{index:08x}",
                "parentId": f"{index - 1:08x}" if index else None,
                "timestamp": timestamp,
            }
            print(json.dumps(entry | tree_fields), file=file)
    return path


def compare_variants(title, variants, run_count=5):
    """Call the functions in `variants` alternately, `run_count` times each, and print the median of each metric.

    Each function returns its metrics by unit. With two variants, also print the second median divided by the first.
    """
    samples = [{name: measure() for name, measure in variants.items()} for _ in range(run_count)]
    for unit in next(iter(samples[0].values())):
        medians = {name: statistics.median(sample[name][unit] for sample in samples) for name in variants}
        if len(medians) == 2:
            first_median, second_median = medians.values()
            medians["ratio"] = second_median / first_median
        print(
            f"{title + ' ' + unit:28}",
            *(f"{name} {value:9.2f}" for name, value in medians.items()),
            sep="   ",
            flush=True,
        )
