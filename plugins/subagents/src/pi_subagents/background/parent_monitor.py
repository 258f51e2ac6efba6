"""Termination of a runner when its parent exits. Used only for unsaved sessions, to which no later pi can attach."""

import asyncio
import contextlib
import os
import threading
import time

from pi_subagents.background.protocol import remove_socket

SHUTDOWN_TIMEOUT_SECONDS = 5
"""Time for the runner to close its session and commit its worktree before it exits unconditionally."""


def monitor_parent(pipe_fd: int, socket_path: str, parent_exited: asyncio.Future[None]) -> None:
    """Resolve `parent_exited` at EOF on `pipe_fd`, then exit the process after `SHUTDOWN_TIMEOUT_SECONDS`.

    Only the parent holds the write end of the pipe, so the kernel closes it even after SIGKILL. A thread waits for
    it because a plugin or tool may block the event loop. The host's reaper kills any remaining shell commands.
    """

    def wait_for_eof() -> None:
        os.read(pipe_fd, 1)
        with contextlib.suppress(RuntimeError):  # The event loop is already closed.
            parent_exited.get_loop().call_soon_threadsafe(parent_exited.set_result, None)
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        remove_socket(socket_path)
        os._exit(1)

    os.set_inheritable(pipe_fd, False)
    threading.Thread(target=wait_for_eof, daemon=True).start()
