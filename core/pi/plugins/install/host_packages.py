"""The packages that a set can use without installing them: the host, its dependencies and the catalog.

The resolver receives each as an empty wheel, which pins its version and prevents an index lookup.
"""

import importlib.metadata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pi.config import plugin_catalog
from pi.plugins.install.wheels import write_wheel
from pi.utils.paths import PLUGIN_PACKAGES_DIRECTORY
from pi.utils.version import __version__


class _PackageMetadata(NamedTuple):
    """The version and the dependency specifiers of a distribution."""

    version: str
    dependencies: list[str]


class HostPackages:
    """The distributions that the host provides. `in` tests a canonical distribution name.

    Args:
        catalog_names: The catalog plugins of the set. Their dependencies are pinned too if the host has them all.
    """

    def __init__(self, catalog_names: Iterable[str]) -> None:
        self._catalog_packages: dict[str, _PackageMetadata] = {
            canonicalize_name(project["name"]): _PackageMetadata(project["version"], project.get("dependencies", []))
            for project in map(plugin_catalog.read_project_table, plugin_catalog.get_package_directories())
        }
        self._installed_packages: dict[str, _PackageMetadata | None] = {}
        self._pinned_packages = {"pi-host": _PackageMetadata(__version__, [])}
        if host := self._find_installed_package("pi-host"):
            for dependency in host.dependencies:
                self._pin_with_dependencies(Requirement(dependency))
        self.unsatisfied_plugins: list[str] = []
        """The `catalog_names` that need a package from an index."""
        for name in catalog_names:
            if not self._pin_with_dependencies(Requirement(f"pi-{name}")):
                self.unsatisfied_plugins.append(name)

    def __contains__(self, name: str) -> bool:
        return name in self._pinned_packages or name in self._catalog_packages

    def get_installed_version(self, name: str) -> str | None:
        package = self._find_installed_package(name)
        return package.version if package else None

    def write_constraints(self, output_directory: Path, replaced_names: Iterable[str]) -> list[str]:
        """Write the empty wheels to `output_directory`, and return a constraint for each.

        `replaced_names` are omitted, because the user supplies another copy of those catalog packages.
        """
        stub_packages = dict(self._catalog_packages)
        for name, (version, dependencies) in self._pinned_packages.items():
            optional_dependencies = [item for item in dependencies if "extra" in item.partition(";")[2]]
            stub_packages[name] = _PackageMetadata(version, optional_dependencies)
        return [
            f"{name} @ {write_wheel(output_directory, name, *stub_packages[name]).as_uri()}"
            for name in stub_packages.keys() - set(replaced_names)
        ]

    def _find_installed_package(self, name: str) -> _PackageMetadata | None:
        if name not in self._installed_packages:
            # Exclude a set that this process has loaded, because the next process may not load it.
            packages = (
                _PackageMetadata(distribution.version, distribution.requires or [])
                for distribution in importlib.metadata.distributions(name=name)
                if PLUGIN_PACKAGES_DIRECTORY not in str(distribution.locate_file(""))
            )
            self._installed_packages[name] = next(packages, None)
        return self._installed_packages[name]

    def _pin_with_dependencies(self, root: Requirement) -> bool:
        """Pin `root` and its transitive dependencies if the host has all of them. Return whether it does."""
        closure: dict[str, _PackageMetadata] = {}
        pending = [(root, "")]
        visited = set()
        while pending:
            requirement, parent_extra = pending.pop()
            if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
                continue
            name = canonicalize_name(requirement.name)
            package = (
                self._pinned_packages.get(name)
                or self._catalog_packages.get(name)
                or self._find_installed_package(name)
            )
            if package is None or not requirement.specifier.contains(package.version, prereleases=True):
                return False
            closure[name] = package
            for extra in ("", *requirement.extras):
                if (name, extra) not in visited:
                    visited.add((name, extra))
                    pending += [(Requirement(dependency), extra) for dependency in package.dependencies]
        self._pinned_packages |= closure
        return True
