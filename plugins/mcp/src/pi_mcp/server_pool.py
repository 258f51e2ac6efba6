"""The servers of one plugin in one directory, shared with child sessions in the same directory."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

from pi import Context, PiError
from pi.utils import format_suggestion
from pi_mcp.server import Server
from pi_mcp.server_config import ServerConfig
from pi_mcp.tool_names import ToolBinding, bind_tools

DISCOVERY_TIMEOUT_SECONDS = 10


class ServerPool:
    """A set of servers, their tools, and the contexts of the sessions that use them."""

    def __init__(
        self, ctx: Context, server_configs: Mapping[str, ServerConfig], *, is_proxy_enabled: bool = False
    ) -> None:
        self.is_proxy_enabled = is_proxy_enabled
        self.servers = {
            name: Server(ctx, name, server_config, self.refresh_sessions)
            for name, server_config in server_configs.items()
        }
        self.contexts: list[Context] = []
        self._bindings: dict[str, ToolBinding] | None = None

    @property
    def visible_servers(self) -> list[Server]:
        """The enabled servers that are not entirely hidden from the model."""

        def is_visible(server_config: ServerConfig) -> bool:
            exposures = {server_config.exposure, *server_config.tool_exposure.values()}
            return server_config.enabled and exposures != {"hidden"}

        return [server for server in self.servers.values() if is_visible(server.config)]

    @property
    def bindings(self) -> dict[str, ToolBinding]:
        if self._bindings is None:
            self._bindings = bind_tools(
                (server.name, server.config, server.metadata.tools)
                for server in self.visible_servers
                if server.metadata
            )
        return self._bindings

    def get_server(self, name: str, *, include_hidden: bool = False) -> Server:
        servers = self.servers if include_hidden else {server.name: server for server in self.visible_servers}
        if name not in servers:
            hint = format_suggestion(name, servers) or f" Available servers: {', '.join(servers) or 'none'}."
            raise PiError(f"There is no MCP server {name!r}.{hint}")
        return servers[name]

    async def discover_metadata(self, servers: Iterable[Server]) -> None:
        """Connect to those of `servers` that have no metadata. A slow one continues to start in the background."""

        async def try_connect(server: Server) -> None:
            with contextlib.suppress(PiError, TimeoutError):  # the server's state records the outcome
                await asyncio.wait_for(server.connect(), DISCOVERY_TIMEOUT_SECONDS)

        await asyncio.gather(
            *(try_connect(server) for server in servers if server.metadata is None and server.last_error is None)
        )

    async def refresh_sessions(self) -> None:
        self._bindings = None
        for ctx in list(self.contexts):
            ctx.refresh_commands()
            await ctx.refresh_tools()


class _SessionPools(dict[str, ServerPool]):
    """A session's server pools by plugin name."""


def get_pool(ctx: Context) -> ServerPool | None:
    return ctx.state(_SessionPools).get(ctx.plugin)


@contextlib.asynccontextmanager
async def attach_pool(ctx: Context, create_pool: Callable[[], ServerPool]) -> AsyncIterator[ServerPool]:
    """Attach the parent's pool, or else a new one from `create_pool`, to the session for the duration of the block."""
    parent = ctx.session.parent
    parent_pool = get_pool(parent.get_context(ctx.plugin)) if parent and parent.cwd == ctx.cwd else None
    pool = ctx.state(_SessionPools)[ctx.plugin] = parent_pool or create_pool()
    pool.contexts.append(ctx)
    try:
        yield pool
    finally:
        pool.contexts.remove(ctx)
        if not parent_pool:
            await asyncio.gather(*(server.disconnect() for server in pool.servers.values()))
