"""File versions, and which version of a file is in the model's context."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pi import AssistantMessage, Context, ToolResultMessage
from pi.utils import open_regular_file

_CHECKSUM_BYTES = 2**20


def compute_version(file: BinaryIO) -> str:
    """Return a string that changes with the content of `file`: a checksum, or the modification time if it is large."""
    status = os.fstat(file.fileno())
    if status.st_size > _CHECKSUM_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    return f"{status.st_size}#{zlib.crc32(os.pread(file.fileno(), status.st_size, 0)):08x}"


def read_current_version(path: Path) -> str | None:
    """Return the version of `path`, or `None` if it does not exist."""
    try:
        with open_regular_file(path) as file:
            return compute_version(file)
    except FileNotFoundError:
        return None


def build_seen_details(path: Path, version: str | None, first: int = 1, stop: int | None = None) -> dict[str, Any]:
    """Return result details which record that the model received lines `first` to `stop`, exclusive, of `version`."""
    return {"seen": {"path": os.path.realpath(path), "version": version, "first": first, "stop": stop}}


def describe_unseen_content(ctx: Context, path: Path, version: str | None) -> str | None:
    """Return why the model has not seen all of `version`, or `None` if it has.

    The answer is derived from the model's context, so it stays valid across resume and fork.
    """
    if not (records := list(_find_seen_records(ctx, path))):
        return "already exists, and you have not read it"
    if not (pages := [record for record in records if record["version"] == version]):
        return "has changed since you read it"
    first_unseen_line = 1
    for page in sorted(pages, key=lambda page: page["first"]):
        if page["first"] <= first_unseen_line:
            if page["stop"] is None:
                return None
            first_unseen_line = max(first_unseen_line, page["stop"])
    return f"has more than you have read, from line {first_unseen_line}"


def _find_seen_records(ctx: Context, path: Path) -> Iterator[dict[str, Any]]:
    real_path = os.path.realpath(path)
    is_answered = False
    for message in reversed(ctx.session.messages):
        is_answered |= isinstance(message, AssistantMessage)
        if isinstance(message, ToolResultMessage) and isinstance(message.details, dict):
            record = message.details.get("seen")
            # The model wrote this call before it got the result of a read in the same message.
            if (
                isinstance(record, dict)
                and record.get("path") == real_path
                and (is_answered or message.tool_name != "read")
            ):
                yield record
