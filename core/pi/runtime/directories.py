"""Private directories for the data that a session and its plugins store outside the session file."""

import os
import zlib
from pathlib import Path
lazy import shutil
lazy import tempfile

from pi.utils.files import create_private_directory
from pi.utils.paths import find_repository_root
from pi.utils.untracked import create_untracked_directory


class SessionDirectory:
    """The data directory of a session. Without a `path`, a temporary directory is used and removed by `close`."""

    def __init__(self, path: Path | None) -> None:
        self._is_temporary = path is None
        self._path = path

    @property
    def path(self) -> Path:
        if self._path is None:
            self._path = Path(tempfile.mkdtemp(prefix="pi-"))
        return self._path

    def create_subdirectory(self, name: str) -> Path:
        """Return the private subdirectory for the plugin or purpose `name`, creating it if needed."""
        create_untracked_directory(self.path.parent)  # this call can precede the creation of the session file
        return create_private_directory(create_untracked_directory(self.path) / _to_directory_name(name))

    def close(self) -> None:
        if self._is_temporary and self._path:
            shutil.rmtree(self._path, ignore_errors=True)


def get_project_key(cwd: Path) -> str:
    """Return a file name that identifies the Git work tree of `cwd`, or `cwd` itself outside Git."""
    root = (find_repository_root(cwd) or cwd).resolve()
    return f"{root.name[:60]}-{zlib.crc32(os.fsencode(root)):08x}"


def create_project_directory(agent_dir: Path, cwd: Path, plugin: str) -> Path:
    """Return the private directory of `plugin` for the project of `cwd`, creating it if needed."""
    projects_directory = create_untracked_directory(agent_dir / "projects")
    return create_private_directory(projects_directory / get_project_key(cwd) / _to_directory_name(plugin))


def _to_directory_name(plugin: str) -> str:
    return plugin.replace(":", "-").replace("/", "-")
