"""Installs the packages of a selection into a directory, and probes their plugins in a child process."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import distributions
from importlib.util import cache_from_source
from pathlib import Path

from pi.config.manifest import get_source_cache_key
from pi.plugins.install.fetch import SourceFetcher
from pi.plugins.install.lockfile import HOST_VERSIONS, create_install_target
from pi.plugins.install.repack import repack_wheels
from pi.plugins.install.resolver import (
    InstallTarget,
    Pin,
    Resolution,
    format_pins,
    parse_pins,
    resolve_dependencies,
    restore_hashes,
)
from pi.plugins.install.subprocesses import HashMismatchError, UvRunner
from pi.plugins.install.wheels import read_distribution
from pi.plugins.selection import PluginSelection
from pi.plugins.store import BuiltSet, PluginCapabilities, read_catalog_package
from pi.utils.errors import PiError
from pi.utils.jsonio import JsonDecoder, encode_json
from pi.utils.paths import build_python_command
from pi.utils.text import format_count

PROBE_TIMEOUT_SECONDS = 60


class SetBuilder:
    """Builds one plugin set.

    Args:
        selection: The plugins to install.
        uv: Runs the resolver and the installer.
        fetcher: Fetches the direct sources.
        notify: Receives progress messages.
        reusable_libraries: The libraries of earlier sets, whose packages replace those that uv cannot download.
    """

    def __init__(
        self,
        selection: PluginSelection,
        uv: UvRunner,
        fetcher: SourceFetcher,
        notify: Callable[[str], None],
        reusable_libraries: list[Path],
    ) -> None:
        self._selection = selection
        self._uv = uv
        self._fetcher = fetcher
        self._notify = notify
        self._reusable_libraries = reusable_libraries
        self._built_set = BuiltSet(
            source_cache_keys=sorted(get_source_cache_keys(selection)),
            host_prefix=sys.prefix,
            project_directory=str(selection.project_directory or ""),
        )

    def build_set(self, library: Path, existing_libraries: list[Path]) -> BuiltSet:
        """Install the set into `library`, reusing the bytecode in `existing_libraries`, and return its metadata.

        A plugin that cannot be installed is omitted and recorded in `failures`.
        """
        built_set = self._built_set
        for target in self._install_compatible_targets(self._create_targets(), library):
            name = target.plugin.name
            try:
                if target.plugin.source:
                    installed_distributions = distributions(name=target.distribution, path=[str(library)])
                    built_set.packages[name] = read_distribution(*installed_distributions)
                else:
                    built_set.packages[name] = read_catalog_package(name)
            except PiError as error:
                built_set.failures[name] = str(error)
        if library.is_dir():
            _compile_bytecode(library, existing_libraries)
        entry_points: dict[str, str] = {}
        for package in built_set.packages.values():
            entry_points |= package.targets
        built_set.capabilities = _probe_plugins(entry_points, library, self._uv.temp_directory)
        return built_set

    def _create_targets(self) -> list[InstallTarget]:
        targets = {}
        for requirement in self._selection.enabled_plugins:
            try:
                target = create_install_target(requirement, self._fetcher)
            except PiError as error:
                self._built_set.failures[requirement.name] = str(error)
            else:
                targets[target.distribution] = target
                if target.wheel:
                    self._built_set.source_cache_keys.append(target.wheel.parent.name)
        return list(targets.values())

    def _install_compatible_targets(self, targets: list[InstallTarget], library: Path) -> list[InstallTarget]:
        """Install as many of `targets` as possible, and return those."""
        with contextlib.suppress(PiError):
            self._install_targets(targets, library)
            return targets
        installed_targets: list[InstallTarget] = []
        for target in targets:  # one at a time, to identify those that fail
            try:
                self._install_targets([*installed_targets, target], library)
            except PiError as error:
                self._built_set.failures[target.plugin.name] = str(error)
            else:
                installed_targets.append(target)
        return installed_targets

    def _install_targets(self, targets: list[InstallTarget], library: Path) -> None:
        locked_pins = self._parse_locked_pins()
        try:
            self._install_pins(self._uv, targets, library, locked_pins)
        except HashMismatchError:
            raise
        except PiError as error:
            if not (locked_pins and self._reusable_libraries):
                raise
            # The lock's hashes are those of the original archives, and were verified at the first installation.
            unhashed_pins = [pin._replace(hashes=()) for pin in locked_pins]
            try:
                self._install_pins(self._repacked_uv, targets, library, unhashed_pins)
            except PiError:
                raise error from None

    @cached_property
    def _repacked_uv(self) -> UvRunner:
        """A runner whose only packages are wheels repacked from the reusable libraries."""
        wheel_directory = self._uv.temp_directory / "repacked"
        repack_wheels(self._reusable_libraries, self._parse_locked_pins(), wheel_directory)
        return self._uv.restrict_to_wheels(wheel_directory)

    def _install_pins(self, uv: UvRunner, targets: list[InstallTarget], library: Path, locked_pins: list[Pin]) -> None:
        resolved_pins, host_packages = self._resolve_targets(uv, targets, locked_pins)
        target_names = {target.distribution for target in targets}
        pins = [
            pin
            for pin in restore_hashes(resolved_pins, locked_pins)
            if host_packages.get_installed_version(pin.name) != pin.version or pin.name in target_names
        ]
        direct_requirements = [_format_direct_requirement(target) for target in targets if target.wheel]
        if not (pins or direct_requirements):
            return
        self._notify(f"Installing {format_count(len(pins) + len(direct_requirements), 'package')}")
        requirements_path = self._uv.temp_directory / "install.txt"
        requirements_path.write_text(format_pins(pins) + "\n".join(direct_requirements))
        options = ("--no-deps", "--exact", "--no-compile-bytecode", "--verify-hashes")
        uv.run_command("pip", "install", "--target", library, "-r", requirements_path, *options, prefer_cache=True)

    def _parse_locked_pins(self) -> list[Pin]:
        """Return the pins of all locks. If two locks pin one package, the project's takes precedence."""
        pins: list[Pin] = []
        for manifest in self._selection.manifests:
            manifest_pins = parse_pins(manifest.lock.requirements)
            overridden_names = {pin.name for pin in manifest_pins}
            pins = [pin for pin in pins if pin.name not in overridden_names] + manifest_pins
        return pins

    def _resolve_targets(self, uv: UvRunner, targets: list[InstallTarget], locked_pins: list[Pin]) -> Resolution:
        try:
            return resolve_dependencies(uv, targets, required=locked_pins)
        except PiError:
            locks = [manifest.lock for manifest in self._selection.manifests if manifest.lock.plugins]
            if not locked_pins or [lock.made_with for lock in locks] == [HOST_VERSIONS]:
                raise
        # Two locks, or a lock from another pi or Python, may be unsatisfiable. Only the plugins then stay pinned.
        target_names = {target.distribution for target in targets}
        plugin_pins = [pin for pin in locked_pins if pin.name in target_names]
        return resolve_dependencies(uv, targets, required=plugin_pins, preferred=locked_pins)


