"""Detection of pi's own state files inside the work tree. Restoring one would discard its newest data."""

from pathlib import Path

from pi import Host, SessionLog
from pi.sessions import read_session_header

STATE_DIRECTORIES = ("sessions", "projects", "writers")


class InternalFiles:
    """The container of the paths that belong to sessions or plugin state."""

    def __init__(self, host: Host, log: SessionLog) -> None:
        agent_dir = host.workspace.agent_dir
        self._state_prefixes = tuple(f"{(agent_dir / name).resolve()}/" for name in STATE_DIRECTORIES)
        self._session_directories = {host.store.directory.resolve()}
        if log.path:
            self._session_directories.add(log.path.resolve().parent)

    def __contains__(self, path: Path) -> bool:
        path_text = str(path)
        if path_text.startswith(self._state_prefixes):
            return True
        if not (path_text.endswith(".jsonl") or ".data/" in path_text):  # fast path: avoids the file reads below
            return False
        return any(
            candidate.parent in self._session_directories and _is_session(candidate)
            for candidate in (path, *path.parents)
        )


def _is_session(path: Path) -> bool:
    """Return whether `path` is a session log or its data directory, which may be next to the user's files."""
    log_path = path.with_suffix(".jsonl")
    return path.suffix in (".jsonl", ".data") and log_path.is_file() and read_session_header(log_path) is not None
