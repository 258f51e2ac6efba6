"""Subagent launches, compared with pi-subagents. A launch is timed from the parent's call to the child's first request.

Memory is read from /proc, so this needs Linux.
"""

import contextlib
import json
import os
import signal
import statistics
import threading
import time
from pathlib import Path

from benchmarks.common import FLAGS, PEER_COMMAND, PEER_PACKAGES, PI_COMMAND, create_temporary_cli, measure_prompt
from pi.testing import call, say
from tests.plugins.subagents.harness import launch_agent
from tests.support.programs import commit_all

STREAMING_SECONDS = 0.3
TASK = "Look-at-the-benchmark-project"


@contextlib.contextmanager
def create_project(command, **settings):
    with create_temporary_cli(command) as cli:
        for index in range(200):
            cli.write(f"src/module{index}.py", f"value = {index}\n" * 50)
        commit_all(cli.project)
        if command is PEER_COMMAND:
            cli.configure(packages=[str(PEER_PACKAGES / "pi-subagents")])
            cli.write(cli.agent_dir / "extensions/subagent/config.json", {"toolActivation": "dynamic"})
        else:
            cli.configure(subagents=settings)
            cli.command += ["-ne", "-e", str(cli.write(cli.home / "subagents.py", "from pi_subagents import *"))]
        yield cli
        for pid in measure_process_memory(cli):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def measure_process_memory(cli):
    """Return the resident memory in MB, by PID, of each process whose `HOME` is `cli.home`."""
    bytes_by_pid = {}
    for process_directory in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"HOME={cli.home}".encode() in (process_directory / "environ").read_bytes().split(b"\0"):
                page_count = int((process_directory / "statm").read_text().split()[1])
                bytes_by_pid[int(process_directory.name)] = page_count * os.sysconf("SC_PAGESIZE")
    return {pid: size / 2**20 for pid, size in bytes_by_pid.items()}


def is_child_request(body):
    return TASK in json.dumps([message for message in body["messages"] if message["role"] != "assistant"][:3])


def delay_subagent_calls(server, measurements):
    """Delay each `subagent` call of `server` by `STREAMING_SECONDS`, to simulate a model that streams the task."""

    class DelayingHandler(server.RequestHandlerClass):
        """Splits the response after the event that names the tool."""

        def setup(self):
            super().setup()
            self.wfile.write = self.write

        def write(self, data):
            offset = data.find(b'"name": "subagent"')
            if offset != -1:
                offset = data.index(b"\n\n", offset) + 2
                self.connection.sendall(data[:offset])
                time.sleep(STREAMING_SECONDS)
                measurements["called"] = time.perf_counter()
                data = data[offset:]
            self.connection.sendall(data)

    server.RequestHandlerClass = DelayingHandler


def measure_launch(command, agent, *, background=False, edited=False, streamed=False):
    """Return the milliseconds until the child's first request, and the resident MB of the processes that it added."""
    with create_project(command) as cli:
        edit_steps = [call("write", path="src/new.py", content="fresh = 1\n")] if edited else []
        steps = [call("subagents_enable"), *edit_steps, launch_agent(agent, TASK, background=background)]
        measurements = {}
        child_started = threading.Event()

        def handle_request(body):
            if steps:
                measurements["called"] = time.perf_counter()
                return steps.pop(0)
            if not child_started.is_set() and is_child_request(body):
                measurements["ms"] = (time.perf_counter() - measurements["called"]) * 1e3
                measurements["mb"] = sum(size for pid, size in measure_process_memory(cli).items() if pid != parent.pid)
                child_started.set()
            child_started.wait(60)
            return say("done")

        server = cli.serve_model(*[handle_request] * 20)
        if streamed:
            delay_subagent_calls(server, measurements)
        parent = cli.start(*FLAGS, "-p", "go")
        if not child_started.wait(60):
            raise SystemExit(f"No child of {command[0]} made a request.")
        if command is PI_COMMAND:  # Let the runner exit and remove its socket.
            parent.communicate(timeout=60)
        return measurements["ms"], measurements["mb"]


def measure_median_launch(command, agent, **options):
    samples = [measure_launch(command, agent, **options) for _ in range(3 if command is PEER_COMMAND else 5)]
    return [statistics.median(values) for values in zip(*samples, strict=True)]


def run_concurrent_children(count):
    """Run `count` children whose requests are all in flight simultaneously, and return the measured run."""
    with create_project(PI_COMMAND, maxConcurrent=count) as cli:
        barrier = threading.Barrier(count, timeout=60)

        def handle_child_request(body):
            barrier.wait()
            return say("done")

        calls = sum([launch_agent("scout", TASK)] * (count - 1), launch_agent("scout", TASK))
        edit_call = call("write", path="src/new.py", content="fresh = 1\n")
        run = measure_prompt(cli, call("subagents_enable"), edit_call, calls, *[handle_child_request] * count)
        assert run.server.bodies[-1].count(b" completed (") == count
        return run


def measure_request_overhead(command):
    """Return the bytes that the plugin adds to a request, before and after `subagents_enable`."""
    with create_temporary_cli(command) as cli:
        baseline_bytes = len(measure_prompt(cli, flags=["-ne"]).server.bodies[0])
    with create_project(command) as cli:
        initial_body, enabled_body = measure_prompt(cli, call("subagents_enable")).server.bodies[:2]
    return len(initial_body) - baseline_bytes, len(enabled_body) - baseline_bytes


def main():
    pi_ms, peer_ms = (measure_median_launch(command, "worker")[0] for command in (PI_COMMAND, PEER_COMMAND))
    print(f"foreground {pi_ms:7.1f} ms (target 25)   pi-subagents {peer_ms:7.1f} ms", flush=True)
    for title, options in (
        ("a reader", {}),
        (f"a reader with a diff, its call written in {STREAMING_SECONDS} s", {"edited": True, "streamed": True}),
        ("a reader with a diff, its call sent all at once", {"edited": True}),
    ):
        print(
            f"foreground {measure_median_launch(PI_COMMAND, 'reviewer', **options)[0]:7.1f} ms (target 25)   {title}",
            flush=True,
        )
    pi_ms, pi_mb = measure_median_launch(PI_COMMAND, "worker", background=True)
    peer_ms, peer_mb = measure_median_launch(PEER_COMMAND, "worker", background=True)
    print(f"background {pi_ms:7.1f} ms   pi-subagents {peer_ms:7.1f} ms   {peer_ms / pi_ms:.1f}x faster (target 4)")
    print(f"background {pi_mb:7.1f} MB   pi-subagents {peer_mb:7.1f} MB   {pi_mb / peer_mb:.2f} of it (target 0.25)")
    for count, target in ((10, ""), (100, " (target 150)")):
        run = run_concurrent_children(count)
        print(
            f"{count:3} readers at once   {run.peak_memory_mb:6.1f} MB{target}   {run.duration_ms:.0f} ms in all",
            flush=True,
        )
    initial_bytes, enabled_bytes = measure_request_overhead(PI_COMMAND)
    peer_initial_bytes, peer_enabled_bytes = measure_request_overhead(PEER_COMMAND)
    print(f"added to a request   {initial_bytes} B (target 300)   pi-subagents {peer_initial_bytes} B")
    print(
        f"once enabled, with the skills and the list of agents   {enabled_bytes} B   "
        f"pi-subagents {peer_enabled_bytes} B"
    )


if __name__ == "__main__":
    main()
