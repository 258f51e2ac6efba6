"""Ranking that prefers files with Git changes and files that the agent used recently."""

import contextlib
import os
import time
from pathlib import Path

from pi_worktree import Git, GitError

from pi import AssistantMessage, Context, ToolUse
from pi.utils import find_repository_root

_GIT_TIMEOUT_SECONDS = 2
STATUS_TTL_SECONDS = 10
_LARGE_INDEX_BYTES = 500_000  # about 5,000 files
_RECENT_MESSAGE_COUNT = 200


class _StatusCache(dict[Path, tuple[float, set[str]]]):
    """The time and the changed paths of the last `git status`, by work tree."""


async def _refresh_status(ctx: Context, root: Path) -> None:
    changed_paths: set[str] = set()
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules")
    with contextlib.suppress(GitError):
        listing = os.fsdecode(await Git(root).run("status", *options, timeout=_GIT_TIMEOUT_SECONDS))
        changed_paths = {entry[len("XY ") :] for entry in listing.split("\0") if entry}
    ctx.state(_StatusCache)[root] = (time.monotonic(), changed_paths)


def _has_large_index(root: Path) -> bool:
    with contextlib.suppress(OSError):
        dot_git = root / ".git"
        git_directory = dot_git if dot_git.is_dir() else root / dot_git.read_text().removeprefix("gitdir:").strip()
        return (git_directory / "index").stat().st_size > _LARGE_INDEX_BYTES
    return False


async def get_changed_files(ctx: Context, directory: Path) -> set[str]:
    """Return the modified, staged and untracked paths, relative to `directory`. Empty if Git fails or times out.

    In a large tree `git status` takes about as long as a search, so the cached result is returned and then refreshed.
    """
    resolved_directory = directory.resolve()
    statuses = ctx.state(_StatusCache)
    root = find_repository_root(resolved_directory)
    if not root:
        return set()
    if root not in statuses or not _has_large_index(root):
        await _refresh_status(ctx, root)
    elif time.monotonic() > statuses[root][0] + STATUS_TTL_SECONDS:
        statuses[root] = (time.monotonic(), statuses[root][1])
        ctx.spawn(_refresh_status(ctx, root))
    prefix = "" if resolved_directory == root else f"{resolved_directory.relative_to(root)}/"
    return {path.removeprefix(prefix) for path in statuses[root][1] if path.startswith(prefix)}


def _list_recent_files(ctx: Context, directory: Path) -> list[str]:
    """Return the `path` arguments of recent tool calls, relative to `directory`, newest first."""
    prefix = os.path.join(directory, "")
    replies = [
        message for message in ctx.session.messages[-_RECENT_MESSAGE_COUNT:] if isinstance(message, AssistantMessage)
    ]
    path_arguments = [
        block.arguments.get("path") for message in replies for block in message.content if isinstance(block, ToolUse)
    ]
    paths = (os.path.normpath(ctx.cwd / path) for path in reversed(path_arguments) if isinstance(path, str))
    return list(dict.fromkeys(path.removeprefix(prefix) for path in paths if path.startswith(prefix)))


def promote_active_files(ctx: Context, directory: Path, names: list[str], changed_paths: set[str]) -> list[str]:
    """Return `names` with the changed and recently used ones first. The others keep their order."""
    recency_ranks = {name: index for index, name in enumerate(_list_recent_files(ctx, directory))}
    preferred_names = changed_paths.union(recency_ranks)
    leading_names = [name for name in names if name in preferred_names]
    leading_names.sort(key=lambda name: (name not in changed_paths, recency_ranks.get(name, len(recency_ranks))))
    return leading_names + [name for name in names if name not in preferred_names] if leading_names else names
