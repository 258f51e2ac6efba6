"""The non-interactive Git runner that all plugins share."""

import asyncio
import contextlib
import os
import signal
import subprocess
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from msgspec import Struct

from pi import Context, PiError, replace
from pi.utils import truncate_text
from pi_worktree.paths import encode_paths, split_fields
lazy from pi_worktree.pipes import OutputLimitError, exchange_data

TIMEOUT_SECONDS = 600
_TERMINATION_GRACE_SECONDS = 1
_MAX_STDERR_CHARACTERS = 500

# Any other `GIT_*` variable may select another repository, index or object store, as inside a Git hook.
_INHERITED_PREFIXES = ("GIT_CONFIG_", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM", "GIT_EXEC_PATH")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_NON_INTERACTIVE_VARIABLES = {
    "LC_ALL": "C",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_AUTHOR_NAME": "pi",
    "GIT_AUTHOR_EMAIL": "pi@localhost",
    "GIT_COMMITTER_NAME": "pi",
    "GIT_COMMITTER_EMAIL": "pi@localhost",
}
# A partial clone would otherwise fetch missing objects, with programs that the repository's configuration names.
_OFFLINE_VARIABLES = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
_DEFAULT_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "commit.gpgSign=false",
    "credential.interactive=false",
    "gc.auto=0",
    "maintenance.auto=false",
)


