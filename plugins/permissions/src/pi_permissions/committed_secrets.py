"""The secret-shaped values in committed files. They are fixtures or examples, and masking them prevents edits."""

import os
import threading
import time
from collections.abc import Collection, Iterable

from pi.utils import find_secrets
from pi_permissions.file_listing import run_git

MAX_BLOB_BYTES = 2**24
SCAN_SECONDS = 2
"""The scan time limit between two calls of `reset_time_limit`. The scan of a very large repository resumes later."""
_BATCH_BYTES = 2**23


class CommittedSecrets:
    """Scans the blobs of one commit on demand: each once, and only until the requested values are found.

    The commit is HEAD at construction, so that committing a secret later does not unmask it.
    """

    def __init__(self, repository: str) -> None:
        self._repository = repository
        self._lock = threading.Lock()  # tools mask their output in worker threads
        self._values: set[str] = set()
        self._commit = (run_git(["rev-parse", "--verify", "HEAD"], repository) or b"").decode().strip()
        self._blobs_by_path: dict[str, bytes] = {}
        self._unscanned_sizes: dict[bytes, int] = {}
        self._remaining_seconds: float = SCAN_SECONDS
        self._has_listed_blobs = False

    def reset_time_limit(self) -> None:
        self._remaining_seconds = SCAN_SECONDS

    def select_committed(self, values: set[str], priority_paths: Collection[str]) -> set[str]:
        """Return those of `values` that are in a committed file. The absolute `priority_paths` are scanned first."""
        with self._lock:
            if not values <= self._values:
                self._list_blobs()
                relative_paths = (os.path.relpath(path, self._repository) for path in priority_paths)
                priority_blobs = {self._blobs_by_path.get(path) for path in relative_paths}
                self._scan_blobs([blob for blob in priority_blobs if blob and blob in self._unscanned_sizes])
            while not values <= self._values and self._unscanned_sizes and self._remaining_seconds > 0:
                self._scan_blobs(self._select_batch())
            return values & self._values

    def _list_blobs(self) -> None:
        if self._has_listed_blobs or not self._commit:
            return
        self._has_listed_blobs = True
        arguments = ["ls-tree", "-r", "-z", "--long", "--full-tree", self._commit]
        listing = run_git(arguments, self._repository, max_bytes=None) or b""
        for record in listing.split(b"\0")[:-1]:
            fields, _, path = record.partition(b"\t")
            _, _, blob, size = fields.split()
            if size.isdigit() and int(size) <= MAX_BLOB_BYTES:  # a submodule has no size
                self._blobs_by_path[os.fsdecode(path)] = blob
                self._unscanned_sizes[blob] = int(size)

    def _select_batch(self) -> list[bytes]:
        batch = []
        batch_bytes = 0
        for blob, size in self._unscanned_sizes.items():
            batch.append(blob)
            batch_bytes += size
            if batch_bytes >= _BATCH_BYTES:
                break
        return batch

    def _scan_blobs(self, blobs: Collection[bytes]) -> None:
        if not blobs:
            return
        start_time = time.monotonic()
        self._values.update(find_secrets(read_objects(blobs, self._repository)))
        for blob in blobs:
            del self._unscanned_sizes[blob]
        self._remaining_seconds -= time.monotonic() - start_time


def read_objects(names: Iterable[bytes], directory: str) -> str:
    """Return the concatenated text of the Git objects in `names`. Missing objects add no content."""
    request = b"".join(name + b"\n" for name in names)
    output = run_git(["cat-file", "--batch="], directory, input=request, max_bytes=None) or b""
    return output.decode(errors="replace")
