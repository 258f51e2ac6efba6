"""Selection of the files that can be deleted without approval."""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pi_permissions.file_listing import list_git_files
from pi_permissions.path_classifier import PathClassifier, is_within


class FileChanges(Struct):
    """The paths that one call, or a session and its children, created or moved files to."""

    created_paths: set[str] = set()
    move_targets: set[str] = set()
    """The destinations of moves. Each may be the only copy of a file that predates the session."""

    def merge_changes(self, call_changes: FileChanges) -> None:
        """Add the changes of a completed call, except for created paths that do not exist."""
        self.created_paths.update(filter(os.path.lexists, call_changes.created_paths))
        self.move_targets.update(call_changes.move_targets)


class DeletionPolicy:
    """Permits deleting scratch entries, files that the session created, and build output that Git ignores."""

    def __init__(self, classifier: PathClassifier, *change_sets: FileChanges) -> None:
        self._classifier = classifier
        self._change_sets = change_sets

    def can_delete(self, paths: Sequence[tuple[str, bool]]) -> bool:
        """Return whether deleting all of `paths` needs no approval.

        Args:
            paths: Pairs of a resolved path and a flag that is true for a literal path and false for a glob match.
        """
        classifier = self._classifier
        build_pathspecs = []
        for path, is_literal in paths:
            if self._has_moved_content(path):
                return False
            is_in_project = classifier.is_in_project(path)
            if is_literal and not is_in_project and self._is_scratch_entry(path):
                continue
            if self._has_only_created_files(path):
                continue
            if not (is_in_project and classifier.is_kind("build-output", path)):
                return False
            if os.path.lexists(path):
                build_pathspecs.append(f":(literal){path}")
        if not build_pathspecs:
            return True
        arguments = ["--cached", "--others", "--exclude-standard", "--", *build_pathspecs]
        unignored_files = list_git_files(arguments, classifier.project)
        return unignored_files == []

    def _is_scratch_entry(self, path: str) -> bool:
        return self._classifier.is_in_scratch(path) and path not in self._classifier.scratch_roots

    def _has_moved_content(self, path: str) -> bool:
        targets = (target for changes in self._change_sets for target in changes.move_targets)
        return any(is_within(target, path) or is_within(path, target) for target in targets)

    def _has_only_created_files(self, path: str) -> bool:
        """Return whether the session created `path` and, for a directory, every file below it."""
        return self._is_created(path) and all(map(self._is_created, _walk_files(path)))

    def _is_created(self, path: str) -> bool:
        return any(path in changes.created_paths for changes in self._change_sets)


def _walk_files(directory: str) -> Iterator[str]:
    for parent, directory_names, file_names in os.walk(directory):
        directory_names[:] = [name for name in directory_names if name != "__pycache__"]
        yield from (os.path.join(parent, name) for name in file_names)
