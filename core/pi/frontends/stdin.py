"""Reading a prompt from stdin, with a timeout for a pipe that is open but idle."""

import asyncio
import contextlib
import os
import select
import stat

from pi.frontends.stdio import print_diagnostic
from pi.utils.errors import PiError
from pi.utils.files import MAX_TEXT_BYTES, decode_text

IDLE_TIMEOUT_SECONDS = 2


async def read_stdin(*, is_required: bool) -> str:
    """Return the text on stdin, or an empty string if stdin is a terminal.

    Unless `is_required` is true, stop reading after `IDLE_TIMEOUT_SECONDS` without data.
    """
    try:
        if os.isatty(0) or stat.S_ISDIR(os.fstat(0).st_mode):
            return ""
    except OSError:  # stdin is closed
        return ""
    data = bytearray()
    timeout = None if is_required else IDLE_TIMEOUT_SECONDS
    while True:
        if not await wait_for_stdin(timeout):
            if not _is_stdin_in_pipeline():
                print_diagnostic(f"stdin sent nothing for {timeout} s, so reading stopped. Pass - to wait for it.")
                break
            timeout = None
        elif chunk := os.read(0, 2**16):
            data += chunk
            if len(data) > MAX_TEXT_BYTES:
                raise PiError(
                    f"stdin is larger than {MAX_TEXT_BYTES // 2**20} MB. Write it to a file and pass its path."
                )
        else:
            break
    return decode_text(bytes(data))


async def wait_for_stdin(timeout: float | None) -> bool:
    """Return whether stdin becomes readable within `timeout` seconds."""
    if select.select([0], [], [], 0)[0]:  # a regular file is always readable, and the event loop cannot poll one
        return True
    loop = asyncio.get_running_loop()
    readable_event = asyncio.Event()
    loop.add_reader(0, readable_event.set)
    try:
        return await asyncio.wait_for(readable_event.wait(), timeout)
    except TimeoutError:
        return False
    finally:
        loop.remove_reader(0)


def _is_stdin_in_pipeline() -> bool:
    """Return whether stdin is a command's stdout, as in `make | pi -p`, and not a pipe that the parent left open."""
    stdin_stat = os.fstat(0)
    if not stat.S_ISFIFO(stdin_stat.st_mode):
        return False
    if not os.path.isdir("/proc/self/fd"):  # a shell puts a pipeline in the process group of its first command
        return os.getpgrp() not in (os.getpid(), os.getpgid(os.getppid()))
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/1") == f"pipe:[{stdin_stat.st_ino}]":
                return True
    return False
