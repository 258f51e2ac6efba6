"""The plugins that a workspace selects: the default set, then bundles, the user's manifest and the project's."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pi.config import plugin_catalog
from pi.config.manifest import LockRecord, Manifest, ManifestEntry, can_be_gate, is_path
from pi.config.settings import Scope
from pi.config.workspace import find_bundle_directories, find_enabled_bundles, find_protected_bundles
from pi.utils.paths import resolve_path


class PluginRequirement(Struct, frozen=True):
    """One distribution of a plugin set."""

    name: str
    scope: Scope
    source: str | None = None
    """`None` for a catalog plugin."""
    enabled: bool = True
    editable: bool = False
    declaring_manifest: Manifest | None = None
    locking_manifest: Manifest | None = None
    """The manifest whose lock records it. For a bundle's plugin, this is the manifest that declares the bundle."""

    @property
    def path(self) -> Path | None:
        """The absolute path of a local source."""
        if self.source and is_path(self.source):
            return resolve_path(self.source, self.base_directory)
        return None

    @property
    def base_directory(self) -> Path:
        """The directory against which a relative source is resolved."""
        return Path() if self.declaring_manifest is None else self.declaring_manifest.directory

    @property
    def lock_record(self) -> LockRecord | None:
        """The lock record, unless `source` has changed since it was written."""
        for manifest in (self.locking_manifest, self.declaring_manifest):
            record = None if manifest is None else manifest.lock.plugins.get(self.name)
            if record and record.source == self.source:
                return record
        return None

    @property
    def can_be_gate(self) -> bool:
        return can_be_gate(self.name, self.source, self.lock_record)


class PluginSelection:
    """The result of applying `manifests`, in ascending precedence, and their bundles to the default set."""

    def __init__(self, manifests: list[Manifest], agent_dir: Path) -> None:
        self.manifests = manifests
        self.plugins = {name: PluginRequirement(name, "default") for name in plugin_catalog.read_default_set()}
        self.plugin_toggles: dict[str, tuple[Manifest, bool]] = {}
        """The manifest and `enabled` value of each entry that names no distribution, but perhaps a plugin in one."""
        self.replaced_gates: set[str] = set()
        """The user's gates that a project or a bundle pins to another version, which must also be a gate."""
        self.warnings = [
            f"{manifests[-1].path} cannot disable or replace the bundle {name}, which has a gate in the user's set."
            for name in find_protected_bundles(manifests, agent_dir)
        ]
        """Warnings about entries that were ignored."""
        bundles = find_bundle_directories(manifests, agent_dir)
        self.missing_bundles = [name for name in find_enabled_bundles(manifests, agent_dir) if name not in bundles]
        self.bundle_manifests: list[Manifest] = []
        for locking_manifest, directory in bundles.values():
            bundle_manifest = Manifest.read("bundle", directory)
            self.bundle_manifests.append(bundle_manifest)
            self._apply_manifest(bundle_manifest, locking_manifest)
        for manifest in manifests:
            self._apply_manifest(manifest, manifest)

    @property
    def enabled_plugins(self) -> list[PluginRequirement]:
        return [requirement for requirement in self.plugins.values() if requirement.enabled]

    @property
    def project_directory(self) -> Path | None:
        """The `.pi` directory of the project's manifest, if that is one of `manifests`."""
        return next((manifest.directory for manifest in self.manifests if manifest.scope == "project"), None)

    def _apply_manifest(self, manifest: Manifest, locking_manifest: Manifest) -> None:
        for name, entry in manifest.plugins.items():
            self._apply_entry(name, entry, manifest, locking_manifest)

    def _apply_entry(self, name: str, entry: ManifestEntry, manifest: Manifest, locking_manifest: Manifest) -> None:
        inherited = self.plugins.get(name)
        if inherited and inherited.enabled and inherited.can_be_gate and manifest.scope != "user":
            if not entry.enabled or (entry.source and inherited.source is None):
                self.warnings.append(f"{manifest.path} cannot disable or replace {name}, a gate in the user's set.")
                return
            if entry.source and inherited.lock_record:
                self.replaced_gates.add(name)
        is_in_catalog = name in plugin_catalog.get_package_directories()
        source = entry.source
        if source and is_in_catalog and plugin_catalog.normalize_name(source) == name:
            source = None
        if source or (inherited is None and is_in_catalog):
            self.plugins[name] = PluginRequirement(
                name, manifest.scope, source, entry.enabled, entry.editable, manifest, locking_manifest
            )
        elif inherited:
            self.plugins[name] = replace(inherited, scope=manifest.scope, enabled=entry.enabled)
        else:
            self.plugin_toggles[name] = (manifest, entry.enabled)
