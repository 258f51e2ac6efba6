"""A transactional change to the plugin sets: edit in memory, resolve, build, probe, and only then write."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from pi.config import plugin_catalog
from pi.config.approval import ApprovalStore
from pi.config.manifest import FORMAT_VERSION, LockRecord, Manifest, ManifestEntry, is_git, is_path
from pi.config.toml_writer import set_toml_value
from pi.config.workspace import Workspace, get_manifests
from pi.hooks.registry import GATE_HOOK
from pi.plugins.install.build import SetBuilder, get_source_cache_keys
from pi.plugins.install.fetch import SourceFetcher, is_bundle
from pi.plugins.install.journal import write_manifests
from pi.plugins.install.lockfile import LockUpdater, replace_lock
from pi.plugins.install.sources import is_direct, normalize_source, parse_git_source, parse_requirement
from pi.plugins.install.subprocesses import UvRunner
from pi.plugins.install.wheels import read_wheel
from pi.plugins.selection import PluginSelection
from pi.plugins.store import METADATA_FILE, BuiltSet, SetStore, compute_set_key
from pi.utils.config_files import parse_document
from pi.utils.errors import PiError
from pi.utils.files import atomic_write, create_private_directory
from pi.utils.jsonio import encode_json
from pi.utils.paths import PLUGIN_PACKAGES_DIRECTORY, resolve_path
from pi.utils.redaction import strip_url_credentials


class InstallTransaction:
    """One change to the plugin sets, as a context manager. It has no visible effect until the last step of `commit`.

    Args:
        workspace: Supplies the manifests.
        notify: Receives progress messages and warnings.
        offline: Whether only caches and local sources may be used.
        project: `True` edits the project's manifest and `False` the user's. `None` builds the manifests in effect.
    """

    def __init__(
        self, workspace: Workspace, notify: Callable[[str], None], *, offline: bool = False, project: bool | None = None
    ) -> None:
        self.workspace = workspace
        self._notify = notify
        self._offline = offline
        self._edits_project = project
        self._store = SetStore(workspace.agent_dir)
        self._exit_stack = contextlib.ExitStack()
        self._names_to_update: set[str] = set()
        self._update_all = False
        self._editable_sources: list[str] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exit_stack:
            lock = self._store.create_write_lock()
            if lock.try_acquire():
                exit_stack.callback(lock.release)
            else:
                self._notify("Waiting for another pi that is changing plugins.")
                exit_stack.enter_context(lock)
            self.workspace = self.workspace.reload()
            self.manifests = get_manifests(self.workspace)
            if self._edits_project is not None:
                del self.manifests[1:]
            if self._edits_project:
                self.manifests.append(Manifest.read("project", self.workspace.cwd / ".pi"))
            self._original_manifests = list(self.manifests)
            self.previous_set = self._store.read_set(compute_set_key(self.selection))
            store_root = create_private_directory(self._store.root)
            self._temp_directory = Path(tempfile.mkdtemp(prefix="tmp-", dir=store_root))
            exit_stack.callback(shutil.rmtree, self._temp_directory, ignore_errors=True)
            self._uv = UvRunner(self._temp_directory, self._offline, self.workspace.settings.host.http_proxy)
            self._fetcher = SourceFetcher(self.workspace.agent_dir, self._uv, self._notify)
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    @property
    def selection(self) -> PluginSelection:
        """The selection with the edits so far."""
        return PluginSelection(self.manifests, self.workspace.agent_dir)

    @property
    def manifest(self) -> Manifest:
        """The manifest that is being edited."""
        return self.manifests[-1]

    def set_entry(self, table: str, name: str, entry: ManifestEntry | None, *, manifest_index: int = -1) -> None:
        """Set `name` in `table` of `manifests[manifest_index]`, keeping the file's spelling. `None` removes it."""
        manifest = self.manifests[manifest_index]
        text = manifest.text or f"version = {FORMAT_VERSION}\n"
        document = parse_document(text, manifest.path)
        table_key = next((key for key in document if key.lower() == table), table)
        entry_key = next(
            (key for key in document.get(table_key, ()) if plugin_catalog.normalize_name(key) == name), name
        )
        text = set_toml_value(text, (table_key, entry_key), _serialize_entry(entry))
        self.manifests[manifest_index] = Manifest(manifest.scope, manifest.directory, text, manifest.lock_text)

    def add_source(self, raw_source: str, *, editable: bool = False) -> tuple[str, str]:
        """Add the command-line argument `raw_source`, replacing any entry of its name. Return its table and name."""
        directory = self.manifest.directory
        full_source = normalize_source(raw_source, self.workspace.cwd, directory if self._edits_project else None)
        source = strip_url_credentials(full_source)
        local_path = resolve_path(source, directory) if is_path(source) else None
        if editable and not (local_path and local_path.is_dir()):
            raise PiError("Only a directory can be installed with --editable.")
        table = "plugins"
        if source in plugin_catalog.get_bundle_directories():
            table = "bundles"
            name = source
            entry = ManifestEntry()
        elif source in plugin_catalog.get_package_directories():
            name = source
            entry = ManifestEntry()
        elif not is_direct(source):
            name = plugin_catalog.normalize_name(parse_requirement(source).name)
            entry = ManifestEntry(source)
            self._names_to_update.add(name)
        else:
            fetched_source = self._fetcher.fetch_source(full_source, directory)
            if fetched_source.is_bundle:
                table = "bundles"
                name = parse_git_source(source, directory).name if is_git(source) else fetched_source.path.name
            else:
                name = read_wheel(fetched_source.path).distribution
            name = plugin_catalog.normalize_name(name)
            entry = ManifestEntry(source, editable=editable and not (local_path and is_bundle(local_path)))
            if editable:
                self._editable_sources.append(source)
            self._record_revision(table, name, LockRecord(source, revision=fetched_source.revision))
        self.set_entry(table, name, entry)
        return table, name

    def get_bundle_plugins(self, bundle_name: str) -> list[str]:
        """Return the names of the plugins in the bundle `bundle_name` of the edited manifest."""
        return list(self.manifest.read_bundle_plugins(bundle_name, self.workspace.agent_dir))

    def mark_for_update(self, names: Iterable[str] | None) -> None:
        """Update the plugins and bundles `names` to their newest versions. `None` updates all, and their libraries."""
        self._update_all = names is None
        if names is None:
            names = [*self.manifest.plugins, *self.manifest.bundles]
        self._names_to_update.update(names)

    def commit(self, *, required_plugins: Iterable[str] | None = None) -> BuiltSet:
        """Resolve and build the set, write the manifests and return the built set.

        Args:
            required_plugins: The names of the plugins that must install and load. If `None`, a plugin that fails is
                only omitted, because a start or a removal must not be blocked.

        Raises:
            PiError: If one of those plugins fails, or one that worked before does.
        """
        self._update_locks(strict=required_plugins is not None)
        staging_directory = create_private_directory(self._temp_directory / "set")
        existing_libraries = list(self._store.root.glob(f"*/{PLUGIN_PACKAGES_DIRECTORY}"))
        reusable_libraries = self._store.find_libraries(self.selection.project_directory)
        builder = SetBuilder(self.selection, self._uv, self._fetcher, self._notify, reusable_libraries)
        built_set = builder.build_set(staging_directory / PLUGIN_PACKAGES_DIRECTORY, existing_libraries)
        if required_plugins is not None:
            self._check_required_plugins(built_set, set(required_plugins))
        self._record_gates(built_set)
        key = compute_set_key(self.selection)
        self._publish_set(key, staging_directory, built_set)
        manifest_pairs = list(zip(self._original_manifests, self.manifests, strict=True))
        approvals = ApprovalStore(self.workspace.agent_dir, self.workspace.cwd)
        for old_manifest, new_manifest in manifest_pairs:
            if new_manifest.scope == "project" and (self._edits_project or approvals.is_approved(old_manifest)):
                approvals.approve_manifest(new_manifest, self._editable_sources)
        source_cache_keys = get_source_cache_keys(self.selection)
        write_manifests(manifest_pairs, self._notify)
        # The change is in effect, so it must not be reported as failed. The next change repeats the cleanup.
        with contextlib.suppress(OSError, KeyboardInterrupt):
            self._store.collect_garbage(key, source_cache_keys)
        return built_set

    def _record_revision(self, table: str, name: str, record: LockRecord) -> None:
        """Add `record` to the lock, so that its source is not fetched again: its credentials are never stored."""
        lock = self.manifest.lock
        records = getattr(lock, table) | {name: record}
        self.manifests[-1] = replace_lock(self.manifest, replace(lock, **{table: records}))

    def _update_locks(self, strict: bool) -> None:
        updater = LockUpdater(self.workspace.agent_dir, self._uv, self._fetcher, self._notify)
        for index, original_manifest in enumerate(self._original_manifests):
            is_edited = index == len(self.manifests) - 1
            names_to_update = self._names_to_update if is_edited else set()
            update_all = self._update_all and is_edited
            try:
                self.manifests[index] = updater.lock_bundles(self.manifests[index], names_to_update)
                self.manifests[index] = updater.lock_plugins(self.manifests[index], names_to_update, update_all)
            except PiError:
                if strict and (is_edited or self.manifests[index].text != original_manifest.text):
                    raise

    def _check_required_plugins(self, built_set: BuiltSet, required_names: set[str]) -> None:
        """Raise `PiError` if `built_set` has a failure in `required_names` or in a plugin that worked before."""
        if self.previous_set:
            required_names = required_names | (
                self.previous_set.packages.keys() - collect_failures(self.previous_set).keys()
            )
        lines = [f"{name}: {cause}" for name, cause in collect_failures(built_set).items() if name in required_names]
        if lines:
            raise PiError("\n".join(lines))

    def _record_gates(self, built_set: BuiltSet) -> None:
        """Record in the locks which plugins are gates, which must be known even if a later build fails."""
        requirements = self.selection.plugins
        working_names = built_set.packages.keys() - collect_failures(built_set).keys()
        for index, manifest in enumerate(self.manifests):
            records = dict(manifest.lock.plugins)
            for name in records.keys() & working_names:
                if requirements[name].source and requirements[name].locking_manifest is manifest:
                    package = built_set.packages[name]
                    is_gate = any(
                        plugin in package.gates or GATE_HOOK in built_set.capabilities[plugin].hooks
                        for plugin in package.plugins
                    )
                    other_names = set(map(plugin_catalog.normalize_name, package.plugins)) - {name}
                    records[name] = replace(records[name], gate=is_gate, entry_points=tuple(sorted(other_names)))
            if records != manifest.lock.plugins:
                self.manifests[index] = replace_lock(manifest, replace(manifest.lock, plugins=records))

    def _publish_set(self, key: str, staging_directory: Path, built_set: BuiltSet) -> None:
        metadata = encode_json(built_set)
        (staging_directory / METADATA_FILE).write_bytes(metadata)
        target_directory = self._store.root / key
        existing_set = self._store.read_set(key)
        if existing_set and not collect_failures(existing_set):
            atomic_write(target_directory / METADATA_FILE, metadata)  # the packages are the same
            return
        if target_directory.exists() and not self._store.delete_set(key):
            if existing_set and existing_set.packages == built_set.packages:
                atomic_write(target_directory / METADATA_FILE, metadata)
                return
            raise PiError("Cannot repair the plugin set while a running pi uses it. Exit that pi and try again.")
        os.rename(staging_directory, target_directory)


def collect_failures(built_set: BuiltSet) -> dict[str, str]:
    """Return the cause for each package of `built_set` that failed to install or to load, by name."""
    failures = dict(built_set.failures)
    for name, package in built_set.packages.items():
        for plugin in package.targets:
            if error := built_set.capabilities[plugin].error:
                failures[name] = f"It failed to load: {error}"
    return failures


def _serialize_entry(entry: ManifestEntry | None) -> object:
    """Return the shortest TOML value for `entry`: a boolean, a source string or a table."""
    if entry is None:
        return None
    if entry.source is None:
        return entry.enabled
    options = {}
    if entry.editable:
        options["editable"] = True
    if not entry.enabled:
        options["enabled"] = False
    return {"source": entry.source, **options} if options else entry.source
