"""Work tree snapshots, captured through a private Git directory so that the user's index is never written."""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path
lazy import tempfile

from pi.utils import create_private_directory
from pi_worktree.change_detection import ChangeDetector, FileSignature, collect_directories, get_signature
from pi_worktree.file_filter import ENCRYPTING_FILTER, FileFilter, Limits, ReadPredicate
from pi_worktree.git import Git, GitError, gather_pair
from pi_worktree.layout import encode_rules, initialize_git_directory, write_cache_file
from pi_worktree.modes import PrivateModes
from pi_worktree.paths import split_fields
from pi_worktree.repository import Repository
from pi_worktree.snapshot import FORMAT_VERSION, Change, Notes, Snapshot

_IGNORED_IN_INDEX = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
_CACHE_SAVE_INTERVAL = 10
"""Saving the index caches speeds up the next `git status`, but rewrites the entire index."""


class Shadow:
    """A private Git directory whose index has the unfiltered included files and whose `HEAD` is the last snapshot.

    The caller must hold a lock on `folder` during `capture` and `extend`.
    """

    def __init__(
        self, repository: Repository, folder: Path, objects: Path, limits: Limits, may_read: ReadPredicate | None = None
    ) -> None:
        self.repository = repository
        self.directory = folder
        self.file_filter = FileFilter(repository, limits, may_read)
        self.git = repository.git.with_config("core.excludesFile", folder / "excludes").with_env(
            GIT_DIR=str(folder),
            GIT_WORK_TREE=str(repository.root),
            GIT_OBJECT_DIRECTORY=str(objects),
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_CONFIG_COUNT="0",
            GIT_CONFIG_PARAMETERS="",
            GIT_AUTHOR_DATE="@0 +0000",  # fixed dates make the commit id depend only on the content
            GIT_COMMITTER_DATE="@0 +0000",
        )
        self._index_path = folder / "index"
        self._index_signature: FileSignature = None
        self._change_detector: ChangeDetector | None = None
        self._status_count = 0
        self._modes = PrivateModes(repository.root)
        self._last_snapshot: Snapshot | None = None
        self._rules: tuple[dict[str, str], str] = ({}, "")
        self._force_added_paths: set[str] = set()
        """Paths that the user tracks although they match an ignore rule."""
        self._unwatched_paths: set[str] = set()
        """Paths outside the private index that may become included, and that `git status` may never report."""

    async def capture(self) -> Snapshot:
        """Capture the work tree. After a `PiError` or `OSError`, the next call rebuilds its state from disk."""
        for _ in range(2):  # a file may be deleted while Git reads it
            with contextlib.suppress(GitError):
                return await self._capture()
        for corrupt_file in (self._index_path, self.directory / "HEAD"):
            corrupt_file.unlink(missing_ok=True)
        return await self._capture()

    async def _capture(self) -> Snapshot:
        start_time = time.time() - 0.05  # file timestamps lag slightly behind the system clock
        detector = self._change_detector
        self._change_detector = None  # forces a full scan next time if this capture fails
        (self.directory / "index.lock").unlink(missing_ok=True)  # left by a process that was killed
        dirty_paths: set[str] | None = None
        if detector and get_signature(self._index_path) == self._index_signature:
            (changed, untracked), is_layout_unchanged = await gather_pair(
                self._read_status(), asyncio.to_thread(detector.is_current)
            )
            if is_layout_unchanged and detector.is_watching(changed | untracked):
                dirty_paths = changed | _strip_trailing_slashes(untracked)
        if detector and dirty_paths is not None:
            snapshot = await self._update_and_commit(dirty_paths | self._unwatched_paths, changed, set())
        else:
            detector, snapshot = await self._capture_with_full_scan()
        with contextlib.suppress(FileNotFoundError):
            # Git compares timestamps in seconds, and rehashes only files that are no older than the index.
            os.utime(self._index_path, (start_time, start_time))
        self._change_detector = detector
        self._last_snapshot = snapshot
        self._index_signature = get_signature(self._index_path)
        return snapshot

    async def _read_status(self) -> tuple[set[str], set[str]]:
        """Return the paths that differ from the private index, and the paths that it lacks."""
        if not self._index_path.exists():
            return set(), set()
        saves_caches = self._status_count % _CACHE_SAVE_INTERVAL == 0
        self._status_count += 1
        git = self.git.with_env(GIT_OPTIONAL_LOCKS=str(int(saves_caches)))
        entries = await git.fields("status", "-z", "--porcelain", "--no-renames")
        changed = {entry[3:] for entry in entries if entry[1] not in " ?"}
        return changed, {entry[3:] for entry in entries if entry[1] == "?"}

    async def _capture_with_full_scan(self) -> tuple[ChangeDetector, Snapshot]:
        """Recompute the set of included files and capture them. Only changed files are read."""
        file_filter = self.file_filter
        user_git = self.repository.git
        self._status_count = 0
        external_rules = await initialize_git_directory(self.repository, self.directory)
        sources = {path: get_signature(path) for path in external_rules.sources}
        (
            (tracked, force_added),
            ((changed, _), (indexed, newly_ignored_paths, untracked, ignored_rule_files)),
        ) = await gather_pair(
            gather_pair(user_git.fields("ls-files", "-z"), user_git.fields(*_IGNORED_IN_INDEX)),
            gather_pair(self._read_status(), self._list_files()),
        )
        all_paths = [*tracked, *indexed, *untracked, *ignored_rule_files]
        # Git does not list unreadable directories.
        all_paths += [
            f"{path}/" for path in self._unwatched_paths if file_filter.get_omission_reason(path) == "unreadable"
        ]
        detector = await asyncio.to_thread(
            lambda: ChangeDetector(self.repository.root, collect_directories(all_paths), sources)
        )
        file_filter.tracked = set(tracked)
        self._force_added_paths = set(force_added)
        file_filter.may_be_encrypted = any(
            map(ENCRYPTING_FILTER.search, [external_rules.attributes, *detector.read_attribute_files()])
        )
        self._rules = detector.read_ignore_files(), external_rules.excludes

        removed_paths = newly_ignored_paths - self._force_added_paths
        retained_paths = indexed - removed_paths
        omitted_prefixes = tuple(f"{directory}/" for directory in detector.omitted_directories)
        paths_to_recheck = {path for path in retained_paths if path.startswith(omitted_prefixes)} | set(
            await file_filter.find_protected(retained_paths - changed)
        )
        paths = (
            (changed - removed_paths)
            | paths_to_recheck
            | _strip_trailing_slashes(untracked)
            | (self._force_added_paths - indexed)
        )
        paths |= {
            directory
            for directory in detector.omitted_directories
            if file_filter.get_omission_reason(directory) == "unreadable"
        }
        files = retained_paths | paths
        await asyncio.to_thread(lambda: self._modes.reset(files, file_filter.tracked, collect_directories(files)))
        self._last_snapshot = None
        return detector, await self._update_and_commit(paths, indexed, removed_paths)

    async def _list_files(self) -> tuple[set[str], set[str], set[str], set[str]]:
        """Return the private index's paths, those now ignored, the untracked paths and ignored `.gitignore` files."""
        command = ("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", "--exclude=!.gitignore")
        entries = await self.git.fields(*command)
        indexed = {entry[2:] for entry in entries if entry[0] != "?"}
        untracked = {entry[2:] for entry in entries if entry[0] == "?"}
        newly_ignored_paths = set(await self.git.fields(*_IGNORED_IN_INDEX)) if indexed else set()
        ignored_rule_files = await _select_ignored(self.git, [path for path in untracked if ".gitignore" in path])
        return indexed, newly_ignored_paths, untracked - ignored_rule_files, ignored_rule_files

    async def _update_and_commit(self, paths: set[str], indexed: set[str], removed_paths: set[str]) -> Snapshot:
        """Update `paths` in the index, remove `removed_paths` from it, and commit."""
        classification = await self.file_filter.classify_paths(paths)
        await self.file_filter.check_size(classification.included)
        excluded_paths = paths - classification.included.keys()
        removed_paths = removed_paths | (excluded_paths & indexed)
        self._unwatched_paths = (excluded_paths & self._force_added_paths) | classification.omitted.keys()
        modes = await asyncio.to_thread(
            self._modes.scan, {*classification.included, *collect_directories(classification.included)} - {""}
        )
        notes = Notes(FORMAT_VERSION, classification.omitted, *self._rules, modes=modes)
        if (
            self._last_snapshot
            and not (removed_paths or classification.included)
            and notes == self._last_snapshot.notes
        ):
            return self._last_snapshot
        await _update_index(self.git, ("--force-remove",), removed_paths)
        snapshot = await self._commit(self.git, classification.included, notes)
        write_cache_file(self.directory / "HEAD", f"{snapshot.commit}\n".encode())
        return snapshot

    async def _commit(self, git: Git, paths: Collection[str], notes: Notes) -> Snapshot:
        await _update_index(git, ("--add", "--remove", "--replace"), paths)
        tree = await git.text("write-tree")
        return Snapshot(await git.text("commit-tree", tree, input=notes.encode_message()), tree, notes)

    async def extend(self, snapshot: Snapshot, paths: Collection[str], notes: Notes) -> Snapshot:
        """Return `snapshot` with `notes` and the current content of `paths`, which the caller has classified."""
        if not paths:
            commit = await self.git.text("commit-tree", snapshot.tree, input=notes.encode_message())
            return Snapshot(commit, snapshot.tree, notes)
        index = self.directory / "extended"
        git = self.git.with_env(GIT_INDEX_FILE=str(index))
        index.with_suffix(".lock").unlink(missing_ok=True)
        try:
            await git.run("read-tree", snapshot.tree)
            return await self._commit(git, paths, notes)
        finally:
            index.unlink(missing_ok=True)

    async def read(self, commit: str) -> Snapshot:
        """Return the snapshot stored as `commit`."""
        return Snapshot.parse(commit, await self.repository.git.text("cat-file", "commit", commit))

    async def compare(self, old: str, new: str) -> list[Change]:
        """Return the files that differ between the trees or commits `old` and `new`, sorted by path."""
        fields = [] if old == new else await self.git.fields("diff-tree", "-r", "-z", old, new)
        return list(map(Change.parse, fields[::2], fields[1::2], strict=False))

    async def differing(self, pairs: Collection[tuple[str, str]]) -> set[str]:
        """Return the paths that differ within any of the commit `pairs`."""
        if not pairs:
            return set()
        lines = "".join(f"{new} {old}\n" for old, new in pairs).encode()
        options = ("--stdin", "-r", "-z", "--name-only", "--no-commit-id")
        return set(split_fields(await self.git.run("diff-tree", *options, input=lines)))

    async def ignored_at(self, snapshot: Snapshot, paths: Collection[str]) -> set[str]:
        """Return those of `paths` that the ignore rules stored in `snapshot` match."""
        if not paths:
            return set()
        notes = snapshot.notes
        with tempfile.TemporaryDirectory(prefix="pi-rules-") as temporary_directory:
            tree = create_private_directory(Path(temporary_directory, "tree"))
            excludes = Path(temporary_directory, "excludes")
            excludes.write_bytes(encode_rules(notes.excludes))
            for directory in collect_directories(paths) & notes.ignore_files.keys():
                write_cache_file(tree / directory / ".gitignore", encode_rules(notes.ignore_files[directory]))
            git = Git(tree, self.git.env).with_env(GIT_WORK_TREE=str(tree)).with_config("core.excludesFile", excludes)
            return await _select_ignored(git, paths)


def _strip_trailing_slashes(paths: Iterable[str]) -> set[str]:
    """Remove the trailing slash with which Git lists a nested repository."""
    return {path.removesuffix("/") for path in paths}


async def _select_ignored(git: Git, paths: Collection[str]) -> set[str]:
    if not paths:
        return set()
    prefixed_paths = (f"./{path}" for path in paths)  # a leading colon would be parsed as pathspec magic
    ignored_paths = await git.fields("check-ignore", "--no-index", "-z", "--stdin", paths=prefixed_paths, ok=(0, 1))
    return {path.removeprefix("./") for path in ignored_paths}


async def _update_index(git: Git, options: Iterable[str], paths: Collection[str]) -> None:
    if paths:
        await git.fields("update-index", *options, "-z", "--stdin", paths=sorted(paths))
