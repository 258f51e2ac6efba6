"""A typed, versioned JSON file that several processes can update."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from pi.utils.config_files import convert_data, read_config_file
from pi.utils.errors import PiError
from pi.utils.files import atomic_write
from pi.utils.jsonio import encode_json
lazy from pi.utils.locks import FileLock


def check_format_version(source: object, version: object, supported_version: int) -> None:
    """Refuse data that a newer release wrote.

    Args:
        source: The file or record that `version` was read from, for the error message.
        version: The stored format version. Anything but an integer is left to type validation.
        supported_version: The newest version that the caller can read.

    Raises:
        PiError: If `version` is greater than `supported_version`.
    """
    if isinstance(version, int) and version > supported_version:
        raise PiError(f"{source} has format {version}, which needs a newer pi.")


class JsonStore[T: Struct]:
    """One JSON file, readable only by its owner, that holds a struct with a format version.

    Args:
        path: The file. It and its parent directories are created by the first write.
        type: A mutable `msgspec.Struct` with a version field, such as `version: int = 1`, which is written like any
            other field. If all its fields have defaults, a missing file reads as those defaults.
        version: The format version that `type` describes. A file with a higher one is refused.
        version_key: The JSON key that holds the format version.
        durable: Whether each write is flushed to disk, so that it also survives a loss of power.
    """

    def __init__(
        self, path: Path, type: type[T], *, version: int = 1, version_key: str = "version", durable: bool = True
    ) -> None:
        self.path = path
        """The JSON file."""
        self._type = type
        self._version = version
        self._version_key = version_key
        self._durable = durable

    def read(self) -> T:
        """Return the stored value.

        Raises:
            PiError: If the file is unreadable, is invalid, or has a newer format version.
        """
        document = read_config_file(self.path)
        check_format_version(self.path, document.get(self._version_key), self._version)
        return convert_data(document, self._type, source=self.path)

    def write(self, value: T) -> None:
        """Replace the file with `value` atomically, without a lock. Use `update` if other processes write it too."""
        atomic_write(self.path, encode_json(value), private=True, durable=self._durable)

    @contextlib.contextmanager
    def update(self) -> Iterator[T]:
        """Yield the stored value under a lock, and write it back if the block changed it and did not raise.

        Raises:
            PiError: If `read` does, or another process holds the lock for 30 seconds.
        """
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            value = self.read()
            original = encode_json(value)
            yield value
            if encode_json(value) != original or not self.path.exists():
                self.write(value)
