"""Warnings about configured plugins, packages and files that did not load."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pi.config import plugin_catalog
from pi.config.resources import Resource
from pi.config.settings import Scope, Settings
from pi.config.unsupported import find_unsupported_settings, is_package_disabled
from pi.config.workspace import Workspace, get_unapproved_manifest
from pi.plugins import file_plugins
from pi.plugins.loader import PluginSet
from pi.plugins.store import BuiltSet
from pi.utils.config_files import read_optional_text
from pi.utils.files import atomic_write
from pi.utils.text import escape_controls
lazy from pi.utils.redaction import strip_url_credentials


class PiPackage(NamedTuple):
    """An item of the TypeScript Pi's `packages` setting."""

    source: str
    scope: Scope
    equivalent: str | None
    """The name of the catalog plugin that replaces it."""


def iter_pi_packages(settings: Settings) -> Iterator[PiPackage]:
    """Yield the enabled items of the `packages` setting in every layer of `settings`."""
    for layer in settings.layers:
        for item in layer.values.get("packages", ()):
            if not is_package_disabled(item):
                source = strip_url_credentials(str(item.get("source", "") if isinstance(item, dict) else item))
                yield PiPackage(source, layer.scope, plugin_catalog.find_npm_equivalent(source))


def find_unreplaced_sources(packages: Iterable[PiPackage], built_set: BuiltSet | None) -> list[str]:
    """Return the sources of the `packages` that neither the catalog nor a plugin in `built_set` replaces."""
    installed_packages = built_set.packages.values() if built_set else ()
    replaced_names = {name for package in installed_packages for name in package.npm_names}
    return [
        package.source
        for package in packages
        if not package.equivalent and plugin_catalog.parse_npm_name(package.source) not in replaced_names
    ]


def find_startup_warnings(workspace: Workspace, plugin_set: PluginSet | None, files: list[Resource]) -> Iterator[str]:
    """Yield the start-up warnings.

    Args:
        workspace: Supplies the trust and the settings.
        plugin_set: The set that loads. If `None`, there are no warnings about plugins.
        files: The discovered file plugins.
    """
    if workspace.skipped_paths:
        names = ", ".join(os.path.relpath(path, workspace.cwd) for path in workspace.skipped_paths)
        yield f"This project is not trusted, so {names} did not load. Run `pi trust`, or pass -a for one run."
    enabled_plugins = [requirement.name for requirement in plugin_set.selection.enabled_plugins] if plugin_set else []
    yield from find_unsupported_settings(workspace, enabled_plugins)
    if plugin_set is None:
        return
    if manifest := get_unapproved_manifest(workspace):
        yield (
            f"The plugin sources in {manifest.path} are new or changed, so they did not load. "
            "Run `pi trust` to approve them, or pass -a for one run."
        )
    packages = list(iter_pi_packages(workspace.settings))
    equivalents = {package.equivalent for package in packages if package.equivalent}
    if missing_plugins := sorted(equivalents - plugin_set.selection.plugins.keys()):
        names = ", ".join(missing_plugins)
        yield f"Your settings name packages that pi has as plugins: {names}. `pi sync` installs them."
    typescript_sources = find_unreplaced_sources(packages, plugin_set.built_set)
    for file in files:
        if file_plugins.is_typescript_extension(file.path) and file.scope != "flag":
            typescript_sources.append(str(file.path))
    if new_sources := _record_new_sources(workspace.agent_dir, typescript_sources):
        yield format_typescript_warning(new_sources)


def find_flag_path_warnings(flag_paths: Iterable[Path]) -> Iterator[str]:
    """Yield a warning for each `-e` path that cannot load. It repeats at every start, as the path may be a gate."""
    for path in flag_paths:
        files = list(file_plugins.find_plugin_files(path)) if path.is_dir() else [path]
        if not files:
            yield f"{path} contains no plugin file. For a plugin project, run `pi install --editable {path}`."
        if typescript_files := [str(file) for file in files if file_plugins.is_typescript_extension(file)]:
            yield format_typescript_warning(typescript_files)


def format_typescript_warning(sources: list[str]) -> str:
    """Return the warning that `sources` are extensions or packages of the TypeScript Pi."""
    return f"These are for the TypeScript Pi, and do not load here: {', '.join(sources)}."


def _record_new_sources(agent_dir: Path, sources: list[str]) -> list[str]:
    """Return the `sources` that were not reported before, and record them as reported.

    Both programs use the agent directory, so these sources are permanent and are reported only once.
    """
    if not sources:
        return []
    path = agent_dir / "plugins" / "noticed.txt"
    reported_text = read_optional_text(path)
    new_sources = [source for source in map(escape_controls, sources) if source not in reported_text.splitlines()]
    if new_sources:
        with contextlib.suppress(OSError):
            atomic_write(path, reported_text + "".join(f"{source}\n" for source in new_sources), private=True)
    return new_sources
