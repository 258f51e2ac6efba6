"""Shallow clones that never prompt, execute nothing from the repository and contain no symlinks."""

import asyncio
import contextlib
import math
import os
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import httpx
lazy from pi_worktree import Git, GitError

from pi import Context
from pi.utils import create_private_directory
from pi_web_access.document import FetchError
from pi_web_access.net.client import Client
from pi_web_access.settings import MB, get_web_settings
from pi_web_access.subprocesses import build_proxy_variables, create_program_error, find_program

# In addition to the defaults of `Git`, which disable prompts, hooks, the file system monitor and maintenance.
_GIT_SETTINGS = (
    "core.symlinks=false",
    "core.autocrlf=false",
    "filter.lfs.process=",
    "filter.lfs.smudge=",
    "filter.lfs.required=false",
    "submodule.recurse=false",
    "http.followRedirects=false",
)
_SIZE_POLL_SECONDS = 0.5
_COMMIT_PREFIX_LENGTH = 12


class RepositoryTooLargeError(FetchError):
    """The repository exceeds `web.repoMaxMB`."""


class _PathLocks(defaultdict[Path, asyncio.Lock]):
    """The session's locks for clone directories, by path."""

    def __init__(self) -> None:
        super().__init__(asyncio.Lock)


class CloneCache:
    """The session's clones of one repository. There is one per commit, so a clone is never stale."""

    def __init__(self, repository: str, ctx: Context) -> None:
        self._ctx = ctx
        self._url = f"https://github.com/{repository}.git"
        self._root_directory = ctx.session_dir() / "repositories"
        self._repository_directory = self._root_directory / repository.lower()

    def get_path(self, commit: str) -> Path:
        return self._repository_directory / commit[:_COMMIT_PREFIX_LENGTH]

    async def list_refs(self, *, with_head: bool) -> dict[str, str]:
        """Return the commit of each branch and tag. `with_head` is slow, as the server then lists all pull requests."""
        arguments = (self._url, "HEAD") if with_head else ("--heads", "--tags", "--refs", self._url)
        output = (await self._run_git("ls-remote", *arguments)).decode(errors="replace")
        lines = [line.split("\t") for line in reversed(output.splitlines())]  # a branch overrides a tag
        return {re.sub(r"^refs/(heads|tags)/", "", name): commit for commit, name in lines}

    async def ensure_clone(self, commit: str, max_bytes: float) -> list[Path]:
        """Clone `commit` unless it is cached, and return the clones that were evicted.

        It is cloned into a staging directory, so a failure or cancellation leaves no files.
        """
        target = self.get_path(commit)
        async with self._ctx.state(_PathLocks)[target]:
            if target.exists():
                target.touch()
                return []
            staging_directory = Path(tempfile.mkdtemp(dir=create_private_directory(self._repository_directory)))
            try:
                await self._clone_within_limit(staging_directory, commit, max_bytes)
                staging_directory.rename(target)
            finally:
                await asyncio.shield(asyncio.to_thread(lambda: shutil.rmtree(staging_directory, ignore_errors=True)))
        async with self._ctx.state(_PathLocks)[self._root_directory]:
            return await asyncio.to_thread(self._evict_clones, target, get_web_settings(self._ctx).clones_max_mb * MB)

    def _evict_clones(self, retained_clone: Path, max_bytes: float) -> list[Path]:
        """Delete the least recently fetched clones, except `retained_clone`, until the total is within `max_bytes`."""
        clone_paths = sorted(
            self._root_directory.glob(f"*/*/{'[0-9a-f]' * _COMMIT_PREFIX_LENGTH}"), key=os.path.getmtime
        )
        sizes = {clone: _measure_directory(clone) for clone in clone_paths}
        deleted_clones = []
        for clone in clone_paths:
            if clone != retained_clone and sum(sizes.values()) > max_bytes:
                shutil.rmtree(clone)
                deleted_clones.append(clone)
                del sizes[clone]
        return deleted_clones

    async def _clone_within_limit(self, directory: Path, commit: str, max_bytes: float) -> None:
        """Clone `commit` while polling the size of `directory`, because GitHub does not always report the size."""
        clone_task = asyncio.ensure_future(self._clone_commit(directory, commit))
        try:
            while not clone_task.done():
                await asyncio.wait([clone_task], timeout=_SIZE_POLL_SECONDS)
                if await asyncio.to_thread(_measure_directory, directory) > max_bytes:
                    raise RepositoryTooLargeError
            clone_task.result()
        finally:
            clone_task.cancel()
            await asyncio.gather(clone_task, return_exceptions=True)

    async def _clone_commit(self, directory: Path, commit: str) -> None:
        await self._run_git("init", "--quiet", "--template=", str(directory))
        await self._run_git("-C", str(directory), "fetch", "--quiet", "--depth=1", "--no-tags", "--", self._url, commit)
        await self._run_git("-C", str(directory), "checkout", "--quiet", "--detach", "FETCH_HEAD")

    async def _run_git(self, *arguments: str) -> bytes:
        """Run Git and return its stdout. A command with the URL uses the proxy or the validated addresses."""
        session_directory = self._ctx.session_dir()
        env = {"GIT_LFS_SKIP_SMUDGE": "1", "GIT_CEILING_DIRECTORIES": str(session_directory.parent)}
        settings = list(_GIT_SETTINGS)
        if self._url in arguments:
            proxy, addresses = await Client(self._ctx).resolve_route(httpx.URL(self._url))
            env |= build_proxy_variables(proxy)
            if addresses:
                hosts = ",".join(f"[{address}]" if address.version == 6 else str(address) for address in addresses)
                settings.append(f"http.curloptResolve=github.com:443:{hosts}")
        git = Git(
            session_directory,
            env=env,
            settings=tuple(settings),
            executable=find_program("git"),
            allows_network=True,
            ctx=self._ctx,
        )
        try:
            return await git.run(*arguments, timeout=math.inf)  # the caller enforces `web.timeoutSeconds`
        except GitError as error:
            if error.exit_code is None:
                raise FetchError(str(error)) from None
            raise create_program_error(self._ctx, "git", error.exit_code, error.stderr) from None


def _measure_directory(directory: Path) -> int:
    total_bytes = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(OSError):  # Git renames files during the clone
                total_bytes += os.lstat(os.path.join(parent, name)).st_size
    return total_bytes
