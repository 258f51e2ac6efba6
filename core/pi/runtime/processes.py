"""Child processes, each in a process group that ends with its session, even if pi is killed."""

import asyncio
import contextlib
import signal
import subprocess
import time
from asyncio.subprocess import Process
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pi.runtime.process_groups import (
    GRACE_SECONDS,
    POLL_SECONDS,
    find_descendant_groups,
    has_session_members,
    is_pid_in_use,
    signal_groups,
)
from pi.utils.paths import build_python_command


class Reaper:
    """A shell that outlives pi. It reads the ids of the live process groups, and kills them at end of input."""

    # SIGSTOP halts the group_ids at once and preserves the parent links that `process_groups` follows. The final
    # SIGKILL is the fallback for an interpreter that fails to start. SIGTERM is ignored so that the reaper of a
    # nested pi survives the grace period of the outer one.
    _SCRIPT = """
        trap '' TERM
        while read -r line; do groups=$line; done
        [ -n "$groups" ] || exit 0
        kill -STOP $groups
        "$@" $groups || kill -KILL $groups
    """

    def __init__(self) -> None:
        self._group_ids: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        self._shell = self._shell or subprocess.Popen(
            ["/bin/sh", "-c", self._SCRIPT, "pi-reaper", *build_python_command("pi.runtime.process_groups")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            env={},
            start_new_session=True,
        )
        return self._shell

    def add_group(self, group_id: int) -> None:
        self._group_ids.add(group_id)
        self._send_group_ids()

    def remove_group(self, group_id: int) -> None:
        self._group_ids.discard(group_id)
        self._send_group_ids()

    def _send_group_ids(self) -> None:
        pipe = self.start().stdin
        assert pipe is not None
        with contextlib.suppress(BrokenPipeError):
            pipe.write(" ".join(f"-{group_id}" for group_id in self._group_ids).encode() + b"\n")

    def close(self) -> None:
        if self._shell:
            self._shell.communicate()
            self._shell = None


class ProcessManager:
    """Starts processes as session leaders, and terminates them together with their descendants."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._leaders: set[Process] = set()

    async def start(self, argv: Sequence[str | Path], **options: Any) -> Process:
        """Like `asyncio.create_subprocess_exec`. The child has no terminal and, by default, no input or output."""
        for leader in list(self._leaders):
            if leader.returncode is not None:
                self.release(leader)
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._reaper.start()  # first, to minimize the interval in which a kill of pi would orphan the child
        start_task = asyncio.ensure_future(self._start_and_track(argv, streams | options))
        try:
            return await asyncio.shield(start_task)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                await self.terminate(await start_task)
            raise

    async def _start_and_track(self, argv: Sequence[str | Path], options: dict[str, Any]) -> Process:
        process = await asyncio.create_subprocess_exec(*argv, start_new_session=True, **options)
        self._leaders.add(process)
        self._reaper.add_group(process.pid)
        return process

    async def run(
        self, argv: Sequence[str | Path], input: bytes | None, timeout: float | None, **options: Any
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a program and capture its output. After `timeout`, terminate it and raise `TimeoutError`."""
        pipes = dict.fromkeys(("stdout", "stderr") if input is None else ("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await self.start(argv, **pipes | options)
        try:
            async with asyncio.timeout(timeout):
                stdout, stderr = await process.communicate(input)
        except BaseException:
            await self.terminate(process)
            raise
        self.release(process)
        return subprocess.CompletedProcess(list(argv), await process.wait(), stdout, stderr)

    def release(self, process: Process) -> None:
        """Stop tracking the exited `process`, unless other processes remain in its session."""
        if process in self._leaders and not has_session_members(process.pid):
            self._untrack(process)

    def _untrack(self, process: Process) -> None:
        self._leaders.discard(process)
        self._reaper.remove_group(process.pid)

    async def terminate(self, process: Process) -> None:
        """Send SIGTERM to `process` and its descendants, then SIGKILL to those that outlast `GRACE_SECONDS`."""
        if process not in self._leaders:
            return
        # If the PID of an exited process was reused, the new process and its group are unrelated to this session.
        is_pid_reused = process.returncode is not None and is_pid_in_use(process.pid)
        group_ids = set() if is_pid_reused else find_descendant_groups({process.pid})
        try:
            signal_groups(group_ids, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            while group_ids and time.monotonic() < deadline:
                await asyncio.sleep(POLL_SECONDS)
                group_ids = find_descendant_groups(group_ids | {process.pid})
        finally:
            signal_groups(group_ids, signal.SIGKILL)
            self._untrack(process)
        with contextlib.suppress(TimeoutError):  # a process of another user cannot be killed
            await asyncio.wait_for(process.wait(), GRACE_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*map(self.terminate, list(self._leaders)))
