"""Running a shell command for the model, the user or a plugin."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Literal
lazy import shutil

from msgspec import Struct
from msgspec.structs import replace

from pi.hooks.dispatcher import Hooks
from pi.hooks.validation import check_type
from pi.runtime.processes import ProcessManager
from pi.runtime.secrets import SecretCollector
from pi.tools.noninteractive import disable_prompts
from pi.tools.output import OutputBuffer
from pi.types.tool_calls import ToolCall
from pi.utils.errors import PiError

MAX_OUTPUT_BYTES = 2**30
UPDATE_INTERVAL_SECONDS = 0.1
_READ_BYTES = 2**16
_MAX_READS_ON_CLOSE = 32
"""More than a pipe's capacity, and finite even if a background job keeps writing."""


class Shell(Struct, frozen=True):
    """An approved command that is about to start, as `pi_shell` receives it."""

    argv: tuple[str, ...]
    """The program and its arguments. A plugin may only prepend to it."""
    cwd: Path
    """The working directory."""
    env: Mapping[str, str]
    """The environment variables."""
    command: str
    """The command as the caller wrote it."""
    call: ToolCall | None = None
    """The tool call that runs it, or `None` for a command that the user typed."""


class ShellResult(Struct, frozen=True):
    """The outcome of a shell command, or its output so far."""

    output: str
    """The end of stdout and stderr combined, masked."""
    exit_code: int | None
    """The exit code, negative for a signal. `None` if the command was stopped or is still running."""
    stopped: Literal["timeout", "output"] | None = None
    """Why pi stopped the command: its timeout, or more than 1 GB of output."""
    notice: str | None = None
    """A note for the model if `output` is truncated."""
    full_output_path: Path | None = None
    """The spill file with the complete output, if `output` is truncated."""
    stderr: ShellResult | None = None
    """With `split`, the result for stderr. `output` is then only stdout."""


OnOutput = Callable[[ShellResult], Awaitable[None]]
"""Receives a command's output so far: at most ten times a second, and once more if the command is cancelled."""


class ShellRunner:
    """Starts shell commands through the `pi_shell` hook, and captures their masked output."""

    def __init__(
        self,
        *,
        shell_path: str | None,
        command_prefix: str | None,
        hooks: Hooks,
        secrets: SecretCollector,
        processes: ProcessManager,
        get_shell_environment: Callable[[], Mapping[str, str]],
        create_output_buffer: Callable[[], OutputBuffer],
    ) -> None:
        self._shell_path = shell_path
        self._command_prefix = command_prefix
        self._hooks = hooks
        self._secrets = secrets
        self._processes = processes
        self._get_shell_environment = get_shell_environment
        self._create_output_buffer = create_output_buffer

    async def run(
        self,
        command: str,
        cwd: Path,
        *,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
        call: ToolCall | None = None,
        split: bool = False,
    ) -> ShellResult:
        """Run `command` in `cwd`. `Context.shell` describes the other parameters."""
        shell = self._build_shell(command, cwd, call)
        shell = await self._hooks.chain("pi_shell", "shell", shell, check=_check_command_unchanged, strict=True)
        await self._secrets.refresh()  # a `pi_shell` hook may have found more, and output is masked as it arrives
        changed = asyncio.Event()
        with contextlib.ExitStack() as open_pipes:
            pipes = []
            for _ in range(2 if split else 1):
                pipe = _OutputPipe(self._create_output_buffer(), changed)
                pipes.append(open_pipes.enter_context(contextlib.closing(pipe)))
            try:
                process = await self._processes.start(
                    shell.argv, cwd=shell.cwd, env=shell.env, stdout=pipes[0].write_fd, stderr=pipes[-1].write_fd
                )
            finally:
                for pipe in pipes:
                    os.close(pipe.write_fd)
            exited = asyncio.ensure_future(process.wait())
            exited.add_done_callback(lambda _: changed.set())
            try:
                stop_reason = await _wait_for_exit(exited, changed, pipes, timeout, on_output)
            except BaseException:
                await self._processes.terminate(process)
                open_pipes.close()
                if on_output:
                    await on_output(_build_result(pipes[0].output))
                raise
            if stop_reason:
                await self._processes.terminate(process)
            self._processes.release(process)
        result = _build_result(pipes[0].output)
        if split:
            result = replace(result, stderr=_build_result(pipes[1].output))
        if stop_reason:
            return replace(result, stopped=stop_reason)
        return replace(result, exit_code=process.returncode)

    def _build_shell(self, command: str, cwd: Path, call: ToolCall | None) -> Shell:
        program = os.path.expanduser(self._shell_path) if self._shell_path else _find_default_shell()
        script = f"{self._command_prefix}\n{command}" if self._command_prefix else command
        return Shell((program, "-c", script), cwd, disable_prompts(self._get_shell_environment()), command, call)


async def _wait_for_exit(
    exited: asyncio.Future[int],
    changed: asyncio.Event,
    pipes: list[_OutputPipe],
    timeout: float | None,
    on_output: OnOutput | None,
) -> Literal["timeout", "output"] | None:
    """Wait for the shell itself to exit, although a background job may hold its pipe. Return any reason to stop it."""
    try:
        async with asyncio.timeout(timeout):
            while not exited.done():
                if sum(pipe.output.byte_count for pipe in pipes) > MAX_OUTPUT_BYTES:
                    return "output"
                await changed.wait()
                changed.clear()
                if not exited.done():
                    await asyncio.wait([exited], timeout=UPDATE_INTERVAL_SECONDS)
                if on_output and not exited.done():
                    await on_output(_build_result(pipes[0].output))
    except TimeoutError:
        return "timeout"
    return None


def _build_result(output: OutputBuffer) -> ShellResult:
    tail = output.tail
    notice = output.format_truncation_notice(tail, "last") if output.is_truncated else None
    return ShellResult(tail, exit_code=None, notice=notice, full_output_path=output.spill_path)


class _OutputPipe:
    """Reads a command's output into a buffer. After `close` it discards output, so background jobs get no SIGPIPE."""

    def __init__(self, output: OutputBuffer, changed: asyncio.Event) -> None:
        read_fd, self.write_fd = os.pipe()
        self.output = output
        self._changed = changed
        self._is_capturing = True
        self._file = os.fdopen(read_fd, "rb", 0)
        os.set_blocking(read_fd, False)
        asyncio.get_running_loop().add_reader(read_fd, self._read_chunk)

    def _read_chunk(self) -> bool:
        """Read once without blocking, and return whether there was data."""
        chunk = None if self._file.closed else self._file.read(_READ_BYTES)
        if chunk == b"":
            asyncio.get_running_loop().remove_reader(self._file)
            self._file.close()
        elif chunk and self._is_capturing:
            self.output.write(chunk)
            self._changed.set()
        return bool(chunk)

    def close(self) -> None:
        if self._is_capturing:
            for _ in range(_MAX_READS_ON_CLOSE):
                if not self._read_chunk():
                    break
            self._is_capturing = False
            self.output.close()


@cache
def _find_default_shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def _check_command_unchanged(value: object, original: Shell) -> Shell:
    shell: Shell = check_type(value, Shell)
    keeps_argv = tuple(shell.argv[-len(original.argv) :]) == tuple(original.argv)
    if not keeps_argv or shell.cwd != original.cwd or shell.command != original.command:
        raise PiError("The hook changed the approved command. It may only prepend to `argv` and change `env`.")
    return shell
