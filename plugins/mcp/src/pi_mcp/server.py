"""The lifecycle and cached metadata of one configured server."""

import asyncio
import contextlib
import importlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import Any

from pi import Context, PiError
from pi_mcp.errors import LoginRequiredError, SessionExpiredError
from pi_mcp.interpolation import ValueResolver
from pi_mcp.metadata import Metadata, get_cache_path, read_metadata, write_metadata
from pi_mcp.server_config import ServerConfig
lazy from pi_mcp.connection import Connection

BACKGROUND_START_DELAY_SECONDS = 1
"""The delay of a background start, so that the CPU-bound SDK import does not slow pi's own start-up."""
MAX_RESTARTS = 8
STABLE_UPTIME_SECONDS = 60


class Server:
    """Connects on demand, disconnects when idle, and restarts after a failure if its lifecycle says so."""

    def __init__(
        self, ctx: Context, name: str, server_config: ServerConfig, on_change: Callable[[], Awaitable[None]]
    ) -> None:
        self.ctx = ctx
        self.name = name
        self.config = server_config
        self.last_error: PiError | None = None
        """Why the last connection failed or ended."""
        self._on_change = on_change
        self._connection: Connection | None = None
        self._connect_task: asyncio.Task[None] | None = None
        self._background_task: asyncio.Task[None] | None = None
        self._active_request_count = 0
        self._last_used = time.monotonic()
        self._restart_count = 0
        self._has_warned = False

    @cached_property
    def resolver(self) -> ValueResolver:
        return ValueResolver(self.ctx, self.config)

    @cached_property
    def metadata(self) -> Metadata | None:
        """The metadata from the last connection, or `None` if the server has never run."""
        return read_metadata(get_cache_path(self.ctx, self.name, self.config))

    @property
    def state(self) -> str:
        if not self.config.enabled:
            return "disabled"
        if self._connection and self._connection.is_usable:
            return "connected"
        if self._connect_task and not self._connect_task.done():
            return "starting"
        if isinstance(self.last_error, LoginRequiredError):
            return "needs login"
        return "failed" if self.last_error else "idle"

    def start_in_background(self) -> None:
        """Connect in the background if the lifecycle requires it, or if the direct tools are not known yet."""
        server_config = self.config
        if server_config.enabled and not (server_config.url and self.ctx.offline):
            if server_config.can_have_direct_tools and self.metadata is None:
                self._replace_background_task(self._connect_after(0))
            elif server_config.lifecycle in ("eager", "keep-alive"):
                self._replace_background_task(self._connect_after(BACKGROUND_START_DELAY_SECONDS))

    async def connect(self) -> Connection:
        if not self.config.enabled:
            raise PiError(f"The MCP server {self.name} is disabled. The user can run /mcp enable {self.name}.")
        if self.state not in ("connected", "starting"):
            self._connect_task = self.ctx.spawn(self._open_connection())
        if self._connect_task:
            await asyncio.wait([self._connect_task])  # the task continues if this call is canceled
        if self._connection and self._connection.is_usable:
            return self._connection
        raise self._add_server_name(self.last_error or PiError("it was disconnected."))

    async def request[T](self, send: Callable[[Connection], Awaitable[T]]) -> T:
        """Connect if necessary and call `send`. A request that the server may have processed is never retried."""
        self._active_request_count += 1
        try:
            with contextlib.suppress(SessionExpiredError):
                return await self._send_once(send)
            return await self._send_once(send)
        finally:
            self._active_request_count -= 1
            self._last_used = time.monotonic()

    async def _send_once[T](self, send: Callable[[Connection], Awaitable[T]]) -> T:
        connection = await self.connect()
        try:
            return await send(connection)
        except PiError as error:
            raise self._add_server_name(error) from None

    async def disconnect(self) -> None:
        tasks = [
            task for task in (self._background_task, self._connect_task) if task and task is not asyncio.current_task()
        ]
        for task in tasks:
            task.cancel()
        connection = self._connection
        self._connection = None
        self._connect_task = None
        self.last_error = None
        if connection:
            await connection.close()

    async def reconnect(self) -> None:
        await self.disconnect()
        self.resolver.clear_command_cache()
        self._restart_count = 0
        await self.connect()

    def _add_server_name(self, error: PiError) -> PiError:
        return type(error)(f"The MCP server {self.name} failed: {error}")

    async def _open_connection(self) -> None:
        # Resolving the lazy import would block the event loop while the SDK loads.
        await asyncio.to_thread(importlib.import_module, "pi_mcp.connection")
        connection = self._connection = Connection(
            self.ctx, self.name, self.config, self.resolver, self._update_metadata
        )
        try:
            await connection.wait_until_open()
        except PiError as error:
            self._handle_failure(error)
        else:
            self.last_error = None
            self._last_used = time.monotonic()
            self._replace_background_task(self._monitor_connection(connection))

    async def _update_metadata(self, metadata: Metadata) -> None:
        if metadata != self.metadata:
            self.metadata = metadata
            write_metadata(get_cache_path(self.ctx, self.name, self.config), metadata)
            await self._on_change()

    def _replace_background_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        if self._background_task and self._background_task is not asyncio.current_task():
            self._background_task.cancel()
        self._background_task = self.ctx.spawn(coroutine)

    async def _connect_after(self, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        with contextlib.suppress(PiError):  # `_handle_failure` has already warned
            await self.connect()

    async def _monitor_connection(self, connection: Connection) -> None:
        """Wait until `connection` fails, or close it after the idle timeout."""
        idle_timeout = self.config.idle_timeout * 60 if self.config.lifecycle == "lazy" else 0
        start_time = time.monotonic()
        while not connection.task.done():
            remaining_seconds = idle_timeout
            if not self._active_request_count:
                remaining_seconds -= time.monotonic() - self._last_used
            if idle_timeout and remaining_seconds <= 0:
                await self.disconnect()
                return
            await asyncio.wait([connection.task], timeout=remaining_seconds if idle_timeout else None)
        if time.monotonic() - start_time > STABLE_UPTIME_SECONDS:
            self._restart_count = 0
        self._handle_failure(connection.failure)

    def _handle_failure(self, error: PiError) -> None:
        self.last_error = error
        if not self._has_warned and not isinstance(error, SessionExpiredError):
            self._has_warned = True
            self.ctx.warn(str(self._add_server_name(error)))
        should_restart = self.config.lifecycle.endswith("keep-alive") and not isinstance(error, LoginRequiredError)
        if should_restart and self._restart_count < MAX_RESTARTS:
            self._restart_count += 1
            self._replace_background_task(
                self._connect_after(min(2 ** (self._restart_count - 2), STABLE_UPTIME_SECONDS))
            )
