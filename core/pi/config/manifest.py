"""`plugins.toml`, which declares a plugin set, and `plugins.lock`, which records the versions that it resolved to."""

import re
import zlib
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from pi.config import plugin_catalog
from pi.config.settings import Scope
from pi.utils.config_files import convert_data, normalize_keys, parse_document, read_config_file, read_optional_text
from pi.utils.errors import PiError, format_suggestion
from pi.utils.paths import resolve_path
lazy from pi.utils.json_store import check_format_version

FORMAT_VERSION = 1
MANIFEST_FILE = "plugins.toml"
LOCK_FILE = "plugins.lock"
JOURNAL_FILE = "plugins.pending"
"""Holds the new text of both files while they are replaced, so that a reader never sees one old and one new."""
_BOOLEAN_OR_VERSION_PATTERN = r"(?i)true|false|yes|no|on|off|enabled|disabled|latest|(v?\d.*)?"


class ManifestEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """One plugin or bundle in a manifest."""

    source: str | None = None
    """`None` refers to the catalog, or enables or disables an entry that a lower-precedence manifest defines."""
    enabled: bool = True
    editable: bool = False


class LockRecord(Struct, frozen=True, omit_defaults=True):
    """The resolved version of one plugin or bundle."""

    source: str
    distribution: str = ""
    version: str = ""
    revision: Annotated[str, Meta(pattern=r"\A[0-9a-f]*\Z")] = ""
    """A Git commit, or the SHA-256 of a wheel or a directory."""
    gate: bool | None = None
    entry_points: tuple[str, ...] = ()


class Lockfile(Struct, frozen=True, omit_defaults=True):
    """The content of `plugins.lock`."""

    version: int = 0
    made_with: str = ""
    """The versions of pi and Python."""
    plugins: dict[str, LockRecord] = {}
    bundles: dict[str, LockRecord] = {}
    requirements: str = ""
    """The packages from an index, with hashes, in pip's requirements format."""


class _ManifestFile(Struct):
    """The content of `plugins.toml`, before its entries are validated."""

    version: int = FORMAT_VERSION
    plugins: dict[str, Any] = {}
    bundles: dict[str, Any] = {}


def is_path(source: str) -> bool:
    return source.startswith((".", "/", "~"))


def is_git(source: str) -> bool:
    return source.startswith(("git:", "git+"))


def can_be_gate(name: str, source: str | None, lock_record: LockRecord | None) -> bool:
    """Return whether a plugin must be treated as a gate. A third-party one must, until its lock record says no."""
    if source is None:
        return plugin_catalog.is_gate(name)
    return lock_record is None or lock_record.gate is not False


def get_source_cache_directory(agent_dir: Path) -> Path:
    """Return the cache of wheels and bundles, with which a rebuild needs neither their origin nor a network."""
    return agent_dir / "plugins" / "sources"


def get_source_cache_key(source: str, revision: str) -> str:
    """Return the name of a source's cache entry. `#subdirectory=` distinguishes the plugins of one repository."""
    fragment = source.partition("#")[2] if is_git(source) else ""
    if not fragment:
        return revision
    return f"{revision}-{zlib.crc32(fragment.encode()):08x}"


