"""An index of the checkpoint and restore entries in a session log."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from pi import AssistantMessage, CustomEntry, MessageEntry, PiError, SessionLog, Tool
from pi_rewind.entries import (
    CHECKPOINT_ENTRY_KIND,
    FORMAT_VERSION,
    RESTORE_ENTRY_KIND,
    Checkpoint,
    RestoreRecord,
    may_change_files,
)


def _decode_record[R: (Checkpoint, RestoreRecord)](entry: object, record_type: type[R]) -> R | None:
    """Return the data of `entry` as `record_type`, or `None` if it is invalid or has another format version."""
    if not isinstance(entry, CustomEntry):
        return None
    try:
        record = msgspec.convert(entry.data, record_type)
    except msgspec.ValidationError:
        return None
    return record if record.version == FORMAT_VERSION else None


def read_inherited_checkpoints(log: SessionLog) -> list[Checkpoint]:
    """Return the checkpoints of the sessions that `log` was forked from.

    A fork lacks those recorded after its last entry.
    """
    checkpoints: list[Checkpoint] = []
    visited_paths = {str(log.path)}
    parent_path = log.header.parent_session
    while parent_path and parent_path not in visited_paths:
        visited_paths.add(parent_path)
        try:
            parent_log = SessionLog.open(Path(parent_path), lambda warning: None, write=False)
        except PiError:
            break
        with contextlib.closing(parent_log):
            checkpoints += CheckpointLog(parent_log).checkpoints
        parent_path = parent_log.header.parent_session
    return checkpoints


class CheckpointLog:
    """Reads checkpoints and restores incrementally from `log`. `inherited` are checkpoints of parent sessions."""

    def __init__(self, log: SessionLog, inherited: Iterable[Checkpoint] = ()) -> None:
        self.log = log
        self._positions: dict[str, int] = {}
        self._indexed_count = 0
        self._checkpoints = {checkpoint.entry_id: checkpoint for checkpoint in inherited}
        self._restores: dict[int, RestoreRecord] = {}
        self._has_labels = False

    def _index_new_entries(self) -> None:
        for position, node in enumerate(self.log.nodes[self._indexed_count :], self._indexed_count):
            self._positions[node.id] = position
            self._has_labels |= node.type == "label"
            if node.kind == CHECKPOINT_ENTRY_KIND:
                if checkpoint := _decode_record(self.log.read_entry(node), Checkpoint):
                    self._checkpoints[checkpoint.entry_id] = checkpoint
            elif node.kind == RESTORE_ENTRY_KIND:
                restore_record = _decode_record(self.log.read_entry(node), RestoreRecord)
                if restore_record:
                    self._restores[position] = restore_record
        self._indexed_count = len(self.log.nodes)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The checkpoints of all branches, oldest first."""
        self._index_new_entries()
        entry_ids = self._checkpoints.keys() & self._positions.keys()
        return [self._checkpoints[entry_id] for entry_id in sorted(entry_ids, key=self._positions.__getitem__)]

    @property
    def last_restore(self) -> RestoreRecord | None:
        self._index_new_entries()
        return next(reversed(self._restores.values()), None)

    def find_checkpoint(self, entry_id: str, tools: Mapping[str, Tool]) -> Checkpoint | None:
        """Return the checkpoint of `entry_id` or, if that entry changed no files, of its nearest ancestor."""
        self._index_new_entries()
        for node in self.log.iter_ancestors(entry_id):
            if checkpoint := self._checkpoints.get(node.id):
                return checkpoint
            if node.type in ("compaction", "branch_summary") or node.kind in ("user", "bashExecution"):
                return None
            if node.kind == "assistant":
                entry = self.log.read_entry(node)
                message = entry.message if isinstance(entry, MessageEntry) else None
                if not isinstance(message, AssistantMessage) or may_change_files(message, tools):
                    return None
        return None

    def _iter_states(self) -> Iterator[tuple[Checkpoint | RestoreRecord, str, bool]]:
        """Yield each record in log order with a snapshot commit and whether this session produced that state."""
        checkpoints = {self._positions[checkpoint.entry_id]: checkpoint for checkpoint in self.checkpoints}
        for position, record in sorted((checkpoints | self._restores).items(), key=lambda item: item[0]):
            if isinstance(record, Checkpoint):
                yield record, record.commit, self.log.nodes[position].kind == "assistant"
                continue
            if record.undo:
                yield record, record.undo, False
            yield record, record.current, True

    def find_external_changes(self, since: Checkpoint | RestoreRecord, current_commit: str) -> set[tuple[str, str]]:
        """Return the pairs of snapshots, from `since` to `current_commit`, between which files changed externally."""
        pairs = set()
        previous_commit = None
        for record, commit, is_internal in [*self._iter_states(), (None, current_commit, False)]:
            if previous_commit and previous_commit != commit and not is_internal:
                pairs.add((previous_commit, commit))
            if previous_commit or record is since:
                previous_commit = commit
        return pairs

    @property
    def has_labels(self) -> bool:
        """Whether a label was ever set."""
        self._index_new_entries()
        return self._has_labels

    def find_labeled_commits(self) -> set[str]:
        """Return the snapshot commits of the entries that have a label."""
        labels = self.log.labels if self.has_labels else {}
        checkpoints = (self._find_nearest_checkpoint(entry_id) for entry_id in labels if entry_id in self._positions)
        return {checkpoint.commit for checkpoint in checkpoints if checkpoint}

    def _find_nearest_checkpoint(self, entry_id: str) -> Checkpoint | None:
        return next(
            (self._checkpoints[node.id] for node in self.log.iter_ancestors(entry_id) if node.id in self._checkpoints),
            None,
        )
