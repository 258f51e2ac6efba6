"""Lookup of the built-in and plugin subcommands. Only the module of the invoked one is imported."""

import contextlib
import os
import re
from typing import NamedTuple

import click

from pi.config import plugin_catalog
from pi.config.workspace import Workspace, is_offline
from pi.frontends.stdio import print_diagnostic
from pi.plugins.loader import PluginSet, import_target
from pi.plugins.store import Package, make_importable, read_catalog_package
from pi.types.plugins import PluginError
from pi.utils.errors import PiError

BUILTIN_SUBCOMMANDS = {
    "install": ("install:install_plugins", "Install plugins or bundles."),
    "remove": ("manage:remove_plugins", "Remove plugins or bundles. Alias: uninstall."),
    "enable": ("manage:enable_plugins", "Enable plugins or bundles."),
    "disable": ("manage:disable_plugins", "Disable plugins or bundles without removing them."),
    "update": ("update:update_plugins", "Update the lock file to the newest allowed versions."),
    "sync": ("update:sync_plugins", "Install the exact versions in the lock files."),
    "list": ("list:list_plugins", "List the plugins and bundles."),
    "doctor": ("doctor:diagnose_plugins", "Load the plugins, and report load times, prompt sizes and errors."),
    "plugin": ("plugin:plugin_group", "Create a plugin project."),
    "config": ("config:config_group", "Show and change settings."),
    "trust": ("trust:set_trust", "Trust this project, and approve its plugin sources."),
    "auth": ("auth:auth_group", "Log in to a provider, log out, or check credentials."),
}
"""The `module:attribute` in `pi.cli.commands` and the summary of each subcommand, by name."""
_ALIASES = {"uninstall": "remove"}


class Invocation(NamedTuple):
    """A subcommand and the arguments to pass to it."""

    name: str
    command: click.Command
    arguments: list[str]


class _InvalidSettingsError(click.ClickException):
    """The settings could not be read before a plugin's subcommand started."""

    exit_code = 2  # the subcommand may define its own meaning for exit code 1


def find_subcommand(arguments: list[str]) -> Invocation | None:
    """Return the subcommand that `arguments` invoke, or `None` if they are arguments for the agent."""
    remaining_arguments, trust, environment = _extract_global_flags(arguments)
    if not remaining_arguments:
        return None
    # The name must be the first argument, so that `pi -p list` and `pi "list the tests"` are prompts.
    name = _ALIASES.get(remaining_arguments[0], remaining_arguments[0])
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        return None
    os.environ.update(environment)
    # The arguments from `--` on belong to another program.
    end_index = remaining_arguments.index("--") if "--" in remaining_arguments else len(remaining_arguments)
    command_arguments = remaining_arguments[1:end_index]
    if name in BUILTIN_SUBCOMMANDS:
        target, _ = BUILTIN_SUBCOMMANDS[name]
        command = import_target(f"pi.cli.commands.{target}")
    else:
        command = _load_plugin_subcommand(name, command_arguments, trust)
        if command is None:
            return None
    assert isinstance(command, click.Command)
    if trust is not None:
        command_arguments.append("-a" if trust else "-na")
    return Invocation(name, command, command_arguments + remaining_arguments[end_index:])


def _extract_global_flags(arguments: list[str]) -> tuple[list[str], bool | None, dict[str, str]]:
    """Remove the flags that every subcommand accepts from `arguments`.

    Returns:
        The other arguments, the value of a `-a` or `-na` that precedes them, and the environment variables that
        `--agent-dir` and `--offline` set.
    """
    remaining_arguments: list[str] = []
    trust = None
    environment = {}
    iterator = iter(arguments)
    for argument in iterator:
        flag_name, _, inline_value = argument.partition("=")
        if argument == "--":
            remaining_arguments += [argument, *iterator]
        elif flag_name == "--agent-dir":
            agent_dir = inline_value or next(iterator, ".")
            environment["PI_CODING_AGENT_DIR"] = os.path.abspath(os.path.expanduser(agent_dir))
        elif argument == "--offline":
            environment["PI_OFFLINE"] = "1"
        elif argument in ("-a", "--approve", "-na", "--no-approve") and not remaining_arguments:
            trust = argument in ("-a", "--approve")
        else:
            remaining_arguments.append(argument)
    return remaining_arguments, trust, environment


def _get_packages(plugin_set: PluginSet) -> dict[str, Package]:
    """Return the built packages of `plugin_set` or, if there are none, its enabled catalog packages."""
    if plugin_set.built_set.packages:
        return plugin_set.built_set.packages
    return {
        requirement.name: read_catalog_package(requirement.name)
        for requirement in plugin_set.selection.enabled_plugins
        if requirement.source is None
    }


def _find_catalog_package(subcommand_name: str) -> str | None:
    """Return the name of the catalog package that supplies `subcommand_name`, or `None`."""
    for package_name in plugin_catalog.get_package_directories():
        if subcommand_name in plugin_catalog.get_entry_points(package_name, "pi.cli"):
            return package_name
    return None


def _load_plugin_subcommand(name: str, arguments: list[str], trust: bool | None) -> click.Command | None:
    """Import the subcommand `name` from the enabled plugins. Return `None` if no enabled or catalog plugin has it."""
    if "-a" in arguments or "--approve" in arguments:
        trust = True
    try:
        workspace = Workspace(trust=trust)
    except PiError as error:
        if _find_catalog_package(name):
            raise _InvalidSettingsError(str(error)) from None
        raise
    plugin_set = PluginSet.open_or_build(workspace, print_diagnostic, offline=is_offline())
    for plugin_name, package in _get_packages(plugin_set).items():
        if target := package.subcommands.get(name):
            make_importable(plugin_set.library)  # `plugin_set` stays open: its directory is in use until exit
            try:
                command = import_target(target)
                if not isinstance(command, click.Command):
                    raise PiError(f"{target} is not a click command.")
            except Exception as error:
                raise PluginError(plugin_name, "load", error) from None
            return command
    plugin_set.close()
    if package_name := _find_catalog_package(name):
        raise PiError(f"`pi {name}` requires the {package_name} plugin. Run `pi install {package_name}`.")
    return None


def get_help_rows() -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the name and help text of each subcommand and of each plugin flag, as recorded at install time."""
    commands = {name: summary for name, (_, summary) in BUILTIN_SUBCOMMANDS.items()}
    flags: dict[str, str] = {}
    with contextlib.suppress(PiError, OSError):  # `--help` must work with an invalid configuration
        plugin_set = PluginSet(Workspace()).close()
        for package in _get_packages(plugin_set).values():
            for name in package.subcommands:
                commands.setdefault(name, package.summary)
        for capabilities in plugin_set.built_set.capabilities.values():
            flags |= {f"--{name}": help_text for name, help_text in capabilities.flags.items()}
    return list(commands.items()), list(flags.items())
