"""The lifecycle of a language server process."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from pi import Context, PiError, StdioProcess
from pi.utils import describe_error
from pi_lsp.client import LspClient
from pi_lsp.launch import build_launch_spec
from pi_lsp.settings import ServerConfig

SHUTDOWN_TIMEOUT_SECONDS = 1
MAX_BACKOFF_SECONDS = 300


class LanguageServer:
    """The server for one `config` and `root`. It starts on first use and restarts after a failure, with backoff."""

    def __init__(
        self, ctx: Context, config: ServerConfig, root: Path, require_approval: Callable[[str], Awaitable[None]]
    ) -> None:
        self.ctx = ctx
        self.config = config
        self.root = root
        self.failure_reason: str | None = None
        self._require_approval = require_approval
        self._process_task: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[LspClient] = asyncio.Future()
        self._failure_count = 0
        self._retry_time = 0.0

    @property
    def state(self) -> str:
        if self._process_task and not self._process_task.done():
            return "running" if self._ready.done() else "starting"
        return "failed" if self.failure_reason else "stopped"

    @property
    def client(self) -> LspClient | None:
        """The client of the running server, or `None` in any other state."""
        return self._ready.result() if self.state == "running" else None

    async def run_operation[T](
        self, file: Path, operation: Callable[[LspClient], Awaitable[T]], *, startup_deadline: float | None = None
    ) -> T:
        """Start the server for `file` if necessary, and return the result of `operation(client)`.

        Raises `PiError` with the reason if the server is not ready by `startup_deadline`, or fails during `operation`.
        """
        if self._process_task is None or (self._process_task.done() and time.monotonic() >= self._retry_time):
            self._ready = asyncio.Future()
            self._process_task = self.ctx.spawn(self._run_process(file))
        process_task = self._process_task
        ready = self._ready
        timeout = None if startup_deadline is None else startup_deadline - asyncio.get_running_loop().time()
        startup_futures: list[asyncio.Future[Any]] = [process_task, ready]
        await asyncio.wait(startup_futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if process_task.done():
            raise PiError(self.failure_reason or "it was stopped.")
        if not ready.done():
            raise PiError("it is still starting.")
        operation_task = asyncio.ensure_future(operation(ready.result()))
        try:
            await asyncio.wait([process_task, operation_task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            operation_task.cancel()
        if not operation_task.done():
            raise PiError(self.failure_reason or "it was stopped.")
        return operation_task.result()

    async def stop(self) -> None:
        if self._process_task:
            self._process_task.cancel()
            await asyncio.wait([self._process_task])

    async def _run_process(self, file: Path) -> None:
        self.failure_reason = None
        try:
            await self._require_approval(self.config.id)
            argv, cwd, env = build_launch_spec(self.ctx, self.config, self.root, file)
            process = await StdioProcess.start(self.ctx, argv, cwd=cwd, env=env)
        except (PiError, OSError) as error:
            self._record_failure(describe_error(error))
            return
        try:
            failure_reason = await self._serve_client(LspClient(process, self.config, self.root))
        finally:
            exit_code = await process.stop()
        if exit_code:
            failure_reason += f" It exited with code {exit_code}."
        self._record_failure(process.append_stderr(failure_reason))

    async def _serve_client(self, client: LspClient) -> str:
        """Run `client` until the server fails, and return the reason. Cancellation shuts the server down gracefully."""
        read_task = asyncio.create_task(client.rpc.read_messages())
        refresh_task = asyncio.create_task(client.pull_on_refresh())
        startup_timeout = self.config.startup_timeout_ms / 1000
        try:
            async with asyncio.timeout(startup_timeout):
                await client.documents.scan_for_changes(self.ctx)
                await client.initialize()
            self._ready.set_result(client)
            await asyncio.shield(read_task)
        except TimeoutError:
            return f"it did not start in {startup_timeout:g} seconds (startupTimeoutMs)."
        except PiError as error:
            return str((read_task.done() and read_task.exception()) or error)
        except asyncio.CancelledError:
            if self._ready.done():
                with contextlib.suppress(PiError, TimeoutError):
                    await asyncio.wait_for(client.rpc.request("shutdown"), SHUTDOWN_TIMEOUT_SECONDS)
                client.rpc.notify("exit")
            raise
        finally:
            read_task.cancel()
            refresh_task.cancel()
            await asyncio.gather(read_task, refresh_task, return_exceptions=True)
        return "it stopped."

    def _record_failure(self, failure_reason: str) -> None:
        """Store `failure_reason` and set the retry time: immediate after one failure, then exponential backoff."""
        self.failure_reason = failure_reason
        self._retry_time = time.monotonic() + min(4**self._failure_count - 1, MAX_BACKOFF_SECONDS)
        self._failure_count += 1
        if self._failure_count == 1:
            self.ctx.warn(f"The language server {self.config.id} failed: {failure_reason}")
