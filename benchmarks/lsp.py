"""Benchmark of the latency of an edit with diagnostics, at the default timeout. `mcp.py` measures start-up."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from pi.testing import Harness
from pi.utils import encode_json
from tests.support.programs import PATH

LANGUAGE_SERVERS = [
    {"id": "pylsp", "bin": "pylsp", "include": ["**/*.py"]},
    {"id": "ty", "bin": "ty", "args": ["server"], "include": ["**/*.py"]},
]


async def measure_edit_latency(directory, entry, file_count):
    pi = Harness(directory)
    os.environ.update(PATH=PATH, HOME=str(pi.home))
    pi.use("lsp")
    pi.write(pi.agent_dir / "lsp.json", encode_json({"servers": [entry]}))
    for index in range(file_count):
        package = pi.project / f"package{index // 50}"
        package.mkdir(exist_ok=True)
        (package / f"module{index}.py").write_text(f"value = {index}\n")
    ctx = (await pi.open()).get_context("benchmark")
    durations_ms = []
    reported_count = 0
    for index in range(10):
        start_time = time.perf_counter()
        result = await ctx.call_tool("write", path="main.py", content=f"print(unknown{index})\n")
        durations_ms.append((time.perf_counter() - start_time) * 1e3)
        reported_count += f"unknown{index}" in result.text
    await pi.close()
    summary = f"first edit {durations_ms[0]:5.0f} ms   later {statistics.median(durations_ms):5.0f} ms   target 2000"
    print(f"{entry['id']:6}{file_count:6} files   {summary}   reported {reported_count} of {len(durations_ms)}")


if __name__ == "__main__":
    for server in LANGUAGE_SERVERS:
        for file_count in (1000, 10_000):
            with tempfile.TemporaryDirectory(prefix="pi-bench-") as root:
                asyncio.run(measure_edit_latency(Path(root), server, file_count))