def _format_direct_requirement(target: InstallTarget) -> str:
    path = target.plugin.path
    if path and target.plugin.editable:
        return f"-e {path.as_uri()}"
    return target.requirement


def _compile_bytecode(library: Path, existing_libraries: list[Path]) -> None:
    """Compile `library`. That is most of a build's time, so bytecode in `existing_libraries` is reused."""
    if existing_libraries:
        for source_path in library.rglob("*.py"):
            _link_bytecode(source_path, library, existing_libraries)
    subprocess.run([sys.executable, "-I", "-m", "compileall", "-qq", "-j0", library], capture_output=True, check=False)


def _link_bytecode(source_path: Path, library: Path, existing_libraries: list[Path]) -> None:
    """Hard-link the bytecode of `source_path` from another library. Python replaces bytecode that is stale."""
    relative_path = Path(cache_from_source(str(source_path.relative_to(library))))
    candidate_paths = (existing_library / relative_path for existing_library in existing_libraries)
    existing_path = next((path for path in candidate_paths if path.exists()), None)
    if existing_path is None:
        return
    with contextlib.suppress(OSError):
        if source_path.samefile(existing_path.parents[1] / source_path.name):  # uv links both to one file in its cache
            (library / relative_path).parent.mkdir(exist_ok=True)
            (library / relative_path).hardlink_to(existing_path)


def get_source_cache_keys(selection: PluginSelection) -> set[str]:
    """Return the keys of the source cache entries that the locks of `selection` refer to."""
    locks = [manifest.lock for manifest in (*selection.bundle_manifests, *selection.manifests)]
    records = [record for lock in locks for record in (*lock.plugins.values(), *lock.bundles.values())]
    return {get_source_cache_key(record.source, record.revision) for record in records if record.revision}


def _probe_plugins(entry_points: dict[str, str], library: Path, temp_directory: Path) -> dict[str, PluginCapabilities]:
    """Load `entry_points` in a child process with an empty home directory, and return their capabilities by name.

    A plugin that terminates or hangs the process gets that as its error, and the others are probed again.
    """
    if not entry_points:
        return {}
    home_directory = temp_directory / "home"
    home_directory.mkdir(exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PI_", "XDG_"))}
    command = build_python_command("pi.cli.plugin_probe", str(library), encode_json(entry_points).decode())
    try:
        result = subprocess.run(
            command,
            cwd=home_directory,
            env=environment | {"HOME": str(home_directory)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROBE_TIMEOUT_SECONDS,
        )
        output = result.stdout
        cause = f"the import terminated the process with exit code {result.returncode}."
    except subprocess.TimeoutExpired as error:
        output = error.stdout or b""
        cause = f"the import timed out after {PROBE_TIMEOUT_SECONDS} seconds."
    last_line = output.decode().rstrip("\n").rpartition("\n")[2]
    if last_line.startswith("{"):
        return JsonDecoder(dict[str, PluginCapabilities]).decode(last_line)
    if last_line not in entry_points:
        raise PiError(f"Cannot probe the plugins: {cause}")
    remaining_entry_points = {name: target for name, target in entry_points.items() if name != last_line}
    return _probe_plugins(remaining_entry_points, library, temp_directory) | {
        last_line: PluginCapabilities(error=cause)
    }
