"""Parsing of free-text queries into FTS5 terms in which no character is an operator."""

import re
import unicodedata
from typing import NamedTuple

from pi.utils import replace_surrogates

MAX_TERMS = 24
MAX_QUERY_CHARACTERS = 1000

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which a space does not end each word.
_UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U000323af"
)
_UNSPACED_RUN = f"([{_UNSPACED_SCRIPTS}]+)"  # slow to compile, so compiled on first use
_PUNCTUATION = "\"'`()[]{},.;:!?“”‘’«»，。？！：；、।"


def sanitize_text(text: str) -> str:
    """Replace lone surrogates, which SQLite rejects, and NUL, at which FTS5 stops reading."""
    return replace_surrogates(text).replace("\0", " ")


def normalize_for_index(text: str) -> str:
    """Make each character of an unspaced script in `text` a separate token, so that a run of any length matches."""
    if text.isascii():
        return text
    return re.sub(_UNSPACED_RUN, lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFKC", text))


def quote_phrase(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


class Term(NamedTuple):
    """A word or quoted phrase of a query."""

    text: str

    @property
    def has_words(self) -> bool:
        return any(character.isalnum() for character in self.text)

    @property
    def needs_scan(self) -> bool:
        """Whether the term depends on symbols that the tokenizer drops, as `c++`, `c#` and `=>` do."""
        return not self.has_words or self.text.endswith(("+", "#"))

    @property
    def phrase(self) -> str:
        return quote_phrase(normalize_for_index(self.text))

    @property
    def parts(self) -> list[Term]:
        """The bigrams of a run in an unspaced script, which may be a whole sentence, or else the term itself."""
        if len(self.text) > 2 and re.fullmatch(_UNSPACED_RUN, self.text):
            return [Term(self.text[offset : offset + 2]) for offset in range(len(self.text) - 1)]
        return [self]


def parse_query(query: str) -> list[Term]:
    """Return the distinct words and double-quoted phrases of `query`, up to `MAX_TERMS`."""
    terms = []
    for phrase, word in re.findall(r'"([^"]+)"|(\S+)', sanitize_text(query[:MAX_QUERY_CHARACTERS])):
        segments = [segment.strip(_PUNCTUATION) for segment in re.split(_UNSPACED_RUN, word)]
        terms += [Term(text) for text in filter(None, segments if any(segments) else [phrase.strip() or word])]
    return list(dict.fromkeys(terms))[:MAX_TERMS]


def excerpt(text: str, query: str, size: int) -> str:
    """Return about `size` characters of `text`, around the highest concentration of the rarer words of `query`."""
    if len(text) <= size:
        return text
    # Without its suffix, a word also matches the inflections that the stemmer matched.
    stems = {part.text[: max(4, len(part.text) - 3)] for term in parse_query(query) for part in term.parts}
    offsets_by_stem = [[match.start() for match in re.finditer(re.escape(stem), text, re.IGNORECASE)] for stem in stems]

    def score_window(start: int) -> float:
        return sum(
            1 / len(offsets)
            for offsets in offsets_by_stem
            if any(start <= offset < start + size * 3 // 4 for offset in offsets)
        )

    best_offset = max(
        sorted(offset for offsets in offsets_by_stem for offset in offsets[:20]), key=score_window, default=0
    )
    start = max(0, min(best_offset - size // 4, len(text) - size))
    if start and (line_end := text.find("\n", start, best_offset)) != -1:
        start = line_end + 1
    end = start + size
    prefix = "…" if start > 0 else ""
    suffix = "…" if end < len(text) else ""
    return f"{prefix}{text[start:end]}{suffix}"
