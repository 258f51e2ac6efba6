"""Login and logout for both `/mcp` and `pi mcp`. Each function returns the message for the user."""

import asyncio
import importlib

from pi import UI, PiError
from pi_mcp.server import Server
from pi_mcp.token_store import TokenStore
lazy from pi_mcp.oauth import run_oauth_flow


async def log_in(server: Server, ui: UI) -> str:
    if not server.config.uses_oauth:
        raise PiError(f"{server.name} does not use OAuth: it is a stdio server, or its entry has other credentials.")
    await asyncio.to_thread(importlib.import_module, "pi_mcp.oauth")  # keeps the slow SDK import off the event loop
    await run_oauth_flow(server, ui)
    if server.config.enabled:
        await server.reconnect()
    return f"Logged in to {server.name}."


async def log_out(server: Server) -> str:
    token_store = TokenStore(server.ctx, server.name, server.config, server.resolver)
    if not token_store.read_login():
        return f"No login is stored for {server.name}."
    await server.disconnect()
    await token_store.save_login(None)
    return f"Logged out of {server.name}."
