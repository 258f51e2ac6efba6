"""The store of built plugin sets: one immutable directory for each resolved set, addressed by a hash."""

import contextlib
import os
import shutil
import site
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self
lazy import hashlib

from msgspec import Struct, field

from pi.config import plugin_catalog
from pi.config.approval import hash_path
from pi.config.manifest import MANIFEST_FILE, get_source_cache_directory
from pi.plugins.selection import PluginRequirement, PluginSelection
from pi.utils.jsonio import JsonDecoder, encode_json
from pi.utils.locks import FileLock
from pi.utils.paths import PLUGIN_PACKAGES_DIRECTORY
from pi.utils.version import __version__

FORMAT_VERSION = 1
METADATA_FILE = "set.json"
_USAGE_LOCK_FILE = "in-use"


class PluginCapabilities(Struct, frozen=True):
    """The hooks, tools, commands and flags that a plugin registered when it was installed."""

    hooks: list[str] = []
    tools: list[str] = []
    commands: list[str] = []
    flags: dict[str, str] = {}
    error: str | None = None
    """The cause, if it failed to load."""


class Package(Struct, frozen=True):
    """The metadata of a plugin distribution."""

    distribution: str
    version: str
    summary: str
    plugins: dict[str, str]
    """The targets of its entry points in the group `pi`, by plugin name."""
    subcommands: dict[str, str]
    """The targets of its entry points in the group `pi.cli`, by subcommand name."""
    providers: dict[str, str] = {}
    """The targets of its entry points in the group `pi.providers`, by provider id."""
    gates: list[str] = []
    """The names of the plugins that it declares as gates."""
    npm_names: list[str] = []
    """The npm packages of the TypeScript Pi that it replaces."""

    @classmethod
    def from_metadata(
        cls, distribution: str, version: str, summary: str, get_entry_points: Callable[[str], dict[str, str]]
    ) -> Self:
        """Create a package. `get_entry_points` takes a group and returns its targets by entry point name."""
        providers = get_entry_points(plugin_catalog.PROVIDER_GROUP)
        return cls(
            distribution,
            version,
            summary,
            plugins=get_entry_points(plugin_catalog.PLUGIN_GROUP),
            subcommands=get_entry_points(plugin_catalog.SUBCOMMAND_GROUP),
            providers={provider_id.lower(): target for provider_id, target in providers.items()},
            gates=list(get_entry_points(plugin_catalog.GATE_GROUP)),
            npm_names=[name.lower() for name in get_entry_points(plugin_catalog.NPM_GROUP)],
        )

    @property
    def targets(self) -> dict[str, str]:
        """The target of every plugin, by name: `plugins`, and a `provider:ID` for each that loads only on demand."""
        targets = dict(self.plugins)
        for provider_id, target in self.providers.items():
            if target not in targets.values():
                targets[f"provider:{provider_id}"] = target
        return targets


class BuiltSet(Struct):
    """The content of `set.json`, which describes one directory of the store."""

    packages: dict[str, Package] = {}
    capabilities: dict[str, PluginCapabilities] = field(name="offers", default_factory=dict)
    failures: dict[str, str] = {}
    """The cause of each failed installation, by requirement name."""
    source_cache_keys: list[str] = field(name="kept", default_factory=list)
    """The entries of the source cache that its manifests refer to."""
    host_prefix: str = field(name="host", default="")
    """The `sys.prefix` of the pi that built it."""
    project_directory: str = field(name="project", default="")
    """The `.pi` directory of its project. Empty if it has only the user's manifest."""
    version: int = FORMAT_VERSION


def read_catalog_package(name: str) -> Package:
    """Return the metadata of the catalog package `name`."""
    project = plugin_catalog.read_project_table(name)
    get_entry_points = partial(plugin_catalog.get_entry_points, name)
    return Package.from_metadata(project["name"], project["version"], project.get("description", ""), get_entry_points)


def compute_local_revision(requirement: PluginRequirement) -> str | None:
    """Return the current hash of a source directory that is editable or is declared by a project.

    For those, the content overrides the lock. For any other source, return `None`.
    """
    path = requirement.path
    if not (path and path.is_dir()):
        return None
    if requirement.editable:
        pyproject_path = path / "pyproject.toml"
        return hash_path(pyproject_path) if pyproject_path.is_file() else "0"
    manifest = requirement.declaring_manifest
    if manifest is not None and manifest.scope == "project":
        return hash_path(path)
    return None


def _is_site_directory(path_entry: str) -> bool:
    return path_entry.endswith(("site-packages", "dist-packages"))


def compute_set_key(selection: PluginSelection) -> str:
    """Return a hash of every input of a build: `selection`, its locks, pi, Python and the host's packages."""
    site_directories = [entry for entry in sys.path if _is_site_directory(entry) and os.path.isdir(entry)]
    host_distributions = sorted(
        name for directory in site_directories for name in os.listdir(directory) if name.endswith("-info")
    )
    requirements = [_get_build_inputs(requirement) for requirement in selection.enabled_plugins]
    pins = [manifest.lock.requirements for manifest in selection.manifests]
    # Unlike `cache_tag`, `sys.version` distinguishes builds of one minor version, such as a free-threaded one.
    host = (FORMAT_VERSION, __version__, sys.version, sys.prefix, host_distributions)
    inputs = [host, str(selection.project_directory), requirements, pins, selection.missing_bundles]
    return hashlib.sha256(encode_json(inputs)).hexdigest()[:20]


