"""`pi update`, which changes a lock file, and `pi sync`, which installs the locked versions."""

import click

from pi.cli.commands.common import (
    begin_transaction,
    describe_package,
    find_manifest_entry,
    local_option,
    print_status,
    print_warnings,
)
from pi.config.manifest import Manifest, ManifestEntry
from pi.config.workspace import Workspace
from pi.plugins.install.transaction import InstallTransaction
from pi.plugins.selection import PluginSelection
from pi.plugins.startup_warnings import PiPackage, find_unreplaced_sources, format_typescript_warning, iter_pi_packages
from pi.subcommand import with_workspace
from pi.utils.errors import PiError, describe_error


def _get_locked_versions(manifest: Manifest) -> dict[str, str]:
    """Return the version and abbreviated Git revision of each locked plugin and bundle, by name."""
    return {
        name: f"{record.version} ({record.revision[:8]})".lstrip() if record.revision else record.version
        for name, record in (manifest.lock.plugins | manifest.lock.bundles).items()
    }


@click.command("update")
@click.argument("references", nargs=-1, metavar="[NAME]...")
@local_option
@with_workspace
def update_plugins(workspace: Workspace, references: tuple[str, ...], local: bool) -> None:
    """Update plugins or bundles to the newest versions that their sources allow, and rewrite the lock file.

    Without NAME, update every entry of the set. Catalog plugins are distributed with pi and updated with it.
    """
    with begin_transaction(workspace, local) as transaction:
        old_versions = _get_locked_versions(transaction.manifest)
        old_requirements = transaction.manifest.lock.requirements
        names = [find_manifest_entry(transaction, reference)[1] for reference in references]
        transaction.mark_for_update(names or None)
        try:
            built_set = transaction.commit(required_plugins=names)
        except (PiError, OSError) as error:
            raise PiError(f"Nothing was updated. {describe_error(error)}") from None
        status_lines = [
            f"Updated {name}: {old_versions.get(name) or 'new'} -> {version}"
            for name, version in _get_locked_versions(transaction.manifest).items()
            if version != old_versions.get(name)
        ]
        if status_lines:
            print_status("\n".join(status_lines))
        elif old_requirements != transaction.manifest.lock.requirements:
            print_status("Updated libraries.")
        else:
            print_status("Everything is up to date.")
        print_warnings(transaction, built_set)


def _add_equivalents(transaction: InstallTransaction, packages: list[PiPackage]) -> list[str]:
    """Add the catalog equivalent of each package to the manifest of its scope. Return the added names."""
    added_names = []
    for index, manifest in enumerate(transaction.manifests):
        is_project = manifest.scope == "project"
        names = {
            package.equivalent
            for package in packages
            if package.equivalent and (package.scope == "project") == is_project
        }
        selection = PluginSelection(transaction.manifests[: index + 1], transaction.workspace.agent_dir)
        for name in sorted(names - selection.plugins.keys()):
            transaction.set_entry("plugins", name, ManifestEntry(), manifest_index=index)
            added_names.append(name)
    return added_names


@click.command("sync")
@click.option("-l", "--local", is_flag=True, hidden=True, expose_value=False)
@with_workspace
def sync_plugins(workspace: Workspace) -> None:
    """Install the user's and the project's plugin sets at the exact versions in their lock files.

    This also installs the catalog equivalent of each entry in the TypeScript Pi's `packages` setting.
    """
    packages = list(iter_pi_packages(workspace.settings))
    edits_project = any(package.equivalent and package.scope == "project" for package in packages)
    with begin_transaction(workspace, edits_project or None) as transaction:
        if unreplaced_sources := find_unreplaced_sources(packages, transaction.previous_set):
            print_status(format_typescript_warning(unreplaced_sources), err=True)
        added_names = _add_equivalents(transaction, packages)
        built_set = transaction.commit(required_plugins=transaction.selection.plugins)
        for name in added_names:
            if name in built_set.packages:  # The project may disable one that was added to the user's set.
                print_status(f"Installed {describe_package(built_set, name)}")
        package_list = ", ".join(f"{name} {package.version}" for name, package in built_set.packages.items())
        print_status(f"Ready: {package_list or 'no plugins'}")
        print_warnings(transaction, built_set)
