"""The start-up time and request size that five MCP servers and two language servers add, and the call latency."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.common import compare_variants, create_temporary_cli, measure_prompt
from benchmarks.lsp import LANGUAGE_SERVERS
from pi.testing import Harness
from pi.utils import encode_json
from tests.support.programs import PATH

EVERYTHING = {"command": "mcp-server-everything"}
GIT = {"command": "mcp-server-git"}
SERVERS = {"mcpServers": {"git": GIT, "history": GIT, "docs": EVERYTHING, "tickets": EVERYTHING, "browser": EVERYTHING}}


def benchmark_startup_and_request_size():
    with create_temporary_cli() as baseline_cli, create_temporary_cli() as mcp_cli:
        # Both sides start from an installed set, so that only the servers and their plugins differ.
        baseline_cli.expect_success("install", "context_view")
        mcp_cli.expect_success("install", "context_view", "mcp", "lsp")
        mcp_cli.write(mcp_cli.agent_dir / "mcp.json", SERVERS)
        mcp_cli.write(mcp_cli.agent_dir / "lsp.json", {"version": 1, "servers": LANGUAGE_SERVERS})
        mcp_cli.expect_success("mcp", "list")  # fills the metadata cache, as in regular use
        baseline_bytes, mcp_bytes = (len(measure_prompt(cli).server.bodies[0]) for cli in (baseline_cli, mcp_cli))
        added_bytes = mcp_bytes - baseline_bytes
        print(f"request: {baseline_bytes} B without, {mcp_bytes} B with, {added_bytes} B more   target 2048")
        variants = {
            "without": lambda: {"ms": measure_prompt(baseline_cli).duration_ms},
            "with": lambda: {"ms": measure_prompt(mcp_cli).duration_ms},
        }
        compare_variants("start (target 1.10)", variants, run_count=15)


async def benchmark_calls(directory):
    pi = Harness(directory)
    os.environ.update(PATH=PATH, HOME=str(pi.home))
    pi.use("mcp")
    pi.write(pi.agent_dir / "mcp.json", encode_json(SERVERS))
    ctx = (await pi.open()).get_context("benchmark")
    latencies_ms = []
    for _ in range(200):
        start_time = time.perf_counter()
        result = await ctx.call_tool("mcp", tool="docs_echo", args={"message": "hi"})
        latencies_ms.append((time.perf_counter() - start_time) * 1e3)
    await pi.close()
    if result.is_error:
        raise SystemExit(result.text)
    median_ms = statistics.median(latencies_ms)
    print(f"first call, which starts the server: {latencies_ms[0]:.0f} ms; later calls: {median_ms:.1f} ms")


if __name__ == "__main__":
    benchmark_startup_and_request_size()
    with tempfile.TemporaryDirectory(prefix="pi-bench-") as root:
        asyncio.run(benchmark_calls(Path(root)))
