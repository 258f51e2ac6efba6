"""Construction of the checks for one access to a path."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

from pi.utils import get_shipped_path
from pi_permissions.path_classifier import PathClassifier, is_within
from pi_permissions.policy.patterns import PatternSet
from pi_permissions.policy.rules import Check

AccessMode = Literal["read", "write", "metadata"]


class PathCheckBuilder:
    """Builds the `path_*`, `skill` and `external_directory_*` checks of a path.

    Args:
        classifier: The session's path classifier.
        skill_names: Maps the directory or file of each skill to its name.
        list_data_directories: Returns the data directories of the session and its ancestors.
        readable_patterns: The value of `piInfrastructureReadPaths`.
    """

    def __init__(
        self,
        classifier: PathClassifier,
        skill_names: Mapping[str, str],
        list_data_directories: Callable[[], list[str]],
        readable_patterns: Sequence[str],
    ) -> None:
        self.classifier = classifier
        self._skill_names = skill_names
        self._list_data_directories = list_data_directories
        self._readable_patterns = PatternSet(
            variant for pattern in readable_patterns for variant in (pattern, f"{pattern.rstrip('/')}/*")
        )

    def build_checks(self, mode: AccessMode, path: str, real_path: str) -> Iterator[Check]:
        """Yield the checks for the absolute `path`, which resolves to `real_path`."""
        classifier = self.classifier
        direction = "write" if mode == "write" else "read"
        literal_path = os.path.normpath(path)
        for variant in dict.fromkeys((literal_path, real_path)):
            aliases = self._get_aliases(variant)
            display_path = classifier.format_path(variant)
            scope = self._get_scope(variant)
            note = "" if variant == literal_path else f"{classifier.format_path(literal_path)} leads there"
            groups = () if mode == "metadata" else tuple(self._get_groups(direction, variant))
            yield Check(f"path_{direction}", display_path, aliases, groups, scope, variant, note)
        skill = self.find_skill(real_path)
        if skill and mode == "read":
            yield Check("skill", skill, (skill,), scope=skill)
        if not classifier.is_in_project(real_path):  # the last iteration above was for `real_path`
            group = self._get_external_group(direction, real_path, bool(skill))
            surface = f"external_directory_{direction}"
            yield Check(surface, display_path, aliases, (group,), scope, real_path, skips_catch_all=group == "pi-files")

    def find_skill(self, real_path: str) -> str | None:
        """Return the name of the skill that contains `real_path`, or `None`."""
        return next((name for skill_path, name in self._skill_names.items() if is_within(real_path, skill_path)), None)

    def _get_aliases(self, path: str) -> tuple[str, ...]:
        aliases = self.classifier.get_aliases(path)
        if os.path.isdir(path):
            return (*aliases, *(f"{alias}/" for alias in aliases))
        return aliases

    def _get_scope(self, path: str) -> str | None:
        """Return a pattern for the directory of `path`, or `None` if it contains the home directory or a `*`."""
        directory = path if os.path.isdir(path) else os.path.dirname(path)
        if is_within(self.classifier.home, directory) or "*" in directory:
            return None
        return f"{directory}/*"

    def _get_groups(self, direction: str, path: str) -> Iterator[str]:
        classifier = self.classifier
        if classifier.is_secret(path):
            yield "secret"
        elif classifier.is_kind("key-file", path):
            yield "key-file"
        is_in_git_directory = classifier.is_kind("git-directory", path)
        if direction == "read":
            if is_in_git_directory:
                yield "git-directory"
        elif classifier.is_kind("device", path):
            yield "device"
        elif is_in_git_directory or classifier.is_kind("pi-directory", path) or classifier.is_in_agent_dir(path):
            yield "protected-write"

    def _get_external_group(self, direction: str, real_path: str, is_in_skill: bool) -> str:
        if direction == "read" and (is_in_skill or self._is_pi_file(real_path)):
            return "pi-files"
        if self.classifier.is_in_scratch(real_path):
            return "scratch"
        if direction == "read" and self.classifier.is_kind("toolchain", real_path):
            return "toolchain"
        return f"external-{direction}"

    def _is_pi_file(self, real_path: str) -> bool:
        directories = [os.path.realpath(get_shipped_path(name)) for name in ("docs", "examples", "plugins")]
        directories += self._list_data_directories()
        if any(is_within(real_path, directory) for directory in directories):
            return True
        return any(alias in self._readable_patterns for alias in self.classifier.get_aliases(real_path))
