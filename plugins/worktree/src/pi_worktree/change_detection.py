"""Detection of changes that alter the set of included files without modifying those files."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pi_worktree.file_filter import OmissionReason, get_directory_omission
from pi_worktree.layout import read_rule_file
from pi_worktree.paths import iter_parents

FileSignature = tuple[int, int, int, int] | None

TIMESTAMP_RESOLUTION_SECONDS = 2
"""The timestamp resolution of the coarsest file systems."""


def get_signature(path: str | Path) -> FileSignature:
    """Return a value that differs after any change to the file at `path`, or `None` if it is missing."""
    if not os.access(path, os.F_OK):  # most paths are missing, and an exception is slower than a second call
        return None
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def collect_directories(paths: Iterable[str]) -> set[str]:
    """Return all ancestor directories of `paths`. The root is the empty string."""
    direct_parents = {path.rpartition("/")[0] for path in paths}
    return {"", *direct_parents, *(ancestor for directory in direct_parents for ancestor in iter_parents(directory))}


class DirectoryState(NamedTuple):
    """The properties of a directory that affect which files are included."""

    ignore_file: FileSignature = None
    attributes_file: FileSignature = None
    omission_reason: OmissionReason | None = None
    link_count: int = 0
    """Changes with the subdirectory count. A new subdirectory may contain an ignore file that hides it."""


class ChangeDetector:
    """Records the rule files, nested repositories and subdirectories of `directories`, and the state of `files`."""

    def __init__(self, root: Path, directories: Iterable[str], files: dict[Path, FileSignature]) -> None:
        self._root = root
        self._root_prefix = f"{root}/"
        self._file_signatures = files
        self._ctimes_without_rules: dict[str, int] = {}
        """The ctime of each directory without rule files, so that one `lstat` confirms that it still has none."""
        self._directory_states = {
            directory: self._read_state(directory) or DirectoryState() for directory in directories
        }

    def _read_state(self, directory: str) -> DirectoryState | None:
        """Return the state of `directory`, or `None` if it has no rule files and is unchanged."""
        path = self._root_prefix + directory
        try:
            status = os.lstat(path)
        except OSError:
            return DirectoryState()
        if self._ctimes_without_rules.get(directory) == status.st_ctime_ns:
            return None
        is_ctime_stable = status.st_ctime < time.time() - TIMESTAMP_RESOLUTION_SECONDS
        ignore_file = get_signature(f"{path}/.gitignore")
        attributes_file = get_signature(f"{path}/.gitattributes")
        if is_ctime_stable and not (ignore_file or attributes_file):
            self._ctimes_without_rules[directory] = status.st_ctime_ns
        return DirectoryState(ignore_file, attributes_file, get_directory_omission(path), status.st_nlink)

    def is_current(self) -> bool:
        """Return whether the recorded state is still current. After `False`, create a new `ChangeDetector`."""
        are_files_unchanged = all(get_signature(path) == recorded for path, recorded in self._file_signatures.items())
        return are_files_unchanged and all(
            self._read_state(directory) in (None, recorded) for directory, recorded in self._directory_states.items()
        )

    def is_watching(self, paths: Iterable[str]) -> bool:
        """Return whether the parent directory of each of `paths` is recorded."""
        return all(path.rpartition("/")[0] in self._directory_states for path in paths)

    @property
    def omitted_directories(self) -> list[str]:
        return [
            directory
            for directory, recorded in self._directory_states.items()
            if directory and recorded.omission_reason
        ]

    def read_ignore_files(self) -> dict[str, str]:
        """Return the text of each `.gitignore` by directory. As in Git, symlinks are skipped."""
        directories = [directory for directory, recorded in self._directory_states.items() if recorded.ignore_file]
        files = {directory: self._root / directory / ".gitignore" for directory in directories}
        return {directory: read_rule_file(file) for directory, file in files.items() if not file.is_symlink()}

    def read_attribute_files(self) -> list[str]:
        directories = [directory for directory, recorded in self._directory_states.items() if recorded.attributes_file]
        return [read_rule_file(self._root / directory / ".gitattributes") for directory in directories]
