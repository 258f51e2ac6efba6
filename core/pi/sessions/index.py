"""The tree of a session's entries without their content, so that memory use depends on the context, not the history."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from pi.sessions.entries import Header
from pi.utils.jsonio import JsonDecoder

PLACEHOLDER_TYPE = "lost"
"""The type of a placeholder node for a corrupt or missing entry. It keeps the entry's descendants in the tree."""
_MAX_RECOVERY_ATTEMPTS = 100


class Node(Struct, gc=False):
    """The position of an entry in the session tree. `SessionLog` reads the entry itself on demand."""

    id: str
    """The entry id."""
    parent_index: int | None
    """The index of the parent in `SessionLog.nodes`, or `None` for a root. It is always lower, so there is no cycle."""
    type: str
    """The stored `type` of the entry, such as `message`, or `lost` if the entry is corrupt or missing."""
    kind: str | None = None
    """The role of a message, or the `customType` of a plugin's entry."""
    _offset: int = 0
    _size: int = 0
    _unsaved_line: bytes | None = None


class _MessageMetadata(Struct, gc=False):
    """The fields of a message that the index needs."""

    role: str | None = None


class _EntryMetadata(Struct, rename="camel", gc=False):
    """The fields of an entry that the index needs."""

    type: str
    id: str
    parent_id: str | None = None
    custom_type: str | None = None
    message: _MessageMetadata | str | None = None


_decode_metadata = JsonDecoder(_EntryMetadata).decode
_decode_header = JsonDecoder(Header).decode


def parse_header(line: bytes) -> Header | None:
    """Return the header in `line`, or `None` if `line` is not a valid header."""
    try:
        return _decode_header(line) if b'"session"' in line else None
    except ValueError:
        return None


class EntryIndex:
    """The nodes of a session in file order, with a record of the lines that are corrupt."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.indexes_by_id: dict[str, int] = {}
        self.header: Header | None = None
        self.corrupt_line_numbers: list[int] = []
        self.missing_parent_count = 0
        self._index_before_corruption: int | None = None

    def scan_lines(self, lines: Iterable[bytes]) -> None:
        """Index all `lines` of a file, and recover as much as possible from the corrupt ones."""
        offset = 0
        for line_number, line in enumerate(lines, 1):
            if self.header is None and not self.nodes and (header := parse_header(line)):
                self.header = header
            elif not line.isspace():
                try:
                    self.add_line(line, offset)
                except ValueError:
                    self._recover_line(line, offset, line_number)
            offset += len(line)

    def add_line(self, line: bytes, offset: int = 0) -> Node:
        """Index the entry in `line`, which is at byte `offset` of the file. Raises `ValueError` if it is corrupt."""
        metadata = _decode_metadata(line)
        kind = metadata.message.role if isinstance(metadata.message, _MessageMetadata) else metadata.custom_type
        parent_index = self._resolve_parent(metadata.parent_id)
        return self._add_node(Node(metadata.id, parent_index, metadata.type, kind, offset, len(line)))

    def iter_ancestors(self, index: int | None) -> Iterator[Node]:
        """Yield the node at `index`, then each of its ancestors up to the root."""
        while index is not None:
            node = self.nodes[index]
            yield node
            index = node.parent_index

    def _add_node(self, node: Node) -> Node:
        self.indexes_by_id[node.id] = len(self.nodes)
        self.nodes.append(node)
        return node

    def _resolve_parent(self, parent_id: str | None) -> int | None:
        """Return the index of the node `parent_id`, and add a placeholder node if it is missing."""
        if parent_id is None:
            return None
        if parent_id not in self.indexes_by_id:
            # The parent of the missing entry is unknown. For most entries it is the preceding entry.
            preceding_index = self._index_before_corruption
            if preceding_index is None:
                self.missing_parent_count += 1
                preceding_index = len(self.nodes) - 1
            self._add_node(Node(parent_id, preceding_index if preceding_index >= 0 else None, PLACEHOLDER_TYPE))
        return self.indexes_by_id[parent_id]

    def _recover_line(self, line: bytes, offset: int, line_number: int) -> None:
        self.corrupt_line_numbers.append(line_number)
        self._index_before_corruption = len(self.nodes) - 1
        if id_match := re.search(rb'"id": ?"([\w-]+)", ?"parentId": ?(?:null|"([\w-]+)")', line):
            parent_id = id_match[2].decode() if id_match[2] else None
            self._add_node(Node(id_match[1].decode(), self._resolve_parent(parent_id), PLACEHOLDER_TYPE))
        # A writer that did not check for a partial line may have appended a complete entry to it.
        for entry_match in islice(re.finditer(rb'\{"type": ?"\w+", ?"\w+":', line[1:]), _MAX_RECOVERY_ATTEMPTS):
            start = entry_match.start() + 1
            if b'"parentId"' in line[start:]:
                try:
                    self.add_line(line[start:], offset + start)
                except ValueError:
                    continue
                break
