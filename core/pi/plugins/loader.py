"""Which plugins a host loads, from its plugin set and from files, and in what order."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pi.config import plugin_catalog
from pi.config.resources import Resource, is_builtin_disabled
from pi.config.settings import Scope
from pi.config.workspace import Workspace, get_manifests
from pi.hooks.registry import GATE_HOOK, PluginRegistry
from pi.plugins import file_plugins
from pi.plugins.selection import PluginRequirement, PluginSelection
from pi.plugins.store import BuiltSet, Package, SetStore, compute_set_key, make_importable
from pi.utils.errors import PiError, describe_error, format_suggestion
from pi.utils.locks import FileLock
lazy from pi.plugins.install.transaction import InstallTransaction

BUILTINS = (
    "tools",
    "system_prompt",
    "context_files",
    "skills",
    "templates",
    "compaction",
    "logins",
    "openai_completions",
    "openai_responses",
    "anthropic_messages",
    "google_generative_ai",
    "presets",
)
_SCOPE_PRECEDENCE: tuple[Scope, ...] = ("plugin", "default", "bundle", "user", "project", "flag")


class Candidate(NamedTuple):
    """A plugin that is loaded unless another of the same name overrides it."""

    name: str
    scope: Scope
    origin: str
    """Its file, or its source and version."""
    load: Callable[[], object]
    is_gate: bool
    """Whether no tool may run if it fails to load."""
    file: Path | None = None
    replaced_gate: str | None = None
    """The name of the user's gate that a project has replaced with this version."""


