"""The reader of the plugin's versioned JSON files.

`JsonStore` reads a blank file as defaults. Here that must be an error, or pruning would drop snapshots still in use.
"""

from pathlib import Path
from typing import Protocol

from pi import PiError
from pi.utils import JsonDecoder, check_format_version

FORMAT_VERSION = 1


class Versioned(Protocol):
    """A record with a format version."""

    @property
    def version(self) -> int: ...


def read_record[T: Versioned](path: Path, record_type: type[T], *, recovery_hint: str) -> T | None:
    """Return the record in `path`, or `None` if the file is missing.

    Raises:
        PiError: If the file has a newer format, or is corrupt, in which case the message ends with `recovery_hint`.
    """
    try:
        record = JsonDecoder(record_type).decode(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise PiError(f"{path} is corrupt ({error}). {recovery_hint}") from None
    check_format_version(path, record.version, FORMAT_VERSION)
    return record
