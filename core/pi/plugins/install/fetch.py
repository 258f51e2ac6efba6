"""Fetches a local path, a Git repository or a URL as a cached wheel or a bundle directory."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
lazy import httpx

from pi.config.approval import hash_path
from pi.config.manifest import MANIFEST_FILE, get_source_cache_directory, get_source_cache_key, is_git, is_path
from pi.plugins.install.sources import parse_git_source
from pi.plugins.install.subprocesses import UvRunner, run_git
from pi.utils.errors import PiError
from pi.utils.files import create_private_directory
from pi.utils.paths import resolve_path
from pi.utils.redaction import strip_url_credentials
lazy from pi.model.http import Http

MAX_DOWNLOAD_BYTES = 2**30
_BUNDLE_FILE_NAMES = ("settings.toml", "skills", "prompts", "agents", "extensions")


class FetchedSource(NamedTuple):
    """The local copy of one revision of a source."""

    path: Path
    """A wheel, or the directory of a bundle."""
    revision: str

    @property
    def is_bundle(self) -> bool:
        return self.path.is_dir()


def is_bundle(directory: Path) -> bool:
    """Return whether `directory` is a bundle, as opposed to a Python project. Raises `PiError` if it is neither."""
    if (directory / MANIFEST_FILE).is_file():
        return True
    if (directory / "pyproject.toml").is_file() or (directory / "setup.py").is_file():
        return False
    if any((directory / name).exists() for name in _BUNDLE_FILE_NAMES):
        return True
    raise PiError(f"The directory has neither the pyproject.toml of a plugin nor the {MANIFEST_FILE} of a bundle.")


class SourceFetcher:
    """Fetches direct sources through the source cache."""

    def __init__(self, agent_dir: Path, uv: UvRunner, notify: Callable[[str], None]) -> None:
        self._cache_directory = get_source_cache_directory(agent_dir)
        self._uv = uv
        self._notify = notify

    def fetch_source(self, source: str, base_directory: Path, revision: str = "") -> FetchedSource:
        """Return `revision` of `source`, by default the newest. An uncached directory is read in its current state."""
        if revision and (cached_source := self._find_cached_source(source, revision)):
            return cached_source
        try:
            temp_directory = Path(tempfile.mkdtemp(dir=self._uv.temp_directory))
            return self._fetch_from_origin(source, base_directory, revision, temp_directory)
        except PiError as error:
            raise PiError(f"Cannot fetch {strip_url_credentials(source)}: {error}") from None

    def _find_cached_source(self, source: str, revision: str) -> FetchedSource | None:
        directory = self._cache_directory / get_source_cache_key(source, revision)
        if not (directory / ".wheel").exists():
            return FetchedSource(directory, revision) if directory.is_dir() else None
        wheel = next(directory.glob("*.whl"), None)
        if wheel and _is_compatible_wheel(wheel):  # a binary wheel may have been built for an earlier Python
            return FetchedSource(wheel, revision)
        return None

    def _fetch_from_origin(
        self, source: str, base_directory: Path, locked_revision: str, temp_directory: Path
    ) -> FetchedSource:
        if is_git(source):
            path, revision = self._clone_repository(source, base_directory, locked_revision, temp_directory / "clone")
        else:
            if is_path(source):
                path = resolve_path(source, base_directory)
            else:
                path = self._download_file(source, temp_directory)
            if not path.exists():
                raise PiError("The path does not exist.")
            if path.is_dir() and is_bundle(path):
                return FetchedSource(path, "")
            revision = hash_path(path)
            if locked_revision and revision != locked_revision and not path.is_dir():
                raise PiError(
                    f"Its hash is {revision}, but the lock has {locked_revision}. To accept it, run `pi update`."
                )
            revision = locked_revision or revision
        if cached_source := self._find_cached_source(source, revision):
            return cached_source
        if path.is_dir() and is_bundle(path):
            shutil.rmtree(path / ".git", ignore_errors=True)  # it contains the URL, which may have credentials
        else:
            path = self._build_wheel(path, temp_directory / "wheel", strip_url_credentials(source))
        cache_entry = create_private_directory(self._cache_directory) / get_source_cache_key(source, revision)
        shutil.rmtree(cache_entry, ignore_errors=True)
        path.rename(cache_entry)
        if cached_source := self._find_cached_source(source, revision):
            return cached_source
        raise PiError("The wheel is built for another Python or platform.")

    def _announce_transfer(self, action: str, url: str) -> None:
        """Report `action` on `url` as progress. Raises `PiError` if `url` is remote and pi is offline."""
        if self._uv.offline and not url.startswith(("/", "file:")):
            raise PiError("pi is offline.")
        self._notify(f"{action} {strip_url_credentials(url)}")

    def _clone_repository(
        self, source: str, base_directory: Path, locked_commit: str, clone_directory: Path
    ) -> tuple[Path, str]:
        """Check out `source` in `clone_directory`. Return the directory that `source` selects, and the commit."""
        url, ref, subdirectory = parse_git_source(source, base_directory)
        self._announce_transfer("Cloning", url)
        run_remote_git = partial(run_git, proxy=self._uv.proxy)
        clone_options = ("--quiet", "--no-checkout", "--filter=blob:none")
        run_remote_git(clone_directory.parent, "clone", *clone_options, "--", url, str(clone_directory))
        requested_ref = locked_commit or ref or "HEAD"
        if run_git(clone_directory, "for-each-ref", f"refs/remotes/origin/{requested_ref}") and not locked_commit:
            requested_ref = f"origin/{requested_ref}"
        try:
            commit = run_git(clone_directory, "rev-parse", "--verify", f"{requested_ref}^{{commit}}")
        except PiError:
            raise PiError(f"The repository has no branch, tag or commit {locked_commit or ref or 'at all'}.") from None
        run_remote_git(clone_directory, "checkout", "--quiet", "--detach", commit)
        run_remote_git(clone_directory, "submodule", "update", "--quiet", "--init", "--recursive")
        source_directory = clone_directory / subdirectory
        if not (source_directory.is_dir() and source_directory.resolve().is_relative_to(clone_directory.resolve())):
            raise PiError(f"The repository has no directory {subdirectory}.")
        return source_directory, commit

    def _download_file(self, url: str, output_directory: Path) -> Path:
        self._announce_transfer("Downloading", url)
        url_parts = urlsplit(url)
        path = output_directory / Path(unquote(url_parts.path)).name
        proxy = self._uv.proxy and Http(proxy=self._uv.proxy).get_proxy(url_parts.scheme, url_parts.hostname or "")
        try:
            with (
                httpx.stream("GET", url, follow_redirects=True, timeout=60, proxy=proxy or None) as response,
                path.open("wb") as file,
            ):
                if not response.is_success:
                    raise PiError(f"The server returned HTTP {response.status_code}.")
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    if file.tell() > MAX_DOWNLOAD_BYTES:
                        raise PiError("The download is larger than 1 GB.")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise PiError(strip_url_credentials(str(error))) from None
        return path

    def _build_wheel(self, source_path: Path, output_directory: Path, display_name: str) -> Path:
        """Copy or build a wheel from `source_path` into `output_directory`, and return that directory."""
        output_directory.mkdir()
        if source_path.suffix == ".whl":
            shutil.copy(source_path, output_directory)
        elif source_path.suffix == ".py":
            raise PiError("A single file needs no install. Put it in an extensions/ directory, or pass it with -e.")
        else:
            self._notify(f"Building {display_name}")
            self._uv.run_command("build", "--wheel", "--out-dir", output_directory, source_path, prefer_cache=True)
        (output_directory / ".wheel").touch()
        return output_directory


def _is_compatible_wheel(wheel: Path) -> bool:
    try:
        *_, tags = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename as error:
        raise PiError(f"{error}. Keep the name that the wheel was built with.") from None
    return not tags.isdisjoint(sys_tags())
