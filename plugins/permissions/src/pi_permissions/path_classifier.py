"""Classification of paths by location and by the kinds in `data/paths.toml`."""

import os
from collections.abc import Iterable
from functools import cached_property
from os.path import realpath
from pathlib import Path

from pi.utils import find_repository_root
from pi_permissions.data_files import load_data_file
from pi_permissions.policy.patterns import PatternSet


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or one of its descendants."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


class _KindMatcher:
    """The compiled patterns of one kind of path."""

    def __init__(self, patterns: Iterable[str]) -> None:
        prefixes = []
        globs = []
        for pattern in patterns:
            if "*" in pattern or "?" in pattern:
                globs.append(pattern + "*" if pattern.endswith("/") else pattern + "/")
            else:
                prefixes.append(pattern.rstrip("/") + "/")
        self._prefixes = tuple(prefixes)
        self._anchored_patterns = PatternSet(glob for glob in globs if not glob.startswith("*"))
        self._unanchored_patterns = PatternSet(glob for glob in globs if glob.startswith("*"))

    def is_match(self, path: str, project_path: str) -> bool:
        """Match unanchored patterns against `project_path`, which omits the project root, and others against `path`."""
        return (
            (path + "/").startswith(self._prefixes)
            or path + "/" in self._anchored_patterns
            or project_path + "/" in self._unanchored_patterns
        )


class PathClassifier:
    """Classifies absolute paths relative to a session's project, home, agent and scratch directories."""

    def __init__(self, cwd: Path, agent_dir: Path) -> None:
        self.cwd = realpath(cwd)
        self.project = realpath(find_repository_root(Path(self.cwd)) or cwd)
        self.home = realpath(Path.home())
        self.agent_dir = realpath(agent_dir)
        self._unresolved_paths = {
            real_path: os.path.abspath(path)
            for real_path, path in ((self.cwd, cwd), (self.agent_dir, agent_dir), (self.home, Path.home()))
            if real_path != os.path.abspath(path)
        }
        self._matchers: dict[str, _KindMatcher] = {}

    @cached_property
    def scratch_roots(self) -> dict[str, set[str]]:
        """Each scratch directory, outermost first, with its entries that contain home, the project or `agent_dir`."""
        protected_paths = [path for path in (self.home, self.project, self.agent_dir) if path != "/"]
        roots = {realpath(root) for root in ("/tmp", os.environ.get("TMPDIR")) if root}
        excluded_entries = {}
        for root in sorted(roots - {"/", *protected_paths}):
            names = (path[len(root) + 1 :].partition("/")[0] for path in protected_paths if is_within(path, root))
            excluded_entries[root] = {os.path.join(root, name) for name in names}
        return excluded_entries

    def is_in_project(self, path: str) -> bool:
        return is_within(path, self.project)

    def is_in_scratch(self, path: str) -> bool:
        return any(
            is_within(path, root) and not any(is_within(path, entry) for entry in excluded_entries)
            for root, excluded_entries in self.scratch_roots.items()
        )

    def is_in_agent_dir(self, path: str) -> bool:
        """Return whether `path` is in the agent directory, not counting a project whose work tree is there."""
        is_nested_project = self.project != self.agent_dir and is_within(self.project, self.agent_dir)
        return is_within(path, self.agent_dir) and not (is_nested_project and self.is_in_project(path))

    def get_aliases(self, path: str) -> tuple[str, ...]:
        """Return the absolute and relative forms of the absolute `path` that a rule can match."""
        aliases = [path]
        for real_path, unresolved_path in self._unresolved_paths.items():
            if is_within(path, real_path):
                aliases.append(unresolved_path + path[len(real_path) :])
        for base in (self.cwd, self.project):
            if is_within(path, base):
                aliases.append(path[len(base) :].lstrip("/") or ".")
        return tuple(dict.fromkeys(aliases))

    def format_path(self, path: str) -> str:
        """Return `path` for display: relative to `cwd` or to `~` if it is within either."""
        if is_within(path, self.cwd):
            return path[len(self.cwd) :].lstrip("/") or "."
        if is_within(path, self.home) and self.home != "/":
            return "~" + path[len(self.home) :]
        return path

    def get_locations(self, kind: str) -> list[str]:
        """Return the paths without a wildcard that `data/paths.toml` lists for `kind`."""
        return [pattern.rstrip("/") for pattern in self._expand_patterns(kind) if "*" not in pattern]

    def _expand_patterns(self, kind: str) -> Iterable[str]:
        expansions = {"~": self.home.rstrip("/"), "$AGENT": self.agent_dir}
        for pattern in load_data_file("paths")[kind]:
            prefix, slash, suffix = pattern.partition("/")
            yield expansions.get(prefix, prefix) + slash + suffix

    def is_kind(self, kind: str, path: str) -> bool:
        if kind not in self._matchers:
            self._matchers[kind] = _KindMatcher(pattern.lower() for pattern in self._expand_patterns(kind))
        project_path = path[len(self.project.rstrip("/")) :] if self.is_in_project(path) else path
        return self._matchers[kind].is_match(path.lower(), project_path.lower())

    def is_env_file(self, path: str) -> bool:
        return self.is_kind("env-file", path) and not self.is_kind("template", path) and not os.path.isdir(path)

    def is_secret(self, path: str) -> bool:
        return self.is_kind("secret", path) or self.is_env_file(path)

    def has_secret_descendant(self, directory: str) -> bool:
        """Return whether `directory` contains an existing location of the kind `secret`."""
        return any(is_within(location, directory) and os.path.lexists(location) for location in self._secret_locations)

    @cached_property
    def _secret_locations(self) -> list[str]:
        return self.get_locations("secret")
