"""rtk, context_mode, context_view and memory: indexing, searching, compacting and start-up.

With `--table`, prints the table of recorded runs for rtk's README instead.
"""

import asyncio
import itertools
import json
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pi_rtk

from benchmarks.common import FLAGS, MODEL_LIMITS, create_temporary_cli
from pi import ToolCall, ToolResult
from pi.testing import Harness
from tests.plugins.rtk.replay import RUNS, install_fake_program, measure_size, read_recording

PLUGINS = ("rtk", "context_mode", "context_view", "memory")
SESSION_COUNT = 1000
SESSION_BYTES = 500_000
TEN_MEGABYTES = 10**7
COMPACTED_RUNS = [name for name, run in RUNS.items() if run["noisy"] and run["exit"] > 0] + ["git-diff-lock"]


def print_measurement(name, value, unit, target=""):
    print(f"{name:52}{value:9.1f} {unit:3}{f'  target: {target}' if target else ''}", flush=True)


async def measure_median_ms(action, run_count=5):
    samples = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        await action()
        samples.append((time.perf_counter() - start_time) * 1e3)
    return statistics.median(samples)


def write_sessions(pi):
    """Write synthetic sessions, and return their directory and vocabulary.

    As in real sessions, most bytes are tool output. Word frequencies follow Zipf's law, and every tenth session is
    Chinese.
    """
    generator = random.Random(1)
    words = ["the", "test", "c++", *("".join(generator.choices("aeioubcdfgklmnprst", k=7)) for _ in range(30_000))]
    characters = ["记", "忆", *map(chr, range(0x4E00, 0x5A00))]

    def generate_sentences(units, separator):
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(units) + 1)))
        return [separator.join(generator.choices(units, cum_weights=weights, k=15)) + ". " for _ in range(20_000)]

    def encode_entry(role, text):
        message = {"role": role, "content": [{"type": "text", "text": text}]}
        return json.dumps({"type": "message", "timestamp": "2026-01-01", "message": message}, ensure_ascii=False) + "\n"

    english = generate_sentences(words, " ")
    chinese = generate_sentences(characters, "")
    output = encode_entry("toolResult", "".join(english[:65]))
    directory = pi.agent_dir / "sessions" / "--bench--"
    directory.mkdir(parents=True)
    for session_index in range(SESSION_COUNT):
        sentence_pool = english if session_index % 10 else chinese
        with open(directory / f"{session_index}.jsonl", "w") as file:
            cwd = pi.project if session_index % 3 else pi.home
            print(json.dumps({"type": "session", "version": 3, "id": str(session_index), "cwd": str(cwd)}), file=file)
            while file.tell() < SESSION_BYTES:
                turn_entries = [
                    encode_entry(role, "".join(generator.choices(sentence_pool, k=sentence_count)))
                    for role, sentence_count in (("user", 2), ("assistant", 6))
                ]
                file.write("".join([*turn_entries, output]))
    return directory, words


async def benchmark_session_search(root):
    pi = Harness(root)
    pi.use("memory")
    directory, words = write_sessions(pi)
    ctx = (await pi.open()).get_context("benchmark")

    async def index_sessions():
        await pi.run("/memory-index-sessions")

    def get_peak_memory_mb():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    initial_peak_mb = get_peak_memory_mb()
    total_bytes = sum(path.stat().st_size for path in directory.iterdir())
    print_measurement(
        f"index {SESSION_COUNT} sessions, {total_bytes / 1e6:.0f} MB",
        await measure_median_ms(index_sessions, 1) / 1e3,
        "s",
    )
    print_measurement("  growth of peak memory", get_peak_memory_mb() - initial_peak_mb, "MB", "bounded")
    print_measurement("  index on disk", (pi.agent_dir / "memory-index" / "sessions.db").stat().st_size / 1e6, "MB")
    with open(directory / "1.jsonl", "a") as file:
        print(json.dumps({"type": "message", "message": {"role": "user", "content": "one more"}}), file=file)
    print_measurement(
        "index again, one session changed", await measure_median_ms(index_sessions, 1), "ms", "touches only that one"
    )
    print(f"  {pi.ui.notices[-1]}")

    queries = {"a rare word": words[9000], "the commonest word": "the", "c++": "c++", "two Chinese characters": "记忆"}
    queries |= {"a question": f"why did the test {words[50]} {words[7000]} fail", "a symbol that is nowhere": "=>"}
    for name, query in queries.items():
        duration_ms = await measure_median_ms(lambda query=query: ctx.call_tool("session_search", query=query))
        print_measurement(f"search for {name}", duration_ms, "ms", "under 50")
    await pi.close()


