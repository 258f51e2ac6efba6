"""Building the diff of an edit. Only the lines around each change are compared, so file size does not matter."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from pi.builtin.tools.matching import Change, apply_changes
from pi.utils import replace_surrogates, truncate_text

CONTEXT_LINES = 3
MAX_LINE_CHARACTERS = 10_000

_Row = tuple[str, int, int, str]
"""The diff marker, the old and the new line number, and the text of a line."""


def describe_changes(path: str, text: str, changes: Sequence[Change], mask: Callable[[str], str]) -> dict[str, Any]:
    """Return the result details of `changes`: `diff` with line numbers, a unified `patch`, and `firstChangedLine`."""
    hunks = list(_generate_hunks(text, changes, mask))
    rows = [row for hunk in hunks for row in hunk]
    width = len(str(max((max(old, new) for _, old, new, _ in rows), default=1)))
    numbered_hunks = [
        "\n".join(
            f"{sign}{new if sign == '+' else old:>{width}} {_strip_line_end(line)}" for sign, old, new, line in hunk
        )
        for hunk in hunks
    ]
    return {
        "diff": f"\n {'':>{width}} ...\n".join(numbered_hunks),
        "patch": f"--- {path}\n+++ {path}\n{''.join(map(_format_unified_hunk, hunks))}",
        "firstChangedLine": next((new for sign, _, new, _ in rows if sign != " "), 1),
    }


def _strip_line_end(line: str) -> str:
    return line.rstrip("\r\n")


def _format_unified_hunk(hunk: list[_Row]) -> str:
    def format_range(first_line: int, excluded_sign: str) -> str:
        count = sum(sign != excluded_sign for sign, *_ in hunk)
        return f"{first_line if count else first_line - 1},{count}"

    body = (
        sign + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n") for sign, *_, line in hunk
    )
    return f"@@ -{format_range(hunk[0][1], '+')} +{format_range(hunk[0][2], '-')} @@\n{''.join(body)}"


def _generate_hunks(text: str, changes: Sequence[Change], mask: Callable[[str], str]) -> Iterator[list[_Row]]:
    def split_lines(part: str) -> list[str]:
        return re.findall(r".*\n|.+", mask(replace_surrogates(part)))

    def create_row(sign: str, old_index: int, new_index: int, line: str) -> _Row:
        truncated_line = truncate_text(line, MAX_LINE_CHARACTERS)
        return (
            sign,
            first_line + old_index,
            first_line + line_offset + new_index,
            truncated_line if truncated_line is line else f"{truncated_line}\n",
        )

    line_offset = 0
    for start, end, region_changes in _find_regions(text, changes):
        old, new = split_lines(text[start:end]), split_lines(apply_changes(text, region_changes, start, end))
        first_line = text.count("\n", 0, start) + 1
        for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
            hunk = []
            for action, old_start, old_end, new_start, new_end in group:
                if action == "equal":
                    hunk += [
                        create_row(" ", old_start + index, new_start + index, line)
                        for index, line in enumerate(old[old_start:old_end])
                    ]
                else:
                    hunk += [create_row("-", index, new_start, old[index]) for index in range(old_start, old_end)]
                    hunk += [create_row("+", old_end, index, new[index]) for index in range(new_start, new_end)]
            yield hunk
        line_offset += len(new) - len(old)


def _find_regions(text: str, changes: Sequence[Change]) -> list[tuple[int, int, list[Change]]]:
    """Return the start, end and changes of each region with its context lines. Adjacent regions are merged."""
    regions: list[tuple[int, int, list[Change]]] = []
    for change in changes:
        start, end = change.start + 1, change.end
        for _ in range(CONTEXT_LINES + 1):
            start = text.rfind("\n", 0, max(0, start - 1)) + 1
            end = text.find("\n", end) + 1 or len(text)
        if regions and start <= regions[-1][1]:
            start, _, previous_changes = regions.pop()
            regions.append((start, end, [*previous_changes, change]))
        else:
            regions.append((start, end, [change]))
    return regions
