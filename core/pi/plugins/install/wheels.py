"""Reads the metadata of a wheel, and writes small wheels."""

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pi.plugins.store import Package
from pi.utils.errors import PiError
from pi.utils.version import __version__


def read_wheel(wheel: Path) -> Package:
    """Return the metadata of `wheel`. Raises `PiError` unless it is a plugin for this version of pi."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            dist_info = next(path for path in zipfile.Path(archive).iterdir() if path.name.endswith(".dist-info"))
            return read_distribution(PathDistribution(dist_info))
    except zipfile.BadZipFile, StopIteration:
        raise PiError(f"{wheel.name} is not a wheel.") from None


def read_distribution(distribution: Distribution) -> Package:
    """Return the metadata of `distribution`. Raises `PiError` unless it is a plugin for this version of pi."""
    name = canonicalize_name(distribution.name)
    version = distribution.version
    for dependency in map(Requirement, distribution.requires or ()):
        if canonicalize_name(dependency.name) != "pi-host" or (dependency.marker and not dependency.marker.evaluate()):
            continue
        if not dependency.specifier.contains(__version__, prereleases=True):
            raise PiError(f"{name} {version} needs pi-host{dependency.specifier}, and this is {__version__}.")

    def get_entry_points(group: str) -> dict[str, str]:
        return {entry_point.name: entry_point.value for entry_point in distribution.entry_points.select(group=group)}

    summary = " ".join(distribution.metadata.get_all("Summary") or ())
    package = Package.from_metadata(name, version, summary, get_entry_points)
    if not (package.targets or package.subcommands):
        raise PiError(f"{name} {version} is not a pi plugin: it has no entry point in the group `pi`.")
    return package


def compute_record_hash(content: bytes) -> str:
    """Return the hash of `content` in the format of a wheel's RECORD file."""
    return f"sha256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')}"


def write_wheel(
    output_directory: Path,
    name: str,
    version: str,
    dependencies: Iterable[str] = (),
    files: Mapping[str, bytes] | None = None,
) -> Path:
    """Write a pure-Python wheel and return its path. In a key of `files`, `{info}` is the `.dist-info` directory."""
    stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    metadata += [f"Requires-Dist: {dependency}\n" for dependency in dependencies]
    contents = {
        "{info}/METADATA": "".join(metadata).encode(),
        "{info}/WHEEL": b"Wheel-Version: 1.0\nGenerator: pi\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **(files or {}),
    }
    path = output_directory / f"{stem}-py3-none-any.whl"
    record = ""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name_template, content in contents.items():
            member_name = name_template.replace("{info}", f"{stem}.dist-info")
            archive.writestr(member_name, content)
            record += f"{member_name},{compute_record_hash(content)},{len(content)}\n"
        archive.writestr(f"{stem}.dist-info/RECORD", f"{record}{stem}.dist-info/RECORD,,\n")
    return path
