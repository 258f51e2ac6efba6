"""The symlink policy for files that load automatically.

Such a file reaches the model without a tool call, so no gate checks the read, and a repository can contain a symlink to
any path on the machine.
"""

import os
import re
from pathlib import Path

from pi.config.trust import read_trust_decision
from pi.config.workspace import Workspace
from pi.utils.paths import find_repository_root
from pi.utils.text import escape_controls

_DOCUMENT_NAME_PATTERN = r".+\.(md|markdown|mdc|mdx|rst|adoc)|\.\w+rules|readme|contributing"


def find_link_error(workspace: Workspace, path: Path) -> str | None:
    """Return a warning if `path` must not load because of a symlink in any of its components, else `None`.

    The user's own files may link anywhere. A project's file must resolve to a file of the same type or a document,
    outside `.git`. In an untrusted project it must also resolve to a file inside that project.
    """
    target = Path(os.path.realpath(path))
    if target == path:
        return None
    directory = _find_owner_directory(workspace, path)
    if _is_user_directory(workspace, directory):
        return None
    root = _find_project_root(directory)
    real_root = root.resolve()
    if target == real_root / path.relative_to(root):  # the symlink is above the project
        return None

    trusted = _is_trusted(workspace, directory)
    if ".git" in (part.lower() for part in target.parts):
        reason = "is inside a .git directory."
    elif not _has_expected_type(path, target, trusted=trusted):
        reason = f"is not a {path.suffix} file."
    elif not trusted and not target.is_relative_to(real_root):
        reason = f"is outside the untrusted directory {root}. Run `pi trust` there to allow the link."
    else:
        return None
    return escape_controls(f"Skipped {path}: it links to {target}, which {reason}")


def _find_owner_directory(workspace: Workspace, path: Path) -> Path:
    """Return the directory that `path` configures: the parent of its `.pi` or `.agents`, else its own parent."""
    if path.is_relative_to(workspace.agent_dir):
        return path.parent
    if path.is_relative_to(workspace.cwd / ".pi"):
        return workspace.cwd
    for directory in (workspace.cwd, *workspace.cwd.parents):
        if path.is_relative_to(directory / ".agents"):
            return directory
    return path.parent


def _is_user_directory(workspace: Workspace, directory: Path) -> bool:
    if any(path == directory and scope != "project" for scope, path in workspace.places):
        return True
    return directory.resolve() == Path.home().resolve()


def _find_project_root(directory: Path) -> Path:
    """Return the root of the work tree, or `directory` if there is none or it contains the home directory."""
    root = find_repository_root(directory)
    if root is None or Path.home().resolve().is_relative_to(root.resolve()):
        return directory
    return root


def _is_trusted(workspace: Workspace, directory: Path) -> bool:
    """Return the trust of `directory`. A child session can run in one that the workspace's trust does not cover."""
    if directory == workspace.cwd:
        return workspace.trusted
    is_covered = directory.is_relative_to(workspace.cwd) or workspace.cwd.is_relative_to(directory)
    if workspace.trust is False or (workspace.trust and is_covered):
        return workspace.trusted
    decision = read_trust_decision(workspace.agent_dir, directory)
    if decision is not None:
        return decision
    if is_covered:
        return workspace.trusted
    return workspace.settings.host.default_project_trust == "always"


def _has_expected_type(path: Path, target: Path, *, trusted: bool) -> bool:
    suffix = target.suffix.lower()
    if suffix == path.suffix.lower() or (trusted and suffix == ".txt"):
        return True
    return re.fullmatch(_DOCUMENT_NAME_PATTERN, target.name.lower()) is not None
