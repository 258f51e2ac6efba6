"""Terminal benchmarks: key echo latency during a fast stream, CPU time per delta, and idle CPU time. Linux only."""

import contextlib
import os
import select
import statistics
import time
from pathlib import Path

from benchmarks.common import FLAGS, MODEL_LIMITS, create_temporary_cli, write_long_session
from pi.testing import Reply, say
from tests.support.terminal import Terminal

MARKDOWN_SECTION = (
    "## A heading\n\nSome **bold** prose with `code` in it, long enough to wrap around the edge of a terminal once.\n\n"
    "- one item\n- another\n\n```python\ndef area(radius):\n    return 3.14 * radius**2  # roughly\n```\n\n"
    "| a | b |\n|---|---|\n| 1 | 2 |\n\n"
)


def create_markdown_reply(delta_count, **options):
    """Return a Markdown reply of `delta_count` deltas of 4 characters each."""
    text = MARKDOWN_SECTION * (delta_count * 4 // len(MARKDOWN_SECTION) + 1)
    return Reply([text[start : start + 4] for start in range(0, delta_count * 4, 4)], **options)


def read_cpu_ms(terminal):
    schedstat_paths = Path(f"/proc/{terminal.process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in schedstat_paths) / 1e6


def read_until(terminal, marker):
    """Read raw output until it contains `marker`. Screen emulation is skipped, because it is slower than pi."""
    output = b""
    while marker not in output:
        if not select.select([terminal.master_fd], [], [], 120)[0]:
            raise SystemExit(f"Timed out after 120 s while waiting for {marker!r}.")
        output = output[-100:] + os.read(terminal.master_fd, 2**16)


@contextlib.contextmanager
def open_warm_terminal(*replies, entry_count=0):
    """Yield a terminal that has rendered one reply, in a session with `entry_count` earlier entries."""
    with create_temporary_cli() as cli:
        cli.serve_model(create_markdown_reply(100) + say("\n\nWARM"), *replies, **MODEL_LIMITS)
        flags = ("--session", write_long_session(cli, entry_count)) if entry_count else ()
        terminal = Terminal(cli, *FLAGS, *flags, "go")
        terminal.expect("WARM")
        terminal.drain_output()
        yield terminal


def measure_key_echo():
    with open_warm_terminal(create_markdown_reply(400_000, ending="hang")) as terminal:
        terminal.submit("go")
        read_until(terminal, b"radius")
        latencies = []
        for key in map(chr, range(0x410, 0x440)):  # Cyrillic letters, which do not occur in the stream
            start_time = time.perf_counter()
            terminal.send(key)
            read_until(terminal, key.encode())
            latencies.append((time.perf_counter() - start_time) * 1e3)
            read_until(terminal, b"radius")
    print(f"key echo (under 30 ms)   median {statistics.median(latencies):.1f} ms, worst {max(latencies):.1f} ms")


def measure_delta_cpu(delta_count, entry_count=0):
    with open_warm_terminal(
        create_markdown_reply(delta_count) + say("\n```\n\nTHE-END"), entry_count=entry_count
    ) as terminal:
        start_cpu_ms = read_cpu_ms(terminal)
        terminal.submit("go")
        read_until(terminal, b"THE-END")
        delta_microseconds = (read_cpu_ms(terminal) - start_cpu_ms) / delta_count * 1e3
    scenario = f"in a reply of {delta_count:,}, after {entry_count:,} entries"
    print(f"CPU for a delta (flat)   {delta_microseconds:.0f} µs {scenario}")


def measure_idle_cpu():
    with open_warm_terminal() as terminal:
        terminal.drain_output(2)
        start_cpu_ms = read_cpu_ms(terminal)
        terminal.drain_output(5)
        print(f"idle CPU (none)          {read_cpu_ms(terminal) - start_cpu_ms:.2f} ms in 5 s")


if __name__ == "__main__":
    measure_key_echo()
    measure_delta_cpu(5000)
    measure_delta_cpu(50_000)
    measure_delta_cpu(5000, entry_count=20_000)
    measure_idle_cpu()
