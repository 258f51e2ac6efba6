"""Storage of full results in owner-only files in the session directory.

`ID.jsonl` has two lines: a `ResultHeader` and a list of `StoredItem`. An empty `ID.expired` marks an evicted result.
"""

import asyncio
import contextlib
import os
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from pi import Context, PiError
from pi.utils import JsonDecoder, atomic_write, check_format_version, encode_json, open_regular_file
from pi_web_access.settings import MB, get_web_settings

FORMAT_VERSION = 1
_LOCATION_ENTRY_KIND = "web_access.store"
"""The kind of the session entry that records the storage directory, so that a fork can find it."""
_ID_PATTERN = "web-" + "[0-9a-f]" * 8


class StoredItem(Struct, frozen=True):
    """The text of one query's hits, one page or one `source_check` report."""

    kind: Literal["query", "page", "check"]
    key: str
    """The query, the requested URL, or the claim."""
    text: str
    error: str | None = None
    url: str = ""
    """The final URL of a page, after redirects."""


class ResultHeader(Struct, frozen=True):
    """The first line of a result file."""

    version: int
    tool: str = ""
    time: str = ""
    subject: str = field(default="", name="about")


def get_timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def save_result(tool: str, items: list[StoredItem], ctx: Context) -> str:
    """Store `items` as the result of `tool`, and return its `responseId`."""
    response_id = f"web-{os.urandom(4).hex()}"
    directory = ctx.session_dir()
    header = ResultHeader(FORMAT_VERSION, tool, get_timestamp(), items[0].key)
    data = b"%s\n%s\n" % (encode_json(header), encode_json(items))
    await asyncio.to_thread(
        _write_and_evict, directory / f"{response_id}.jsonl", data, get_web_settings(ctx).store_max_mb * MB
    )
    await _record_location(ctx)
    return response_id


def load_result(response_id: str, ctx: Context) -> list[StoredItem]:
    """Return the items of a stored result. Raises `PiError` if it is unknown, evicted, corrupt or too new."""
    path = ctx.session_dir() / f"{response_id}.jsonl"
    if not re.fullmatch(_ID_PATTERN, response_id) or not (path.exists() or path.with_suffix(".expired").exists()):
        recent_ids = ", ".join(path.stem for path in list_results(ctx)[-5:]) or "none"
        raise PiError(f"No result has the responseId {response_id!r}. The latest: {recent_ids}.")
    try:
        check_format_version(f"The result {response_id}", read_header(path).version, FORMAT_VERSION)
        with open_regular_file(path) as file:
            file.readline()
            return JsonDecoder(list[StoredItem]).decode(file.read())
    except FileNotFoundError:
        raise PiError(
            f"The result {response_id} has expired under the size limit (`web.storeMaxMB`). Fetch it again."
        ) from None
    except ValueError:
        raise PiError(f"The stored result {response_id} is damaged. Fetch it again.") from None


def list_results(ctx: Context) -> list[Path]:
    """Return the paths of the session's results, oldest first."""
    return [path for path, _ in _list_files_by_age(ctx.session_dir())]


def read_header(path: Path) -> ResultHeader:
    with open_regular_file(path) as file:
        return JsonDecoder(ResultHeader).decode(file.readline())


async def inherit_results(ctx: Context) -> None:
    """Hard-link the parent session's results into a fork, so that they survive the deletion of the parent."""
    location = next(reversed(ctx.recall(_LOCATION_ENTRY_KIND)), None)
    if not isinstance(location, dict):
        return
    source_directory = Path(str(location.get("folder")))
    if source_directory != ctx.session_dir():
        await asyncio.to_thread(_link_results, source_directory, ctx.session_dir())
        await _record_location(ctx)


async def _record_location(ctx: Context) -> None:
    location = {"version": FORMAT_VERSION, "folder": str(ctx.session_dir())}
    if ctx.recall(_LOCATION_ENTRY_KIND)[-1:] != [location]:
        await ctx.remember(_LOCATION_ENTRY_KIND, location)


def _write_and_evict(path: Path, data: bytes, max_bytes: float) -> None:
    """Write `data` to `path`, then evict the oldest other results until the total is within `max_bytes`."""
    atomic_write(path, data, private=True)
    files = _list_files_by_age(path.parent)
    total_bytes = sum(size for _, size in files)
    for old_path, size in files:
        if total_bytes > max_bytes and old_path != path:
            old_path.with_suffix(".expired").touch(0o600)
            old_path.unlink(missing_ok=True)
            total_bytes -= size


def _list_files_by_age(directory: Path) -> list[tuple[Path, int]]:
    """Return the path and size of each result in `directory`, oldest first."""
    file_stats = []
    for path in directory.glob(f"{_ID_PATTERN}.jsonl"):
        with contextlib.suppress(FileNotFoundError):  # another call has just evicted it
            file_stats.append((path, path.stat()))
    return [(path, file_stat.st_size) for path, file_stat in sorted(file_stats, key=lambda pair: pair[1].st_mtime_ns)]


def _link_results(source: Path, target: Path) -> None:
    for path in source.glob(f"{_ID_PATTERN}.*"):
        if not (target / path.name).exists():
            try:
                os.link(path, target / path.name)
            except OSError:  # another file system
                shutil.copy2(path, target / path.name)
