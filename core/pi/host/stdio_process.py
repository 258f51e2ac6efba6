"""A child process that a plugin communicates with over its standard streams."""

import asyncio
import subprocess
from asyncio.subprocess import Process
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pi.host.context import Context
from pi.runtime.process_groups import GRACE_SECONDS
from pi.utils.errors import PiError
from pi.utils.text import truncate_text

_TAIL_BYTES = 16_384


class StdioProcess:
    """A long-running program, such as a language server, that a plugin communicates with over stdin and stdout.

    Get one from `StdioProcess.start()`. Its stderr is captured, and the last lines are available for error messages.
    """

    def __init__(self, ctx: Context, process: Process) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        assert process.stderr is not None
        self.input: asyncio.StreamWriter = process.stdin
        """The program's stdin."""
        self.output: asyncio.StreamReader = process.stdout
        """The program's stdout."""
        self._ctx = ctx
        self._process = process
        self._stderr_tail = b""
        self._stderr_task = ctx.spawn(self._read_stderr(process.stderr))

    @classmethod
    async def start(
        cls, ctx: Context, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], limit: int = 2**16
    ) -> Self:
        """Start a program that is terminated when the session of `ctx` closes.

        Args:
            ctx: The plugin's context.
            argv: The program and its arguments.
            cwd: Its working directory.
            env: Its environment variables.
            limit: The maximum length in bytes of a line that `output` can read.

        Raises:
            PiError: If `cwd` or the program does not exist.
        """
        if not cwd.is_dir():
            raise PiError(f"its working directory {cwd} does not exist.")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            return cls(ctx, await ctx.spawn_process(argv, cwd=cwd, env=env, limit=limit, **pipes))
        except FileNotFoundError:
            raise PiError(f"the program {argv[0]} was not found. Install it, or correct its name.") from None

    def append_stderr(self, message: str) -> str:
        """Return `message`, followed by the last ten lines of the program's stderr, masked."""
        lines = self._ctx.mask(self._stderr_tail.decode(errors="replace")).strip().splitlines()[-10:]
        if not lines:
            return message
        return "\n".join([f"{message} Its last output:", *(truncate_text(line, 300) for line in lines)])

    async def stop(self) -> int | None:
        """Close the program's stdin, wait briefly for it to exit, then terminate it and its descendants.

        Returns:
            Its exit code, or `None` if a signal ended it.
        """
        self.input.close()
        drain_task = asyncio.ensure_future(self._drain_output())  # the caller must have stopped reading `output`
        try:
            await asyncio.wait([self._stderr_task], timeout=GRACE_SECONDS)
        finally:
            await self._ctx.end_process(self._process)
            await asyncio.wait([self._stderr_task, drain_task], timeout=GRACE_SECONDS)
            drain_task.cancel()
        exit_code = self._process.returncode
        return exit_code if exit_code is not None and exit_code >= 0 else None

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(_TAIL_BYTES):
            self._stderr_tail = (self._stderr_tail + chunk)[-_TAIL_BYTES:]

    async def _drain_output(self) -> None:
        while await self.output.read(2**16):
            pass
