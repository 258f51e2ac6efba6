"""The rows of `pi list`, computed without importing any plugin."""

from collections.abc import Iterator
from typing import NamedTuple

from pi.config import plugin_catalog
from pi.config.manifest import MANIFEST_FILE
from pi.config.resources import find_resources
from pi.config.workspace import Workspace, find_bundle_directories, get_manifests, get_unapproved_manifest
from pi.plugins import file_plugins
from pi.plugins.loader import PluginSet
from pi.plugins.selection import PluginRequirement
from pi.plugins.store import BuiltSet, read_catalog_package
from pi.utils.config_files import read_optional_text


class PluginRow(NamedTuple):
    """One plugin or bundle. The field names are the keys of `pi list --json`."""

    name: str
    version: str
    scope: str
    source: str
    state: str
    summary: str = ""


def list_installed_plugins(workspace: Workspace) -> list[PluginRow]:
    """Return a row for each plugin and bundle that `workspace` configures."""
    plugin_set = PluginSet(workspace).close()
    requirements = plugin_set.selection.plugins.values()
    rows = [_create_plugin_row(requirement, plugin_set.built_set) for requirement in requirements]
    for _, path, scope in find_resources(workspace, "extensions", file_plugins.find_plugin_files, (), ()):
        if not file_plugins.is_typescript_extension(path):
            rows.append(PluginRow(file_plugins.get_plugin_name(path), "", scope, str(path), "enabled"))
    if manifest := get_unapproved_manifest(workspace):
        for name, entry in (manifest.plugins | manifest.bundles).items():
            rows.append(PluginRow(name, "", "project", entry.source or "catalog", "not approved"))
    return [*rows, *_create_bundle_rows(workspace)]


def _create_plugin_row(requirement: PluginRequirement, built_set: BuiltSet) -> PluginRow:
    name = requirement.name
    package = built_set.packages.get(name) if requirement.source else read_catalog_package(name)
    version = ""
    summary = ""
    is_broken = name in built_set.failures
    if package:
        version = package.version
        summary = package.summary
        is_broken |= any(
            built_set.capabilities[plugin].error for plugin in package.targets if plugin in built_set.capabilities
        )
    elif requirement.lock_record:
        version = requirement.lock_record.version

    if not requirement.enabled:
        state = "disabled"
    elif is_broken:
        state = "broken"
    else:
        state = "enabled"
    source = f"{requirement.source} (editable)" if requirement.editable else requirement.source
    return PluginRow(name, version, requirement.scope, source or "catalog", state, summary)


def _create_bundle_rows(workspace: Workspace) -> Iterator[PluginRow]:
    manifests = get_manifests(workspace)
    bundle_directories = find_bundle_directories(manifests, workspace.agent_dir)
    for manifest in manifests:
        for name, entry in manifest.bundles.items():
            if name in bundle_directories:
                state = "enabled"
            elif entry.enabled:
                state = "missing"
            else:
                state = "disabled"
            yield PluginRow(name, "bundle", manifest.scope, entry.source or "catalog", state)


def list_catalog_plugins(installed_rows: list[PluginRow]) -> list[PluginRow]:
    """Return a row for each plugin and bundle in the catalog, with its scope and state from `installed_rows`.

    The summary of a bundle is the comment on the first line of its manifest.
    """
    rows = []
    for name in plugin_catalog.get_plugin_names():
        package = read_catalog_package(name)
        rows.append(PluginRow(name, package.version, "", "catalog", "available", package.summary))
    for name, directory in plugin_catalog.get_bundle_directories().items():
        summary = read_optional_text(directory / MANIFEST_FILE).partition("\n")[0].lstrip("# ")
        rows.append(PluginRow(name, "bundle", "", "catalog", "available", f"Bundle: {summary}"))
    installed_rows_by_name = {row.name: row for row in installed_rows}
    for index, row in enumerate(rows):
        if installed_row := installed_rows_by_name.get(row.name):
            rows[index] = row._replace(scope=installed_row.scope, state=installed_row.state)
    return rows
