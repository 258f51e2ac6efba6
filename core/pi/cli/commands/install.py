"""`pi install`."""

import click

from pi.cli.commands.common import begin_transaction, describe_package, local_option, print_status, print_warnings
from pi.config.workspace import Workspace
from pi.subcommand import with_workspace
from pi.utils.errors import PiError, describe_error


@click.command("install")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-e", "--editable", is_flag=True, help="Import a directory source in place, so that edits need no reinstall."
)
@local_option
@with_workspace
def install_plugins(workspace: Workspace, sources: tuple[str, ...], editable: bool, local: bool) -> None:
    """Install plugins or bundles. If any step fails, the plugin set is unchanged.

    SOURCE is a catalog name (see `pi list --available`), a requirement such as pi-tidy>=1, a wheel, a ./directory,
    git:URL[@ref] or git+URL[@ref].
    """
    with begin_transaction(workspace, local) as transaction:
        try:
            added_entries = [transaction.add_source(source, editable=editable) for source in sources]
            plugin_names = [name for table, name in added_entries if table == "plugins"]
            bundle_names = [name for table, name in added_entries if table == "bundles"]
            for name in bundle_names:
                plugin_names += transaction.get_bundle_plugins(name)
            built_set = transaction.commit(required_plugins=plugin_names)
        except (PiError, OSError) as error:
            raise PiError(f"Nothing was installed. {describe_error(error)}") from None
        for name in bundle_names:
            print_status(f"Installed the bundle {name}")
        for name in dict.fromkeys(plugin_names):
            if name in built_set.packages:
                print_status(f"Installed {describe_package(built_set, name)}")
        print_warnings(transaction, built_set)
