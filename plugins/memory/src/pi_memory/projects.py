"""Identification of the current project and of its memory directory."""

import glob
import os
import zlib
from pathlib import Path

from msgspec import Struct
lazy from pi_worktree import Git, GitError

from pi import Context
from pi.utils import FileLock, JsonStore, find_repository_root, read_optional_text, resolve_path
from pi_memory.settings import get_settings

_OWNER_FILE_NAME = ".pi-project.json"
GIT_TIMEOUT_SECONDS = 10


class _ProjectOwner(Struct, rename="camel"):
    """The repository that owns a memory directory. Hermes uses only the repository's name, which is not unique."""

    version: int = 1
    root: str = ""
    """Empty if the directory has no owner."""
    first_commit: str = ""


class _ProjectCache:
    """The memory directory of this session's project, once the project owns it."""

    directory: Path | None = None


def find_project_root(cwd: Path) -> Path:
    """Return the main work tree of the repository that contains `cwd`, or `cwd` itself outside a repository."""
    root = find_repository_root(cwd) or cwd
    git_file = root / ".git"
    if os.path.isfile(git_file):
        git_directory = root / read_optional_text(git_file).removeprefix("gitdir:").strip()
        if relative_common_path := read_optional_text(git_directory / "commondir").strip():
            common_directory = (git_directory / relative_common_path).resolve()
            return common_directory.parent if common_directory.name.startswith(".") else common_directory
    return root.resolve()


def get_projects_directory(ctx: Context) -> Path:
    return resolve_path(get_settings(ctx).projects_memory_dir, ctx.agent_dir)


async def resolve_project_directory(ctx: Context, *, create: bool = False) -> Path:
    """Return the memory directory of the current project.

    If it exists or `create` is true, record the project as its owner, so that a repository with the same name gets
    another directory.
    """
    cache = ctx.state(_ProjectCache)
    if cache.directory:
        return cache.directory
    root = find_project_root(ctx.cwd)
    default_directory = get_projects_directory(ctx) / (root.name or "root")
    if not (create or default_directory.parent.is_dir()):
        return default_directory
    async with FileLock(default_directory.parent / ".pi-lock"):
        owners = _read_owners(default_directory)
        directory = next((path for path, owner in owners.items() if owner.root == str(root)), None)
        if directory and owners[directory].first_commit:
            cache.directory = directory
            return directory
        if not (create or owners or default_directory.is_dir()):
            return default_directory
        first_commit = await _find_first_commit(ctx)  # identical in a clone, and after the repository is moved
        if directory is None and first_commit:
            directory = next((path for path, owner in owners.items() if owner.first_commit == first_commit), None)
        if directory is None:
            suffix = f"-{zlib.crc32(os.fsencode(root)):08x}" if default_directory in owners else ""
            directory = default_directory.with_name(default_directory.name + suffix)
        if create or directory.is_dir():
            _get_owner_store(directory).write(_ProjectOwner(root=str(root), first_commit=first_commit))
            cache.directory = directory
    return directory


def _get_owner_store(directory: Path) -> JsonStore[_ProjectOwner]:
    return JsonStore(directory / _OWNER_FILE_NAME, _ProjectOwner)


def _read_owners(default_directory: Path) -> dict[Path, _ProjectOwner]:
    """Return the owners of `default_directory` and of its `NAME-HASH` siblings, omitting directories without one."""
    pattern = f"{glob.escape(default_directory.name)}-{'[0-9a-f]' * 8}"
    directories = [default_directory, *sorted(default_directory.parent.glob(pattern))]
    owners = {directory: _get_owner_store(directory).read() for directory in directories}
    return {directory: owner for directory, owner in owners.items() if owner.root}


async def _find_first_commit(ctx: Context) -> str:
    """Return the id of the root commit of `HEAD`, or an empty string if Git cannot determine it."""
    if not find_repository_root(ctx.cwd):
        return ""
    git = Git(ctx.cwd, ctx=ctx)
    try:
        output = await git.run("rev-list", "--first-parent", "--max-parents=0", "HEAD", timeout=GIT_TIMEOUT_SECONDS)
    except GitError:
        return ""
    return output.decode().strip()
