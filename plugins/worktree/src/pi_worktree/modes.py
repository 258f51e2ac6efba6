"""Tracking of private file and directory modes, which Git does not store and `git status` does not report."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

SMALL_TREE_FILES = 5_000
"""Up to this file count, every snapshot calls `lstat` on every file."""


class PrivateModes:
    """Finds the private paths: those that lack a group or other read bit that the umask allows."""

    def __init__(self, root: Path) -> None:
        self._root_prefix = f"{root}/"
        umask = os.umask(0o077)  # the umask can only be read by setting it
        os.umask(umask)
        self._read_bits = (stat.S_IRGRP | stat.S_IROTH) & ~umask
        self._watched_paths: set[str] = set()
        self._unwatched_paths: set[str] = set()
        """The tracked files of a large tree, which are checked only while private or when they change."""
        self._private_modes: dict[str, int] = {}

    def reset(self, files: set[str], tracked: set[str], directories: set[str]) -> None:
        self._unwatched_paths = files & tracked if len(files) > SMALL_TREE_FILES else set()
        self._watched_paths = (files - self._unwatched_paths) | (directories - {""})
        self._private_modes = self._read_private_modes(self._unwatched_paths)

    def scan(self, changed_paths: set[str]) -> dict[str, int]:
        """Return the mode of each private path, including those among `changed_paths`."""
        self._watched_paths |= changed_paths - self._unwatched_paths
        self._private_modes = self._read_private_modes(self._watched_paths.union(self._private_modes, changed_paths))
        return self._private_modes

    def _read_private_modes(self, paths: Iterable[str]) -> dict[str, int]:
        modes = {}
        for path in paths:
            try:
                mode = os.lstat(self._root_prefix + path).st_mode
            except OSError:
                continue
            if self._read_bits & ~mode:
                modes[path] = mode
        return modes
