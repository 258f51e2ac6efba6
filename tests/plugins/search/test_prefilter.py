import contextlib
import random
import re
import warnings

from pi.search.prefilter import create_prefilter

PATTERN_FRAGMENTS = [
    *"aabbAB é|()?*+.^$]{}",
    "(?:",
    "(?!",
    "(?i)",
    "{0}",
    "{,2}",
    "[a|]",
    "[]a]",
    r"\(",
    r"\b",
    r"\x61",
    "\\\\",
]


def test_prefilter_rejects_text_without_a_required_literal():
    may_match = create_prefilter(re.compile(r"class \w+(Error|Fault)\(|colou?r", re.IGNORECASE))
    assert [may_match(text) for text in (b"CLASS x", b"color", b"Error(")] == [True, True, False]


def test_prefilter_has_no_false_negatives():
    rng = random.Random(1)
    match_count = 0
    texts = ["".join(rng.choices("aabbAB é(]{}|\\", k=rng.randrange(7))) for _ in range(150)]
    for _ in range(4000):
        with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
            source = "".join(rng.choices(PATTERN_FRAGMENTS, k=rng.randrange(1, 7)))
            pattern = re.compile(source, rng.choice([0, re.IGNORECASE]))
            if may_match := create_prefilter(pattern):
                for text in filter(pattern.search, texts):
                    assert may_match(text.encode()), (pattern, text)
                    match_count += 1
    assert match_count > 1000
