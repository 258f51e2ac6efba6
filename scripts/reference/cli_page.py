"""The command-line reference, made from the `--help` output of `pi` and of the catalog plugins' commands."""

import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import click

_WIDTH = 80


def render_cli_page() -> list[str]:
    """Return the Markdown blocks of the page."""
    with tempfile.TemporaryDirectory() as home:
        help_texts = dict(_collect_host_help([], home))
    for entry_point in sorted(importlib.metadata.entry_points(group="pi.cli"), key=lambda entry: entry.name):
        help_texts |= _collect_plugin_help(entry_point.load(), f"pi {entry_point.name}")
    blocks = ["# Command line", "The commands after `pi auth` belong to plugins, and exist when those are installed."]
    for command_line, help_text in help_texts.items():
        blocks += [f"## {command_line}", f"```text\n{help_text.rstrip()}\n```"]
    return blocks


def _collect_host_help(arguments: list[str], home: str) -> Iterator[tuple[str, str]]:
    """Yield the name and help of `pi ARGUMENTS`, and of each host command that it lists."""
    help_text = subprocess.run(
        [sys.executable, "-m", "pi", *arguments, "--help"],
        cwd=home,
        env={"HOME": home, "PATH": os.environ["PATH"], "COLUMNS": str(_WIDTH)},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    yield " ".join(["pi", *arguments]), help_text
    plugin_commands = importlib.metadata.entry_points(group="pi.cli").names
    command_list = help_text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  ([a-z][\w-]*)", command_list, re.MULTILINE):
        if arguments or name not in plugin_commands:
            yield from _collect_host_help([*arguments, name], home)


def _collect_plugin_help(command: click.Command, command_line: str) -> dict[str, str]:
    context = click.Context(command, info_name=command_line, terminal_width=_WIDTH - 2)
    help_texts = {command_line: command.get_help(context)}
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            if not subcommand.hidden:
                help_texts |= _collect_plugin_help(subcommand, f"{command_line} {name}")
    return help_texts
