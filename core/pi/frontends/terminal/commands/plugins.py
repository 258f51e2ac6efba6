"""`/plugins` and `/reload`."""

from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.select_list import Option
from pi.plugins.inventory import list_catalog_plugins, list_installed_plugins
from pi.utils.errors import PiError
from pi.utils.paths import build_python_command

_SUBCOMMANDS_BY_STATE = {"available": ["install"], "disabled": ["enable", "remove"]}
_DEFAULT_SUBCOMMANDS = ["disable", "update", "remove"]


async def reload_host(controller: TerminalController, _: str = "") -> None:
    await controller.session_controller.reload_host()
    controller.ui.notify("Reloaded plugins, skills and settings.")


async def manage_plugins(controller: TerminalController, _: str) -> None:
    """Let the user select a plugin and a `pi` subcommand, run that in a subprocess, and reload the host."""
    rows = list_installed_plugins(controller.context.workspace)
    rows += [row for row in list_catalog_plugins(rows) if row.state == "available"]
    options = [Option(row, row.name, f"{row.state} · {row.summary or row.source}") for row in rows]
    result = await controller.view.dialogs.pick_option("Plugins", options)
    if not result:
        return
    plugin = result.value
    if plugin.source.endswith(".py"):
        raise PiError(f"{plugin.name} is loaded from the file {plugin.source}. Move or delete the file to disable it.")
    subcommand = await controller.ui.select(plugin.name, _SUBCOMMANDS_BY_STATE.get(plugin.state, _DEFAULT_SUBCOMMANDS))
    if not subcommand:
        return
    controller.ui.notify(f"pi {subcommand} {plugin.name}")
    scope_flags = ["-l"] if plugin.scope == "project" else []
    process = await controller.context.run(build_python_command("pi", subcommand, plugin.name, *scope_flags))
    output = (process.stderr + process.stdout).decode(errors="replace").strip()
    if process.returncode:
        raise PiError(output)
    controller.ui.show(output)
    await reload_host(controller)
