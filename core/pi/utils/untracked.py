"""Directories for pi's own state, which Git must not stage."""

from pathlib import Path

from pi.utils.files import create_private_directory
from pi.utils.paths import find_repository_root


def create_untracked_directory(path: Path) -> Path:
    """Create the private directory `path`, with a `.gitignore` that matches everything if it is in a Git work tree.

    An existing directory is left unchanged, because it may contain the user's files.
    """
    if not path.is_dir():
        create_private_directory(path)
        if find_repository_root(path.resolve()):
            (path / ".gitignore").write_text("# Created by pi.\n*\n")
    return path
