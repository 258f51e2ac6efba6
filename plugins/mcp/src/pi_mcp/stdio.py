"""The stdio transport. The host, not the SDK, starts the process, so that it is terminated even if pi is killed."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from pi import Context, PiError, StdioProcess
from pi_mcp.interpolation import ValueResolver, expand_variables
from pi_mcp.server_config import ServerConfig

MAX_MESSAGE_BYTES = 64 * 2**20


class StdioTransport:
    """Connects the SDK's message streams to the stdin and stdout of a server process."""

    def __init__(self, ctx: Context, server_config: ServerConfig, resolver: ValueResolver) -> None:
        self._ctx = ctx
        self._config = server_config
        self._resolver = resolver
        self._process: StdioProcess | None = None
        self._exit_code: int | None = None

    def add_diagnostics(self, error_message: str) -> str:
        """Return `error_message` followed by the exit code and the end of stderr, if available."""
        if self._exit_code:
            error_message += f" It exited with code {self._exit_code}."
        return self._process.append_stderr(error_message) if self._process else error_message

    async def _start_process(self) -> StdioProcess:
        ctx = self._ctx
        server_config = self._config
        minimal_environment = {name: os.environ[name] for name in DEFAULT_INHERITED_ENV_VARS if name in os.environ}
        base_environment = ctx.environment if server_config.inherit_env else minimal_environment
        env = base_environment | await self._resolver.resolve_all(server_config.env)
        await ctx.refresh_secrets()  # before the program can print one of them
        argv = [
            expand_variables(server_config.command or ""),
            *(expand_variables(str(argument), strict=False) for argument in server_config.args),
        ]
        return await StdioProcess.start(
            ctx, argv, cwd=ctx.resolve(expand_variables(server_config.cwd)), env=env, limit=MAX_MESSAGE_BYTES
        )

    @contextlib.asynccontextmanager
    async def open(self, on_failure: Callable[[PiError], None]) -> AsyncIterator[Any]:
        """Start the process and yield the SDK's read and write streams. `on_failure` is called when stdout ends."""
        process = self._process = await self._start_process()
        incoming_writer, incoming_reader = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing_writer, outgoing_reader = anyio.create_memory_object_stream[SessionMessage]()

        async def read_messages() -> None:
            with incoming_writer, contextlib.suppress(anyio.BrokenResourceError):
                try:
                    while line := await process.output.readline():
                        with contextlib.suppress(ValueError):  # many servers also log to stdout
                            message = jsonrpc_message_adapter.validate_json(
                                line.decode(errors="replace"), by_name=False
                            )
                            await incoming_writer.send(SessionMessage(message))
                except ValueError:
                    on_failure(PiError(f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB."))
                else:
                    on_failure(PiError("it stopped."))

        async def write_messages() -> None:
            async for session_message in outgoing_reader:
                with contextlib.suppress(ConnectionError):  # `read_messages` reports the closed process
                    process.input.write(
                        session_message.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                    )
                    await process.input.drain()

        with incoming_writer, incoming_reader, outgoing_writer, outgoing_reader:
            io_tasks = [asyncio.create_task(read_messages()), asyncio.create_task(write_messages())]
            try:
                yield incoming_reader, outgoing_writer
            finally:
                for task in io_tasks:
                    task.cancel()
                await asyncio.gather(*io_tasks, return_exceptions=True)
                self._exit_code = await process.stop()
