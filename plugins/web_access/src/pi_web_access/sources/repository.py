"""Reading of the root, a directory or a file of a GitHub repository from a clone."""

import asyncio
import base64
import contextlib
import math
import re
from collections import deque
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from w3lib.encoding import html_to_unicode

from pi import Context
from pi.utils import read_bytes
from pi_web_access.document import Document, FetchError
from pi_web_access.settings import MB, get_web_settings
from pi_web_access.sources.clone import CloneCache, RepositoryTooLargeError
from pi_web_access.sources.github_api import request_github_api
from pi_web_access.sources.page import convert_body

MAX_ENTRIES = 200


class _RepositoryMetadata(Struct):
    """The fields that are used from the API's repository object."""

    full_name: str
    """The current name, which differs from the requested one after a rename."""
    default_branch: str = "HEAD"
    size: int = 0
    """The size in kilobytes."""


class _MetadataCache(dict[str, _RepositoryMetadata]):
    """The session's repository metadata, by requested name."""


class _File(Struct):
    """A file from the API, with base64 content."""

    content: str


class _Commit(Struct):
    """A commit from the API."""

    sha: str


async def fetch_repository(url: str, repository: str, ref_and_path: list[str], force: bool, ctx: Context) -> Document:
    """Return the document for `ref_and_path`: the segments after `/tree/` or `/blob/`. A ref may span several."""
    if any(part in (".", "..") or "\0" in part for part in ref_and_path):
        raise FetchError("The path leads out of the repository.")
    metadata = await _get_metadata(repository, ctx)
    limit_mb = get_web_settings(ctx).repo_max_mb
    clone_cache = CloneCache(metadata.full_name, ctx)
    max_bytes = math.inf if force else limit_mb * MB
    commit, path = await _resolve_ref(ref_and_path or metadata.default_branch.split("/"), metadata, clone_cache, ctx)
    root = clone_cache.get_path(commit)
    try:
        if metadata.size * 1024 > max_bytes and not root.exists():
            raise RepositoryTooLargeError
        deleted_clones = await clone_cache.ensure_clone(commit, max_bytes)
    except RepositoryTooLargeError:
        note = f"The repository is larger than {limit_mb:g} MB (`web.repoMaxMB`), so this is only its README."
        hint = "`forceClone` clones it anyway. Single files are at raw.githubusercontent.com."
        return Document(url, repository, await _fetch_readme(repository, ctx), f"{note} {hint}")
    document = await _read_path(url, root, path, ctx)
    eviction_notes = [f"Evicted by the size limit (`web.clonesMaxMB`): {clone}" for clone in deleted_clones]
    note = "\n".join([f"Cloned to {root}", *eviction_notes, document.note]).strip()
    return replace(document, title=f"{repository}/{path}".rstrip("/"), note=note)


async def _get_metadata(repository: str, ctx: Context) -> _RepositoryMetadata:
    """Return the metadata of `repository`, cached because the API's rate limit is low without a login."""
    cache = ctx.state(_MetadataCache)
    if repository not in cache:
        with contextlib.suppress(FetchError):  # the API may be rate limited, or lack Git's credentials
            cache[repository] = await request_github_api(f"repos/{repository}", _RepositoryMetadata, ctx)
    return cache.get(repository, _RepositoryMetadata(repository))


async def _resolve_ref(
    ref_and_path: list[str], metadata: _RepositoryMetadata, clone_cache: CloneCache, ctx: Context
) -> tuple[str, str]:
    """Return the commit of the longest ref that `ref_and_path` starts with, and the remaining path."""
    refs = await clone_cache.list_refs(with_head=ref_and_path[0] == "HEAD")
    for end in range(len(ref_and_path), 0, -1):
        if commit := refs.get("/".join(ref_and_path[:end])):
            return commit, "/".join(ref_and_path[end:])
    commit = ref_and_path[0]
    if not re.fullmatch(r"[0-9a-f]{7,40}", commit):
        raise FetchError(f"The repository has no branch, tag or commit named {commit!r}.")
    if len(commit) < 40:
        commit = (await request_github_api(f"repos/{metadata.full_name}/commits/{commit}", _Commit, ctx)).sha
    return commit, "/".join(ref_and_path[1:])


async def _fetch_readme(repository: str, ctx: Context) -> str:
    try:
        file = await request_github_api(f"repos/{repository}/readme", _File, ctx)
    except FetchError as error:
        return f"(The README could not be read. {error})"
    _, text = html_to_unicode(None, base64.b64decode(file.content))
    return text


async def _read_path(url: str, root: Path, path: str, ctx: Context) -> Document:
    target = root / path
    if not target.exists() or ".git" in path.lower().split("/"):
        raise FetchError(f"The repository has no {path!r}. It is cloned to {root}")
    if target.is_file():
        return await _read_file(url, target, ctx)
    parts = ["## Files", await asyncio.to_thread(_list_directory, target)]
    readmes = [entry for entry in target.iterdir() if entry.is_file() and entry.name.lower().split(".")[0] == "readme"]
    if readme := min(readmes, key=lambda entry: (entry.name.count("."), entry.name), default=None):
        with contextlib.suppress(FetchError):  # it is still listed, and fetching it reports the error
            parts += [f"## {readme.name}", (await _read_file(url, readme, ctx)).text]
    return Document(url, "", "\n\n".join(parts))


async def _read_file(url: str, path: Path, ctx: Context) -> Document:
    settings = get_web_settings(ctx)
    limit_mb = settings.pdf_max_mb if path.suffix.lower() == ".pdf" else settings.max_body_mb
    size = path.stat().st_size
    if size > limit_mb * MB:
        raise FetchError(f"The file is larger than {limit_mb:g} MB. It is at {path}")
    return await convert_body(url, await asyncio.to_thread(read_bytes, path, size), "text/plain", ctx, is_source=True)


def _list_directory(root: Path) -> str:
    """List `root` breadth-first, so that a deep directory cannot displace the upper levels from `MAX_ENTRIES`."""
    relative_paths: list[str] = []
    pending_directories = deque([root])
    while pending_directories and len(relative_paths) <= MAX_ENTRIES:
        for entry in sorted(pending_directories.popleft().iterdir()):
            if entry.name != ".git":
                relative_paths.append(f"{entry.relative_to(root)}{'/' if entry.is_dir() else ''}")
                if entry.is_dir():
                    pending_directories.append(entry)
    lines = sorted(relative_paths[:MAX_ENTRIES])
    if len(relative_paths) > MAX_ENTRIES:
        lines.append(f"(Only {MAX_ENTRIES} entries are listed.)")
    return "\n".join(lines)
