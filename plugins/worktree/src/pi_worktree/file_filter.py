"""Selection of the files that a snapshot includes, with the reason for each omission."""

import asyncio
import os
import re
import stat
from collections.abc import Awaitable, Callable, Collection, Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pi import PiError
from pi_worktree.repository import Repository

OmissionReason = Literal["large", "repository", "private", "encrypted", "unreadable"]
OmittedPaths = dict[str, OmissionReason]
ReadPredicate = Callable[[Path], Awaitable[bool]]

MB = 2**20
ENCRYPTING_FILTER = re.compile(r"\bfilter=\S*(crypt|sops|strongbox)", re.IGNORECASE)


class Limits(Struct, frozen=True):
    """The size limits of one snapshot."""

    file_bytes: int = 10 * MB
    """The maximum size of one file."""
    new_bytes: int = 500 * MB
    """The maximum total size of the content that the object store does not have yet."""


class TooMuchData(PiError):
    """A snapshot would add more than `Limits.new_bytes`."""


class Classification(Struct):
    """The included paths with their `lstat` results, and the omitted paths with their reasons."""

    included: dict[str, os.stat_result] = {}
    omitted: OmittedPaths = {}


def get_directory_omission(directory: str) -> OmissionReason | None:
    """Return the reason to omit all of the absolute `directory`, or `None` if it can be traversed."""
    if not os.access(directory, os.R_OK | os.X_OK):
        return "unreadable"
    return "repository" if os.access(f"{directory}/.git", os.F_OK) else None


class FileFilter:
    """Decides which paths of a work tree a snapshot includes."""

    def __init__(self, repository: Repository, limits: Limits, may_read: ReadPredicate | None) -> None:
        self._repository = repository
        self._root_prefix = f"{repository.root}/"
        self._limits = limits
        self._may_read = may_read
        self.tracked: set[str] = set()
        """The paths in the user's index."""
        self.may_be_encrypted = True
        self._readable_paths: set[str] = set()

    async def classify_paths(self, paths: Iterable[str]) -> Classification:
        """Classify `paths`, which must not be ignored. A missing path or plain directory is in neither group."""
        included: dict[str, os.stat_result] = {}
        omitted: OmittedPaths = {}
        blocker_cache: dict[str, str | None] = {}
        for count, path in enumerate(paths, 1):
            if count % 200 == 0:
                await asyncio.sleep(0)
            if blocker := self.find_blocking_ancestor(path, blocker_cache):
                if reason := self.get_omission_reason(blocker):
                    omitted[blocker] = reason
                continue
            result = self._classify_path(path)
            if isinstance(result, os.stat_result):
                included[path] = result
            elif result:
                omitted[path] = result
        self._readable_paths.difference_update(included)  # changed content is checked against the current rules
        protected = await self.find_protected(included)
        included = {path: status for path, status in included.items() if path not in protected}
        return Classification(included, omitted | protected)

    def get_omission_reason(self, directory: str) -> OmissionReason | None:
        """Return the reason to omit all of `directory`, or `None` if it is traversable or not a directory."""
        path = self._root_prefix + directory
        return None if os.path.islink(path) or not os.path.isdir(path) else get_directory_omission(path)

    def find_blocking_ancestor(self, path: str, cache: dict[str, str | None]) -> str | None:
        """Return the outermost ancestor of `path` that is an omitted directory, a symlink or a file.

        `cache` stores the results by parent directory.
        """
        parent = path.rpartition("/")[0]
        if parent and parent not in cache:
            blocker = self.find_blocking_ancestor(parent, cache)
            if not blocker and self._is_blocking(parent):
                blocker = parent
            cache[parent] = blocker
        return cache.get(parent)

    def _is_blocking(self, path: str) -> bool:
        absolute_path = self._root_prefix + path
        try:
            return not stat.S_ISDIR(os.lstat(absolute_path).st_mode) or bool(get_directory_omission(absolute_path))
        except OSError:
            return False

    def _classify_path(self, path: str) -> os.stat_result | OmissionReason | None:
        try:
            status = os.lstat(self._root_prefix + path)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError:
            return "unreadable"
        if stat.S_ISDIR(status.st_mode):
            return get_directory_omission(self._root_prefix + path)
        if stat.S_ISLNK(status.st_mode):
            return status
        if not (stat.S_ISREG(status.st_mode) and os.access(self._root_prefix + path, os.R_OK)):
            return "unreadable"
        return "large" if status.st_size > self._limits.file_bytes else status

    async def find_protected(self, paths: Collection[str]) -> OmittedPaths:
        """Return those of `paths` whose plaintext must stay out of Git: encrypted or refused by `may_read`."""
        protected: OmittedPaths = {}
        if paths and self.may_be_encrypted:
            fields = await self._repository.git.fields("check-attr", "-z", "--stdin", "filter", paths=paths)
            filters = zip(fields[::3], fields[2::3], strict=True)
            protected = {path: "encrypted" for path, name in filters if ENCRYPTING_FILTER.search(f"filter={name}")}
        if not self._may_read:
            return protected
        for count, path in enumerate(set(paths) - self.tracked - self._readable_paths, 1):
            if os.path.islink(
                self._root_prefix + path
            ):  # a symlink stores only its target's path, not the target's content
                continue
            if await self._may_read(self._repository.root / path):
                self._readable_paths.add(path)
            else:
                protected[path] = "private"
            if count % 20 == 0:
                await asyncio.sleep(0)  # `may_read` might never yield, and there can be thousands of paths
        return protected

    async def check_size(self, files: dict[str, os.stat_result]) -> None:
        """Raise `TooMuchData` if `files` exceed `Limits.new_bytes`. No file is hashed, so repeated calls are fast."""
        limit = self._limits.new_bytes
        if sum(status.st_size for status in files.values()) <= limit:
            return
        staged_sizes = await self._read_staged_sizes()
        index_mtime = (self._repository.git_dir / "index").stat().st_mtime if staged_sizes else 0
        new_bytes = sum(
            status.st_size
            for path, status in files.items()
            if staged_sizes.get(path) != status.st_size or status.st_mtime > index_mtime
        )
        if new_bytes > limit:
            raise TooMuchData(f"{new_bytes / MB:.0f} MB of new data is over the limit of {limit / MB:g} MB.")

    async def _read_staged_sizes(self) -> dict[str, int]:
        git = self._repository.git
        entries = [entry.split("\t", 1) for entry in await git.fields("ls-files", "-z", "--stage")]
        object_ids = "".join(f"{details.split()[1]}\n" for details, _ in entries).encode()
        sizes = (await git.text("cat-file", "--batch-check=%(objectsize)", "--buffer", input=object_ids)).splitlines()
        return {path: int(size) for (_, path), size in zip(entries, sizes, strict=True) if size.isdigit()}
