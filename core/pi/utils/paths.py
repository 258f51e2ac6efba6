"""Resolving user-supplied paths, the repository root, and the files that ship with pi."""

import os
import sys
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
"""The directory of the `pi` package."""
PLUGIN_PACKAGES_DIRECTORY = "plugin-packages"
"""The name of the directory that a plugin set is installed into."""


def resolve_path(path: str | Path, base: Path) -> Path:
    """Return `path` as an absolute path relative to `base`, with `~` expanded.

    Symlinks are not resolved, and a `..` is kept if removing it would change the target.
    """
    absolute = base / os.path.expanduser(path)
    if ".." not in absolute.parts:
        return absolute
    normalized = Path(os.path.normpath(absolute))
    return normalized if os.path.realpath(normalized) == os.path.realpath(absolute) else absolute


def find_repository_root(directory: Path) -> Path | None:
    """Return the root of the Git work tree that contains `directory`, or `None`."""
    return next((ancestor for ancestor in (directory, *directory.parents) if os.path.lexists(ancestor / ".git")), None)


def get_shipped_path(name: str) -> Path:
    """Return the directory `name` (`docs`, `examples`, `plugins` or `bundles`) in pi's wheel or checkout."""
    wheel_directory = PACKAGE_DIRECTORY / "shipped"
    if os.path.isdir(wheel_directory):
        return wheel_directory / name
    return PACKAGE_DIRECTORY.parents[1] / name


def build_python_command(module: str, *arguments: str) -> list[str]:
    """Return the argv that runs `module` with `arguments` like `python -m`, with this process's import path."""
    bootstrap_code = (
        "import runpy, site, sys; sys.path[:] = sys.argv.pop(1).split(':'); "
        f"[site.addsitedir(p) for p in sys.path[:] if p.endswith('/{PLUGIN_PACKAGES_DIRECTORY}')]; "
        "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
    )
    return [sys.executable, "-P", "-c", bootstrap_code, ":".join(filter(os.path.isabs, sys.path)), module, *arguments]
