"""The `write` tool."""

import os
from pathlib import Path

from pi import Context, PiError, ToolResult, tool
from pi.utils import BOM, MAX_TEXT_BYTES, is_binary, read_bytes, replace_surrogates, select_encoding
lazy from pi.builtin.tools.matching import adapt_to_file
lazy from pi.builtin.tools.textfile import TextFile
lazy from pi.builtin.tools.updates import lock_for_update, replace_version
lazy from pi.builtin.tools.versions import build_seen_details, describe_unseen_content, read_current_version


@tool(writes="path")
def write(ctx: Context, path: str, content: str, encoding: str | None = None) -> ToolResult:
    """Create a file, with its directories, or replace one that you have read."""
    if path.endswith("/"):
        raise PiError(f"{path} names a directory. Give the path of a file.")
    target = ctx.resolve(path)
    content = replace_surrogates(content)
    directory = Path(os.path.realpath(target)).parent
    if not directory.is_dir():
        _encode_content(path, b"", content, encoding)  # a refused call must leave no new directory
        directory.mkdir(parents=True, exist_ok=True)
    with lock_for_update(ctx, target):
        version = read_current_version(target)
        by_model = ctx.call is not None and ctx.call.origin == "agent"
        if by_model and version and target.stat().st_size and (reason := describe_unseen_content(ctx, target, version)):
            raise PiError(f"{path} {reason}. Read it first, so that nothing is overwritten unseen.")
        previous_data = _read_previous_text(target) if version else b""
        data, note = _encode_content(path, previous_data, content, encoding)
        replace_version(target, version, data)
        details = build_seen_details(target, read_current_version(target))
    return ToolResult(f"Wrote {len(data)} bytes to {path}.{note}", details=details)


def _read_previous_text(path: Path) -> bytes:
    """Return the content of `path`, or nothing if it is too large or binary and so has no format to preserve."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        return b""
    data = read_bytes(path)
    return b"" if b"\0" in data and is_binary(data, select_encoding(data, None)) else data


def _encode_content(path: str, previous_data: bytes, content: str, encoding: str | None) -> tuple[bytes, str]:
    """Return `content` in the format of `previous_data`, and a note for the model if its line ends were changed."""
    try:
        file = TextFile(previous_data, encoding)
        # For a new file, the codecs `utf-8-sig`, `utf-16` and `utf-32` ask for a BOM.
        if file.text.startswith(BOM) or (not previous_data and encoding and "".encode(encoding)):
            content = BOM + content.removeprefix(BOM)
        try:
            new_text = adapt_to_file(file.text, content)
        except PiError as error:
            raise PiError(f"content {error}") from None
        data = file.encode(new_text)
    except PiError as error:
        raise PiError(f"{path} was not changed: {error}") from None
    if new_text.count("\r") != content.count("\r"):
        return data, " The file keeps its line ends; to convert them, use a shell command."
    return data, ""
