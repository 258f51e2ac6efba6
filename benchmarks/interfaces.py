"""Measures each workload through each interface, with the default plugins, at scale 1 and scale 10."""

import asyncio
import json
import os
import subprocess
import time
from unittest import mock

from benchmarks.common import FLAGS, MODEL_LIMITS, create_temporary_cli, write_long_session
from benchmarks.terminal import create_markdown_reply, read_until
from pi import open_session
from pi.testing import call, say
from tests.support.programs import commit_all
from tests.support.rpc import RpcClient
from tests.support.terminal import Terminal

END_MARKER = "THE-END"


def run_terminal_mode(cli, session_flags):
    terminal = Terminal(cli, *FLAGS, *session_flags, "go", ready_text=None)
    read_until(terminal, END_MARKER.encode())


def run_print_mode(cli, session_flags):
    cli.expect_success(*FLAGS, *session_flags, "-p", "go")


def run_json_mode(cli, session_flags):
    cli.start(*FLAGS, *session_flags, "--mode", "json", "go", stdout=subprocess.DEVNULL).wait()


def run_rpc_mode(cli, session_flags):
    rpc = RpcClient(cli, *FLAGS, *session_flags)
    rpc.send("prompt", message="go")
    next(line for line in rpc.process.stdout if line.startswith(b'{"type":"agent_settled"'))


def run_python_api(cli, session_flags):
    async def stream_prompt():
        async with open_session(cli.project, resume=session_flags and session_flags[1], model="scripted/m1") as session:
            async for _ in session.stream("go"):
                pass

    with mock.patch.dict(os.environ, cli.env, clear=True):
        asyncio.run(stream_prompt())


def build_reply_workload(cli, scale):
    return [create_markdown_reply(2000 * scale) + call("read", path="f0.py")], ()


def build_read_workload(cli, scale):
    return [call("read", path=f"f{index}.py") for index in range(20 * scale)], ()


def build_edit_workload(cli, scale):
    edit = {"oldText": "first", "newText": "second"}
    return [call("edit", path=f"f{index}.py", edits=[edit]) for index in range(20 * scale)], ()


def build_command_workload(cli, scale):
    return [call("bash", command=f"echo {index}") for index in range(20 * scale)], ()


def build_output_workload(cli, scale):
    return [call("bash", command=f"seq {200_000 * scale}")], ()


def build_resume_workload(cli, scale):
    return [], ("--session", str(write_long_session(cli, 2000 * scale)))


def measure_workload(interface, workload, scale):
    """Return the milliseconds that `workload` takes through `interface` at `scale`."""
    with create_temporary_cli() as cli:
        for index in range(200):
            cli.write(f"f{index}.py", "first = 1\n" + "more = 2\n" * 400)
        commit_all(cli.project)
        replies, session_flags = workload(cli, scale)
        server = cli.serve_model(*replies, say(END_MARKER), **MODEL_LIMITS)
        start_time = time.perf_counter()
        interface(cli, session_flags)
        duration_ms = (time.perf_counter() - start_time) * 1e3
        if len(server.bodies) != len(replies) + 1 or "approval" in json.dumps(server.requests[-1]["messages"][-1]):
            raise SystemExit(f"{workload.__name__} did not run through {interface.__name__}.")
        return duration_ms


INTERFACES = {
    "terminal": run_terminal_mode,
    "print": run_print_mode,
    "json": run_json_mode,
    "rpc": run_rpc_mode,
    "python": run_python_api,
}
WORKLOADS = {
    "reply": build_reply_workload,
    "reads": build_read_workload,
    "edits": build_edit_workload,
    "commands": build_command_workload,
    "output": build_output_workload,
    "resume": build_resume_workload,
}
"""Each function takes a `Cli` and a scale, and returns the scripted replies and the session flags."""


def format_durations(interface, workload):
    """Return the shorter of two durations at scale 1 and at scale 10, in milliseconds."""
    durations = [min(measure_workload(interface, workload, scale) for _ in range(2)) for scale in (1, 10)]
    return "/".join(f"{duration:.0f}" for duration in durations)


def main():
    print(f"{'ms, scale 1 / 10':20}", *(f"{name:>14}" for name in INTERFACES))
    for name, workload in WORKLOADS.items():
        cells = [format_durations(interface, workload) for interface in INTERFACES.values()]
        print(f"{name:20}", *(f"{cell:>14}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