class PluginSet:
    """The installed plugins of a workspace. Its directory in the store is not deleted until it is closed."""

    def __init__(self, workspace: Workspace) -> None:
        manifests = get_manifests(workspace)
        self.workspace = workspace
        self.selection = PluginSelection(manifests, workspace.agent_dir)
        self.built_set = BuiltSet()
        self.library: Path | None = None
        self.is_stale = False
        """Whether it must be built before it can load. The default set needs no build."""
        self._usage_lock: FileLock | None = None
        if any(manifests):
            store = SetStore(workspace.agent_dir)
            key = compute_set_key(self.selection)
            if acquired_set := store.acquire_set(key):
                self.built_set, self._usage_lock = acquired_set
                self.library = store.get_library_directory(key)
            else:
                self.is_stale = True

    @classmethod
    def open_or_build(cls, workspace: Workspace, notify: Callable[[str], None], *, offline: bool = False) -> PluginSet:
        """Return the set of `workspace`, and build it first if it is stale, as after an upgrade or a clone.

        A build error is not raised. It becomes the load error of the affected plugins.
        """
        plugin_set = cls(workspace)
        if not plugin_set.is_stale:
            return plugin_set
        try:
            with InstallTransaction(workspace, notify, offline=offline) as transaction:
                # Another process may have built it while this one waited for the lock.
                if cls(transaction.workspace).close().is_stale:
                    notify("Building the plugin set.")
                    transaction.commit()
                return cls(workspace.reload())
        except (PiError, OSError) as error:
            plugin_set.built_set.failures = {
                requirement.name: describe_error(error)
                for requirement in plugin_set.selection.enabled_plugins
                if requirement.source
            }
            return plugin_set

    def iter_candidates(self, warn: Callable[[str], None]) -> Iterator[Candidate]:
        """Make the set importable and yield its enabled plugins. `warn` receives each ignored manifest entry."""
        selection = self.selection
        make_importable(self.library)
        for warning in selection.warnings:
            warn(warning)
        for name in selection.missing_bundles:
            error = PiError("The bundle is not on disk. Run `pi sync`, or `pi remove` it.")
            yield Candidate(name, "bundle", "bundle", partial(_raise_error, error), is_gate=True)
        unmatched_toggles = dict(selection.plugin_toggles)
        for requirement in selection.enabled_plugins:
            for candidate in self._create_candidates(requirement):
                if requirement.name in selection.replaced_gates:
                    candidate = candidate._replace(is_gate=True, replaced_gate=requirement.name)
                manifest, enabled = unmatched_toggles.pop(plugin_catalog.normalize_name(candidate.name), (None, True))
                can_disable_gate = manifest is None or manifest.scope in ("user", requirement.scope)
                if enabled or (candidate.is_gate and not can_disable_gate):
                    yield candidate
        for name, (manifest, enabled) in unmatched_toggles.items():
            if enabled:
                hint = (
                    format_suggestion(name, [*plugin_catalog.get_plugin_names(), *selection.plugins])
                    or " Give it a source."
                )
                warn(f"{manifest.path} names {name}, which is not in the catalog.{hint}")

    @cached_property
    def provider_candidates(self) -> dict[str, Candidate]:
        """The plugins that load only when their provider is used, by provider id.

        A catalog plugin that a manifest names is not one of them, because it is already loaded or is disabled. An
        installed package takes precedence over the catalog.
        """
        candidates = {
            provider_id: create_catalog_candidate(name)
            for provider_id, name in plugin_catalog.get_provider_plugins().items()
            if name not in self.selection.plugins
        }
        for requirement in self.selection.enabled_plugins:
            package = self.built_set.packages.get(requirement.name)
            if package is None or requirement.source is None:
                continue
            names_by_target = {target: name for name, target in package.targets.items()}
            for provider_id, target in package.providers.items():
                if target in package.plugins.values():
                    candidates.pop(provider_id, None)
                else:
                    candidates[provider_id] = self._create_candidate(requirement, package, names_by_target[target])
        return candidates

    def close(self) -> PluginSet:
        """Allow the set's directory to be deleted, and return this object, whose metadata stays readable."""
        if self._usage_lock:
            self._usage_lock.release()
        return self

    def _create_candidates(self, requirement: PluginRequirement) -> Iterator[Candidate]:
        name = requirement.name
        package = self.built_set.packages.get(name)
        if cause := self.built_set.failures.get(name):
            load = partial(_raise_error, PiError(f"{cause} Run `pi sync` to try again, or `pi disable {name}`."))
            yield Candidate(name, requirement.scope, requirement.source or "", load, requirement.can_be_gate)
        elif package is None or requirement.source is None:
            yield create_catalog_candidate(name, requirement.scope)
        elif not package.plugins and name in self.selection.replaced_gates:
            error = PiError(f"The user's version is a gate, but {requirement.source} has no plugin.")
            yield Candidate(name, requirement.scope, requirement.source, partial(_raise_error, error), is_gate=True)
        else:
            for plugin_name in package.plugins:
                yield self._create_candidate(requirement, package, plugin_name)

    def _create_candidate(self, requirement: PluginRequirement, package: Package, name: str) -> Candidate:
        capabilities = self.built_set.capabilities.get(name)
        if name in package.gates:
            is_gate = True
        elif capabilities and not capabilities.error:
            is_gate = GATE_HOOK in capabilities.hooks
        else:
            is_gate = requirement.can_be_gate
        origin = f"{requirement.source} {package.version}"
        return Candidate(name, requirement.scope, origin, partial(import_target, package.targets[name]), is_gate)


def import_target(target: str) -> object:
    """Import and return the object that the entry point value `target`, `module[:attribute]`, refers to."""
    module_name, separator, attribute = target.partition("[")[0].replace(" ", "").partition(":")
    if separator:
        return pkgutil.resolve_name(f"{module_name}:{attribute}")
    return importlib.import_module(module_name)


def create_catalog_candidate(name: str, scope: Scope = "default") -> Candidate:
    load = partial(importlib.import_module, f"pi_{name}")
    return Candidate(name, scope, "catalog", load, plugin_catalog.is_gate(name))


def create_embedded_candidate(name: str, plugin: object) -> Candidate:
    """Return the candidate for a `plugin` from an embedding program: a module, an object or a catalog name."""
    if isinstance(plugin, str):
        return create_catalog_candidate(plugin_catalog.normalize_name(plugin), "flag")._replace(name=name)
    return Candidate(name, "flag", "program", lambda: plugin, is_gate=True)


def _raise_error(error: Exception) -> None:
    raise error


