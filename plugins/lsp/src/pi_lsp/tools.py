"""The five tools. Every request carries their descriptions, so those are terse."""

from pathlib import Path

from pi import Context, PiError, ToolResult, tool
from pi.utils import open_regular_file
from pi_lsp.pool import get_pool
lazy from pi_lsp.diagnostics import check_requested_file
lazy from pi_lsp.navigation import query_servers
lazy from pi_lsp.server import LanguageServer


def _resolve_servers(ctx: Context, path: str) -> tuple[list[LanguageServer], Path]:
    """Return the servers for `path` and its resolved path. Raises if it is not a regular file or has no server."""
    file = ctx.resolve(path).resolve()
    open_regular_file(file).close()
    servers = get_pool(ctx).get_servers(file, ctx.cwd)
    if not servers:
        raise PiError(f"Not checked: no language server is configured for {path}.")
    return servers, file


async def _query_file(ctx: Context, path: str, method: str, position: tuple[int, int] | None, **params: object) -> str:

    servers, file = _resolve_servers(ctx, path)
    return await query_servers(ctx, servers, file, method, position, **params)


@tool(read_only=True, reads="path")
async def lsp_diagnostics(ctx: Context, path: str, force: bool | None = None) -> ToolResult:
    """A file's errors and warnings."""

    reports, is_checked = await check_requested_file(ctx, *_resolve_servers(ctx, path), bool(force))
    return ToolResult(reports, is_error=not is_checked)


@tool(read_only=True, reads="path")
async def lsp_symbols(ctx: Context, path: str) -> str:
    """A file's outline."""
    return await _query_file(ctx, path, "documentSymbol", None)


@tool(read_only=True, reads="path")
async def lsp_hover(ctx: Context, path: str, line: int, character: int) -> str:
    """Type and docs of the symbol at a 1-based position."""
    return await _query_file(ctx, path, "hover", (line, character))


@tool(read_only=True, reads="path")
async def lsp_definition(ctx: Context, path: str, line: int, character: int) -> str:
    """Where the symbol at a 1-based position is defined."""
    return await _query_file(ctx, path, "definition", (line, character))


@tool(read_only=True, reads="path", camel_case=True)
async def lsp_references(ctx: Context, path: str, line: int, character: int, include_declaration: bool = True) -> str:
    """Uses of the symbol at a 1-based position."""
    return await _query_file(
        ctx, path, "references", (line, character), context={"includeDeclaration": include_declaration}
    )


TOOLS = [lsp_diagnostics, lsp_symbols, lsp_hover, lsp_definition, lsp_references]
