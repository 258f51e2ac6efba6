"""Updates a manifest's lock to match the entries of the manifest and of its bundles."""

import sys
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec
import tomli_w
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from pi.config import plugin_catalog
from pi.config.manifest import FORMAT_VERSION, Lockfile, LockRecord, Manifest, is_git
from pi.plugins.install.fetch import SourceFetcher
from pi.plugins.install.resolver import InstallTarget, format_pins, parse_pins, resolve_dependencies, restore_hashes
from pi.plugins.install.sources import is_direct, parse_requirement
from pi.plugins.install.subprocesses import UvRunner
from pi.plugins.install.wheels import read_wheel
from pi.plugins.selection import PluginRequirement, PluginSelection
from pi.plugins.store import compute_local_revision
from pi.utils.errors import PiError
from pi.utils.version import __version__

HOST_VERSIONS = f"pi {__version__}, Python {sys.version_info.major}.{sys.version_info.minor}"
"""The `made_with` value of the locks that this process writes."""
_CATALOG_SOURCE = "catalog"
_HEADER_COMMENT = "# Written by pi from plugins.toml. Change it with `pi update`.\n"


def replace_lock(manifest: Manifest, lock: Lockfile) -> Manifest:
    """Return a copy of `manifest` with `lock` as its lock."""
    document = msgspec.to_builtins(replace(lock, version=FORMAT_VERSION), order="deterministic")
    lock_text = _HEADER_COMMENT + tomli_w.dumps(document, multiline_strings=True)
    return Manifest(manifest.scope, manifest.directory, manifest.text, lock_text)


def create_install_target(
    requirement: PluginRequirement, fetcher: SourceFetcher, *, ignore_lock: bool = False
) -> InstallTarget:
    """Return the target for `requirement`. A direct source is fetched, with `ignore_lock` at its newest revision."""
    source = requirement.source
    if source is None:
        return InstallTarget(requirement, canonicalize_name(f"pi-{requirement.name}"))
    if not is_direct(source):
        return InstallTarget(requirement, canonicalize_name(parse_requirement(source).name))
    locked_revision = requirement.lock_record.revision if requirement.lock_record and not ignore_lock else ""
    revision = compute_local_revision(requirement) or locked_revision
    fetched_source = fetcher.fetch_source(source, requirement.base_directory, revision)
    if fetched_source.is_bundle:
        raise PiError(f"{source} is a bundle. Name it under [bundles].")
    wheel = fetched_source.path
    return InstallTarget(requirement, read_wheel(wheel).distribution, wheel, fetched_source.revision)


class LockUpdater:
    """Computes the new lock of a manifest, without writing it."""

    def __init__(self, agent_dir: Path, uv: UvRunner, fetcher: SourceFetcher, notify: Callable[[str], None]) -> None:
        self._agent_dir = agent_dir
        self._uv = uv
        self._fetcher = fetcher
        self._notify = notify

    def lock_bundles(self, manifest: Manifest, names_to_update: Collection[str]) -> Manifest:
        """Return `manifest` with its Git bundles locked. Those not in `names_to_update` keep their commits."""
        records = {}
        for name, entry in manifest.bundles.items():
            if entry.source and is_git(entry.source):
                old_record = manifest.lock.bundles.get(name)
                revision = ""
                if old_record and old_record.source == entry.source and name not in names_to_update:
                    revision = old_record.revision
                fetched_source = self._fetcher.fetch_source(entry.source, manifest.directory, revision)
                if not fetched_source.is_bundle:
                    raise PiError(f"{entry.source} is a plugin. Name it under [plugins].")
                records[name] = LockRecord(entry.source, revision=fetched_source.revision)
        if records == manifest.lock.bundles:
            return manifest
        return replace_lock(manifest, replace(manifest.lock, bundles=records))

    def lock_plugins(self, manifest: Manifest, names_to_update: Collection[str], update_all: bool) -> Manifest:
        """Return `manifest` with its plugins locked.

        Plugins that are not in `names_to_update` keep their versions. So do libraries, unless `update_all` is set.
        """
        selection = PluginSelection([manifest], self._agent_dir)
        requirements = [plugin for plugin in selection.plugins.values() if plugin.locking_manifest is manifest]
        lock = manifest.lock
        locked_sources = {name: record.source for name, record in lock.plugins.items() if record.distribution}
        declared_sources = {requirement.name: requirement.source or _CATALOG_SOURCE for requirement in requirements}
        if not names_to_update and locked_sources == declared_sources:
            return manifest

        # A bundle's own lock determines the versions of its plugins, also in an update.
        bundle_pins = [pin for bundle in selection.bundle_manifests for pin in parse_pins(bundle.lock.requirements)]
        targets = []
        for requirement in requirements:
            is_from_bundle = requirement.declaring_manifest is not manifest
            if is_from_bundle and names_to_update:
                requirement = replace(requirement, locking_manifest=None)
            ignore_lock = requirement.name in names_to_update and not is_from_bundle
            targets.append(create_install_target(requirement, self._fetcher, ignore_lock=ignore_lock))
        upgraded_names = [
            target.distribution for target in targets if target.plugin.name in names_to_update and not target.wheel
        ]
        declared_names = {target.distribution for target in targets if target.plugin.declaring_manifest is manifest}
        if any(target.plugin.source for target in targets):
            self._notify("Resolving")
        bundle_pins = [pin for pin in bundle_pins if pin.name not in declared_names]
        old_pins = []
        if not update_all:
            old_pins = [pin for pin in parse_pins(lock.requirements) if pin.name not in upgraded_names]
        resolution = resolve_dependencies(
            self._uv, targets, required=bundle_pins, preferred=old_pins, upgraded_names=upgraded_names, universal=True
        )
        pins = restore_hashes(resolution.pins, [*old_pins, *bundle_pins])
        versions = {pin.name: pin.version for pin in pins}
        records = {target.plugin.name: _create_lock_record(target, versions) for target in targets}
        pins_text = format_pins(pin for pin in pins if "@ file:" not in pin.requirement)
        return replace_lock(manifest, replace(lock, made_with=HOST_VERSIONS, plugins=records, requirements=pins_text))


def _create_lock_record(target: InstallTarget, versions: dict[str, str]) -> LockRecord:
    plugin = target.plugin
    if plugin.source is None:
        return LockRecord(
            _CATALOG_SOURCE, target.distribution, plugin_catalog.read_project_table(plugin.name)["version"]
        )
    version = read_wheel(target.wheel).version if target.wheel else versions.get(target.distribution, "")
    revision = "" if compute_local_revision(plugin) else target.revision
    old_record = plugin.lock_record
    if old_record and old_record.version == version and old_record.revision == revision:
        return old_record
    return LockRecord(plugin.source, target.distribution, version, revision)
