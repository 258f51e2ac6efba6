"""Finding the lines that differ from the rest of an output, without knowing its format.

A line's template is its words without digits, with a wildcard for each run of rare words. The passing tests of any
runner share a few templates, so a failure usually has a rare one.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, groupby

MAX_ANALYZED_CHARACTERS = 2**23
CONTEXT_LINES = 2
RARE_FRACTION = 0.02
"""A word or template is rare if it occurs in at most this fraction of the lines."""


def find_outliers(text: str) -> Iterator[int]:
    """Yield the offset of the newline before each outlier line and its context lines, rarest template first.

    `text` starts and ends with a newline. Nothing is yielded if it is longer than `MAX_ANALYZED_CHARACTERS`.
    """
    if len(text) > MAX_ANALYZED_CHARACTERS:
        return
    # `bytes.translate` is several times faster than `str.translate` on non-ASCII text.
    normalized_lines = text[1:-1].encode().translate(None, b"0123456789").split(b"\n")
    max_rare_count = max(1, int(len(normalized_lines) * RARE_FRACTION))
    frequencies = _count_templates(Counter(normalized_lines), max_rare_count)
    rare_lines = {line for line, frequency in frequencies.items() if frequency <= max_rare_count}
    if not rare_lines:
        return
    indexes = [index for index, line in enumerate(normalized_lines) if line in rare_lines]
    indexes.sort(key=lambda index: frequencies[normalized_lines[index]])
    # With the leading newline, item N is the total length of the lines before line N, excluding their newlines.
    preceding_lengths = list(accumulate(map(len, text.split("\n"))))
    for index in indexes:
        context = range(max(0, index - CONTEXT_LINES), min(len(normalized_lines), index + CONTEXT_LINES + 1))
        for line_index in (index, *context):
            yield preceding_lengths[line_index] + line_index


def _count_templates(line_counts: Counter[bytes], max_rare_count: int) -> dict[bytes, int]:
    """Map each line of `line_counts` to the number of lines that have its template."""
    word_counts: Counter[bytes] = Counter()
    for line, count in line_counts.items():
        for word in set(line.split()):
            word_counts[word] += count
    templates: dict[bytes, bytes] = {}
    template_counts: Counter[bytes] = Counter()
    for line, count in line_counts.items():
        words = (word if word_counts[word] > max_rare_count else b"*" for word in line.split())
        templates[line] = b" ".join(word for word, _ in groupby(words))
        template_counts[templates[line]] += count
    return {line: template_counts[template] for line, template in templates.items()}
