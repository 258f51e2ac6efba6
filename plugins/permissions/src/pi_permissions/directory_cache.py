"""A cache of filtered directory listings, for directories that are checked around every tool call."""

import os
import time
from collections.abc import Callable

_COARSE_RESOLUTION_NS = 2_000_000_000
"""The timestamp resolution of file systems that store whole seconds. FAT has the coarsest."""
_FINE_RESOLUTION_NS = 50_000_000
"""An upper bound on the kernel's clock tick, which is the timestamp resolution of other file systems."""


class DirectoryCache:
    """Lists the names that satisfy `is_relevant`, and lists a directory again only after it changes."""

    def __init__(self, is_relevant: Callable[[str], bool]) -> None:
        self._is_relevant = is_relevant
        self._listings: dict[str, tuple[tuple[int, int, int], list[str]]] = {}

    def list_names(self, directory: str) -> list[str]:
        """Return the relevant names in `directory`, or an empty list if it is not readable."""
        current_time = time.time_ns()
        try:
            stat_result = os.stat(directory)
            version = (stat_result.st_ino, stat_result.st_mtime_ns, stat_result.st_ctime_ns)
            cached = self._listings.get(directory)
            if cached and cached[0] == version:
                return cached[1]
            names = list(filter(self._is_relevant, os.listdir(directory)))
        except OSError:
            return []
        change_time = max(stat_result.st_mtime_ns, stat_result.st_ctime_ns)
        resolution = _FINE_RESOLUTION_NS if change_time % 1_000_000_000 else _COARSE_RESOLUTION_NS
        # A second change within the resolution would leave the timestamps as they are.
        if current_time - change_time > resolution:
            self._listings[directory] = (version, names)
        return names
