"""The plugin sources that the user has approved for each project. Trust, which may be inherited, approves none."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
lazy import hashlib

from msgspec import Struct, field

from pi.config.manifest import Manifest, ManifestEntry, is_path
from pi.utils.errors import PiError
from pi.utils.files import open_regular_file
from pi.utils.jsonio import encode_json
from pi.utils.paths import resolve_path
from pi.utils.text import replace_surrogates
lazy from pi.utils.json_store import JsonStore

MAX_SOURCE_FILES = 20_000
_MAX_FINGERPRINTS = 20  # more than one, so that switching between branches does not need approval each time
_ARTIFACT_PATTERN = r"\.git|\.pi|\.venv|\.tox|\.hypothesis|\.\w+_cache|\.DS_Store|__pycache__|node_modules|.*\.egg-info"
_TOP_LEVEL_ARTIFACTS = ("build", "dist", "uv.lock")  # in a subdirectory, such a name may be that of a package


class _ProjectApproval(Struct):
    """The approved states of one project's plugin sources."""

    fingerprints: list[str] = []
    editable_sources: list[str] = field(name="own", default_factory=list)
    """Sources that this user installed as editable, whose edits need no approval."""


class _ApprovalFile(Struct):
    """The content of `approved.json`."""

    version: int = 1
    projects: dict[str, _ProjectApproval] = {}


def hash_path(path: Path) -> str:
    """Return the SHA-256 of a file, or of a directory without its build and test artifacts."""
    if not path.is_dir():
        with open_regular_file(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    hasher = hashlib.sha256()
    for file_count, source_file in enumerate(_walk_source_files(path)):
        if file_count == MAX_SOURCE_FILES:
            raise PiError(f"{path} has over {MAX_SOURCE_FILES} files. Move the plugin to a separate directory.")
        hasher.update(os.fsencode(f"{source_file.relative_to(path)}\0{hash_path(source_file)}"))
    return hasher.hexdigest()


def _walk_source_files(root: Path) -> Iterator[Path]:
    """Yield the files below `root`. Symlinks are followed, as a build does, but each directory is visited once."""
    visited_paths = set()
    for directory, directory_names, file_names in os.walk(root, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited_paths:
            directory_names.clear()
            continue
        visited_paths.add(real_path)
        skipped_names = _TOP_LEVEL_ARTIFACTS if directory == str(root) else ()
        for names in (directory_names, file_names):
            names[:] = sorted(
                name for name in names if name not in skipped_names and not re.fullmatch(_ARTIFACT_PATTERN, name)
            )
        for name in file_names:
            path = Path(directory, name)
            if path.is_file():
                yield path


class ApprovalStore:
    """The approvals of one project, stored in `plugins/approved.json` in the agent directory."""

    def __init__(self, agent_dir: Path, project_directory: Path) -> None:
        self._path = agent_dir / "plugins" / "approved.json"
        self._project_key = replace_surrogates(str(project_directory.resolve()))

    @property
    def _store(self) -> JsonStore[_ApprovalFile]:
        return JsonStore(self._path, _ApprovalFile)

    def is_approved(self, manifest: Manifest) -> bool:
        """Return whether the user has approved `manifest` with the current content of its local sources."""
        approval = self._store.read().projects.get(self._project_key)
        if approval is None:
            return False
        return _compute_fingerprint(manifest, approval.editable_sources) in approval.fingerprints

    def approve_manifest(self, manifest: Manifest, editable_sources: Iterable[str] = ()) -> None:
        """Approve the current state of `manifest`, and all future edits to `editable_sources`."""
        with self._store.update() as file:
            approval = file.projects.setdefault(self._project_key, _ProjectApproval())
            approval.editable_sources = sorted({*approval.editable_sources, *editable_sources})
            fingerprint = _compute_fingerprint(manifest, approval.editable_sources)
            approval.fingerprints = [fingerprint, *approval.fingerprints][:_MAX_FINGERPRINTS]

    def revoke_approvals(self) -> None:
        """Delete every approval of the project."""
        if self._path.exists():
            with self._store.update() as file:
                file.projects.pop(self._project_key, None)


def _compute_fingerprint(manifest: Manifest, editable_sources: list[str]) -> str:
    bundle_directories = _find_local_sources(manifest.bundles, manifest.directory, editable_sources)
    paths = [*_find_local_sources(manifest.plugins, manifest.directory, editable_sources), *bundle_directories]
    for directory in bundle_directories:  # a bundle's plugins may be outside its directory
        paths += _find_local_sources(Manifest.read("bundle", directory).plugins, directory, [])
    content_hashes = [hash_path(path) for path in paths]
    return hashlib.sha256(encode_json([manifest.plugins, manifest.bundles, manifest.lock, content_hashes])).hexdigest()


def _find_local_sources(
    entries: dict[str, ManifestEntry], base_directory: Path, excluded_sources: list[str]
) -> list[Path]:
    sources = [entry.source for entry in entries.values() if entry.source and entry.source not in excluded_sources]
    paths = [resolve_path(source, base_directory) for source in sources if is_path(source)]
    return [path for path in paths if path.exists()]
