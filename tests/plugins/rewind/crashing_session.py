"""A pi process that sends itself SIGKILL before its Nth step, which is a process start or a file change.

Each input line is N and forks one such process, which avoids repeating the imports. The output line is its exit code.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pi_rewind.commands  # noqa: F401

from pi import Host, HostOptions, Workspace
from pi.testing import ScriptedModel, ScriptedUI

COUNTED_AUDIT_EVENTS = {"subprocess.Popen", "os.rename", "os.remove", "os.symlink", "os.chmod", "os.utime"}


def kill_at_step(step):
    def count_step(event, arguments):
        nonlocal step
        creates_file = event == "open" and isinstance(arguments[1], str) and arguments[1][0] in "wx"
        if event in COUNTED_AUDIT_EVENTS or creates_file:
            step -= 1
            if step == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_step)


class CrashingUI(ScriptedUI):
    """Selects the first checkpoint, and starts counting steps when it confirms the restore."""

    def __init__(self, step):
        super().__init__()
        self._step = step
        self.answer("1. ")

    async def confirm(self, title, message=""):
        kill_at_step(self._step)
        return True


async def start_host(ui):
    options = HostOptions(plugins={"scripted": ScriptedModel(), "rewind": "rewind"}, installed=False, offline=True)
    return await Host.start(Workspace(), options, ui)


async def warm_up():
    """Import the modules that the host loads lazily, once for all forks."""
    ui = ScriptedUI()
    ui.available = False
    async with await start_host(ui) as host:
        await (await host.open(host.create_log(save=False))).prompt("look")


async def run_session(operation, session_file, step):
    ui = CrashingUI(step)
    ui.available = False  # otherwise a capture would start when the session opens
    async with await start_host(ui) as host:
        session = await host.open(Path(session_file))
        ui.available = True
        if operation == "capture":
            kill_at_step(step)
            await session.prompt("look")
        await session.prompt("/rewind" if operation == "restore" else "/rewind prune")  # prune waits for the capture


if __name__ == "__main__":
    asyncio.run(warm_up())
    for line in sys.stdin:
        child_pid = os.fork()
        if child_pid == 0:
            asyncio.run(run_session(*sys.argv[1:], int(line)))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
