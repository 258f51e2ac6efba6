"""The append-only log of one session."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from pi.sessions.entries import (
    ENTRY_TYPES,
    FORMAT_VERSION,
    MESSAGE_ROLES,
    BaseEntry,
    Compaction,
    CustomEntry,
    Entry,
    Header,
    Label,
    SessionInfo,
    decode_entry,
    format_current_time,
    generate_session_id,
)
from pi.sessions.file import SessionFile
from pi.sessions.index import PLACEHOLDER_TYPE, EntryIndex, Node, parse_header
from pi.utils.errors import PiError, describe_error
from pi.utils.files import atomic_write
from pi.utils.jsonio import decode_object, encode_json
lazy from pi.sessions.migrate import migrate_lines

_MAX_REPORTED_LINES = 10


class SessionLog:
    """The entries of one session, as an append-only tree. The path from a root to the leaf is the current branch.

    Get one from `Session.log`, `Host.create_log()` or `open()`. A new log stays in memory until it has a message other
    than a system message.

    Args:
        header: The first line of the file.
        path: The file to create. If `None`, the log is never saved.
        warn: Receives a message for each read or write error that is not raised.
    """

    def __init__(self, header: Header, path: Path | None, warn: Callable[[str], None]) -> None:
        self.header: Header = header
        """The session's id, creation time and working directory."""
        self.path: Path | None = path
        """The file that entries are saved to, or `None` if they are not saved."""
        self._warn = warn
        self._entry_index = EntryIndex()
        self._leaf_index: int | None = None
        self._file: SessionFile | None = None
        self._is_header_saved = False
        self._unsaved_nodes: deque[Node] = deque()
        self._has_conversation = False
        self._is_leaf_moved = False
        self._save_error: OSError | None = None

    @classmethod
    def open(cls, path: Path, warn: Callable[[str], None], *, write: bool = True) -> Self:
        """Open a session file, with its last entry as the leaf. An older format is migrated.

        Args:
            path: The session file.
            warn: Receives a message about corrupt or missing entries, which are skipped.
            write: Whether the file is locked and new entries are saved to it. If false, the file never changes.

        Raises:
            PiError: If `path` is not a readable session file, has a newer format, or is locked by another writer.
        """
        file = SessionFile.open(path, write=write)
        try:
            header = parse_header(next((line for line in file.read_lines() if not line.isspace()), b""))
            if header is None:
                header = Header(version=FORMAT_VERSION, id=generate_session_id())
            if header.version > FORMAT_VERSION:
                raise PiError(f"{path} has session format {header.version}, which needs a newer pi.")
            log = cls(header, path if write else None, warn)
            if header.version < FORMAT_VERSION:
                log._migrate_file(file, header.version)
            else:
                log._load_file(file)
        except BaseException:
            file.close()
            raise
        return log

    @property
    def id(self) -> str:
        """The session id."""
        return self.header.id

    @property
    def leaf_id(self) -> str | None:
        """The id of the last entry of the current branch, or `None` if the branch is empty."""
        return None if self._leaf_index is None else self.nodes[self._leaf_index].id

    @property
    def nodes(self) -> list[Node]:
        """The node of every entry, in file order. Do not modify the list."""
        return self._entry_index.nodes

    @property
    def name(self) -> str | None:
        """The name of the session, or `None` if it has none."""
        return next((entry.name or None for entry in self.find_entries(SessionInfo, anywhere=True)), None)

    @property
    def labels(self) -> dict[str, str]:
        """The current label of each labeled entry, by entry id."""
        label_entries = list(self.find_entries(Label, anywhere=True))
        labels = {entry.target_id: entry.label for entry in reversed(label_entries)}
        return {target_id: label for target_id, label in labels.items() if label}

    # Reading

    def get_index(self, entry_id: str) -> int:
        """Return the index in `nodes` of the entry `entry_id`.

        Raises:
            PiError: If there is no such entry.
        """
        if entry_id not in self._entry_index.indexes_by_id:
            raise PiError(f"This session has no entry {entry_id!r}.")
        return self._entry_index.indexes_by_id[entry_id]

    def get_node(self, entry_id: str) -> Node:
        """Return the node of the entry `entry_id`.

        Raises:
            PiError: If there is no such entry.
        """
        return self.nodes[self.get_index(entry_id)]

    def get_parent_id(self, node: Node) -> str | None:
        """Return the id of the nearest ancestor of `node` that is not corrupt or missing, or `None` for a root."""
        ancestors = self._entry_index.iter_ancestors(node.parent_index)
        return next((ancestor.id for ancestor in ancestors if ancestor.type != PLACEHOLDER_TYPE), None)

    def iter_ancestors(self, entry_id: str | None = None) -> Iterator[Node]:
        """Return an iterator over the nodes from `entry_id`, by default the leaf, to its root, both included.

        Raises:
            PiError: If there is no entry `entry_id`.
        """
        index = self._leaf_index if entry_id is None else self.get_index(entry_id)
        return self._entry_index.iter_ancestors(index)

    def read_line(self, node: Node) -> bytes:
        """Return the stored JSON line of `node`, including any fields that this version of pi does not define."""
        if node._unsaved_line:
            return node._unsaved_line
        return self._file.read_range(node._offset, node._size) if self._file else b""

    def read_entry(self, node: Node) -> Entry | None:
        """Return the entry of `node`, or `None` if it is corrupt or has an unknown type or role."""
        if node.type not in ENTRY_TYPES or (node.type == "message" and node.kind and node.kind not in MESSAGE_ROLES):
            return None
        try:
            return decode_entry(self.read_line(node))
        except ValueError as error:
            self._warn(f"{self.path or 'The session'}: could not read entry {node.id} ({error}). The rest is loaded.")
            return None

    def find_entries[E: BaseEntry](
        self, type: type[E], kind: str | None = None, *, anywhere: bool = False
    ) -> Iterator[E]:
        """Yield the entries of one type, newest first.

        Args:
            type: The entry class, such as `CustomEntry`.
            kind: The message role or the `custom_type` to select. By default all are selected.
            anywhere: Whether to search every branch instead of only the current one.
        """
        tag = type.__struct_config__.tag
        nodes = reversed(self.nodes) if anywhere else self.iter_ancestors()
        for node in nodes:
            if node.type == tag and kind in (None, node.kind):
                entry = self.read_entry(node)
                if isinstance(entry, type):
                    yield entry

    # Writing

    def move_leaf(self, entry_id: str | None) -> None:
        """Make `entry_id` the parent of the next entry. With `None`, the next entry is a new root.

        Raises:
            PiError: If there is no entry `entry_id`.
        """
        self._leaf_index = None if entry_id is None else self.get_index(entry_id)
        self._is_leaf_moved = True

    def append[E: BaseEntry](self, entry: E) -> E:
        """Append `entry` as the new leaf, and return a copy with its `id`, `parent_id` and `timestamp` set.

        A write error is reported as a warning, and the next append retries the write.
        """
        entry_id = self._generate_entry_id()
        fields: dict[str, Any] = {"id": entry_id, "parent_id": self.leaf_id, "timestamp": format_current_time()}
        if isinstance(entry, Compaction) and entry.first_kept_entry_id is None:
            fields["first_kept_entry_id"] = entry_id
        entry = replace(entry, **fields)
        self._append_line(encode_json(entry) + b"\n")
        return entry

    def copy_entries(self, source: SessionLog, nodes: list[Node]) -> None:
        """Append the entries of `nodes`, which belong to the log `source`, with their ids and content unchanged."""
        for node in nodes:
            if node.type == PLACEHOLDER_TYPE:
                continue
            line = source.read_line(node).strip()
            if node.parent_index is not None and source.nodes[node.parent_index].type == PLACEHOLDER_TYPE:
                line = encode_json(decode_object(line) | {"parentId": source.get_parent_id(node)})
            self._append_line(line + b"\n")

    def copy_branch(self, source: SessionLog, leaf_id: str) -> None:
        """Append the branch of the log `source` that ends at `leaf_id`, with the current labels of its entries.

        Raises:
            PiError: If `source` has no entry `leaf_id`.
        """
        self.copy_entries(source, list(source.iter_ancestors(leaf_id))[::-1])
        source_labels = source.labels
        copied_labels = self.labels
        for target_id in (source_labels.keys() | copied_labels.keys()) & self._entry_index.indexes_by_id.keys():
            if source_labels.get(target_id) != copied_labels.get(target_id):
                self.append(Label(target_id, source_labels.get(target_id)))

    def close(self) -> None:
        """Save the position of the leaf and any unsaved entries, and release the file.

        Raises:
            PiError: If some entries could not be saved.
        """
        if self._is_leaf_moved:
            self.append(CustomEntry("pi.leaf"))  # a file is resumed at its last entry
        if self.path and self._save_error:
            self._save_entries(self.path)
        if self._file:
            self._file.close()
        if error := self._save_error:
            self._save_error = None
            raise PiError(
                f"The last {len(self._unsaved_nodes)} entries of {self.path} were not saved: {describe_error(error)}."
            )

    def _load_file(self, file: SessionFile) -> None:
        index = self._entry_index
        index.scan_lines(file.read_lines())
        if (
            index.header is None
            and index.corrupt_line_numbers
            and all(node.type == PLACEHOLDER_TYPE for node in index.nodes)
        ):
            raise PiError(f"{file.path} is not a session file.")
        if self.path:
            file.restrict_permissions()
        self._file = file
        self._is_header_saved = bool(index.header or index.nodes)
        self._has_conversation = True
        self._restore_leaf()
        self._report_corruption(file.path)

    def _migrate_file(self, file: SessionFile, version: int) -> None:
        lines = list(migrate_lines(file.read_lines(), version))
        content = b"".join(lines)
        self.header = replace(self.header, version=FORMAT_VERSION)
        if self.path:
            atomic_write(self.path, content, private=True)
            file.close()
            self._load_file(SessionFile.open(self.path, write=True))
            return
        file.close()
        self._entry_index.scan_lines(lines)
        for node in self.nodes:
            node._unsaved_line = content[node._offset : node._offset + node._size]
        self._restore_leaf()
        self._report_corruption(file.path)

    def _restore_leaf(self) -> None:
        """Make the last readable entry the leaf."""
        nodes = self.nodes
        self._leaf_index = next(
            (index for index in reversed(range(len(nodes))) if nodes[index].type != PLACEHOLDER_TYPE), None
        )

    def _report_corruption(self, path: Path) -> None:
        if line_numbers := self._entry_index.corrupt_line_numbers:
            noun = "line" if len(line_numbers) == 1 else "lines"
            number_list = ", ".join(map(str, line_numbers[:_MAX_REPORTED_LINES]))
            if len(line_numbers) > _MAX_REPORTED_LINES:
                number_list += f" and {len(line_numbers) - _MAX_REPORTED_LINES} more"
            self._warn(f"{path}: could not read {noun} {number_list}. The rest is loaded.")
        if missing_count := self._entry_index.missing_parent_count:
            self._warn(f"{path}: {missing_count} of its entries are missing. The rest is loaded.")

    def _generate_entry_id(self) -> str:
        while True:
            entry_id = os.urandom(4).hex()
            if entry_id not in self._entry_index.indexes_by_id:
                return entry_id

    def _append_line(self, line: bytes) -> None:
        node = self._entry_index.add_line(line)
        node._unsaved_line = line
        self._leaf_index = len(self.nodes) - 1
        self._is_leaf_moved = False
        if node.type in ("message", "custom_message") and node.kind != "system":
            self._has_conversation = True
        if self.path:
            self._unsaved_nodes.append(node)
            if self._has_conversation:
                self._save_entries(self.path)

    def _save_entries(self, path: Path) -> None:
        """Write the entries that are only in memory. After a failure, the next append retries."""
        try:
            if self._file is None:
                self._file = SessionFile.create(path)
            if not self._is_header_saved:
                self._file.append_line(encode_json(self.header) + b"\n")
                self._is_header_saved = True
            while self._unsaved_nodes:
                node = self._unsaved_nodes[0]
                node._offset = self._file.append_line(self.read_line(node))
                node._unsaved_line = None
                self._unsaved_nodes.popleft()
            self._save_error = None
        except OSError as error:
            if self._save_error is None:
                self._warn(
                    f"Cannot save the session to {path}: {error.strerror}. It is kept in memory until a write succeeds."
                )
            self._save_error = error
