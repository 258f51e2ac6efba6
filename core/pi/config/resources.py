"""Discovery of skills, prompt templates, themes and file plugins: from flags, standard directories and settings."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pi.config.settings import Scope
from pi.config.trust import get_shared_directories
from pi.config.workspace import Workspace
from pi.utils.paths import resolve_path

DirectoryExpander = Callable[[Path], Iterable[Path]]
"""A function that takes a directory and returns the resource files in it."""


class Resource(NamedTuple):
    """A file or directory of skills, prompt templates, themes, or a kind of resource that a plugin defines."""

    kind: str
    """`skills`, `prompts`, `themes`, or the name of a plugin-defined kind."""
    path: Path
    """The file or directory."""
    scope: Scope = "plugin"
    """The scope that supplies it."""


class _PathRule(NamedTuple):
    """One item of a resource setting: a path to add, or a `+path`, `-path` or `!pattern` filter."""

    prefix: str
    target: str
    base_directory: Path

    def is_match(self, path: Path) -> bool:
        absolute_target = resolve_path(self.target, self.base_directory)
        if self.prefix != "!":
            return path.is_relative_to(absolute_target)
        names = [path.name]
        if path.name.lower() == "skill.md":
            names.append(path.parent.name)
        if any(fnmatchcase(name, self.target) for name in names):
            return True
        return any(fnmatchcase(str(ancestor), str(absolute_target)) for ancestor in (path, *path.parents))


def find_resources(
    workspace: Workspace,
    kind: str,
    expand: DirectoryExpander,
    flag_paths: Iterable[Path],
    plugin_resources: Iterable[Resource] | None,
) -> list[Resource]:
    """Return the resource files of one kind in descending precedence, without duplicates.

    Args:
        workspace: Supplies the configuration directories and the settings.
        kind: The name of the subdirectory and of the setting, such as `skills`.
        expand: Takes a directory and returns the resource files in it.
        flag_paths: The paths from the command line.
        plugin_resources: The resources from `pi_resources`. If `None`, only `flag_paths` are searched.
    """
    resources = [Resource(kind, file, "flag") for path in flag_paths for file in _list_files(path, expand)]
    if plugin_resources is not None:
        rules = list(_parse_rules(workspace, kind))
        for root in (*_find_roots(workspace, kind, rules), *plugin_resources):
            applicable_rules = rules
            if kind == "extensions" and root.scope == "user":  # these may be gates, which only the user can disable
                applicable_rules = [rule for rule in rules if rule.base_directory == workspace.agent_dir]
            for file in _list_files(root.path, expand):
                if _is_included(file, applicable_rules):
                    resources.append(root._replace(path=file))
    resources_by_real_path: dict[str, Resource] = {}
    for resource in resources:
        resources_by_real_path.setdefault(os.path.realpath(resource.path), resource)
    return list(resources_by_real_path.values())


def _list_files(path: Path, expand: DirectoryExpander) -> Iterable[Path]:
    if os.path.isdir(path):
        return expand(path)
    return [path] if os.path.isfile(path) else []


def _parse_rules(workspace: Workspace, kind: str) -> Iterator[_PathRule]:
    for layer in workspace.settings.layers:
        items = layer.values.get(kind)
        if not isinstance(items, list):
            continue
        base_directory = layer.path.parent if layer.path else workspace.cwd
        for item in items:
            if isinstance(item, str) and item.strip("!+-") and "builtin:" not in item:
                prefix = item[0] if item[0] in "!+-" else ""
                yield _PathRule(prefix, item.removeprefix(prefix), base_directory)


def _find_roots(workspace: Workspace, kind: str, rules: list[_PathRule]) -> Iterator[Resource]:
    for scope, directory in reversed(workspace.places):
        paths = [directory / kind]
        if kind == "skills" and scope == "project":
            paths += [shared_directory / kind for shared_directory in get_shared_directories(workspace.cwd)]
        elif kind == "skills" and scope == "user":
            paths.append(Path.home() / ".agents" / kind)
        for rule in rules:
            if rule.base_directory == directory and rule.prefix in ("", "+"):
                paths += _expand_glob(rule.target, directory)
        yield from (Resource(kind, path, scope) for path in paths)


def _expand_glob(pattern: str, directory: Path) -> list[Path]:
    """Return the paths that match `pattern`, or `pattern` as a literal path if that exists or nothing matches."""
    literal_path = resolve_path(pattern, directory)
    if os.path.exists(literal_path):
        return [literal_path]
    matches = sorted(glob.glob(os.path.expanduser(pattern), root_dir=directory))
    return [resolve_path(match, directory) for match in matches] or [literal_path]


def _is_included(path: Path, rules: list[_PathRule]) -> bool:
    """Return whether `path` loads. The last matching `+` or `-` rule decides; without one, a `!` rule excludes it."""
    prefixes = [rule.prefix for rule in rules if rule.prefix and rule.is_match(path)]
    for prefix in reversed(prefixes):
        if prefix != "!":
            return prefix == "+"
    return not prefixes


def is_builtin_disabled(workspace: Workspace, name: str) -> bool:
    """Return whether the `extensions` setting of `workspace` disables the built-in `name` with `-builtin:NAME`."""
    items = [item for item in workspace.settings.host.extensions if item[1:] == f"builtin:{name}"]
    return bool(items) and items[-1].startswith("-")
