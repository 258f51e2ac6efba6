"""The crash-safe record of a restore in progress."""

from pathlib import Path

from msgspec import Struct, field

from pi.utils import atomic_write, encode_json
from pi_rewind.records import FORMAT_VERSION, read_record

_FILE_NAME = "journal.json"


class Journal(Struct, frozen=True):
    """The snapshot commits from before (`undo`) and after (`target`) a restore that has not finished."""

    undo: str
    target: str
    session_path: str | None = field(default=None, name="session")
    """The log file of the session that started the restore."""
    version: int = field(default=FORMAT_VERSION, name="v")

    @classmethod
    def read(cls, directory: Path) -> Journal | None:
        return read_record(directory / _FILE_NAME, cls, recovery_hint="Delete it to continue.")

    def write(self, directory: Path) -> None:
        atomic_write(directory / _FILE_NAME, encode_json(self), private=True)

    @staticmethod
    def delete(directory: Path) -> None:
        (directory / _FILE_NAME).unlink(missing_ok=True)
