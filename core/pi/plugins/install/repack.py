"""Wheels rebuilt from the packages of an earlier set, for a rebuild without an index or a uv cache."""

import csv
import email
import io
import zipfile
from collections.abc import Iterable
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.tags import Tag, parse_tag, sys_tags
from packaging.utils import canonicalize_name

from pi.plugins.install.resolver import Pin
from pi.plugins.install.wheels import compute_record_hash

_INSTALLER_METADATA = ("INSTALLER", "RECORD", "REQUESTED", "uv_cache.json")


def repack_wheels(libraries: Iterable[Path], pins: Iterable[Pin], output_directory: Path) -> None:
    """Write a wheel for each of `pins` that one of `libraries` holds unmodified and that supports this Python."""
    missing_packages = {(pin.name, pin.version) for pin in pins}
    output_directory.mkdir(exist_ok=True)
    for distribution in distributions(path=list(map(str, libraries))):
        identity = (canonicalize_name(distribution.name), distribution.version)
        is_from_index = not distribution.read_text("direct_url.json")  # a pin refers to an index package
        if identity not in missing_packages or not is_from_index:
            continue
        if tag := _find_supported_tag(distribution):
            wheel_path = output_directory / f"{identity[0].replace('-', '_')}-{identity[1]}-{tag}.whl"
            try:
                _write_wheel(distribution, wheel_path)
            except OSError, ValueError:
                wheel_path.unlink(missing_ok=True)
            else:
                missing_packages.remove(identity)


def _find_supported_tag(distribution: Distribution) -> Tag | None:
    metadata = email.message_from_string(distribution.read_text("WHEEL") or "")
    tags = {tag for value in metadata.get_all("Tag", []) for tag in parse_tag(value)}
    return next((tag for tag in sys_tags() if tag in tags), None)


def _write_wheel(distribution: Distribution, wheel_path: Path) -> None:
    """Raises `OSError` if a file that RECORD lists is missing, and `ValueError` if its hash differs."""
    # uv generates these scripts again from the entry points.
    scripts = {
        f"bin/{entry_point.name}" for entry_point in distribution.entry_points if entry_point.group.endswith("_scripts")
    }
    record = io.StringIO()
    record_writer = csv.writer(record, lineterminator="\n")
    record_name = None
    with zipfile.ZipFile(wheel_path, "w", strict_timestamps=False) as archive:
        for name, recorded_hash, _ in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
            directory, _, file_name = name.rpartition("/")
            if directory.endswith(".dist-info") and "/" not in directory and file_name in _INSTALLER_METADATA:
                record_name = f"{directory}/RECORD"
                continue
            if name in scripts or (name.endswith(".pyc") and not recorded_hash):
                continue
            path = Path(str(distribution.locate_file(name)))
            content = path.read_bytes()
            actual_hash = compute_record_hash(content)
            if recorded_hash.startswith("sha256=") and recorded_hash != actual_hash:
                raise ValueError(f"The hash of {path} differs from the one in RECORD.")
            archive.write(path, name)
            record_writer.writerow((name, actual_hash, len(content)))
        if record_name is None:
            raise ValueError(f"{distribution.name} has no RECORD.")
        record_writer.writerow((record_name, "", ""))
        archive.writestr(record_name, record.getvalue())
