"""One connection to a server. A single task opens and closes it, as the SDK requires."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pi import Context, PiError, __version__
from pi.utils import convert_data, describe_error, strip_url_credentials, truncate_text
from pi_mcp.errors import LoginRequiredError, SessionExpiredError
from pi_mcp.interpolation import ValueResolver
from pi_mcp.metadata import Metadata
from pi_mcp.remote import HttpTransport
from pi_mcp.server_config import ServerConfig
from pi_mcp.stdio import StdioTransport

Json = dict[str, Any]
MAX_ITEMS = 10_000
CLOSE_TIMEOUT_SECONDS = 2

for _logger_name in ("mcp", "client"):  # otherwise the SDK's log records would be printed over the terminal UI
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


class Connection:
    """An MCP client session. `on_metadata` receives the server's `Metadata` initially and after each change."""

    def __init__(
        self,
        ctx: Context,
        name: str,
        server_config: ServerConfig,
        resolver: ValueResolver,
        on_metadata: Callable[[Metadata], Awaitable[None]],
    ) -> None:
        self._ctx = ctx
        self._config = server_config
        self._on_metadata = on_metadata
        self._transport: HttpTransport | StdioTransport
        if server_config.url:
            self._transport = HttpTransport(ctx, name, server_config, resolver)
        else:
            self._transport = StdioTransport(ctx, server_config, resolver)
        self._client: Client | None = None
        self._cause: BaseException | None = None
        self._ready = asyncio.Event()
        self._wakeup = asyncio.Event()
        self._closing = False
        self.task = ctx.spawn(self._run_connection())

    @property
    def is_usable(self) -> bool:
        return self._client is not None and not self._closing

    async def wait_until_open(self) -> None:
        await self._ready.wait()
        if self._client is None:
            raise self.failure

    @property
    def failure(self) -> PiError:
        """The reason that the connection ended, phrased to follow "failed:"."""
        cause = self._cause or PiError("the connection broke.")
        if isinstance(cause, LoginRequiredError | SessionExpiredError):
            return cause
        return PiError(self._transport.add_diagnostics(_describe_failure(cause)))

    async def close(self) -> None:
        self._mark_closing(PiError("it was disconnected."))
        if self._client is None and not self._ready.is_set():
            self.task.cancel()
        finished_tasks, _ = await asyncio.wait([self.task], timeout=CLOSE_TIMEOUT_SECONDS)
        if not finished_tasks:
            self.task.cancel()
            await asyncio.wait([self.task], timeout=CLOSE_TIMEOUT_SECONDS)

    def _mark_closing(self, cause: BaseException | None) -> None:
        self._cause = self._cause or cause
        self._closing = True
        self._wakeup.set()

    async def _run_connection(self) -> None:
        try:
            # Old servers crash on an unknown request, so the legacy handshake is tried first.
            if self._config.protocol == "2026-07-28" or not await self._run_client("legacy"):
                await self._run_client("auto")
        except Exception as error:
            self._mark_closing(error)
        finally:
            self._client = None
            self._closing = True
            self._ready.set()

    async def _run_client(self, mode: str) -> bool:
        """Run a client until it closes. Return `False` if the server rejected the handshake and may be stateless."""
        client = Client(
            self._transport.open(self._mark_closing),
            mode=mode,
            client_info=types.Implementation(name="pi", version=__version__),
            list_roots_callback=self._list_roots,
            message_handler=self._handle_notification,
            validate_tool_results=False,
            cache=None,
        )
        is_initialized = False
        try:
            async with asyncio.timeout(self._config.timeout) as timeout, client:
                is_initialized = True
                await self._on_metadata(await self._fetch_metadata(client))
                timeout.reschedule(None)
                self._client = client
                self._ready.set()
                await self._refresh_on_changes(client)
        except Exception as error:
            cause = _unwrap_exception_group(error)
            if timeout.expired():
                raise PiError(f"it did not answer in {self._config.timeout:g} seconds.") from None
            is_handshake_rejected = (
                isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError) and not is_initialized
            )
            if not (is_handshake_rejected and mode == "legacy" and self._config.protocol == "auto"):
                raise
            self._cause = None
            self._closing = False
            return False
        return True

    async def _refresh_on_changes(self, client: Client) -> None:
        """Reload the server's metadata after each change notification, until the connection closes."""
        subscription_task = asyncio.create_task(self._subscribe_to_changes(client))
        try:
            while await self._wakeup.wait() and not self._closing:
                self._wakeup.clear()
                with contextlib.suppress(MCPError, TimeoutError):  # the previous metadata stays valid
                    async with asyncio.timeout(self._config.timeout):
                        await self._on_metadata(await self._fetch_metadata(client))
        finally:
            subscription_task.cancel()
            await asyncio.gather(subscription_task, return_exceptions=True)

    async def _subscribe_to_changes(self, client: Client) -> None:
        """Subscribe to list changes, which a stateless server sends only to subscribers."""
        tools = client.server_capabilities.tools
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            async with client.listen(tools_list_changed=True, prompts_list_changed=True) as changes:
                async for _ in changes:
                    self._wakeup.set()

    async def _handle_notification(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.PromptListChangedNotification):
            self._wakeup.set()

    async def _list_roots(self, context: object) -> types.ListRootsResult:
        return types.ListRootsResult.model_validate({"roots": [{"uri": self._ctx.cwd.as_uri()}]})

    async def _fetch_metadata(self, client: Client) -> Metadata:
        capabilities = client.server_capabilities
        document = {
            "tools": await _fetch_all_pages(client.list_tools, "tools") if capabilities.tools else [],
            "prompts": await _fetch_all_pages(client.list_prompts, "prompts") if capabilities.prompts else [],
            "hasResources": capabilities.resources is not None,
            "instructions": client.instructions or "",
        }
        return convert_data(document, Metadata, source="its metadata")

    # Requests, which any task may make

    async def call_tool(self, name: str, args: Json, report_progress: Callable[[str], Awaitable[None]]) -> Json:
        async def send_call(client: Client, timeout: asyncio.Timeout) -> Json:
            async def handle_progress(progress: float, total: float | None, message: str | None) -> None:
                with contextlib.suppress(RuntimeError):  # the call has ended
                    timeout.reschedule(asyncio.get_running_loop().time() + self._config.timeout)
                    total_suffix = f" of {total:g}" if total else ""
                    await report_progress(f"{progress:g}{total_suffix} {message or ''}".strip())

            return _dump_json(await client.call_tool(name, args, progress_callback=handle_progress))

        return await self._send_request(send_call)

    async def list_resources(self) -> list[Json]:
        async def fetch_resources_and_templates(client: Client, _: object) -> list[Json]:
            resources = await _fetch_all_pages(client.list_resources, "resources")
            return resources + await _fetch_all_pages(client.list_resource_templates, "resourceTemplates")

        return await self._send_request(fetch_resources_and_templates)

    async def read_resource(self, uri: str) -> Json:
        return _dump_json(await self._send_request(lambda client, _: client.read_resource(uri)))

    async def get_prompt(self, name: str, args: dict[str, str]) -> Json:
        return _dump_json(await self._send_request(lambda client, _: client.get_prompt(name, args)))

    async def _send_request[T](self, send: Callable[[Client, asyncio.Timeout], Coroutine[Any, Any, T]]) -> T:
        if self._client is None:
            raise self.failure
        timeout = asyncio.timeout(self._config.timeout)
        try:
            async with timeout:
                return await send(self._client, timeout)
        except TimeoutError:
            message = f"it did not answer in {self._config.timeout:g} seconds, and may still be processing the request."
            raise PiError(self._transport.add_diagnostics(message)) from None
        except SessionNotFoundError:
            self._mark_closing(SessionExpiredError("it has ended the session."))
        except ConnectionClosedError:
            self._mark_closing(None)  # the connection task may still record the cause
        except (MCPError, ValueError) as error:
            raise PiError(_describe_failure(error)) from None
        await asyncio.wait([self.task], timeout=CLOSE_TIMEOUT_SECONDS)  # the end of stderr is available after that
        raise self.failure