def _get_build_inputs(requirement: PluginRequirement) -> tuple[object, ...]:
    if not requirement.source:
        return requirement.name, plugin_catalog.read_pyproject_text(requirement.name)
    revision = compute_local_revision(requirement) or requirement.lock_record
    return requirement.name, requirement.source, str(requirement.path), requirement.editable, revision


class SetStore:
    """The built sets in `plugins/store` of the agent directory. Each is addressed by its `compute_set_key`."""

    def __init__(self, agent_dir: Path) -> None:
        self._agent_dir = agent_dir
        self.root = agent_dir / "plugins" / "store"

    def create_write_lock(self) -> FileLock:
        """Return the lock that a transaction holds from start to end."""
        return FileLock(self.root.with_name("change.lock"), timeout=None)

    def acquire_set(self, key: str) -> tuple[BuiltSet, FileLock] | None:
        """Return the set `key` with a held lock that prevents its deletion, or `None` if it is not built."""
        lock = FileLock(self.root / key / _USAGE_LOCK_FILE, shared=True)
        if (self.root / key).is_dir() and lock.try_acquire():
            if built_set := self.read_set(key):
                return built_set, lock
            lock.release()
        return None

    def read_set(self, key: str) -> BuiltSet | None:
        """Return the metadata of the set `key`, or `None` if it is missing or corrupt."""
        # Not a `JsonStore`, which would read a missing or truncated file as a valid set without packages.
        try:
            return JsonDecoder(BuiltSet).decode((self.root / key / METADATA_FILE).read_bytes())
        except OSError, ValueError:
            return None

    def get_library_directory(self, key: str) -> Path:
        """Return the directory that the packages of the set `key` are installed in."""
        return self.root / key / PLUGIN_PACKAGES_DIRECTORY

    def find_libraries(self, project_directory: Path | None) -> list[Path]:
        """Return the libraries of the sets that any pi built for `project_directory` or for the user alone."""
        libraries = []
        for key in sorted(directory.name for directory in self.root.glob("*")):
            built_set = self.read_set(key)
            if built_set and built_set.project_directory in ("", str(project_directory or "")):
                libraries.append(self.get_library_directory(key))
        return libraries

    def collect_garbage(self, current_key: str, source_cache_keys: set[str]) -> None:
        """Delete the sets that `current_key` replaces, failed builds, and the sets of deleted hosts and projects.

        A set that a running pi uses remains until a later call. The source cache keeps only `source_cache_keys` and
        the sources of the remaining sets.
        """
        current_set = self.read_set(current_key)
        retained_keys = set(source_cache_keys)
        for directory in self.root.glob("*"):
            built_set = self.read_set(directory.name)
            is_needed = built_set and (directory.name == current_key or not _is_obsolete(built_set, current_set))
            if not is_needed and self.delete_set(directory.name):
                continue
            if built_set:
                retained_keys.update(built_set.source_cache_keys)
        for cached_source in get_source_cache_directory(self._agent_dir).glob("*"):
            if cached_source.name not in retained_keys:
                shutil.rmtree(cached_source, ignore_errors=True)

    def delete_set(self, key: str) -> bool:
        """Delete the set `key` unless it is in use. Return whether it was deleted."""
        with contextlib.suppress(OSError):
            lock = FileLock(self.root / key / _USAGE_LOCK_FILE)
            if lock.try_acquire():
                # The metadata is deleted first, so that no process acquires a partly deleted set.
                (self.root / key / METADATA_FILE).unlink(missing_ok=True)
                shutil.rmtree(self.root / key, ignore_errors=True)
                lock.release()
                return True
        return False


def _is_obsolete(built_set: BuiltSet, current_set: BuiltSet | None) -> bool:
    host_prefix = built_set.host_prefix
    project_directory = built_set.project_directory
    if current_set and current_set.host_prefix == host_prefix and current_set.project_directory == project_directory:
        return True
    if not os.path.isdir(host_prefix):
        return True
    return bool(project_directory) and not Path(project_directory, MANIFEST_FILE).exists()


def make_importable(library: Path | None = None) -> None:
    """Insert a set's `library`, then the catalog, into `sys.path`.

    They precede the host's site directories, which might hold a third-party package of the same name.
    """
    plugin_entries = [f"{directory}/src" for directory in plugin_catalog.get_package_directories().values()]
    host_entries = [
        entry
        for entry in sys.path
        if entry not in plugin_entries and not (library and entry.endswith(PLUGIN_PACKAGES_DIRECTORY))
    ]
    site_index = next((i for i, entry in enumerate(host_entries) if _is_site_directory(entry)), len(host_entries))
    if library:
        plugin_entries.insert(0, str(library))
    sys.path[:] = [*host_entries[:site_index], *plugin_entries, *host_entries[site_index:]]
    if library and library.is_dir():
        existing_entries = set(sys.path)
        site.addsitedir(str(library))  # an editable install is a `.pth` file
        editable_entries = [entry for entry in sys.path if entry not in existing_entries]
        sys.path[:] = [*host_entries[:site_index], *editable_entries, *plugin_entries, *host_entries[site_index:]]
