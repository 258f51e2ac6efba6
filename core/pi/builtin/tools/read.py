"""The `read` tool."""

import asyncio
import io
import os
import time
from pathlib import Path
from typing import Annotated, BinaryIO

from msgspec import Meta

from pi import Context, PiError, Text, ToolResult, tool
from pi.utils import (
    BOM,
    MAX_TEXT_BYTES,
    TextEncoding,
    count_lines,
    find_bom_encoding,
    is_binary,
    open_regular_file,
    read_bytes,
    replace_surrogates,
    select_encoding,
)
lazy from pi.builtin.tools.textfile import describe_encoding
lazy from pi.builtin.tools.versions import build_seen_details, compute_version
lazy from pi.model import MAX_IMAGE_BYTES, is_image, load_image
lazy from pi.search import SEARCH_TIMEOUT_SECONDS

_SAMPLE_BYTES = 2**20
_CHUNK_SIZE = 2**16  # also longer than any secret, so that one at the end of a page is read completely and masked


@tool(read_only=True, paged=True, reads="path", guidance="Use read, not cat, to look at files.")
async def read(
    ctx: Context,
    path: str,
    offset: Annotated[int | None, "First line, counted from 1"] = None,
    limit: Annotated[Annotated[int, Meta(ge=1)] | None, "Number of lines"] = None,
    encoding: str | None = None,
) -> ToolResult:
    """Read a text file or an image. Long files come a page at a time."""
    target = ctx.resolve(path)
    if 0 < target.stat().st_size <= _CHUNK_SIZE:  # reading it takes less time than handing it to a thread
        return _read_file(ctx, path, target, offset, limit, encoding)
    return await asyncio.to_thread(_read_file, ctx, path, target, offset, limit, encoding)


def _read_file(
    ctx: Context, path: str, target: Path, offset: int | None, limit: int | None, requested_encoding: str | None
) -> ToolResult:
    with open_regular_file(target) as file:
        head = file.read(4096)
        version = compute_version(file)
        if is_image(head):
            image = load_image(read_bytes(target, MAX_IMAGE_BYTES))
            return ToolResult(
                [Text(f"The image {path} ({image.mime_type})."), image], details=build_seen_details(target, version)
            )
        encoding = select_encoding(_read_encoding_sample(file), requested_encoding)
        if is_binary(head, encoding):
            raise PiError(
                f"{path} is a binary file. Inspect it with a shell command such as file or xxd. "
                "If it is UTF-16 without a BOM, pass `encoding`."
            )
        if offset is not None and offset < 0:
            raise PiError("offset counts lines from 1. For the end of a file, use tail.")
        page, stop = _read_page(ctx, file, encoding, target, offset or 1, limit)
        if encoding.is_guess or encoding.name != "utf-8":
            page += f"\n[Encoding: {describe_encoding(encoding)}.]"
        return ToolResult(page, details=build_seen_details(target, version, offset or 1, stop))


def _read_encoding_sample(file: BinaryIO) -> bytes:
    """Return the whole file if `edit` accepts its size, so that both tools agree. Otherwise return its first lines."""
    file.seek(0)
    size = os.fstat(file.fileno()).st_size
    if 0 < size <= MAX_TEXT_BYTES:
        return file.read(size)
    sample = file.read(_SAMPLE_BYTES)
    if find_bom_encoding(sample) or b"\0" in sample:
        return sample
    return sample.rpartition(b"\n")[0] or sample  # a character that is cut in two would rule out its encoding


def _read_page(
    ctx: Context, file: BinaryIO, encoding: TextEncoding, path: Path, first_line: int, limit: int | None
) -> tuple[str, int | None]:
    """Return the page that starts at `first_line`, and the first later line that it does not completely show."""
    file.seek(0)
    errors = "replace" if encoding.is_wide else encoding.errors
    with io.TextIOWrapper(file, encoding.name, errors, newline="\n") as stream:
        text = _skip_lines(stream, first_line - 1, path)
        text += stream.read(ctx.output_limit.bytes + _CHUNK_SIZE)
        has_more_text = bool(stream.read(1))
    if not text:
        if first_line > 1:
            raise PiError(f"{path} has only {first_line - 1} lines.")
        return "(The file is empty.)", None
    text = ctx.mask(replace_surrogates(text.removeprefix(BOM) if first_line == 1 else text))
    output_limit = ctx.output_limit
    page = output_limit._replace(lines=min(limit or output_limit.lines, output_limit.lines)).head(text)
    if len(page) == len(text) and not has_more_text:
        return page, None
    last_line = first_line + count_lines(page) - 1
    if not page.endswith("\n"):
        hint = f"For the rest of it use a shell command such as cut; the next line is offset={last_line + 1}"
        return (
            f"{page}\n\n[Line {last_line} is longer than {output_limit.bytes} bytes and is cut. {hint}.]",
            last_line,
        )
    total_suffix = "" if has_more_text else f" of {first_line - 1 + count_lines(text)}"
    return (
        f"{page}\n[Lines {first_line}-{last_line}{total_suffix}. Use offset={last_line + 1} to go on.]",
        last_line + 1,
    )


def _skip_lines(stream: io.TextIOBase, count: int, path: Path) -> str:
    """Skip `count` lines of `stream`, and return the text that was read beyond them."""
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    skipped_count = 0
    chunk = ""
    while skipped_count < count:
        previous_chunk, chunk = chunk, stream.read(_CHUNK_SIZE)
        if not chunk:
            has_partial_line = previous_chunk[-1:] not in ("", "\n")
            raise PiError(f"{path} has only {skipped_count + has_partial_line} lines.")
        if time.monotonic() > deadline:
            raise PiError(f"Line {count + 1} of {path} was not reached in {SEARCH_TIMEOUT_SECONDS} seconds.")
        if skipped_count + chunk.count("\n") >= count:
            return chunk.split("\n", count - skipped_count)[-1]
        skipped_count += chunk.count("\n")
    return ""