class GitError(PiError):
    """Git could not start, failed, timed out or exceeded the output limit.

    Attributes:
        exit_code: Git's exit code, or `None` if it did not run to completion.
        stderr: Git's complete, unmasked standard error.
    """

    def __init__(self, message: str, *, exit_code: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stderr = stderr


async def gather_pair[A, B](first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """Await `first` and `second` concurrently. Unlike `asyncio.gather`, raise only after both have finished."""
    tasks = asyncio.ensure_future(first), asyncio.ensure_future(second)
    await asyncio.gather(*tasks, return_exceptions=True)
    return tasks[0].result(), tasks[1].result()


class Git(Struct, frozen=True):
    """Runs `git` without prompts, hooks, signing or network access, and with messages in English.

    Attributes:
        cwd: The working directory.
        env: Environment variables that override the inherited ones and the defaults.
        settings: `key=value` pairs for `git -c`.
        executable: The name or path of the Git binary.
        inherits_git_variables: Whether to keep every inherited `GIT_*` variable, and so use the same repository and
            index as the user's own command.
        allows_network: Whether Git may use its transport protocols. The `GIT_*` variables that configure them are
            then inherited, but not those that select a repository.
        ctx: If set, the base environment is `ctx.environment`, and asynchronous processes end with the session.
    """

    cwd: Path
    env: Mapping[str, str] = {}
    settings: tuple[str, ...] = ()
    executable: str = "git"
    inherits_git_variables: bool = False
    allows_network: bool = False
    ctx: Context | None = None

    def with_env(self, **env: str) -> Git:
        """Return a copy with the additional environment variables `env`."""
        return replace(self, env={**self.env, **env})

    def with_config(self, key: str, value: object) -> Git:
        """Return a copy that passes `-c key=value`."""
        return replace(self, settings=(*self.settings, f"{key}={value}"))

    async def run(
        self, *args: str, input: bytes | None = None, ok: Collection[int] = (0,), timeout: float = TIMEOUT_SECONDS
    ) -> bytes:
        """Run `git *args` and return its stdout. Cancellation terminates the process.

        Raises:
            GitError: If Git cannot start, exceeds `timeout` seconds or exits with a code that is not in `ok`.
        """
        async with self.start(*args, stdin=DEVNULL if input is None else PIPE) as process:
            try:
                async with asyncio.timeout(timeout):
                    stdout, stderr = await process.communicate(input)
            except TimeoutError:
                raise _create_timeout_error(args, timeout) from None
        _check_exit_code(args, process.returncode, ok, stderr)
        return stdout

    def run_sync(
        self,
        *args: str,
        input: bytes | None = None,
        ok: Collection[int] = (0,),
        timeout: float = TIMEOUT_SECONDS,
        max_bytes: int | None = None,
    ) -> bytes:
        """Run `git *args` in the calling thread and return its stdout.

        Raises:
            GitError: If Git cannot start, exceeds `timeout` seconds, writes more than `max_bytes` to stdout or exits
                with a code that is not in `ok`.
        """
        try:
            process = subprocess.Popen(self._build_argv(args), start_new_session=True, **self._build_options(PIPE))
        except (OSError, ValueError) as error:
            raise self._create_start_error(error) from None
        with process:
            try:
                stdout, stderr = exchange_data(process, input or b"", timeout, max_bytes)
            except subprocess.TimeoutExpired:
                raise _create_timeout_error(args, timeout) from None
            except OutputLimitError:
                raise GitError(f"git {args[0]} wrote more than {max_bytes} bytes.") from None
            finally:
                _terminate_sync(process)
        _check_exit_code(args, process.returncode, ok, stderr)
        return stdout

    async def text(self, *args: str, input: bytes | None = None, ok: Collection[int] = (0,)) -> str:
        """Run `git *args` and return its decoded stdout without the trailing newline."""
        return os.fsdecode(await self.run(*args, input=input, ok=ok)).removesuffix("\n")

    async def fields(self, *args: str, paths: Iterable[str] | None = None, ok: Collection[int] = (0,)) -> list[str]:
        """Run a command with `-z` and return its NUL-terminated fields. `paths` are the input for `--stdin`."""
        return split_fields(await self.run(*args, input=None if paths is None else encode_paths(paths), ok=ok))

    @contextlib.asynccontextmanager
    async def start(self, *args: str, stdin: int = DEVNULL) -> AsyncIterator[Process]:
        """Start `git *args` and yield its process, to stream large output. It is terminated when the block exits."""
        # Shielded, because asyncio would kill a cancelled start without its process group.
        spawn_task = asyncio.ensure_future(self._spawn_process(args, stdin))
        try:
            yield await asyncio.shield(spawn_task)
        finally:
            with contextlib.suppress(GitError):  # a failed start is already propagating
                await self._close_process(await spawn_task)

    async def _spawn_process(self, args: Sequence[str], stdin: int) -> Process:
        argv = self._build_argv(args)
        options = self._build_options(stdin)
        try:
            if self.ctx:
                return await self.ctx.spawn_process(argv, **options)
            return await asyncio.create_subprocess_exec(*argv, start_new_session=True, **options)
        except OSError as error:
            raise self._create_start_error(error) from None

    async def _close_process(self, process: Process) -> None:
        if process.returncode is None:
            if self.ctx:
                await self.ctx.end_process(process)
            else:
                _signal_group(process.pid, signal.SIGTERM)  # Git removes its lock files on SIGTERM
        if process.stdin:
            process.stdin.close()
        await process.communicate()

    def _build_argv(self, args: Sequence[str]) -> list[str]:
        argv = [self.executable]
        for setting in (*_DEFAULT_SETTINGS, *self.settings):
            argv += ["-c", setting]
        return [*argv, *args]

    def _build_options(self, stdin: int) -> dict[str, Any]:
        base_environment = self.ctx.environment if self.ctx else os.environ
        environment = {name: value for name, value in base_environment.items() if self._is_inherited(name)}
        environment |= _NON_INTERACTIVE_VARIABLES
        if not self.allows_network:
            environment |= _OFFLINE_VARIABLES
        environment |= self.env
        return {"cwd": self.cwd, "env": environment, "stdin": stdin, "stdout": PIPE, "stderr": PIPE}

    def _is_inherited(self, variable_name: str) -> bool:
        if self.inherits_git_variables or not variable_name.startswith("GIT_"):
            return True
        if self.allows_network:
            return variable_name not in _REPOSITORY_VARIABLES
        return variable_name.startswith(_INHERITED_PREFIXES)

    def _create_start_error(self, error: OSError | ValueError) -> GitError:
        if not isinstance(error, FileNotFoundError):
            return GitError(f"Cannot start Git: {error}")
        if error.filename == self.executable:
            return GitError("Git is not installed.")
        return GitError(f"{self.cwd} does not exist.")


def _create_timeout_error(args: Sequence[str], timeout: float) -> GitError:
    return GitError(f"git {args[0]} timed out after {timeout:g} seconds.")


def _check_exit_code(args: Sequence[str], exit_code: int | None, ok: Collection[int], stderr: bytes) -> None:
    if exit_code in ok:
        return
    stderr_text = stderr.decode(errors="replace")
    cause = truncate_text(stderr_text.strip(), _MAX_STDERR_CHARACTERS) or f"exit code {exit_code}"
    raise GitError(f"git {args[0]} failed: {cause}", exit_code=exit_code, stderr=stderr_text)


def _signal_group(group_id: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal_number)


def _terminate_sync(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM to the group of `process` unless it was reaped, then SIGKILL after the grace period."""
    if process.returncode is not None:
        return
    _signal_group(process.pid, signal.SIGTERM)
    try:
        process.wait(_TERMINATION_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        _signal_group(process.pid, signal.SIGKILL)
