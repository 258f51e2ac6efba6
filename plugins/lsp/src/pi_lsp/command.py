"""The `/lsp` command."""

from pi import Context, PiError
from pi_lsp.pool import close_pool, get_pool


async def run_lsp_command(arguments: str, ctx: Context) -> None:
    """Show the state of each configured server. With `arguments` set to `restart`, stop them all first."""
    if arguments not in ("", "restart"):
        raise PiError("Use /lsp, or /lsp restart.")
    if arguments:
        await close_pool(ctx)
        await ctx.refresh_tools()
    pool = get_pool(ctx)
    lines = []
    for server_id, config in pool.config.entries.items():
        servers = [server for server in pool.servers.values() if server.config is config]
        for server in servers:
            lines.append(f"{server_id}: {server.state}, in {server.root}")
            lines += [f"  {line}" for line in (server.failure_reason or "").splitlines()]
        if not servers:
            lines.append(f"{server_id}: starts when needed, for {' '.join(config.include) or 'any file'}")
    ctx.ui.show("\n".join(lines) or f"No language server is configured. Add one to {ctx.agent_dir / 'lsp.json'}.")
