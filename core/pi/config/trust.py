"""Project trust, which decides whether a project's settings, skills and plugins may load.

`trust.json` is shared with the TypeScript Pi, so it has no format version and is locked with a `DirectoryLock`.
"""

import json
import os
from pathlib import Path

from pi.config.manifest import Manifest
from pi.utils.config_files import convert_data, read_config_file
from pi.utils.files import atomic_write
from pi.utils.paths import find_repository_root
from pi.utils.text import truncate_text
lazy from pi.utils.locks import DirectoryLock


def _read_decisions(path: Path) -> dict[str, object]:
    """Return the decisions by normalized directory, so that a denial written with `~` or a trailing `/` applies."""
    decisions = read_config_file(path)
    return {os.path.normpath(os.path.expanduser(directory)): value for directory, value in decisions.items()}


def read_trust_decision(agent_dir: Path, cwd: Path) -> bool | None:
    """Return the decision in `trust.json` for `cwd` or its nearest ancestor that has one, or `None`."""
    path = agent_dir / "trust.json"
    decisions = _read_decisions(path)
    real_cwd = cwd.resolve()
    for directory in map(str, (real_cwd, *real_cwd.parents)):
        if decisions.get(directory) is not None:
            return convert_data(decisions[directory], bool, source=path, key=directory)
    return None


def write_trust_decision(agent_dir: Path, cwd: Path, decision: bool | None) -> None:
    """Store `decision` for `cwd` in `trust.json`. `None` removes the stored decision."""
    path = agent_dir / "trust.json"
    with DirectoryLock(path):
        decisions = _read_decisions(path) | {str(cwd.resolve()): decision}
        decisions = {directory: value for directory, value in sorted(decisions.items()) if value is not None}
        atomic_write(path, json.dumps(decisions, indent=2) + "\n")


def get_shared_directories(cwd: Path) -> list[Path]:
    """Return the project's `.agents` directories, which other coding agents also read.

    Args:
        cwd: The directory at which the search starts. It ends at the repository root, if there is one.

    Returns:
        The existing directories, nearest first, without the one in the home directory.
    """
    ancestors = [cwd, *cwd.parents]
    if repository_root := find_repository_root(cwd):
        ancestors = ancestors[: ancestors.index(repository_root) + 1]
    home = Path.home().resolve()
    return [
        directory / ".agents"
        for directory in ancestors
        if os.path.isdir(directory / ".agents") and directory.resolve() != home
    ]


def describe_gated_resources(agent_dir: Path, cwd: Path) -> list[str]:
    """Return one line for each path, plugin and bundle that would load if the user trusted the project at `cwd`."""
    lines = []
    for path in find_gated_paths(agent_dir, cwd):
        line = os.path.relpath(path, cwd)
        child_names = sorted(child.name for child in path.iterdir()) if path.is_dir() else []
        if child_names:
            line += f": {truncate_text(', '.join(child_names), 300)}"
        lines.append(line)
    manifest = Manifest.read("project", cwd / ".pi")
    for kind, entries in (("plugin", manifest.plugins), ("bundle", manifest.bundles)):
        for name, entry in entries.items():
            if entry.enabled:
                lines.append(f"{kind} {name}, from {entry.source or 'the catalog'}")
    return lines


def find_gated_paths(agent_dir: Path, cwd: Path) -> list[Path]:
    """Return the paths of the project at `cwd` that load only if it is trusted."""
    config_paths = [path for path in (cwd / ".pi").glob("*") if not agent_dir.resolve().is_relative_to(path.resolve())]
    return [*sorted(config_paths), *get_shared_directories(cwd), *cwd.glob(".mcp.json")]
