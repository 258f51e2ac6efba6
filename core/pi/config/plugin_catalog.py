"""The first-party plugins and bundles. They ship inside the host and are read in place, never from an index.

The host names no plugin. Each one describes itself with the entry points in its `pyproject.toml`.
"""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from pi.utils.config_files import read_config_file
from pi.utils.paths import get_shipped_path

PLUGIN_GROUP = "pi"
"""The entry point group of plugins."""
SUBCOMMAND_GROUP = "pi.cli"
"""The entry point group of `pi NAME` subcommands."""
GATE_GROUP = "pi.gates"
"""The entry point group that names the plugins without which no tool may run."""
PROVIDER_GROUP = "pi.providers"
"""The entry point group that maps a provider id to the plugin to load when that provider is used."""
NPM_GROUP = "pi.npm"
"""The entry point group that names the npm packages of the TypeScript Pi that a plugin replaces."""


def normalize_name(name: str) -> str:
    """Return the canonical plugin name, which is `my_tool` for `my-tool`, `My_Tool` and `pi-my-tool`."""
    return re.sub(r"[-_.]+", "_", name.strip().lower()).removeprefix("pi_")


def parse_npm_name(source: str) -> str | None:
    """Return the lowercase `NAME` of the source `npm:NAME[@VERSION]`, or `None` for any other source."""
    match = re.fullmatch(r"npm:(@?[^@]+)(@.*)?", source.strip())
    return match[1].lower() if match else None


def find_npm_equivalent(source: str) -> str | None:
    """Return the name of the catalog plugin that replaces the source `npm:NAME[@VERSION]`, or `None`."""
    npm_name = parse_npm_name(source)
    return index_entry_points(NPM_GROUP).get(npm_name) if npm_name else None


def get_provider_plugins() -> dict[str, str]:
    """Return the name of the catalog plugin that supplies each provider, by provider id."""
    return index_entry_points(PROVIDER_GROUP)


def is_gate(name: str) -> bool:
    """Return whether the catalog plugin `name` declares that it is a gate."""
    return name in index_entry_points(GATE_GROUP)


@cache
def read_default_set() -> list[str]:
    """Return the names of the catalog plugins that are enabled unless a manifest disables them."""
    if not get_package_directories():
        return []
    names = _read_shipped_file(f"{get_shipped_path('plugins')}/default-set.txt").split()
    return [name for name in names if name in get_package_directories()]


def get_package_directories() -> dict[str, Path]:
    """Return the directory of each plugin and shared library, by name.

    The directory `NAME` holds the distribution `pi-NAME`, whose code is in `src/pi_NAME`.
    """
    return _find_directories("plugins", "pyproject.toml")


def get_bundle_directories() -> dict[str, Path]:
    """Return the directory of each bundle, by name."""
    return _find_directories("bundles", "plugins.toml")


def get_plugin_names() -> list[str]:
    """Return the names of the packages that are plugins, as opposed to shared libraries."""
    return [name for name in get_package_directories() if get_entry_points(name, PLUGIN_GROUP)]


@cache
def read_project_table(name: str) -> dict[str, Any]:
    """Return the `[project]` table of the package `name`."""
    table: dict[str, Any] = read_config_file(get_package_directories()[name] / "pyproject.toml")["project"]
    return table


def get_entry_points(name: str, group: str) -> dict[str, str]:
    """Return the target of each entry point that the package `name` has in `group`, by entry point name."""
    return dict(read_project_table(name).get("entry-points", {}).get(group, {}))


@cache
def index_entry_points(group: str) -> dict[str, str]:
    """Return the name of the package that declares each entry point of `group`, by entry point name.

    This runs at every start, where parsing all the TOML files would be too slow. It therefore scans their text for
    `NAME = TARGET` lines below `[project.entry-points."GROUP"]`. A test compares the result with a full parse.
    """
    header = f'\n[project.entry-points."{group}"]\n'
    package_names = {}
    for package_name in get_package_directories():
        table = read_pyproject_text(package_name).partition(header)[2].partition("\n[")[0]
        for line in table.splitlines():
            key, separator, _ = line.partition("=")
            if separator and not key.startswith("#"):
                package_names[key.strip(' "')] = package_name
    return package_names


@cache
def read_pyproject_text(name: str) -> str:
    """Return the unparsed `pyproject.toml` of the package `name`."""
    return _read_shipped_file(f"{get_package_directories()[name]}/pyproject.toml")


def _read_shipped_file(path: str) -> str:
    """Read a UTF-8 file of the catalog without the encoding detection that the user's files need, which is slower."""
    with open(path, "rb", buffering=0) as file:
        return file.readall().decode().replace("\r\n", "\n")


@cache
def _find_directories(shipped_name: str, marker_file: str) -> dict[str, Path]:
    root = get_shipped_path(shipped_name)
    names = sorted(os.listdir(root)) if os.path.isdir(root) else []
    return {name: root / name for name in names if os.path.isfile(f"{root}/{name}/{marker_file}")}