async def benchmark_context_tools(root):
    pi = Harness(root)
    pi.use("context_mode")
    ctx = (await pi.open()).get_context("benchmark")
    pi.write(
        "app.log",
        "".join(f"12:00:{index % 60:02} INFO request {index} served in {index % 97} ms\n" for index in range(115_000)),
    )
    duration_ms = await measure_median_ms(lambda: ctx.call_tool("ctx_execute", language="shell", code="cat app.log"), 1)
    print_measurement("run and index a log of 5 MB", duration_ms, "ms")
    print_measurement(
        "search it",
        await measure_median_ms(lambda: ctx.call_tool("ctx_search", queries=["request 777"])),
        "ms",
        "under 50",
    )
    await pi.close()


async def benchmark_compaction(root):
    """Measure only the result hook, from reading the saved output to returning the text for the model."""
    pi = Harness(root)
    ctx = (await pi.open()).get_context("rtk")
    for name in COMPACTED_RUNS:
        path = pi.write("output.txt", read_recording(name) * (TEN_MEGABYTES // len(read_recording(name))))
        call = ToolCall("1", "bash", {"command": RUNS[name]["command"]})
        result = ToolResult(read_recording(name), details={"fullOutputPath": str(path)})

        async def compact_output(call=call, result=result):
            assert "[Left out: " in (await pi_rtk.pi_tool_result(call, result, ctx)).text

        print_measurement(f"compact 10 MB of {name}", await measure_median_ms(compact_output, 3), "ms", "under 200")
    await pi.close()


def benchmark_startup(run_count=15):
    """Measure the time from launch to the first request, alternating runs with and without the plugins."""

    def measure_launch(cli):
        server = cli.serve_model(**MODEL_LIMITS)
        start_time = time.perf_counter()
        cli.expect_success(*FLAGS, "-p", "go")
        return (
            (server.request_times[0] - start_time) * 1e3,
            (time.perf_counter() - start_time) * 1e3,
            len(server.bodies[0]),
        )

    with create_temporary_cli() as baseline_cli, create_temporary_cli() as plugin_cli:
        plugin_cli.expect_success("install", *PLUGINS)
        pairs = [(measure_launch(baseline_cli), measure_launch(plugin_cli)) for _ in range(run_count)]
    startup_ms, total_ms, request_bytes = (
        statistics.median(with_plugins[index] - baseline[index] for baseline, with_plugins in pairs)
        for index in range(3)
    )
    print_measurement("the four plugins add to start", startup_ms, "ms", "under 15")
    print_measurement("  to one whole prompt, which is then indexed", total_ms, "ms")
    print_measurement("  to the first request", request_bytes, "B")


async def print_table(root):
    pi = Harness(root)
    pi.use("rtk")
    print("| Run | Command | Exit | Bytes printed | Bytes shown | Saved |\n|---|---|--:|--:|--:|--:|")
    for name, run in RUNS.items():
        install_fake_program(root / "bin", run["command"].split()[0], read_recording(name), run["exit"])
        result = await pi.call("bash", command=f"PATH={root / 'bin'}:$PATH {run['command']}")
        original_bytes = len(read_recording(name).encode())
        is_compacted = "[Left out: " in result.text
        compacted_bytes = measure_size(result.text) if is_compacted else original_bytes
        command = re.sub(r" (?:-c \S+|-Dmaven\.repo\S+|--offline)", "", run["command"])
        saved = f"{1 - compacted_bytes / original_bytes:.0%}" if is_compacted else "verbatim"
        print(f"| {name} | `{command}` | {run['exit']} | {original_bytes:,} | {compacted_bytes:,} | {saved} |")
    await pi.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="pi-bench-") as temporary_directory:
        if "--table" in sys.argv:
            asyncio.run(print_table(Path(temporary_directory)))
        else:
            asyncio.run(benchmark_session_search(Path(temporary_directory) / "sessions"))
            asyncio.run(benchmark_context_tools(Path(temporary_directory) / "tools"))
            asyncio.run(benchmark_compaction(Path(temporary_directory) / "rtk"))
            benchmark_startup()
