"""Conversion of MCP results to content blocks for the model."""

import base64
import contextlib
import json
import mimetypes
import os
from typing import Any

from pi import Content, Context, PiError, Text, ToolResult
from pi.model import is_image, load_image
from pi.utils import atomic_write, encode_json

MAX_DETAILS_BYTES = 256 * 1024


def convert_tool_result(ctx: Context, server: str, tool: str, result: dict[str, Any]) -> ToolResult:
    """Convert the MCP `result` to a `ToolResult`. Image decoding is slow, so call this in a worker thread."""
    blocks = [convert_block(ctx, block) for block in result["content"]]
    details = {"server": server, "tool": tool}
    structured = result.get("structuredContent")
    if structured is not None:
        encoded = encode_json(structured)
        if not _is_duplicated_in_text(structured, [block.text for block in blocks if isinstance(block, Text)]):
            blocks.append(Text(encoded.decode()))
        if len(encoded) <= MAX_DETAILS_BYTES:
            details["structuredContent"] = structured
    return ToolResult(blocks or "(The tool returned nothing.)", bool(result.get("isError")), details)


def _is_duplicated_in_text(structured: object, texts: list[str]) -> bool:
    """Return whether one of `texts` already holds `structured`, which may be a single value wrapped in an object.

    MCP recommends that servers send structured content as text too.
    """
    equivalent_values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        equivalent_values.extend(structured.values())
    for text in texts:
        with contextlib.suppress(ValueError, RecursionError):
            if text in equivalent_values or json.loads(text) in equivalent_values:
                return True
    return False


def convert_block(ctx: Context, block: dict[str, Any]) -> Content:
    """Convert `block`, an MCP content block or resource contents. Binary data other than images is saved to a file."""
    block = block.get("resource", block)
    if "text" in block:
        return Text(block["text"])
    if block.get("type") == "resource_link":
        return Text(f"[Resource {block['name']}, for read_mcp_resource: {block['uri']}]")
    mime_type = block.get("mimeType", "application/octet-stream")
    try:
        data = base64.b64decode(block.get("data") or block.get("blob") or "")
        if is_image(data):
            return load_image(data)
    except (ValueError, PiError) as error:
        return Text(f"[The {mime_type} data cannot be read: {error}]")
    if mime_type.startswith("text/"):
        return Text(data.decode(errors="replace"))
    path = ctx.session_dir() / f"{os.urandom(4).hex()}{mimetypes.guess_extension(mime_type) or '.bin'}"
    atomic_write(path, data, private=True)
    return Text(f"[{len(data)} bytes of {mime_type} are in {path}]")
