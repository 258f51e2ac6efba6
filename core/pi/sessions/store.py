"""The location of session files, and lookup by path or id."""

import contextlib
import os
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from pi.sessions.entries import FORMAT_VERSION, Header, generate_session_id
from pi.sessions.index import parse_header
from pi.sessions.log import SessionLog
from pi.utils.errors import PiError
from pi.utils.files import open_regular_file
from pi.utils.text import replace_surrogates

_MAX_NAME_BYTES = 255


def read_session_header(path: Path) -> Header | None:
    """Return the header of the session file `path`, or `None` if it is unreadable or its first line is not a header."""
    try:
        with open_regular_file(path) as file:
            return parse_header(file.readline(2**16))
    except OSError, PiError:
        return None


def create_session_log(
    cwd: Path, directory: Path | None, warn: Callable[[str], None], id: str | None = None, parent: Path | None = None
) -> SessionLog:
    """Return an empty log that is saved in `directory`, or is never saved if that is `None`."""
    if id is not None and not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?", id):
        raise PiError(f"{id!r} is not a valid session id. Use letters and digits, with . _ or - between them.")
    header = Header(
        version=FORMAT_VERSION,
        id=id or generate_session_id(),
        cwd=str(cwd),
        parent_session=str(parent) if parent else None,
    )
    file_name = f"{re.sub('[:.]', '-', header.timestamp)}_{header.id}.jsonl"
    return SessionLog(header, directory / file_name if directory else None, warn)


class SessionStore:
    """The session files of one working directory.

    Args:
        agent_dir: The user's configuration directory, whose `sessions/` has a subdirectory for each working directory.
        cwd: The working directory.
        directory: A directory to use instead of that subdirectory.
    """

    def __init__(self, agent_dir: Path, cwd: Path, directory: Path | None = None) -> None:
        self.cwd: Path = cwd
        """The working directory."""
        self.directory: Path = directory or agent_dir / "sessions" / _encode_directory_name(cwd)
        """The directory in which new session files are created."""
        self._default_root = None if directory else agent_dir / "sessions"

    def list_paths(self, *, all_projects: bool = False) -> Iterable[Path]:
        """Return the session files, most recently modified first.

        Args:
            all_projects: Whether to include the sessions of all working directories, not only those of `cwd`.
        """
        if all_projects and self._default_root:
            return _sort_newest_first(self._default_root.glob("*/*.jsonl"))
        paths = _sort_newest_first(self.directory.glob("*.jsonl"))
        return paths if all_projects else filter(self._has_same_cwd, paths)

    def find_by_id(self, id: str) -> Path | None:
        """Return the file of the session of `cwd` that has exactly this `id`, or `None`."""
        return next((path for path in self.list_paths() if _read_session_id(path) == id), None)

    def resolve_reference(self, reference: str) -> Path:
        """Return the session file that `reference` identifies. The sessions of `cwd` are searched first.

        Args:
            reference: A session id, a prefix of one, or a path, which is not checked for existence.

        Raises:
            PiError: If an id or a prefix matches no session, or more than one.
        """
        if "/" in reference or reference.endswith(".jsonl"):
            return self.cwd / os.path.expanduser(reference)
        for include_all in (False, True):
            ids_by_path = {path: _read_session_id(path) for path in self.list_paths(all_projects=include_all)}
            matches = [path for path, id in ids_by_path.items() if id == reference]
            if not matches:
                matches = [path for path, id in ids_by_path.items() if id.startswith(reference)]
            if len(matches) > 1:
                id_list = ", ".join(ids_by_path[path] for path in matches[:5])
                raise PiError(f"{reference!r} matches {len(matches)} sessions: {id_list}. Use a longer prefix.")
            if matches:
                return matches[0]
        raise PiError(f"No session in {self._default_root or self.directory} has an id that starts with {reference!r}.")

    def _has_same_cwd(self, path: Path) -> bool:
        # Working directories can share a session directory: a custom one, or the default one of `a-b` and `a/b`.
        header = read_session_header(path)
        if header is None or not header.cwd:
            return self._default_root is not None
        return os.path.realpath(header.cwd) == replace_surrogates(os.path.realpath(self.cwd))


def _encode_directory_name(cwd: Path) -> str:
    name = os.fsencode(re.sub(r"[/\\:]", "-", str(cwd).removeprefix("/")))
    if len(name) + 4 > _MAX_NAME_BYTES:
        name = b"%08x-" % zlib.crc32(name) + name[-200:].decode(errors="ignore").encode()
    return f"--{os.fsdecode(name)}--"


def _read_session_id(path: Path) -> str:
    header = read_session_header(path)
    return header.id if header else path.stem.partition("_")[2]


def _sort_newest_first(paths: Iterable[Path]) -> list[Path]:
    modification_times = {}
    for path in paths:
        with contextlib.suppress(OSError):
            modification_times[path] = path.stat().st_mtime_ns
    return sorted(modification_times, key=lambda path: (modification_times[path], path.name), reverse=True)
