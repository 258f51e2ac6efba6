"""Truncating output that is still too long after filtering, by line priority."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

from pi import Limit
from pi.utils import truncate_text
from pi_rtk.formats import compile_line_pattern
from pi_rtk.outliers import find_outliers

MAX_LINE_CHARACTERS = 1000
MAX_LINES_PER_MATCH = 4
SUMMARY_LINES = 5
NOTES_RESERVE = Limit(bytes=800, lines=10)
"""The part of the output limit that is reserved for the notes after the output."""
GAP_MARKER = "…"
_ERROR_KEYWORDS = ("rror", "RROR", "fail", "FAIL", "xception", "panic", "atal")


class _LineSelection:
    """A subset of the lines of `text`, each identified by the offset of the newline before it."""

    def __init__(self, text: str, max_lines: int) -> None:
        self._text = text
        self._max_lines = max_lines
        self._end_offsets = {0}
        self._gap_count = 1
        self._byte_count = 0
        self.selected_lines: dict[int, str] = {}

    @property
    def size(self) -> int:
        return self._byte_count + self._gap_count * len(f"{GAP_MARKER}\n".encode())

    def add_lines(self, start_offsets: Iterable[int], max_bytes: int) -> bool:
        """Select the lines at `start_offsets` while they fit in `max_bytes`. Return `False` if one does not fit."""
        for start in start_offsets:
            if start not in self.selected_lines:
                end = self._text.index("\n", start + 1)
                line = truncate_text(self._text[start + 1 : end], MAX_LINE_CHARACTERS)
                line_bytes = len(line.encode()) + 1
                if self.size + line_bytes > max_bytes or len(self.selected_lines) + self._gap_count >= self._max_lines:
                    return False
                self._gap_count += 1 - (start in self._end_offsets) - (end in self.selected_lines)
                self._byte_count += line_bytes
                self.selected_lines[start] = line
                self._end_offsets.add(end)
        return True

    def extend_long_lines(self, max_bytes: int) -> None:
        """Extend the truncated lines by equal shares of the space that remains in `max_bytes`."""
        full_lines = {start: self._text[start + 1 : self._text.index("\n", start + 1)] for start in self.selected_lines}
        truncated_offsets = [start for start, line in self.selected_lines.items() if line != full_lines[start]]
        # Shortest first, so that the bytes which a short line does not use go to the longer ones.
        truncated_offsets.sort(key=lambda start: len(full_lines[start]))
        for index, start in enumerate(truncated_offsets):
            line = self.selected_lines[start]
            full_line = full_lines[start]
            line_bytes = len(line.encode())
            extra_bytes = (max_bytes - self.size) // (len(truncated_offsets) - index)
            extended_line = full_line.encode()[: line_bytes + extra_bytes].decode(errors="ignore")
            if extended_line != full_line:
                extended_line = extended_line[: -len(GAP_MARKER.encode())] + GAP_MARKER
            if len(extended_line) > len(line):
                self._byte_count += len(extended_line.encode()) - line_bytes
                self.selected_lines[start] = extended_line

    def render(self) -> str:
        return "".join(
            f"\n{line}" if start in self._end_offsets else f"\n{GAP_MARKER}\n{line}"
            for start, line in sorted(self.selected_lines.items())
        )


def truncate_output(
    text: str,
    max_chars: int | None,
    limit: Limit,
    header_patterns: Iterable[str],
    detail_patterns: Iterable[str] = (),
    *,
    prioritize_errors: bool,
) -> tuple[str, list[str]]:
    """Truncate `text`, which starts and ends with a newline. Return the result and descriptions of what was removed.

    Args:
        max_chars: The target size. `None` if any line may report a failure: the result then fills `limit`, and
            lines that differ from the rest take priority.
        limit: The size that the result and its notes never exceed.
        header_patterns: Patterns of the lines with the highest priority. They may exceed `max_chars`.
        detail_patterns: Patterns of the lines with the next priority. They may exceed `max_chars` too.
        prioritize_errors: Whether lines that contain an error keyword take priority over the remaining lines.
    """
    available = Limit(limit.bytes - NOTES_RESERVE.bytes, limit.lines - NOTES_RESERVE.lines)
    target_size = min(max_chars or available.bytes, available.bytes)
    if len(text) <= target_size and available.head(text) == text:
        return text, []
    selection = _LineSelection(text, available.lines)
    selection.add_lines(islice(_iter_line_offsets_reversed(text), SUMMARY_LINES), available.bytes)
    are_priority_lines_complete = all(
        selection.add_lines(_find_matching_lines(text, pattern), available.bytes)
        for pattern in header_patterns
        if pattern
    )
    if are_priority_lines_complete and max_chars is None:
        selection.add_lines(find_outliers(text), selection.size + (available.bytes - selection.size) // 4)
    are_priority_lines_complete = are_priority_lines_complete and all(
        selection.add_lines(_find_matching_lines(text, pattern), available.bytes)
        for pattern in detail_patterns
        if pattern
    )
    if prioritize_errors:
        error_lines = heapq.merge(*(_find_lines_containing(text, keyword) for keyword in _ERROR_KEYWORDS))
        selection.add_lines(error_lines, (selection.size + target_size) // 2)
    selection.add_lines(_iter_line_offsets_reversed(text), selection.size + (target_size - selection.size) // 5)
    selection.add_lines(_iter_line_offsets(text, 0, len(text) - 1), target_size)
    if max_chars is None:
        selection.extend_long_lines(target_size)
    removed_count = text.count("\n") - 1 - len(selection.selected_lines)
    note = f"{removed_count} lines at the {GAP_MARKER} marks" if removed_count else "the ends of long lines"
    if max_chars is None:
        note += ", which exceed the output limit and may report a failure"
    if not are_priority_lines_complete:
        note += ", IMPORTANT ONES AMONG THEM, as not all of those fit"
    return selection.render(), [note]


def _iter_line_offsets(text: str, start: int, end: int) -> Iterator[int]:
    while start < end:
        yield start
        start = text.index("\n", start + 1)


def _iter_line_offsets_reversed(text: str) -> Iterator[int]:
    start = len(text) - 1
    while start > 0:
        start = text.rindex("\n", 0, start)
        yield start


def _find_matching_lines(text: str, pattern: str) -> Iterator[int]:
    for match in compile_line_pattern(pattern).finditer(text):
        yield from islice(_iter_line_offsets(text, *match.span()), MAX_LINES_PER_MATCH)


def _find_lines_containing(text: str, keyword: str) -> Iterator[int]:
    offset = 0
    while (offset := text.find(keyword, offset)) != -1:
        yield text.rindex("\n", 0, offset)
        offset = text.index("\n", offset)
