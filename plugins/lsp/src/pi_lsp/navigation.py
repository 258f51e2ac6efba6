"""Symbols, hovers, definitions and references, as text."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from pi import Context, PiError, read_text
from pi.utils import truncate_text
from pi_lsp.check import REQUEST_TIMEOUT_SECONDS
from pi_lsp.client import LspClient
from pi_lsp.positions import decode_position, encode_position, split_lines, uri_to_path
from pi_lsp.rpc import Json, RpcError
from pi_lsp.server import LanguageServer

MAX_LOCATIONS = 200
_SYMBOL_KINDS = (
    "symbol file module namespace package class method property field constructor enum interface function variable "
    "constant string number boolean array object key null member struct event operator type-parameter"
)
Formatter = Callable[[Context, Any, list[str]], Awaitable[str]]


async def query_servers(
    ctx: Context,
    servers: list[LanguageServer],
    file: Path,
    method: str,
    position: tuple[int, int] | None,
    **params: object,
) -> str:
    """Send `textDocument/{method}` to `servers` in order, and return the first non-empty response as text.

    An earlier server may be a linter without navigation. Raises `PiError` if every server fails.
    """
    lines = split_lines(read_text(file))
    if position:
        params["position"] = encode_position(lines, *position)

    async def send_request(client: LspClient) -> Any:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            await client.documents.sync_external_changes(ctx, exclude=file)
            request = {"textDocument": {"uri": client.documents.sync_document(file).uri}, **params}
            if method == "hover" and await _is_definition_unreadable(ctx, client, request):
                raise PiError("the symbol is defined in a file that may not be read.")
            return await client.request_with_retry(f"textDocument/{method}", request)

    failures = []
    for server in servers:
        try:
            response = await server.run_operation(file, send_request)
            if not response:
                continue
            text = await _FORMATTERS[method](ctx, response, lines)
            if text:
                return text
        except (PiError, TimeoutError) as error:
            reason = str(error) or f"it did not answer in {REQUEST_TIMEOUT_SECONDS} seconds."
            failures.append(f"[lsp {server.config.id}] Not answered: {reason}")
    if len(failures) == len(servers):
        raise PiError("\n".join(failures))
    return "\n".join(["Nothing was found.", *failures])


async def _is_definition_unreadable(ctx: Context, client: LspClient, request: Json) -> bool:
    """Return whether the symbol at `request` is defined in a project file that the gates deny reading.

    A hover quotes the symbol's value and documentation. Libraries outside the project are not confidential.
    """
    try:
        positions_by_uri = _group_locations(await client.request_with_retry("textDocument/definition", request) or [])
    except RpcError:  # the server does not support definitions
        return False
    workspace = ctx.cwd.resolve()
    project_paths = [
        path.relative_to(workspace)
        for path in map(uri_to_path, positions_by_uri)
        if path and path.is_relative_to(workspace)
    ]
    return not all([await ctx.may_read(path) for path in project_paths])


async def _format_hover(ctx: Context, response: Json, lines: list[str]) -> str:
    parts = response["contents"] if isinstance(response["contents"], list) else [response["contents"]]
    return "\n\n".join(filter(None, (part["value"] if isinstance(part, dict) else part for part in parts))).strip()


async def _format_symbols(ctx: Context, response: list[Json], lines: list[str]) -> str:
    kinds = dict(enumerate(_SYMBOL_KINDS.split()))

    def get_start_position(symbol: Json) -> tuple[int, int]:
        return decode_position(lines, (symbol.get("selectionRange") or symbol["location"]["range"])["start"])

    def format_outline(symbols: list[Json], indent: str) -> Iterator[str]:
        for symbol in sorted(symbols, key=get_start_position):
            line, character = get_start_position(symbol)
            if "location" in symbol and line <= len(lines):  # this range begins at `def` or `class`, not at the name
                character = lines[line - 1].find(symbol["name"], character - 1) + 1 or character
            container_suffix = f" in {symbol['containerName']}" if symbol.get("containerName") else ""
            yield f"{indent}{line}:{character} {kinds.get(symbol['kind'], 'symbol')} {symbol['name']}{container_suffix}"
            yield from format_outline(symbol.get("children") or [], indent + "  ")

    return "\n".join(format_outline(response, ""))


def _group_locations(response: Json | list[Json]) -> dict[str, set[tuple[int, int]]]:
    """Return the start positions of the locations in `response`, grouped by URI."""
    positions_by_uri: dict[str, set[tuple[int, int]]] = {}
    for location in response if isinstance(response, list) else [response]:
        start = (location.get("targetSelectionRange") or location["range"])["start"]
        positions_by_uri.setdefault(location.get("targetUri") or location["uri"], set()).add(
            (start["line"], start["character"])
        )
    return positions_by_uri


async def _format_locations(ctx: Context, response: Json | list[Json], _: list[str]) -> str:
    positions_by_uri = _group_locations(response)
    output_lines: list[str] = []
    for uri in sorted(positions_by_uri):
        if len(output_lines) < MAX_LOCATIONS:
            name, lines = await _read_source(ctx, uri)
            for line, utf16_offset in sorted(positions_by_uri[uri])[: MAX_LOCATIONS - len(output_lines)]:
                line_number, character = decode_position(lines, {"line": line, "character": utf16_offset})
                text = truncate_text(ctx.mask(lines[line]).strip(), 200) if line < len(lines) else ""
                output_lines.append(f"{name}:{line_number}:{character} {text}".rstrip())
    omitted_count = sum(map(len, positions_by_uri.values())) - len(output_lines)
    if omitted_count:
        output_lines.append(f"… and {omitted_count} more.")
    return "\n".join(output_lines)


async def _read_source(ctx: Context, uri: str) -> tuple[str, list[str]]:
    """Return the display name of `uri`, and its lines if the gates allow reading it."""
    path = uri_to_path(uri)
    if path is None:
        return uri, []
    workspace = ctx.cwd.resolve()
    name = str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)
    with contextlib.suppress(OSError, PiError):
        if await ctx.may_read(name):
            return name, split_lines(read_text(path))
    return name, []


_FORMATTERS: dict[str, Formatter] = {
    "hover": _format_hover,
    "documentSymbol": _format_symbols,
    "definition": _format_locations,
    "references": _format_locations,
}
