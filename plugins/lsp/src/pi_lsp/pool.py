"""The servers of a session and its children: one for each id and root."""

import asyncio
from pathlib import Path

from pi import Context
from pi_lsp.config import read_config
lazy from pi_lsp.approval import ApprovalStore
lazy from pi_lsp.launch import find_root
lazy from pi_lsp.server import LanguageServer


class ServerPool:
    """Creates a `LanguageServer` for each configured id and root on first use."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.config = read_config(ctx)
        self.servers: dict[tuple[str, Path], LanguageServer] = {}
        self._approvals: ApprovalStore | None = None
        if ctx.trusted:  # also without entries, so that one that is added later counts as a change
            self._approvals = ApprovalStore(ctx, self.config.project_entries)

    def get_servers(self, file: Path, workspace: Path) -> list[LanguageServer]:
        """Return the servers that apply to the resolved path `file`, without starting them."""

        servers = []
        for config in self.config.entries.values():
            root = find_root(config, file, workspace.resolve())
            if root:
                if (config.id, root) not in self.servers:
                    self.servers[config.id, root] = LanguageServer(self._ctx, config, root, self._require_approval)
                servers.append(self.servers[config.id, root])
        return servers

    async def _require_approval(self, server_id: str) -> None:
        if self._approvals:
            await self._approvals.require_approval(server_id)

    async def close(self) -> None:
        await asyncio.gather(*(server.stop() for server in self.servers.values()))


class _PoolState:
    """The root session's pool, or `None` before first use."""

    pool: ServerPool | None = None


def get_pool(ctx: Context) -> ServerPool:
    """Return the pool of the root session, reading the configuration on first use."""
    state = ctx.root.state(_PoolState)
    state.pool = state.pool or ServerPool(ctx.root)
    return state.pool


def has_servers(ctx: Context) -> bool:
    """Return whether any server has been used, without reading the configuration."""
    pool = ctx.root.state(_PoolState).pool
    return pool is not None and bool(pool.servers)


async def close_pool(ctx: Context) -> None:
    """Stop the servers. The next use reads the configuration again."""
    state = ctx.root.state(_PoolState)
    pool = state.pool
    state.pool = None
    if pool:
        await pool.close()
