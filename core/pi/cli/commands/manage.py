"""`pi remove`, `pi enable` and `pi disable`. Removing or disabling a plugin succeeds even if the set fails to load."""

from collections.abc import Collection

import click
from msgspec.structs import replace

from pi.cli.commands.common import begin_transaction, find_manifest_entry, local_option, print_status, print_warnings
from pi.config import plugin_catalog
from pi.config.manifest import ManifestEntry
from pi.config.workspace import Workspace, find_protected_bundles
from pi.plugins.install.transaction import InstallTransaction
from pi.plugins.startup_warnings import iter_pi_packages
from pi.subcommand import with_workspace
from pi.utils.errors import PiError

_names_argument = click.argument("references", nargs=-1, required=True, metavar="NAME...")


def _set_enabled(transaction: InstallTransaction, table: str, name: str, *, enabled: bool) -> None:
    """Set `enabled` for the entry `name` in the manifest's `table`. A project cannot disable a gate of the user."""
    entry = getattr(transaction.manifest, table).get(name, ManifestEntry())
    transaction.set_entry(table, name, replace(entry, enabled=enabled))
    if table == "plugins" and not enabled:
        requirement = transaction.selection.plugins.get(name)
        if requirement and requirement.enabled:
            raise PiError(f"{name} is a gate in the user's set, which a project cannot disable. Omit -l.")
    if table == "bundles" and name in find_protected_bundles(transaction.manifests, transaction.workspace.agent_dir):
        raise PiError(f"{name} has a gate in the user's set, which a project cannot disable. Omit -l.")


def _find_entry(transaction: InstallTransaction, reference: str, catalog_names: Collection[str]) -> tuple[str, str]:
    """Like `find_manifest_entry`, but a plugin in `catalog_names` needs no entry in a manifest."""
    name = plugin_catalog.normalize_name(reference)
    if name in catalog_names:
        return "plugins", name
    return find_manifest_entry(transaction, reference)


@click.command("remove")
@_names_argument
@local_option
@with_workspace
def remove_plugins(workspace: Workspace, references: tuple[str, ...], local: bool) -> None:
    """Remove plugins or bundles. A plugin that the default set or a bundle includes is disabled instead.

    NAME is the name, distribution name, entry point name or source of a plugin or bundle.
    """
    names_restored_by_sync = {package.equivalent for package in iter_pi_packages(workspace.settings)}
    with begin_transaction(workspace, local) as transaction:
        status_lines = []
        for table, name in [find_manifest_entry(transaction, reference) for reference in references]:
            entry = getattr(transaction.manifest, table).get(name)
            transaction.set_entry(table, name, None)
            is_inherited = table == "plugins" and name in transaction.selection.plugins
            if entry and (entry.source or not is_inherited) and name not in names_restored_by_sync:
                status_lines.append(f"Removed {name}")
            elif entry and local and entry.enabled:
                status_lines.append(f"Removed {name} from the project; the user's set still includes it")
            else:
                _set_enabled(transaction, table, name, enabled=False)
                status_lines.append(f"Disabled {name}, because another configuration source includes it")
        built_set = transaction.commit()
        print_status("\n".join(status_lines))
        print_warnings(transaction, built_set)


@click.command("enable")
@_names_argument
@local_option
@with_workspace
def enable_plugins(workspace: Workspace, references: tuple[str, ...], local: bool) -> None:
    """Enable plugins or bundles. If a named plugin fails to load, the plugin set is unchanged.

    NAME is a catalog plugin, or the name, distribution name, entry point name or source of a plugin or bundle.
    """
    with begin_transaction(workspace, local) as transaction:
        entries = [_find_entry(transaction, reference, plugin_catalog.get_plugin_names()) for reference in references]
        for table, name in entries:
            _set_enabled(transaction, table, name, enabled=True)
        names = [name for _, name in entries]
        built_set = transaction.commit(required_plugins=names)
        print_status(f"Enabled {', '.join(names)}")
        print_warnings(transaction, built_set)


@click.command("disable")
@_names_argument
@local_option
@with_workspace
def disable_plugins(workspace: Workspace, references: tuple[str, ...], local: bool) -> None:
    """Disable plugins or bundles. They keep their locked versions, and are not imported.

    NAME is the name, distribution name, entry point name or source of a plugin or bundle.
    """
    with begin_transaction(workspace, local) as transaction:
        provider_plugins = plugin_catalog.get_provider_plugins().values()
        entries = [_find_entry(transaction, reference, provider_plugins) for reference in references]
        for table, name in entries:
            _set_enabled(transaction, table, name, enabled=False)
        built_set = transaction.commit()
        print_status(f"Disabled {', '.join(name for _, name in entries)}")
        print_warnings(transaction, built_set)
