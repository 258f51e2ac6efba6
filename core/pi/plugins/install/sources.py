"""Parsing and normalization of plugin sources."""

import difflib
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from pi.config import plugin_catalog
from pi.config.manifest import MANIFEST_FILE, is_git, is_path
from pi.utils.errors import PiError
from pi.utils.paths import resolve_path
from pi.utils.redaction import strip_url_credentials

_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")


class GitSource(NamedTuple):
    """The parts of a Git source."""

    url: str
    ref: str | None
    subdirectory: str

    @property
    def name(self) -> str:
        """The last path component of `subdirectory`, or else of `url`, without `.git`."""
        path = (self.subdirectory or self.url).rstrip("/").removesuffix(".git").rstrip("/")
        return re.split(r"[/:]", path)[-1]


def parse_git_source(source: str, base_directory: Path) -> GitSource:
    """Parse `git:URL[@ref]` or `git+URL[@ref]`, with an optional `#subdirectory=PATH`."""
    address, _, fragment = (source if source.startswith("git://") else source[4:]).partition("#")
    # The user in `git@host:path` or `https://user@host/path` comes before the path, and the ref after it.
    authority = re.match(r"[a-z+]+://[^/]*|[^/:]+:|", address)
    assert authority is not None
    path, _, ref = address[authority.end() :].partition("@")
    url = authority[0] + path
    if is_path(url):
        url = str(resolve_path(url, base_directory))
    elif not authority[0]:
        url = f"https://{url}"
    subdirectory = ""
    for parameter in fragment.split("&"):
        key, _, value = parameter.partition("=")
        if key == "subdirectory":
            subdirectory = value
    if url.endswith("://"):
        raise PiError(f"{source} names no repository.")
    if ref.startswith("-") or ".." in Path(subdirectory).parts or os.path.isabs(subdirectory):
        raise PiError(f"{strip_url_credentials(source)} has an invalid ref or subdirectory.")
    return GitSource(url, ref or None, subdirectory)


def is_download(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def is_direct(source: str) -> bool:
    """Return whether `source` is a path or a URL, as opposed to a requirement for an index."""
    return is_path(source) or is_git(source) or is_download(source)


def parse_requirement(source: str) -> Requirement:
    try:
        return Requirement(source)
    except InvalidRequirement:
        expected = "a catalog name, a requirement such as NAME>=1, a ./path, or git:URL"
        raise PiError(f"{strip_url_credentials(source)!r} is not a source: expected {expected}.") from None


def normalize_source(raw_source: str, cwd: Path, manifest_directory: Path | None) -> str:
    """Return the command-line argument `raw_source` as a manifest stores it, or as a catalog name.

    A path is resolved against `cwd`, and is made relative to `manifest_directory` unless that is `None`.
    """
    source = raw_source.strip()
    if source.startswith("npm:"):
        if equivalent := plugin_catalog.find_npm_equivalent(source):
            return equivalent
        raise PiError(f"{source} is for the TypeScript Pi, and has no equivalent here. See `pi list --available`.")
    source = re.sub(r"^[\w.-]+\s*@\s*(?=git\+|https?:|file:)", "", source)
    if source.startswith("file://"):
        source = unquote(source.removeprefix("file://"))
    if re.match(r"ssh://|[\w.-]+@[\w.-]+:", source) or (is_download(source) and not _is_archive_url(source)):
        source = f"git:{source}"
    if source.startswith("git:") and is_path(source[4:]):
        repository_path, separator, ref = source[4:].partition("@")
        return f"git:{_format_path(resolve_path(repository_path, cwd), manifest_directory)}{separator}{ref}"
    if is_git(source) or is_download(source):
        return source
    if is_path(source) or "/" in source or source.endswith(_ARCHIVE_SUFFIXES):
        path = resolve_path(source, cwd)
        if not path.exists():
            raise PiError(f"{path} does not exist.")
        return _format_path(path, manifest_directory)
    return _normalize_requirement(source, cwd)


def _is_archive_url(url: str) -> bool:
    return re.split("[?#]", url)[0].endswith(_ARCHIVE_SUFFIXES)


def _format_path(path: Path, manifest_directory: Path | None) -> str:
    if manifest_directory is None:
        return str(path)
    relative_path = os.path.relpath(path.resolve(), manifest_directory.resolve())
    return relative_path if relative_path.startswith("..") else f"./{relative_path}"


def _normalize_requirement(source: str, cwd: Path) -> str:
    """Return the catalog name that `source` refers to, or else `source`. Raises `PiError` if it is ambiguous."""
    requirement = parse_requirement(source)
    name = plugin_catalog.normalize_name(requirement.name)
    catalog_names = [*plugin_catalog.get_plugin_names(), *plugin_catalog.get_bundle_directories()]
    if name in plugin_catalog.get_package_directories():
        if name not in catalog_names:
            raise PiError(f"{name} is a library that plugins share, not a plugin.")
        version = plugin_catalog.read_project_table(name)["version"]
        if version not in requirement.specifier:
            raise PiError(f"{name} comes with pi, at version {version}, which is not {requirement.specifier}.")
    if name in catalog_names:
        return name
    if name == "host" and requirement.name != "host":
        raise PiError("pi-host is pi itself. Upgrade it with the tool that installed it.")
    if not requirement.specifier:
        index_hint = f"For a package of that name on an index, write '{source}>=0'."
        if (cwd / source / "pyproject.toml").exists() or (cwd / source / MANIFEST_FILE).exists():
            raise PiError(f"For the directory, write ./{source}. {index_hint}")
        if equivalent := plugin_catalog.index_entry_points(plugin_catalog.NPM_GROUP).get(source.lower()):
            return equivalent
        if close_matches := difflib.get_close_matches(name, catalog_names, n=1, cutoff=0.8):
            raise PiError(f"There is no {source} in the catalog. Did you mean {close_matches[0]}? {index_hint}")
    return source
