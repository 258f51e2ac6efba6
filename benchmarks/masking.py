"""Masking by shape: its cost on 10 MB of output, and its effect on the committed files of other projects.

Arguments are the paths of Git checkouts. Every committed text file is masked, and each one that changes is listed.
"""

import asyncio
import os
import statistics
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import pi_permissions

from pi import SessionOptions
from pi.testing import Harness
from tests.support.programs import run_git

OUTPUT_CHARACTERS = 10**7
RUN_COUNT = 9
KNOWN_VALUE_COUNT = 50


def generate_outputs():
    sources = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    samples = {
        "source code": "".join(path.read_text(errors="replace") for path in sources[:1000]),
        "lock file": '"resolved": "https://registry.example.test/@scope/name/-/name-1.2.3.tgz",\n"dev": true,\n',
        "log with a token per 100 lines": "12:00:01 INFO task-runner GET /items 200\n" * 99 + f"ghp_{'Zq7' * 12}\n",
    }
    for name, sample in samples.items():
        yield name, (sample * (OUTPUT_CHARACTERS // len(sample) + 1))[:OUTPUT_CHARACTERS]


async def open_context(harness, cwd):
    host = await harness.start()
    session = await host.open(None, SessionOptions(cwd=cwd))
    await session.prompt("go")
    return session.get_context("permissions")


async def measure_outputs(harness, title):
    ctx = await open_context(harness, harness.project)
    for name, output in generate_outputs():
        durations = []
        for _ in range(RUN_COUNT):
            start_time = time.perf_counter()
            ctx.mask(output)
            durations.append((time.perf_counter() - start_time) * 1e3)
        print(f"{title:26} {name:32} {statistics.median(durations):6.1f} ms")


async def check_repository(harness, repository):
    ctx = await open_context(harness, repository)
    paths = [repository / name for name in run_git(repository, "ls-files", "-z").split("\0")]
    texts = {path: path.read_bytes().decode(errors="replace") for path in paths if path.is_file()}
    start_time = time.perf_counter()
    changed_paths = [str(path) for path, text in texts.items() if ctx.mask(text) != text]
    duration = time.perf_counter() - start_time
    print(f"{repository.name}: {len(changed_paths)} of {len(texts)} files change ({duration:.2f} s)")
    for path in changed_paths:
        print(f"  {path}")


async def main(root):
    harness = Harness(root)
    os.environ["HOME"] = str(harness.home)
    harness.use(pi_permissions)
    await measure_outputs(harness, "shapes")
    for repository in sys.argv[1:]:
        await check_repository(harness, Path(repository).resolve())
    harness.write(".env", "".join(f"KEY_{index}_TOKEN={os.urandom(16).hex()}\n" for index in range(KNOWN_VALUE_COUNT)))
    await measure_outputs(harness, f"shapes and {KNOWN_VALUE_COUNT} known values")
    await harness.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(Path(directory)))
