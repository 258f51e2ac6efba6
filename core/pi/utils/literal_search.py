"""Searching a text for many literals in one pass."""

from collections.abc import Sequence

lazy from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind


def to_ascii(text: str) -> bytes:
    """Return one byte per character, with `?` for each non-ASCII one, so that byte offsets are indexes of `text`."""
    return text.encode("ascii", "replace")


class LiteralSearch:
    """An Aho-Corasick automaton. It runs on the result of `to_ascii`, which is many times faster than on `str`."""

    def __init__(self, literals: Sequence[bytes], *, overlapping: bool) -> None:
        """Without `overlapping`, a match hides those that start inside it, and a small set is searched faster."""
        kind = MatchKind.Standard if overlapping else MatchKind.LeftmostLongest
        self._automaton = BytesAhoCorasick(literals, matchkind=kind, implementation=Implementation.DFA)
        self._overlapping = overlapping

    def find_all(self, data: bytes) -> list[tuple[int, int, int]]:
        """Return the index of the literal, the start and the end of each match."""
        return self._automaton.find_matches_as_indexes(data, overlapping=self._overlapping)
