"""The `pi` command."""

import gc
import os
import sys
lazy import atexit
lazy import contextlib

from pi.utils.version import __version__
lazy from pi.cli.dispatch import run_command_line


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in (["-v"], ["--version"]):  # clients run this before each launch, so it must import nothing
        print(__version__)
        return
    gc.disable()  # imports create no garbage; `agent.py` or `dispatch.py` enables collection after them
    _exit_process(run_command_line(arguments))


def _exit_process(exit_code: int) -> None:
    """Exit without interpreter finalization, which is slow and would join a plugin's blocked thread.

    Every resource has already been closed.
    """
    atexit._run_exitfuncs()  # noqa: SLF001
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(exit_code)
