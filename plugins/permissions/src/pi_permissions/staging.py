"""Checks for the credential files and session transcripts that a Git command would stage or commit."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from pi import PiError
from pi.search import walk_files
from pi.utils import find_repository_root, find_secrets, read_bytes
from pi_permissions.data_files import load_data_file
from pi_permissions.file_listing import run_git, split_names
from pi_permissions.path_classifier import PathClassifier, is_within
from pi_permissions.policy.rules import Check
from pi_permissions.shell.model import Staging

MAX_WALKED_PATHS = 50_000
MAX_INSPECTED_BYTES = 2**20
_PATH_KINDS = ("env-file", "secret", "key-file", "credential-file", "auth-config", "transcript")


def check_staging(staging: Staging, classifier: PathClassifier) -> Iterator[Check]:
    """Yield one check for each sensitive file that `staging` would add to the index or to a commit."""
    for path in _SensitiveFileFinder(staging, classifier).find_paths():
        group = "staged-transcript" if classifier.is_kind("transcript", path) else "staged-secret"
        aliases = classifier.get_aliases(path)
        yield Check("git_stage", classifier.format_path(path), aliases, (group,), context=path, skips_catch_all=True)


class _ListingError(Exception):
    """Git failed, timed out or printed too many names."""


class _SensitiveFileFinder:
    """Finds the sensitive files of one `Staging` without changing the repository or starting another program."""

    def __init__(self, staging: Staging, classifier: PathClassifier) -> None:
        self._staging = staging
        self._classifier = classifier
        self._directory = os.path.realpath(staging.directory or classifier.cwd)
        self._root = str(find_repository_root(Path(self._directory)) or self._directory)
        self._pathspecs = staging.pathspecs if staging.directory else ()

    def find_paths(self) -> list[str]:
        try:
            unstaged_paths = self._list_unstaged()
            staged_paths = self._list_staged() if self._staging.includes_index else []
        except _ListingError:  # for example `git init && git add -A`, which has no repository yet
            unstaged_paths = self._walk_unstaged() if self._staging.includes_untracked else []
            staged_paths = []
        sensitive_paths = [
            path for path in unstaged_paths if not os.path.islink(path) and self._is_sensitive(path, is_staged=False)
        ]
        sensitive_paths += [path for path in staged_paths if self._is_sensitive(path, is_staged=True)]
        return sorted(set(sensitive_paths))

    def _list_unstaged(self) -> list[str]:
        staging = self._staging
        paths = []
        if staging.includes_untracked:
            exclude_options = [] if staging.includes_ignored else ["--exclude-standard"]
            paths += self._list_selected(["--others", *exclude_options])
        if staging.includes_modified and (tracked_paths := self._list_selected(["--cached"])):
            modified_paths = self._list_modified()
            paths += [path for path in tracked_paths if modified_paths is None or path in modified_paths]
        return list(filter(os.path.isfile, paths))

    def _list_selected(self, options: Sequence[str]) -> list[str]:
        """Return the candidates that `git ls-files OPTIONS` lists and the command's pathspecs select."""
        command = ["ls-files", "-z", "--full-name", *options]
        candidates = self._list_candidates(command)
        if not candidates or not self._pathspecs:
            return candidates
        selected_paths = self._list_git_paths([*command, "--", *self._pathspecs])
        if selected_paths is None:
            return list(filter(self._is_selected_by_pathspecs, candidates))
        return list(set(candidates).intersection(selected_paths))

    def _list_modified(self) -> set[str] | None:
        """Return the candidates that differ from the index, or `None` if that cannot be determined safely.

        Git runs a file's clean filter to compare its content, so every configured filter is disabled.
        """
        query = ["config", "-z", "--name-only", "--get-regexp", r"^filter\."]
        keys = split_names(run_git(query, self._directory, must_succeed=False))
        if keys is None or any("=" in key for key in keys):  # `-c` cannot express such a key
            return None
        overrides = [f"{key}=" for key in keys]
        return set(self._list_candidates(["ls-files", "-z", "--full-name", "--modified"], overrides))

    def _list_staged(self) -> list[str]:
        """Return the candidates in the index that are new or changed, relative to every parent of the next commit."""
        # `dr` excludes deletions and exact renames, which add no content.
        command = ["diff-index", "--cached", "-z", "--name-only", "-M100%", "--diff-filter=dr"]
        try:
            paths = self._list_candidates([*command, "HEAD"])
        except _ListingError:  # the branch has no commit yet
            return self._list_candidates(["ls-files", "-z", "--full-name", "--cached"])
        if (
            paths
            and (merge_paths := self._list_git_paths([*command, "MERGE_HEAD", "--", *self._name_patterns])) is not None
        ):
            return [path for path in paths if path in merge_paths]
        return paths

    def _list_candidates(self, command: Sequence[str], settings: Sequence[str] = ()) -> list[str]:
        paths = self._list_git_paths([*command, "--", *self._name_patterns], settings)
        if paths is None:
            raise _ListingError
        return list(filter(self._is_candidate, paths))

    def _list_git_paths(self, arguments: Sequence[str], settings: Sequence[str] = ()) -> list[str] | None:
        names = split_names(run_git(arguments, self._directory, settings=settings))
        return None if names is None else [os.path.join(self._root, name) for name in names]

    @cached_property
    def _name_patterns(self) -> list[str]:
        """Pathspecs that match a superset of the candidates, so that a large repository yields a short listing."""
        pathspecs = []
        for kind in _PATH_KINDS:
            patterns = [pattern for pattern in load_data_file("paths")[kind] if pattern.startswith("*")]
            pathspecs += [f":(top,icase)*{pattern.lstrip('*/')}" for pattern in patterns]
            locations = [
                location for location in self._classifier.get_locations(kind) if is_within(location, self._root)
            ]
            pathspecs += [f":(top){os.path.relpath(location, self._root)}" for location in locations]
        return pathspecs

    def _walk_unstaged(self) -> list[str]:
        """List the candidates without Git. Ignore files apply, and every file counts as untracked."""
        if not os.path.isdir(self._root):
            return []
        paths: Iterable[str] = map(str, itertools.islice(walk_files(Path(self._root)), MAX_WALKED_PATHS))
        return [path for path in paths if self._is_candidate(path) and self._is_selected_by_pathspecs(path)]

    def _is_selected_by_pathspecs(self, path: str) -> bool:
        """Approximate Git's pathspec matching. A pathspec with magic matches every path."""
        for pathspec in self._pathspecs:
            pattern = os.path.normpath(os.path.join(self._directory, pathspec))
            if pathspec.startswith(":") or is_within(path, pattern) or fnmatchcase(path, pattern):
                return True
        return not self._pathspecs

    def _is_candidate(self, path: str) -> bool:
        classifier = self._classifier
        has_sensitive_name = any(classifier.is_kind(kind, path) for kind in _PATH_KINDS)
        return has_sensitive_name and not classifier.is_kind("template", path) and not os.path.isdir(path)

    def _is_sensitive(self, path: str, *, is_staged: bool) -> bool:
        """Classify `path` by name, or by content if its kind is often committed without a credential."""
        classifier = self._classifier
        is_auth_config = classifier.is_kind("auth-config", path)
        if classifier.is_secret(path) or not (is_auth_config or classifier.is_kind("key-file", path)):
            return True
        content = self._read_content(path, is_staged=is_staged)
        if content is None:
            return True
        if is_auth_config:
            values = find_secrets(content.decode(errors="replace"), named=True)
            return any(not value.startswith("$") for value in values)
        return b"PRIVATE KEY" in content or not (b"CERTIFICATE---" in content or b"PUBLIC KEY" in content)

    def _read_content(self, path: str, *, is_staged: bool) -> bytes | None:
        if is_staged:
            return run_git(["cat-file", "blob", f":0:{os.path.relpath(path, self._root)}"], self._directory)
        try:
            return read_bytes(Path(path), MAX_INSPECTED_BYTES)
        except OSError, PiError:
            return None
