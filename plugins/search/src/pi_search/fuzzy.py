"""Fuzzy matching of words against paths. Path components repeat often, so each is scored only once."""

import re
from collections.abc import Iterator
from itertools import compress

from rapidfuzz import fuzz, process
from rapidfuzz.distance import LCSseq

_MIN_TYPO_SCORE = 80
_MIN_TYPO_LENGTH = 4


def _match_abbreviation(word: str, paths: list[str]) -> Iterator[object]:
    """Yield for each of `paths` whether it has the letters of `word` in order. Only a `/` crosses components."""
    pattern_parts = []
    for letter in word[1:]:
        stop_characters = letter if letter == "/" else f"/{re.escape(letter)}"
        pattern_parts.append(
            f"[^{stop_characters}]*+{re.escape(letter)}"
        )  # possessive, so a mismatch does not backtrack
    return map(re.compile(re.escape(word[0]) + "".join(pattern_parts)).search, paths)


def _find_similar_names(word: str, names: set[str]) -> set[str]:
    min_length = len(word) - 1
    candidates = [name for name in names if len(name) >= min_length]
    # The score requires a common subsequence of this length, which is much faster to compute.
    min_subsequence_length = min_length * _MIN_TYPO_SCORE // (200 - _MIN_TYPO_SCORE)
    subsequence_matches = process.extract_iter(
        word, candidates, scorer=LCSseq.similarity, score_cutoff=min_subsequence_length
    )
    return {name for name, _, _ in subsequence_matches if fuzz.partial_ratio(word, name, score_cutoff=_MIN_TYPO_SCORE)}


def _match_typo(word: str, paths: list[str]) -> Iterator[bool]:
    """Yield for each of `paths` whether one of its components approximately matches `word`."""
    directories = {path.rpartition("/")[0] for path in paths}
    similar_names = _find_similar_names(
        word, {path.rpartition("/")[2] for path in paths}.union("/".join(directories).split("/"))
    )
    similar_directories = {directory for directory in directories if not similar_names.isdisjoint(directory.split("/"))}
    for path in paths:
        directory, _, name = path.rpartition("/")
        yield name in similar_names or directory in similar_directories


def _filter_by_word(word: str, paths: list[str]) -> list[str]:
    """Return the `paths` that contain `word` or, if none do, match it as an abbreviation, or else as a typo."""
    if matches := [path for path in paths if word in path.lower()]:
        return matches
    lowercase_paths = [path.lower() for path in paths]
    matches = list(compress(paths, _match_abbreviation(word, lowercase_paths)))
    if matches or len(word) < _MIN_TYPO_LENGTH:
        return matches
    return list(compress(paths, _match_typo(word, lowercase_paths)))


def filter_paths(query: str, paths: list[str]) -> list[str]:
    """Return the `paths` that match every word of `query`."""
    for word in sorted(query.lower().split(), key=len, reverse=True):
        paths = _filter_by_word(word, paths)
    return paths


def sort_by_relevance(query: str, paths: list[str]) -> tuple[list[str], list[str]]:
    """Sort `paths` by relevance to `query`, and return the exact matches and the others separately."""
    words = query.lower().split()
    phrase = " ".join(words)
    scores: dict[str, tuple[int, float]] = {}
    paths_by_rank: dict[tuple[bool, tuple[int, float], int], list[str]] = {}
    for path in paths:
        lowercase_path = path.lower()
        name = lowercase_path.rstrip("/").rpartition("/")[2]
        if name not in scores:
            scores[name] = -sum(map(name.__contains__, words)), -fuzz.ratio(phrase, name)
        is_exact = bool(words) and phrase in (lowercase_path, name, name.partition(".")[0])
        paths_by_rank.setdefault((is_exact, scores[name], path.count("/", 0, -1)), []).append(path)
    exact_matches: list[str] = []
    partial_matches: list[str] = []
    for (is_exact, _, _), tied_paths in sorted(paths_by_rank.items()):
        group = exact_matches if is_exact else partial_matches
        group.extend(sorted(tied_paths))
    return exact_matches, partial_matches
