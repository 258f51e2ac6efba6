"""Exact, case-insensitive and fuzzy search for a phrase."""

import re
from collections.abc import Iterator

lazy from rapidfuzz.fuzz import partial_ratio_alignment

from pi_web_access.parameters import FindMode

MIN_SIMILARITY = 80
_WINDOW_CHARACTERS = 4000

Span = tuple[int, int]


def find_occurrences(text: str, needle: str, mode: FindMode) -> list[Span]:
    """Return the non-overlapping spans of `needle` in `text`, in order."""
    if mode == "exact":
        return [match.span() for match in re.finditer(re.escape(needle), text)]
    if mode == "fuzzy":
        return list(_find_fuzzy_spans(_fold_case(text), _fold_case(needle.strip())))
    # A phrase may be broken over two lines, as it often is in a PDF.
    pattern = r"\s+".join(map(re.escape, needle.split()))
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]


def _fold_case(text: str) -> str:
    """Lowercase `text` and replace newlines, preserving offsets. İ is the only letter whose lowercase is longer."""
    return text.replace("İ", "I").lower().replace("\n", " ")


def _find_fuzzy_spans(text: str, needle: str) -> Iterator[Span]:
    """Yield the fuzzy matches by window. rapidfuzz returns only the best match, so both sides are searched again."""
    last_match_end = 0
    for window_start in range(0, len(text), _WINDOW_CHARACTERS):
        spans = []
        pending_ranges = [
            (max(window_start, last_match_end), min(len(text), window_start + _WINDOW_CHARACTERS + 2 * len(needle)))
        ]
        while pending_ranges:
            range_start, range_end = pending_ranges.pop()
            if (range_end - range_start) * 100 < len(needle) * MIN_SIMILARITY:
                continue
            segment = text[range_start:range_end].ljust(len(needle))  # rapidfuzz swaps its arguments if it is shorter
            if alignment := partial_ratio_alignment(needle, segment, score_cutoff=MIN_SIMILARITY):
                start = range_start + alignment.dest_start
                end = min(range_start + alignment.dest_end, range_end)
                if start < window_start + _WINDOW_CHARACTERS:
                    spans.append((start, end))
                pending_ranges += [(range_start, start), (end, range_end)]
        yield from sorted(spans)
        last_match_end = max([last_match_end, *(end for _, end in spans)])
