"""Helpers for the commands that change a plugin set."""

import contextlib
from functools import partial

import click

from pi.config import plugin_catalog
from pi.config.manifest import Manifest
from pi.config.trust import find_gated_paths
from pi.config.workspace import Workspace, is_offline
from pi.hooks.registry import GATE_HOOK
from pi.plugins.install.transaction import InstallTransaction, collect_failures
from pi.plugins.store import BuiltSet
from pi.subcommand import echo
from pi.utils.errors import PiError, format_suggestion
from pi.utils.redaction import strip_url_credentials

local_option = click.option(
    "-l", "--local", is_flag=True, help="Change the project's plugin set, in .pi/, instead of the user's."
)


def print_status(text: str, *, err: bool = False) -> None:
    """Print a line and ignore a write error, so that the exit code depends only on the state of the plugin set."""
    with contextlib.suppress(OSError):
        echo(text, err=err)


def begin_transaction(workspace: Workspace, local: bool | None) -> InstallTransaction:
    """Return a transaction on the project's set if `local` is true, the user's if false, or a build of both if `None`.

    Raises:
        PiError: If the transaction would build the plugins of an untrusted project, or sources that need approval.
    """
    project_directory = workspace.cwd / ".pi"
    if local and project_directory == workspace.agent_dir:
        raise PiError("The .pi directory here is the user's agent directory. Omit -l.")
    builds_project_set = local is None and bool(Manifest.read("project", project_directory))
    if not workspace.trusted and (
        builds_project_set or (local and find_gated_paths(workspace.agent_dir, workspace.cwd))
    ):
        raise PiError("This project is not trusted, so its plugins are not built. Run `pi trust`, or pass -a.")
    if workspace.is_awaiting_approval and local is not False:
        raise PiError("This project's plugin sources are new or changed. Run `pi trust` to approve them, or pass -a.")
    return InstallTransaction(workspace, partial(print_status, err=True), offline=is_offline(), project=local)


def find_manifest_entry(transaction: InstallTransaction, reference: str) -> tuple[str, str]:
    """Return the manifest table, `plugins` or `bundles`, and the key of the entry for `reference`.

    Args:
        transaction: The transaction whose manifests are searched.
        reference: The name, distribution name, entry point name or source of a plugin or bundle.

    Raises:
        PiError: If no entry matches.
    """
    name = plugin_catalog.find_npm_equivalent(reference) or plugin_catalog.normalize_name(reference)
    plugins = transaction.selection.plugins
    bundles = {key: entry for manifest in transaction.manifests for key, entry in manifest.bundles.items()}
    if name in plugins or name in transaction.selection.plugin_toggles:
        return "plugins", name
    if name in bundles:
        return "bundles", name
    cwd = transaction.workspace.cwd
    source = strip_url_credentials(reference)
    for key, requirement in plugins.items():
        package = transaction.previous_set.packages.get(key) if transaction.previous_set else None
        if package and name in map(plugin_catalog.normalize_name, package.plugins):
            return "plugins", key if len(package.plugins) == 1 else name
        lock_record = requirement.lock_record
        if lock_record and name in (plugin_catalog.normalize_name(lock_record.distribution), *lock_record.entry_points):
            return "plugins", key
        is_same_path = requirement.path and requirement.path.resolve() == (cwd / reference).resolve()
        if is_same_path or requirement.source == source:
            return "plugins", key
    for key, entry in bundles.items():
        if entry.source == source:
            return "bundles", key
    if transaction.manifest.scope == "user" and name in Manifest.read("project", cwd / ".pi").plugins:
        raise PiError(f"{name} is in this project's set. Pass -l.")
    if name in plugin_catalog.get_plugin_names():
        raise PiError(f"{source} is not installed. Run `pi install {name}`.")
    raise PiError(f"{source} is not installed.{format_suggestion(name, [*plugins, *bundles])}")


def describe_package(built_set: BuiltSet, name: str) -> str:
    """Return the version of the package `name`, and the tools, commands, flags and gate that it adds."""
    package = built_set.packages[name]
    items_by_label: dict[str, list[str]] = {"tools": [], "commands": [], "flags": [], "gate": []}
    for plugin_name in package.plugins:
        capabilities = built_set.capabilities[plugin_name]
        items_by_label["tools"] += capabilities.tools
        items_by_label["commands"] += [f"/{command}" for command in capabilities.commands]
        items_by_label["flags"] += [f"--{flag}" for flag in capabilities.flags]
        if GATE_HOOK in capabilities.hooks:
            items_by_label["gate"] = ["evaluates every tool call"]
    items_by_label["commands"] += [f"pi {subcommand}" for subcommand in package.subcommands]
    lines = [f"  {label}: {', '.join(items)}" for label, items in items_by_label.items() if items]
    return "\n".join([f"{name} {package.version}", *lines])


def print_warnings(transaction: InstallTransaction, built_set: BuiltSet) -> None:
    """Print the selection's notes, the load errors in `built_set`, and a hint if the changed project is untrusted."""
    for note in transaction.selection.warnings:
        print_status(f"pi: {note}", err=True)
    for name, cause in collect_failures(built_set).items():
        print_status(f"pi: {name} does not work. {cause}", err=True)
    if transaction.manifest.scope == "project" and not Workspace().trusted:
        print_status("This project's set loads once you trust the project: run `pi trust`.", err=True)
