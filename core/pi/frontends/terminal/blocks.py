"""Incremental splitting of streamed Markdown into blocks that later text cannot change, so each is printed once."""

import re
from typing import NamedTuple

MAX_PROSE_CHARACTERS = 3000
MAX_TABLE_CHARACTERS = 12_000
MAX_CONTEXT_LINES = 120

_OPENING_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)")
_LIST_MARKER = re.compile(r"([-*+]|\d+[.)]) ")
_TABLE_DELIMITER_ROW = re.compile(r"\s*\|?\s*:?-+:?\s*\|[-:| ]*$")


class Block(NamedTuple):
    """Consecutive lines of prose or of one fenced code block."""

    lines: list[str]
    has_top_margin: bool
    """Whether an empty line precedes the block."""
    language: str | None = None
    """The language of the code, or `None` for prose."""
    context_line_count: int = 0
    """The number of leading `lines` that are already printed, and are included as context for the highlighter."""


class BlockSplitter:
    """Splits a stream of Markdown text into finished blocks and one pending block."""

    def __init__(self) -> None:
        self._finished_blocks: list[Block] = []
        self._lines: list[str] = []
        self._character_count = 0
        self._partial_line = ""
        self._has_top_margin = True
        self._fence = ""
        self._language: str | None = None
        self._context_line_count = 0

    def append_text(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            if self._fence:
                self._add_code_line(line.removesuffix("\r"))
            else:
                self._add_prose_line(line.removesuffix("\r"))
        if not self._fence and len(self._partial_line) > MAX_PROSE_CHARACTERS:
            self._partial_line = self._split_long_line(self._partial_line)

    def pop_finished_blocks(self, *, is_final: bool = False) -> list[Block]:
        """Return the blocks finished since the previous call. With `is_final`, include the pending block."""
        if is_final and self._partial_line:
            self.append_text("\n")
        if is_final or self._fence:
            self._finish_block(margin_after=False)
        blocks = self._finished_blocks
        self._finished_blocks = []
        return blocks

    @property
    def pending_block(self) -> Block:
        """The block that later text can still change."""
        if self._fence:
            line = self._partial_line[-MAX_PROSE_CHARACTERS:]
            may_be_closing_fence = set(line.strip()) <= {self._fence[0]}
            return Block([] if may_be_closing_fence else [line], self._has_top_margin, self._language)
        return Block([*self._lines, self._partial_line], self._has_top_margin)

    def _add_prose_line(self, line: str) -> None:
        if fence_match := _OPENING_FENCE.match(line):
            self._finish_block(margin_after=True)
            self._has_top_margin = True
            self._fence, self._language = fence_match.groups()
            return
        if self._is_top_level_start(line):
            self._finish_block(margin_after=True)
        elif self._character_count > MAX_PROSE_CHARACTERS / 4 and _LIST_MARKER.match(line):
            self._finish_block(margin_after=False)
        elif self._character_count > MAX_PROSE_CHARACTERS:
            self._split_long_block()
        if self._lines or line.strip():
            line = self._split_long_line(line)
            self._lines.append(line)
            self._character_count += len(line) + 1

    def _add_code_line(self, line: str) -> None:
        stripped_line = line.strip()
        if stripped_line.startswith(self._fence) and not stripped_line.strip(self._fence[0]):
            self._finish_block(margin_after=True)
            self._has_top_margin = True
            self._fence = ""
            self._language = None
            self._clear_code_context()
            return
        max_line_count = MAX_CONTEXT_LINES // 2 if self._is_top_level_start(line) else MAX_CONTEXT_LINES
        if len(self._lines) > max_line_count:
            self._finish_block(margin_after=False)
            self._clear_code_context()
        self._lines.append(line)

    def _clear_code_context(self) -> None:
        self._lines = []
        self._context_line_count = 0

    def _is_top_level_start(self, line: str) -> bool:
        """Return whether `line` is not indented and follows a blank line."""
        return bool(line[:1].strip() and self._lines and not self._lines[-1].strip())

    def _split_long_block(self) -> None:
        """Finish the pending block. A table has a higher size limit, and its header is repeated in the next block."""
        header_lines = []
        for index, line in enumerate(self._lines[1:], 1):
            if _TABLE_DELIMITER_ROW.match(line):
                header_lines = self._lines[index - 1 : index + 1]
                break
        if not header_lines or self._character_count > MAX_TABLE_CHARACTERS:
            self._finish_block(margin_after=False)
            self._lines = header_lines

    def _split_long_line(self, line: str) -> str:
        """Split blocks off `line`, at spaces if possible, and return a remainder within `MAX_PROSE_CHARACTERS`."""
        start = 0
        while len(line) - start > MAX_PROSE_CHARACTERS:
            max_end = start + MAX_PROSE_CHARACTERS
            space_index = line.rfind(" ", start, max_end)
            end = space_index + 1 if space_index >= 0 else max_end
            self._lines.append(line[start:end])
            self._finish_block(margin_after=False)
            start = end
        return line[start:]

    def _finish_block(self, *, margin_after: bool) -> None:
        """Finish the pending lines as a block. `margin_after` becomes `has_top_margin` of the next block."""
        if len(self._lines) > self._context_line_count:
            block = Block(self._lines.copy(), self._has_top_margin, self._language, self._context_line_count)
            self._finished_blocks.append(block)
            self._has_top_margin = margin_after
        if self._fence:
            self._context_line_count = len(self._lines)
        else:
            self._lines = []
            self._character_count = 0