class PluginLoader:
    """Loads plugins into a registry: the built-in ones, then all others in ascending precedence of their scope."""

    def __init__(self, registry: PluginRegistry, warn: Callable[[str], None]) -> None:
        self._registry = registry
        self._warn = warn
        self._file_modules: list[ModuleType] = []
        self.loaded_candidates: dict[str, Candidate] = {}
        """Every candidate that was loaded or failed to load, by its name in the registry."""

    def add_builtins(self, workspace: Workspace) -> None:
        """Load the built-in plugins that the settings of `workspace` do not disable."""
        for name in BUILTINS:
            if not is_builtin_disabled(workspace, name):
                self._registry.add_plugin(f"builtin:{name}", partial(importlib.import_module, f"pi.builtin.{name}"))

    def create_file_candidates(self, files: Iterable[Resource]) -> Iterator[Candidate]:
        """Yield a candidate for each of the plugin `files`."""
        for _, path, scope in files:
            load = partial(self._import_file, path)
            yield Candidate(file_plugins.get_plugin_name(path), scope, str(path), load, is_gate=True, file=path)

    def load_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Load `candidates`. A plugin that several scopes name loads once, from the one with the highest precedence."""
        sorted_candidates = sorted(candidates, key=lambda candidate: _SCOPE_PRECEDENCE.index(candidate.scope))
        preferred_by_name = {
            plugin_catalog.normalize_name(candidate.name): candidate for candidate in sorted_candidates
        }
        for candidate in sorted_candidates:
            preferred = preferred_by_name[plugin_catalog.normalize_name(candidate.name)]
            if preferred is candidate or not _can_override(preferred, candidate):
                name = candidate.name
                if name in self.loaded_candidates or name in self._registry.plugins:
                    name = f"{name} ({candidate.origin})"
                self.loaded_candidates[name] = candidate
                self._registry.add_plugin(name, candidate.load, is_gate=candidate.is_gate)
            elif candidate.is_gate and candidate.file is None and preferred.file:
                self._warn(f"{preferred.origin} has the name of the gate {candidate.name}, and overrides it.")
        self._validate_gate_replacements()

    def close(self, *, unload: bool = False) -> None:
        """Remove the file plugins from `sys.modules`. With `unload`, remove the installed plugins too."""
        while self._file_modules:
            file_plugins.unload_package(self._file_modules.pop().__name__)
        if not unload:
            return
        for name, candidate in self.loaded_candidates.items():
            plugin = self._registry.plugins.get(name)
            if plugin and candidate.origin not in ("catalog", "program"):
                module_name = plugin.__name__ if isinstance(plugin, ModuleType) else plugin.__module__
                file_plugins.unload_package(module_name.partition(".")[0])
        sys.path_importer_cache.clear()

    def _import_file(self, path: Path) -> ModuleType:
        module = file_plugins.import_file(path)
        self._file_modules.append(module)
        return module

    def _validate_gate_replacements(self) -> None:
        """Reject a project's version of a user's gate unless that version is also a gate."""
        registry = self._registry
        replacements = {
            name: candidate
            for name, candidate in self.loaded_candidates.items()
            if candidate.replaced_gate and name in registry.plugins
        }
        implemented_gates = {
            candidate.replaced_gate
            for name, candidate in replacements.items()
            if GATE_HOOK in registry.get_hook_names(name)
        }
        for name, candidate in replacements.items():
            if candidate.replaced_gate not in implemented_gates:
                error = PiError(f"The user's version is a gate, but {candidate.origin} is not.")
                registry.reject_plugin(name, error, is_gate=True)


def _can_override(preferred: Candidate, other: Candidate) -> bool:
    """Return whether `preferred` loads instead of `other`, which has the same name, and not in addition to it.

    Two files, or two packages, of one scope are distinct plugins. Only a flag or a user's file can override a gate.
    """
    if other.scope == preferred.scope and (other.file is None) == (preferred.file is None):
        return False
    if preferred.scope == "flag" or (preferred.file and preferred.scope == "user"):
        return True
    if other.file and os.access(other.file, os.R_OK):
        return GATE_HOOK.encode() not in other.file.read_bytes()
    return not other.is_gate
