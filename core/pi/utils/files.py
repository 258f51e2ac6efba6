"""Size-limited file reads and atomic file writes."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO
lazy import shutil

from pi.utils.encoding import BOM, detect_encoding
from pi.utils.errors import PiError
from pi.utils.staging import create_staging_file, remove_stale_staging_files_once

MAX_TEXT_BYTES = 16 * 2**20
"""The size limit of a file that is read whole."""


def open_regular_file(path: Path) -> BufferedReader:
    """Open `path` for binary reading.

    Raises:
        OSError: If it cannot be opened.
        PiError: If it is a directory, or a pipe or device, which could block forever.
    """
    if not stat.S_ISREG(mode := path.stat().st_mode):
        raise PiError(f"{path} is a directory." if stat.S_ISDIR(mode) else f"{path} is not a regular file.")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return the content of the regular file `path`.

    Raises:
        OSError: If it cannot be read.
        PiError: If it is not a regular file or is larger than `limit` bytes.
    """
    with open_regular_file(path) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise PiError(f"{path} is larger than the limit of {limit // 2**20} MB.")
        return file.read()


def decode_text(data: bytes) -> str:
    """Decode `data` in its detected encoding, remove the BOM, and convert CRLF to LF."""
    return data.decode(detect_encoding(data).name, "replace").removeprefix(BOM).replace("\r\n", "\n")


def read_text(path: Path) -> str:
    """Return the text of the file `path` in its detected encoding, without a BOM and with LF line ends.

    Raises:
        OSError: If it cannot be read.
        PiError: If it is not a regular file or is larger than 16 MB.
    """
    return decode_text(read_bytes(path)).replace("\r", "\n")


def create_private_directory(path: Path) -> Path:
    """Create the directory `path` and its missing parents with mode 0700, and return `path`."""
    if not path.is_dir():
        create_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def atomic_write(
    path: Path,
    data: bytes | str,
    *,
    private: bool = False,
    durable: bool = True,
    check: Callable[[], None] | None = None,
) -> None:
    """Replace the content of a file atomically, preserving its links, mode and owner. Missing parents are created.

    Args:
        path: The file.
        data: The new content. Text is encoded as UTF-8.
        private: Restrict the file and any new directory to their owner.
        durable: Flush to disk. Without it, the write is faster and survives a kill but not a loss of power.
        check: Called immediately before the file is replaced. If it raises, the file is unchanged.

    Raises:
        OSError: If the write fails. The file is then unchanged.
        PiError: If `path` is read-only or is not a regular file.
    """
    content = data.encode() if isinstance(data, str) else data
    target = Path(os.path.realpath(path))
    previous_status = _stat_writable_file(target)
    if private:
        create_private_directory(target.parent)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_staging_files_once(target.parent)
    try:
        with create_staging_file(target.parent, 0o600 if private or previous_status else 0o666) as (staging_path, file):
            if previous_status and not private:
                _copy_metadata(target, previous_status, staging_path)
            _write_content(file, content)
            if durable:
                os.fsync(file.fileno())
            if check:
                check()
            if previous_status and previous_status.st_nlink > 1:
                _overwrite_in_place(staging_path, target, content)
            else:
                _replace_file(staging_path, target, content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _stat_writable_file(target: Path) -> os.stat_result | None:
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise PiError(f"{target} is not a regular file.")
    if not os.access(target, os.W_OK):  # a rename would bypass the file's permissions
        raise PiError(f"{target} is read-only.")
    return status


def _copy_metadata(source: Path, status: os.stat_result, destination: Path) -> None:
    for owner in (status.st_uid, -1):  # only root may change the owner; other users can still preserve the group
        with contextlib.suppress(PermissionError):
            os.chown(destination, owner, status.st_gid)
            break
    shutil.copystat(source, destination)
    os.utime(destination)


def _write_content(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.truncate()


def _replace_file(staging_path: Path, target: Path, content: bytes) -> None:
    try:
        staging_path.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        _overwrite_in_place(staging_path, target, content)  # a file mounted into a container


def _overwrite_in_place(staging_path: Path, target: Path, content: bytes) -> None:
    """Write `target` in place, because a rename would detach it from its hard links or its mount.

    On an error the previous content is restored. If the process is killed while `target` is incomplete, the new
    content stays in a `.pi-*.recovered` file, which is never removed automatically.
    """
    previous_content = target.read_bytes()
    recovery_path = staging_path.rename(staging_path.with_suffix(".recovered"))
    try:
        with open(target, "r+b") as file:
            try:
                _write_content(file, content)
            finally:
                recovery_path.rename(staging_path)
            os.fsync(file.fileno())
    except OSError:
        recovery_path.unlink(missing_ok=True)
        with open(target, "r+b") as file:
            _write_content(file, previous_content)
            os.fsync(file.fileno())
        raise
