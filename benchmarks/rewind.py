"""The time of checkpoints and restores in a large tree with one changed file, and the plugin's start-up cost."""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import FLAGS, MODEL_LIMITS, create_temporary_cli
from pi.testing import Harness, call, say
from tests.support.programs import run_git

RUNS_BY_FILE_COUNT = {20_000: 7, 200_000: 2}
"""The number of runs by file count."""
FILES_PER_DIRECTORY = 20


def create_repository(root, count):
    """Create a repository in `root` with `count` files, committed and packed as after a clone."""
    run_git(root, "init", "-q", "-b", "main")
    lines = ["commit refs/heads/main", "committer Test <test@example.com> 0 +0000", "data 0"]
    for number in range(count):
        content = f"value = {number}\n" * 100
        path = f"p{number // 1000}/m{number // FILES_PER_DIRECTORY}/f{number}.py"
        lines += [f"M 100644 inline {path}", f"data {len(content)}", content]
    subprocess.run(["git", "fast-import", "--quiet"], cwd=root, input="\n".join(lines).encode(), check=True)
    run_git(root, "-c", "checkout.workers=0", "reset", "-q", "--hard")
    (root / ".gitignore").write_text("*.log\nbuild/\n__pycache__/\n")
    time.sleep(1.1)  # Git rereads a file that is as new as the index


def read_clocks():
    """Return the wall time and the CPU time of this process and its children, in seconds."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def measure_elapsed(start_time):
    return [end - begin for end, begin in zip(read_clocks(), start_time, strict=True)]


def measure_fresh_index(root):
    """Measure the approach of pi-rewind-hook, which stages the entire tree into a new index."""
    with tempfile.TemporaryDirectory() as directory:
        env = os.environ | {"GIT_INDEX_FILE": f"{directory}/index"}
        start_time = read_clocks()
        for command in (["add", "-A"], ["write-tree"]):
            subprocess.run(["git", *command], cwd=root, env=env, check=True, stdout=subprocess.DEVNULL)
        return measure_elapsed(start_time)


async def measure_awaitable(awaitable):
    start_time = read_clocks()
    await awaitable
    return measure_elapsed(start_time)


async def benchmark_large_tree(count, runs):
    with tempfile.TemporaryDirectory(prefix="pi-bench-") as directory:
        pi = Harness(Path(directory))
        create_repository(pi.project, count)
        pi.use("permissions", "rewind")
        pi.ui.available = False  # otherwise the first capture would start before the prompt
        await pi.open()
        request_times = []
        start_time = time.perf_counter()
        await pi.run(
            "go", lambda request: request_times.append(time.perf_counter()) or call("write", path="new", content="x")
        )
        first_request_text = f"first request after {(request_times[0] - start_time) * 1e3:.0f} ms"
        print(
            f"{count} files: {first_request_text}, first change after {time.perf_counter() - start_time:.1f} s",
            flush=True,
        )

        file = pi.project / "p0/m0/f0.py"
        confirmation_times = []

        async def confirm(title, message):
            confirmation_times.append(read_clocks())
            return True

        pi.ui.available = True
        pi.ui.confirm = confirm
        samples = {"fresh index": [], "checkpoint": [], "restore": [], "preview and restore": []}
        for run in range(runs):
            file.write_text(f"edit {run}\n")
            samples["fresh index"].append(measure_fresh_index(pi.project))
            samples["checkpoint"].append(await measure_awaitable(pi.run("go")))
            file.write_text(f"another edit {run}\n")
            pi.ui.answer(f"{run + 3}. ")
            samples["preview and restore"].append(await measure_awaitable(pi.run("/rewind")))
            samples["restore"].append(measure_elapsed(confirmation_times[-1]))
            assert file.read_text() == f"edit {run}\n"
        await pi.close()
        medians = {name: list(map(statistics.median, zip(*timings, strict=True))) for name, timings in samples.items()}
        for name, (wall, cpu) in medians.items():
            target = "   target 5x" if count == 20_000 and name in ("checkpoint", "restore") else ""
            ratio = medians["fresh index"][0] / wall
            print(
                f"  {name:20} CPU {cpu * 1e3:5.0f} ms   wall {wall * 1e3:5.0f} ms   {ratio:4.1f}x{target}", flush=True
            )


def measure_start(cli, *flags):
    """Return the seconds from launch to the first request, and from launch to exit."""
    request_times = []
    cli.serve_model(lambda body: request_times.append(time.perf_counter()) or say("done"), **MODEL_LIMITS)
    start_time = time.perf_counter()
    cli.expect_success(*FLAGS, *flags, "-p", "go")
    return request_times[0] - start_time, time.perf_counter() - start_time


def benchmark_startup(runs=11):
    with create_temporary_cli() as cli:
        samples = [(measure_start(cli, "-ne"), measure_start(cli)) for _ in range(runs)]
    for index, (name, target) in enumerate(
        (("start, to the first request", "   target 15%"), ("one prompt, to exit", ""))
    ):
        baseline_ms, default_ms = (
            statistics.median(sample[variant][index] for sample in samples) * 1e3 for variant in (0, 1)
        )
        overhead = default_ms / baseline_ms - 1
        print(f"{name:28} -ne {baseline_ms:4.0f} ms   default set {default_ms:4.0f} ms   {overhead:+.0%}{target}")


if __name__ == "__main__":
    benchmark_startup()
    for count in map(int, sys.argv[1:] or RUNS_BY_FILE_COUNT):
        asyncio.run(benchmark_large_tree(count, RUNS_BY_FILE_COUNT.get(count, 3)))