class Manifest:
    """The parsed `plugins.toml` and `plugins.lock` of one directory. It is false if it has no entries."""

    def __init__(self, scope: Scope, directory: Path, text: str, lock_text: str) -> None:
        self.scope = scope
        self.directory = directory
        self.text = text
        self.lock_text = lock_text
        file = _parse_toml_file(text, _ManifestFile, self.path)
        self.plugins = self._parse_entries("plugins", file.plugins)
        self.bundles = self._parse_entries("bundles", file.bundles)
        self.lock = _parse_toml_file(lock_text, Lockfile, directory / LOCK_FILE)

    @classmethod
    def read(cls, scope: Scope, directory: Path) -> Self:
        """Read the manifest in `directory`, from its journal if there is one. Missing files count as empty."""
        journal_path = directory / JOURNAL_FILE
        texts = convert_data(read_config_file(journal_path), dict[str, str], source=journal_path)
        if not texts:
            texts = {name: read_optional_text(directory / name, strict=True) for name in (MANIFEST_FILE, LOCK_FILE)}
        return cls(scope, directory, texts.get(MANIFEST_FILE, ""), texts.get(LOCK_FILE, ""))

    @property
    def path(self) -> Path:
        return self.directory / MANIFEST_FILE

    def __bool__(self) -> bool:
        return bool(self.plugins or self.bundles)

    def _parse_entries(self, table: str, values: dict[str, Any]) -> dict[str, ManifestEntry]:
        entries = {}
        for key, value in values.items():
            name = plugin_catalog.normalize_name(key)
            if name in entries:
                raise PiError(f"{self.path}: `{table}` names {name} twice. Remove one entry.")
            if isinstance(value, dict):
                fields = normalize_keys(value, ManifestEntry)
            elif isinstance(value, bool):
                fields = {"enabled": value}
            elif isinstance(value, str):
                fields = {"source": value}
            else:
                raise PiError(f"{self.path}: `{table}.{key}` must be true, false, a source in quotes or a table.")
            entries[name] = convert_data(fields, ManifestEntry, source=self.path, key=f"{table}.{key}")
            if error_message := _find_source_error(name, entries[name].source):
                raise PiError(f"{self.path}: `{table}.{key}` {error_message}")
        return entries

    def get_bundle_directory(self, name: str, agent_dir: Path) -> Path | None:
        """Return the directory of the bundle `name`, or `None` if it is unknown or is from Git and not yet locked."""
        source = self.bundles[name].source
        if source is None:
            return plugin_catalog.get_bundle_directories().get(name)
        if is_path(source):
            return resolve_path(source, self.directory)
        lock_record = self.lock.bundles.get(name)
        if not (lock_record and lock_record.source == source and lock_record.revision):
            return None
        return get_source_cache_directory(agent_dir) / get_source_cache_key(source, lock_record.revision)

    def read_bundle_plugins(self, name: str, agent_dir: Path) -> dict[str, ManifestEntry]:
        """Return the plugin entries of the bundle `name`. There are none if the bundle is not on disk."""
        directory = self.get_bundle_directory(name, agent_dir)
        return Manifest.read("bundle", directory).plugins if directory else {}

    def has_gate_in_bundle(self, bundle_name: str, agent_dir: Path) -> bool:
        return any(
            entry.enabled and can_be_gate(name, entry.source, self.lock.plugins.get(name))
            for name, entry in self.read_bundle_plugins(bundle_name, agent_dir).items()
        )


def _find_source_error(name: str, source: str | None) -> str | None:
    """Return an error message if `source` would fetch an unintended index package, which a third party may own."""
    if source is None or is_path(source) or is_git(source):
        return None
    package = plugin_catalog.normalize_name(re.split(r"[^\w.-]", source.strip())[0])
    if package in plugin_catalog.get_package_directories() and not name == package == plugin_catalog.normalize_name(
        source
    ):
        return f"names {package}, which comes with pi and has its version. Write `{package} = true`."
    if package != name and re.fullmatch(_BOOLEAN_OR_VERSION_PATTERN, package):
        return f'is "{source}", which is not a valid source. Write true or false without quotes, or "pi-{name}>=1".'
    return None


def _parse_toml_file[S: Struct](text: str, struct_type: type[S], path: Path) -> S:
    document = {}
    if text:
        document = normalize_keys(parse_document(text, path, toml=True), struct_type)
        check_format_version(path, document.get("version"), FORMAT_VERSION)
    if unknown_keys := sorted(document.keys() - struct_type.__struct_fields__):
        hint = format_suggestion(unknown_keys[0], struct_type.__struct_fields__) or " Plugins go under [plugins]."
        raise PiError(f"{path}: unknown key `{unknown_keys[0]}`.{hint}")
    return convert_data(document, struct_type, source=path)
