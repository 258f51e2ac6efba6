"""`pi list`."""

import json

import click

from pi.config.workspace import Workspace
from pi.plugins.inventory import PluginRow, list_catalog_plugins, list_installed_plugins
from pi.plugins.startup_warnings import find_startup_warnings
from pi.subcommand import echo, with_workspace
from pi.utils.text import format_table


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array with one object per row.")
@click.option("--available", "list_catalog", is_flag=True, help="List every catalog entry with its state and summary.")
@click.option("-l", "--local", is_flag=True, help="List only the entries whose scope is the project.")
@with_workspace
def list_plugins(workspace: Workspace, as_json: bool, list_catalog: bool, local: bool) -> None:
    """List the plugins and bundles that apply in the current directory. No plugin is imported."""
    rows = [row for row in list_installed_plugins(workspace) if row.scope == "project" or not local]
    columns: tuple[str, ...] = PluginRow._fields[:-1]
    if list_catalog:
        rows = list_catalog_plugins(rows)
        columns = ("name", "state", "summary")
    if as_json:
        click.echo(json.dumps([row._asdict() for row in rows], indent=2))
    else:
        echo(format_table([columns, *([getattr(row, column) for column in columns] for row in rows)]))
    for warning in find_startup_warnings(workspace, None, []):
        echo(f"pi: {warning}", err=True)
