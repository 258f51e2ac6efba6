"""The installer's subprocess, which loads a plugin set with an empty home directory and prints its capabilities.

Each plugin's name is printed before it is imported, so that the parent can tell which one terminated the process.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import BinaryIO

from pi.frontends.stdio import reserve_stdout
from pi.host.host import Host
from pi.host.options import HostOptions
from pi.plugins.loader import import_target
from pi.plugins.store import PluginCapabilities, make_importable
from pi.types.plugins import PluginError
from pi.utils.errors import PiError
from pi.utils.jsonio import encode_json


async def _collect_capabilities(host: Host) -> dict[str, PluginCapabilities]:
    """Return the hooks, tools, commands and flags that each plugin of `host` adds to a new session, by name."""
    session = await host.open(host.create_log(save=False))
    tools = session.registered_tools
    commands = await session.get_commands()
    capabilities = {}
    for plugin_name, plugin_info in host.plugins.items():
        if plugin_info.error:
            capabilities[plugin_name] = PluginCapabilities(error=plugin_info.error.cause)
            continue
        capabilities[plugin_name] = PluginCapabilities(
            plugin_info.hooks,
            [name for name, tool in tools.items() if tool.plugin == plugin_name],
            [name for name, command in commands.items() if command.plugin == plugin_name and not command.item.hidden],
            {flag.name: flag.help for owner, flag in host.declared_flags if owner == plugin_name},
        )
    return capabilities


async def _probe_plugins(import_targets: dict[str, str], output: BinaryIO) -> None:
    """Load the plugin at each of `import_targets`, by name, and write their capabilities to `output` as JSON."""
    plugins = {}
    capabilities = {}
    for name, target in import_targets.items():
        output.write(f"{name}\n".encode())
        try:
            plugins[name] = import_target(target)
        except (Exception, SystemExit) as error:
            capabilities[name] = PluginCapabilities(error=PluginError(name, "load", error).cause)
    output.write(b"\n")
    try:
        async with await Host.start(options=HostOptions(plugins=plugins, installed=False, offline=True)) as host:
            capabilities |= await _collect_capabilities(host)
    except PiError:  # for example, a plugin requires a setting that the empty home directory lacks
        for name, plugin in plugins.items():
            capabilities[name] = PluginCapabilities(
                [attribute for attribute in dir(plugin) if attribute.startswith("pi_")]
            )
    output.write(encode_json({name: capabilities[name] for name in import_targets}))


if __name__ == "__main__":
    make_importable(Path(sys.argv[1]))
    asyncio.run(_probe_plugins(json.loads(sys.argv[2]), reserve_stdout()))
    os._exit(0)  # a thread that a plugin started could block a normal exit
