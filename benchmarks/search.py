"""The time of `grep` and `find` in a Git repository of real source files, compared with ripgrep, and without it.

Pass a tree of at least 50,000 files as the argument. The default tree is built once from this machine's installed
sources and cached with the test tools.
"""

import asyncio
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pi import SessionOptions
from pi.testing import Harness
from tests.support.programs import TOOLS_DIRECTORY, commit_all

FILE_COUNT = 55_000
SOURCES = (
    sys.base_prefix,
    "/usr/include",
    TOOLS_DIRECTORY / "npm",
    TOOLS_DIRECTORY / "python",
    "/usr/share",
    "/usr/lib",
)
SUFFIXES = (".py", ".pyi", ".h", ".hpp", ".c", ".js", ".mjs", ".ts", ".json", ".md", ".txt", ".html", ".pm", ".go")
PATTERNS = {"rare": "def getaddrinfo", "common": "return", "regex": r"class \w+Error\(", "absent": "zqxjkvw"}
RIPGREP = shutil.which("rg")


def iter_installed_sources():
    for number, source in enumerate(SOURCES):
        for directory, _, names in os.walk(source):
            for path in (Path(directory, name) for name in names if name.endswith(SUFFIXES)):
                if not path.is_symlink() and path.stat().st_size < 200_000:
                    yield path, Path(f"part{number}", path.relative_to(source))


def build_tree():
    tree = TOOLS_DIRECTORY / "search-tree"
    if not tree.exists():
        staging_directory = TOOLS_DIRECTORY / "search-tree.part"
        for source, name in itertools.islice(iter_installed_sources(), FILE_COUNT):
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, staging_directory / name)
        commit_all(staging_directory)
        staging_directory.rename(tree)
    return tree


def measure_ripgrep(tree, pattern):
    start_time = time.perf_counter()
    command = [RIPGREP, "--hidden", "--glob=!.git", "--smart-case", "--line-number", pattern, "."]
    subprocess.run(command, cwd=tree, stdout=subprocess.DEVNULL, check=False)
    return (time.perf_counter() - start_time) * 1e3


async def measure_tool(ctx, tool, pattern):
    start_time = time.perf_counter()
    result = await ctx.call_tool(tool, pattern=pattern)
    if result.is_error or "[Incomplete:" in result.text:
        raise SystemExit(result.text[-300:])
    return (time.perf_counter() - start_time) * 1e3


async def main(tree, temporary_directory):
    file_count = subprocess.run(
        [RIPGREP, "--files", "--hidden", "-g!.git"], cwd=tree, capture_output=True
    ).stdout.count(b"\n")
    print(f"{file_count} files in {tree}")
    pi = Harness(temporary_directory)
    pi.use("search")
    pi.configure(search={"timeoutSeconds": 120})
    async with await pi.start() as host:
        ctx = (await host.open(options=SessionOptions(cwd=tree))).get_context("benchmark")
        measure_ripgrep(tree, PATTERNS["absent"])  # warms the page cache for both measurements
        first_ms = await measure_tool(ctx, "grep", PATTERNS["rare"])
        print(f"grep, {'first of a session':22}{first_ms:7.0f} ms   it also waits for git status")
        for kind, pattern in PATTERNS.items():
            runs = [(await measure_tool(ctx, "grep", pattern), measure_ripgrep(tree, pattern)) for _ in range(7)]
            tool_ms, ripgrep_ms = map(statistics.median, zip(*runs, strict=True))
            ratio = tool_ms / ripgrep_ms
            print(f"grep, {kind:22}{tool_ms:7.0f} ms   bare rg {ripgrep_ms:5.0f} ms   ratio {ratio:.2f}   target 1.2")
        for pattern in ("json decoder", "index", "sbprcs", "subporcess", "*.pyi"):
            median = statistics.median([await measure_tool(ctx, "find", pattern) for _ in range(5)])
            print(f"find, {pattern:22}{median:7.0f} ms   target 300")
        (temporary_directory / "git").symlink_to(shutil.which("git"))
        os.environ["PATH"] = str(temporary_directory)
        for tool, pattern in (("grep", PATTERNS["rare"]), ("grep", PATTERNS["common"]), ("find", "json decoder")):
            print(f"{tool}, {pattern:22}{await measure_tool(ctx, tool, pattern):7.0f} ms   without rg; no target")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="pi-bench-") as directory:
        asyncio.run(main(Path(sys.argv[1]).resolve() if sys.argv[1:] else build_tree(), Path(directory)))