def _dump_json(result: Any) -> Json:
    document: Json = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    return document


async def _fetch_all_pages(fetch: Callable[..., Awaitable[Any]], key: str) -> list[Json]:
    items: list[Json] = []
    visited_cursors: set[str | None] = set()
    cursor = None
    while cursor not in visited_cursors:
        visited_cursors.add(cursor)
        try:
            page = _dump_json(await fetch(cursor=cursor))
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
            break
        items += page[key]
        cursor = page.get("nextCursor") or None
        if len(items) > MAX_ITEMS:
            raise PiError(f"it lists more than {MAX_ITEMS} {key}.")
    return items


def _unwrap_exception_group(error: BaseException) -> BaseException:
    return _unwrap_exception_group(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _describe_failure(error: BaseException) -> str:
    cause = _unwrap_exception_group(error)
    if isinstance(cause, PiError):
        return str(cause)
    if isinstance(cause, ConnectionClosedError):
        return "the connection broke."
    if isinstance(cause, httpx2.TransportError):
        return f"{cause.request.url.host} cannot be reached ({cause or type(cause).__name__})."
    text = f"{cause} (error {cause.code})" if isinstance(cause, MCPError) else describe_error(cause)
    return f"{truncate_text(strip_url_credentials(text), 2000).rstrip('.')}."
