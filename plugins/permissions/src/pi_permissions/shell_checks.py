"""Construction of the checks for a shell command: one for each unit, and those of its paths and URLs."""

import os
import re
from collections.abc import Iterator
from os.path import realpath

from pi import MASK, replace
from pi.utils import replace_surrogates
from pi_permissions.check_set import CheckSet, build_url_check
from pi_permissions.deletion_policy import DeletionPolicy, FileChanges
from pi_permissions.path_checks import AccessMode, PathCheckBuilder
from pi_permissions.path_classifier import is_within
from pi_permissions.policy.baseline import UNANALYZABLE_GROUPS
from pi_permissions.policy.rules import Check
from pi_permissions.shell.command_specs import CommandSpecRegistry
from pi_permissions.shell.model import Access, Unit
from pi_permissions.shell.walker import Walker
lazy from pi_permissions.staging import check_staging

_MAX_PATH_LENGTH = 4096
_MODES_BY_KIND: dict[str, AccessMode] = {
    "metadata": "metadata",
    "write": "write",
    "replace": "write",
    "delete": "write",
}
_DELETING_KINDS = ("delete", "replace")


class ShellCheckBuilder:
    """Adds the checks of one shell command to `check_set`, omitting `exempt_groups`, which the sandbox makes safe."""

    def __init__(
        self, check_set: CheckSet, path_builder: PathCheckBuilder, session_changes: FileChanges, exempt_groups: set[str]
    ) -> None:
        self._check_set = check_set
        self._path_builder = path_builder
        self._classifier = path_builder.classifier
        self._deletion_policy = DeletionPolicy(path_builder.classifier, session_changes, check_set.file_changes)
        self._exempt_groups = exempt_groups
        self._script_context = ""
        self._checked_paths: set[tuple[AccessMode, str]] = set()

    def add_command(self, command: str, directory: str, command_specs: CommandSpecRegistry) -> None:
        self._script_context = f"{directory}\n{command}"
        first_line = command.partition("\n")[0]
        script_check = Check("script", first_line, (command,), context=self._script_context, skips_catch_all=True)
        self._check_set.add_checks(script_check)
        units = Walker(command_specs).analyze_command(command, directory)
        for unit in units:
            self._add_unit_checks(unit)
        self._add_staging_checks(units)
        if MASK in command and any(map(_can_write, units)):
            self._check_set.add_checks(Check("bash", first_line, (), ("masked-write",)))

    def _add_staging_checks(self, units: list[Unit]) -> None:
        is_ignore_file_replaced = False
        for unit in units:
            is_ignore_file_replaced |= _is_replacing_ignore_file(unit)
            if staging := unit.staging:
                if is_ignore_file_replaced:  # the current ignore rules may not apply when Git runs
                    staging = replace(staging, includes_ignored=True)
                self._check_set.add_checks(*check_staging(staging, self._classifier))

    def _add_unit_checks(self, unit: Unit) -> None:
        access_checks: list[Check] = []
        deletions: list[tuple[str, Access]] = []
        for access in unit.accesses:
            access_checks += self._build_access_checks(unit, access, deletions)
        if deletions:
            self._classify_deletions(unit, deletions)
        for access in unit.accesses:
            if access.kind == "replace" and (path := _get_absolute_path(access)):
                self._check_set.file_changes.move_targets.add(realpath(path))
        groups = tuple(dict.fromkeys(group for group in unit.groups if group not in self._exempt_groups))
        context = self._script_context
        if unit.is_self_contained and UNANALYZABLE_GROUPS.isdisjoint(groups):
            context = str(unit.directory)
        unit_check = Check(
            "bash",
            unit.text,
            unit.aliases,
            groups,
            scope=unit.scope,
            context=context,
            note=unit.note,
            skips_catch_all=unit.is_wrapper,
            triggers=tuple(unit.triggers),
        )
        self._check_set.add_checks(unit_check, *access_checks, *map(build_url_check, unit.urls))

    def _build_access_checks(self, unit: Unit, access: Access, deletions: list[tuple[str, Access]]) -> Iterator[Check]:
        """Yield the checks of `access`, add its groups to `unit`, and append it to `deletions` if it deletes a path."""
        kind = access.kind
        if kind == "guess":
            for path in self._infer_paths(access):
                yield from self._build_path_checks("read", path)
            return
        path = _get_absolute_path(access) or ""
        if path and self._classifier.is_kind("stream", os.path.normpath(path)):
            if kind in _DELETING_KINDS:
                unit.add_group("deletion")
            return
        mode = _MODES_BY_KIND.get(kind, "read")
        if mode == "write" and {"build", "install", "harmless"}.isdisjoint(unit.groups):
            unit.add_group("file-change")
        if not path:
            yield from self._build_unknown_path_checks(unit, access, mode)
            return
        real_path = realpath(path)
        if kind == "run":
            real_path = self._classify_executable(unit, path, real_path)
        elif kind == "delete" or (kind == "replace" and os.path.lexists(path)):
            deletions.append((path, access))
        elif kind in ("search", "copy") and self._is_secret_ancestor(real_path):
            unit.add_group("secret-folder")
        if kind == "search" and access.directory:
            self._check_set.search_directories.add(access.directory)
        if kind == "write":
            self._check_set.record_write(real_path)
        yield from self._build_path_checks(mode, path, real_path)

    def _is_secret_ancestor(self, real_path: str) -> bool:
        return os.path.isdir(real_path) and self._classifier.has_secret_descendant(real_path)

    def _build_path_checks(self, mode: AccessMode, path: str, real_path: str | None = None) -> Iterator[Check]:
        if (mode, path) not in self._checked_paths:
            self._checked_paths.add((mode, path))
            yield from self._path_builder.build_checks(mode, path, real_path or realpath(path))

    def _classify_executable(self, unit: Unit, path: str, real_path: str) -> str:
        """Add `unlisted` to `unit` if the executable is external, and return the resolved path to check.

        An executable in the project may be a symlink to an external one, as in a virtual environment.
        """
        classifier = self._classifier
        link_path = _resolve_parent(path)
        is_in_project = classifier.is_in_project(link_path)
        if not (is_in_project or classifier.is_in_scratch(link_path) or self._path_builder.find_skill(real_path)):
            unit.add_group("unlisted")
        return link_path if is_in_project and not classifier.is_secret(real_path) else real_path

    def _build_unknown_path_checks(self, unit: Unit, access: Access, mode: AccessMode) -> Iterator[Check]:
        if mode == "metadata":
            return
        text = access.word.text
        if access.kind in _DELETING_KINDS:
            unit.add_group("deletion")
        note = f"the path {text} is not known"
        yield Check("bash", unit.text, (), ("opaque",), context=self._script_context, note=note)
        if self._classifier.is_secret(f"/{text}"):
            yield Check(f"path_{mode}", text, (text,), ("secret",))

    def _infer_paths(self, access: Access) -> Iterator[str]:
        """Yield the existing or secret paths in a word of the role `guess`, such as `file=@path` or `rev:path`."""
        text = access.word.text.removeprefix("file://")
        if not _is_valid_path(text) or "\n" in text or "://" in text:
            return
        parts = [text, *re.split(r"[=:;,]@?|^@|=<", text)[:8], text.partition("@")[2]]
        for part in filter(None, dict.fromkeys(parts)):
            path = os.path.join(access.directory or self._classifier.cwd, os.path.expanduser(part))
            exists = access.word.is_known and (part == text or part.strip("/")) and os.path.lexists(path)
            is_path = exists or (" " not in part and self._classifier.is_secret(os.path.normpath(path)))
            if is_path and not self._classifier.is_kind("stream", path):
                yield path

    def _classify_deletions(self, unit: Unit, deletions: list[tuple[str, Access]]) -> None:
        """Add `wipe` to `unit` if it deletes the home directory, or `deletion` if it needs approval."""
        home = self._classifier.home
        for path, access in deletions:
            parent, pattern = os.path.split(access.word.glob.rstrip("/"))
            empties_home = pattern == "*" and is_within(home, realpath(os.path.join(access.directory or "/", parent)))
            if empties_home or is_within(home, realpath(path)):
                unit.add_group("wipe", access.word.text)
                return
        paths = [
            (variant, not access.word.glob)
            for path, access in deletions
            for variant in {_resolve_parent(path), realpath(path)}
        ]
        if not self._deletion_policy.can_delete(paths):
            unit.add_group("deletion")


def _is_replacing_ignore_file(unit: Unit) -> bool:
    """Return whether `unit` changes an existing `.gitignore` other than by appending to it."""
    if unit.text.startswith(">>"):
        return False
    paths = (_get_absolute_path(access) for access in unit.accesses if _MODES_BY_KIND.get(access.kind) == "write")
    return any(path and os.path.basename(path) == ".gitignore" and os.path.exists(path) for path in paths)


def _can_write(unit: Unit) -> bool:
    return not {"file-change", "inline-code"}.isdisjoint(unit.groups) or unit.scope == "git apply *"


def _is_valid_path(text: str) -> bool:
    return len(text) <= _MAX_PATH_LENGTH and "\0" not in text and replace_surrogates(text) == text


def _get_absolute_path(access: Access) -> str | None:
    """Return the absolute path of `access`, or `None` if it is unknown or invalid."""
    text = access.word.text
    if not (access.word.is_known and _is_valid_path(text)) or (access.directory is None and not text.startswith("/")):
        return None
    return os.path.join(access.directory or "/", text)


def _resolve_parent(path: str) -> str:
    """Return `path` with symlinks resolved in every component except the last."""
    parent, name = os.path.split(path)
    return os.path.normpath(os.path.join(realpath(parent), name))
