"""Tracking of the snapshots that each session uses, and expiry of the others."""

import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct, field

from pi.utils import atomic_write, encode_json
from pi_rewind.journal import Journal
from pi_rewind.records import FORMAT_VERSION, read_record
from pi_rewind.settings import Retention
from pi_rewind.store import SnapshotStore

SECONDS_PER_DAY = 86_400


class SnapshotUsage(Struct, rename="camel"):
    """The snapshots that one session uses."""

    version: int = field(default=FORMAT_VERSION, name="v")
    snapshots: dict[str, float] = {}
    """The Unix time of the last use, by commit."""
    current: str | None = None
    undo: str | None = None
    labeled: set[str] = set()
    pin_labeled: bool = False
    """Whether this session's settings pin `labeled`, regardless of the settings of the pruning session."""

    @classmethod
    def read(cls, path: Path) -> SnapshotUsage:
        return read_record(path, cls, recovery_hint="Deleting it lets that session's checkpoints expire.") or cls()

    def write(self, path: Path) -> None:
        atomic_write(path, encode_json(self), private=True)


def get_usage_path(store: SnapshotStore, session_id: str) -> Path:
    return store.shared_directory / "sessions" / f"{quote(session_id, safe='')}.json"


def _iter_work_tree_commits(store: SnapshotStore) -> Iterator[str]:
    for directory in store.private_directories:
        with contextlib.suppress(FileNotFoundError):
            yield from re.findall(r"^[0-9a-f]+$", (directory / "HEAD").read_text(), re.MULTILINE)
        if journal := Journal.read(directory):
            yield from (journal.undo, journal.target)


async def prune_snapshots(store: SnapshotStore, retention: Retention) -> int:
    """Remove the unpinned snapshots that exceed `retention`, and return their count. `git gc` frees the space."""
    if not retention.has_limits:
        return 0
    async with store.create_lock():
        stored_snapshots = await store.read_snapshots()
        usage_by_path = {path: SnapshotUsage.read(path) for path in store.shared_directory.glob("sessions/*.json")}
        pinned: set[str | None] = set(_iter_work_tree_commits(store))
        last_use: dict[str, float] = {}
        for usage in usage_by_path.values():
            pinned |= {usage.current, usage.undo}
            if usage.pin_labeled or retention.pin_labeled_entries:
                pinned |= usage.labeled
            for commit, use_time in usage.snapshots.items():
                last_use[commit] = max(use_time, last_use.get(commit, 0))
        cutoff_time = 0 if retention.max_age_days is None else time.time() - retention.max_age_days * SECONDS_PER_DAY
        recent_commits = [
            commit for commit, use_time in last_use.items() if commit in stored_snapshots and use_time >= cutoff_time
        ]
        newest_first = sorted(set(recent_commits) - pinned, key=last_use.__getitem__, reverse=True)
        if expired := stored_snapshots.keys() - pinned - set(newest_first[: retention.max_snapshots]):
            await store.remove_snapshots(expired)
        for path, usage in usage_by_path.items():
            if expired & usage.snapshots.keys():
                usage.snapshots = {
                    commit: use_time for commit, use_time in usage.snapshots.items() if commit not in expired
                }
                usage.write(path)
        return len(expired)
