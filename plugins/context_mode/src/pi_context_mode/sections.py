"""Splitting of plain text and Markdown into the sections that a search returns."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pi_fulltext import split_text

SECTION_CHARACTERS = 1500
MAX_INTRODUCTION_CHARACTERS = 300
"""A heading or introduction up to this length is merged with the next block, regardless of that block's length."""
MAX_FENCE_CHARACTERS = 16_000
MAX_TITLE_CHARACTERS = 200

_HEADING_OR_FENCE = re.compile(
    r"^(?:(?P<level>#{1,6})[ \t]+(?P<heading>.+)|[ \t]*(?P<fence>`{3,}+(?!.*`)|~{3,}).*)", re.MULTILINE
)


class Section(NamedTuple):
    """A chunk of text with its heading path and the number of its first line."""

    title: str
    line_number: int
    text: str


def split_plain_text(text: str) -> Iterator[Section]:
    return _number_sections(("", chunk) for chunk in split_text(text, SECTION_CHARACTERS))


def split_markdown(text: str) -> Iterator[Section]:
    """Split `text` at headings, and a long section between blocks. Only an oversized code fence is split."""
    return _number_sections(_merge_blocks(_split_blocks(text)))


def _number_sections(chunks: Iterable[tuple[str, str]]) -> Iterator[Section]:
    line_number = 1
    for title, text in chunks:
        if text.strip():
            yield Section(title, line_number + len(text) - len(text.lstrip("\n")), text.strip("\n"))
        line_number += text.count("\n")


def _merge_blocks(blocks: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    title = buffer = ""
    for next_title, block in blocks:
        is_full = len(buffer) > MAX_INTRODUCTION_CHARACTERS and len(buffer) + len(block) > SECTION_CHARACTERS
        if is_full or next_title != title:
            yield title, buffer
            title = next_title
            buffer = ""
        buffer += block
    yield title, buffer


def _split_blocks(text: str) -> Iterator[tuple[str, str]]:
    """Yield `(title, chunk)` pairs whose chunks concatenate to `text`. The title is the path of enclosing headings."""
    headings: dict[int, str] = {}
    title = ""
    chunk_start = 0
    offset = 0
    while match := _HEADING_OR_FENCE.search(text, offset):
        yield from ((title, chunk) for chunk in split_text(text[chunk_start : match.start()], SECTION_CHARACTERS))
        chunk_start, offset = match.span()
        if fence := match["fence"]:
            closing_fence = re.compile(rf"^[ \t]*{fence}{fence[0]}*[ \t]*$", re.MULTILINE).search(text, offset)
            offset = closing_fence.end() if closing_fence else len(text)
            fence_length = offset - chunk_start
            chunk_size = fence_length if fence_length <= MAX_FENCE_CHARACTERS else SECTION_CHARACTERS
            yield from ((title, chunk) for chunk in split_text(text[chunk_start:offset], chunk_size))
            chunk_start = offset
        else:
            level = len(match["level"])
            headings = {parent_level: name for parent_level, name in headings.items() if parent_level < level}
            headings[level] = match["heading"].strip()[:MAX_TITLE_CHARACTERS]
            title = " > ".join(headings.values())
    yield from ((title, chunk) for chunk in split_text(text[chunk_start:], SECTION_CHARACTERS))
