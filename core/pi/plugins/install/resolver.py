"""Resolves the plugins of a set to exact package versions."""

import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pi.plugins.install.host_packages import HostPackages
from pi.plugins.install.subprocesses import UvRunner
from pi.plugins.selection import PluginRequirement
from pi.utils.errors import PiError
from pi.utils.redaction import strip_url_credentials
from pi.utils.version import __version__


class Pin(NamedTuple):
    """One exact requirement. `str()` formats it for a requirements file."""

    name: str
    version: str
    """Empty for a URL requirement."""
    requirement: str
    hashes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " \\\n    --hash=".join((self.requirement, *self.hashes))


class InstallTarget(NamedTuple):
    """A plugin with its distribution name and, for a direct source, its fetched wheel."""

    plugin: PluginRequirement
    distribution: str
    wheel: Path | None = None
    revision: str = ""

    @property
    def requirement(self) -> str:
        """The requirement to pass to uv."""
        if self.wheel:
            return f"{self.distribution} @ {self.wheel.as_uri()}"
        return self.plugin.source or self.distribution


class Resolution(NamedTuple):
    """The result of `resolve_dependencies`."""

    pins: list[Pin]
    """Every package except those of the host and the wheels of the targets."""
    host_packages: HostPackages


def parse_pins(text: str) -> list[Pin]:
    """Parse the requirements file `text`. Raises `PiError` for an invalid line."""
    pins = []
    for line in filter(str.strip, text.replace("\\\n", " ").splitlines()):
        requirement_text, *hashes = (part.strip() for part in line.split("--hash="))
        try:
            requirement = Requirement(requirement_text)
        except InvalidRequirement:
            raise PiError(f"Invalid requirement {requirement_text!r} in the lock. Run `pi update`.") from None
        version = next((specifier.version for specifier in requirement.specifier), "")
        pins.append(Pin(canonicalize_name(requirement.name), version, requirement_text, tuple(hashes)))
    return pins


def format_pins(pins: Iterable[Pin]) -> str:
    return "".join(f"{pin}\n" for pin in pins)


def restore_hashes(pins: Iterable[Pin], locked_pins: Iterable[Pin]) -> list[Pin]:
    """Return `pins` with the hashes from `locked_pins` wherever the name and the version match."""
    locked_hashes = {(pin.name, pin.version): pin.hashes for pin in locked_pins}
    return [pin._replace(hashes=locked_hashes.get((pin.name, pin.version), pin.hashes)) for pin in pins]


def resolve_dependencies(
    uv: UvRunner,
    targets: Sequence[InstallTarget],
    *,
    required: Sequence[Pin] = (),
    preferred: Sequence[Pin] = (),
    upgraded_names: Iterable[str] = (),
    universal: bool = False,
) -> Resolution:
    """Resolve `targets` and their dependencies.

    Args:
        uv: Runs the resolver.
        targets: The plugins to resolve.
        required: Versions that the result must have.
        preferred: Versions that the result keeps if possible.
        upgraded_names: The distributions to resolve to their newest versions.
        universal: Whether to resolve for every platform, and to query the index instead of uv's cache.

    Raises:
        PiError: If there is no solution, or the index is unreachable.
    """
    host_packages = HostPackages(target.plugin.name for target in targets if target.plugin.source is None)
    unresolved_targets = [
        target for target in targets if target.plugin.source or target.plugin.name in host_packages.unsatisfied_plugins
    ]
    if not unresolved_targets:
        return Resolution([], host_packages)
    direct_names = {target.distribution for target in targets if target.wheel}

    def filter_external_pins(pins: Iterable[Pin]) -> list[Pin]:
        return [pin for pin in pins if pin.name not in host_packages and pin.name not in direct_names]

    temp_directory = Path(tempfile.mkdtemp(dir=uv.temp_directory))
    constraints = host_packages.write_constraints(temp_directory, direct_names)
    constraints += [pin.requirement for pin in filter_external_pins(required)]
    input_path = temp_directory / "plugins"
    input_path.write_text("\n".join(target.requirement for target in unresolved_targets))
    constraints_path = temp_directory / "constraints"
    constraints_path.write_text("\n".join(constraints))
    output_path = temp_directory / "pins.txt"
    output_path.write_text(format_pins(filter_external_pins(preferred)))
    options = ["--generate-hashes", "--no-header", "--no-annotate"]
    if universal:
        options.append("--universal")
    options += [f"--upgrade-package={name}" for name in upgraded_names]
    try:
        uv.run_command(
            "pip",
            "compile",
            input_path,
            "-c",
            constraints_path,
            "-o",
            output_path,
            *options,
            prefer_cache=not universal,
        )
    except PiError as error:
        raise type(error)(_format_resolver_error(str(error), host_packages)) from None
    pins = parse_pins(strip_url_credentials(output_path.read_text()))
    return Resolution(filter_external_pins(pins), host_packages)


def _format_resolver_error(uv_output: str, host_packages: HostPackages) -> str:
    """Return `uv_output` on one line. Name the host packages in it, as uv reports that they have no other version."""
    message = " ".join(re.sub(r"[×╰─▶│├]|^error:", " ", uv_output).split())
    pinned_packages = []
    for name in dict.fromkeys(re.findall(r"([\w.-]+)[=<>~!]", message)):
        if name in host_packages:
            version = __version__ if name == "pi-host" else host_packages.get_installed_version(name)
            if version:
                pinned_packages.append(f"{name} {version}")
    if not pinned_packages:
        return message
    return f"{message} This pi comes with {', '.join(pinned_packages)}, which a plugin cannot change."
