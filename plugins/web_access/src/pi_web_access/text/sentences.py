"""Ranking of a text's sentences by the number of terms that they share with a claim."""

import heapq
import re
from collections.abc import Iterator

MAX_SENTENCE_CHARACTERS = 2000

_SENTENCE_BOUNDARY = re.compile(
    r"""(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\bcf)(?<!\b[MD]r)(?<!\bMrs)(?<!\bFig)(?<!\b[A-Z]\.[A-Z])(?<!^\d)
        [.!?]["'”’)\]*]{0,4}(?=\s)  # whitespace must follow, to exclude a.b and 3.11
    | [。！？؟।][”’」』）]?
    | \n(?=[ \t]{0,40}(?:\n|[-*+|>\#]|\d+\.[ ]|```))  # other line ends may be those of wrapped text
    | ^\#.{0,500}$""",
    re.VERBOSE | re.MULTILINE,
)
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TERM = re.compile(rf"(?P<unspaced>[{_UNSPACED_SCRIPTS}]+)|[^\W{_UNSPACED_SCRIPTS}]+(?:\.[^\W{_UNSPACED_SCRIPTS}]+)*")
_LINK_TARGET = re.compile(r"\]\(\S{1,2000}?\)")
_STOP_WORDS = frozenset(
    "a an and are as at be been but by can could did do does for from had has have how if in into is it its of on or "  # noqa: SIM905
    "s so than that the their then there these they this to was were what when which who will with would you".split()
)


def find_best_sentences(text: str, claim: str, count: int) -> list[tuple[int, int, int]]:
    """Return `(shared term count, start, end)` for the `count` best sentences of `text`, best first."""
    claim_terms = extract_terms(claim)
    seen_sentences = set()
    scored_spans = []
    for start, end in split_sentences(text):
        sentence = text[start:end]
        if sentence not in seen_sentences and (shared_term_count := len(claim_terms & extract_terms(sentence))):
            seen_sentences.add(sentence)
            scored_spans.append((shared_term_count, start, end))
    return heapq.nlargest(count, scored_spans, key=lambda scored_span: scored_span[0])


def split_sentences(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for end in (*(boundary.end() for boundary in _SENTENCE_BOUNDARY.finditer(text)), len(text)):
        for chunk_start in range(start, end, MAX_SENTENCE_CHARACTERS):
            chunk = text[chunk_start : min(end, chunk_start + MAX_SENTENCE_CHARACTERS)]
            if sentence := chunk.strip():
                sentence_start = chunk_start + len(chunk) - len(chunk.lstrip())
                yield sentence_start, sentence_start + len(sentence)
        start = end


def extract_terms(text: str) -> set[str]:
    """Return the words and numbers in `text`, except stop words. Scripts without spaces yield character bigrams."""
    terms: set[str] = set()
    for match in _TERM.finditer(_LINK_TARGET.sub("]", text).casefold()):
        word = match[0]
        if match["unspaced"]:
            terms.update(word[offset : offset + 2] for offset in range(max(1, len(word) - 1)))
        else:
            parts = [] if word[0].isdigit() else word.split(".")  # 3.11 must not match 3.12
            terms.update(_strip_plural(term) for term in (word, *parts) if term not in _STOP_WORDS)
    return terms


def _strip_plural(word: str) -> str:
    return word.removesuffix("s") if len(word) > 3 else word
