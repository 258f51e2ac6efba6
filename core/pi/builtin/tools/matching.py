"""Locating the `oldText` of an edit in a file, and replacing it without changing any other byte."""

import re
import unicodedata
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pi import MASK, PiError
from pi.utils import replace_surrogates

_LINE_END = re.compile(r"\r\n|\n|\r")
_LINE_FEED = re.compile(r"\r?\n")
_TRAILING_WHITESPACE = re.compile(r"(?<![ \t])[ \t]++$", re.MULTILINE)
_RAW_BYTE = re.compile("[\ud800-\udfff]")
_ASCII_PUNCTUATION = str.maketrans("‘’‚‛“”„‟‐‑‒–—―−", "''''\"\"\"\"-------")


class Change(NamedTuple):
    """The replacement of the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def _replace_raw_bytes(text: str) -> str:
    """Return `text` as `read` displays it, with U+FFFD for each undecodable byte."""
    return _RAW_BYTE.sub("\ufffd", text)


def _normalize_characters(text: str) -> str:
    return unicodedata.normalize("NFKC", _replace_raw_bytes(text)).translate(_ASCII_PUNCTUATION)


class _NormalizedText:
    """A file's text with normalized characters and LF line ends, which maps a match back to the original indexes."""

    def __init__(self, text: str, fold: Callable[[str], str], *, ignore_trailing_whitespace: bool) -> None:
        self._text = text
        self._fold_characters = fold
        self._ignore_trailing_whitespace = ignore_trailing_whitespace

    def _normalize(self, text: str) -> str:
        text = self._fold_characters(text).replace("\r\n", "\n").replace("\r", "\n")
        return _TRAILING_WHITESPACE.sub("", text) if self._ignore_trailing_whitespace else text

    @cached_property
    def _normalized_text(self) -> str:
        return self._normalize(self._text)

    @cached_property
    def _line_start_offsets(self) -> Sequence[int]:
        return array("L", map(re.Match.end, _LINE_END.finditer(self._text)))

    def find_span(self, old: str) -> tuple[int, int] | None:
        """Return the start and end of `old` in the original text. Raises `PiError` if it occurs more than once."""
        needle = self._normalize(old)
        if not needle:
            return None
        suffix = ""
        if self._ignore_trailing_whitespace and self._fold_characters(old).endswith((" ", "\t")):
            suffix = "\n"  # trailing whitespace in `old` may be ignored only at the end of a line
        index = _find_unique_index(self._normalized_text + suffix, needle + suffix)
        if index is None:
            return None
        start = self._to_original_index(index)
        end = self._to_original_index(index + len(needle))
        if self._normalize(self._text[start:end]) != needle:  # for example, it matched half of a ligature
            return None
        return start, end

    def _to_original_index(self, index: int) -> int:
        line_index = self._normalized_text.count("\n", 0, index)
        column = index - self._normalized_text.rfind("\n", 0, index) - 1
        line_start = self._line_start_offsets[line_index - 1] if line_index else 0
        line_end = _LINE_END.search(self._text, line_start)
        line = self._text[line_start : line_end.start() if line_end else None]

        def measure_prefix(length: int) -> int:
            return len(self._fold_characters(line[:length]))

        return line_start + bisect_right(range(len(line) + 1), column, key=measure_prefix) - 1


def _find_unique_index(text: str, substring: str) -> int | None:
    first_index = text.find(substring)
    if first_index == -1:
        return None
    second_index = text.find(substring, first_index + 1)
    if second_index != -1:
        lines = [text.count("\n", 0, index) + 1 for index in (first_index, second_index)]
        raise PiError(f"occurs more than once, first on lines {lines[0]} and {lines[1]}. Add some surrounding text.")
    return first_index


def plan_changes(text: str, edits: Sequence[tuple[str, str]]) -> list[Change]:
    """Return one change per pair of old and new text, in file order. Raises `PiError` unless all of them apply."""
    if not edits:
        raise PiError("edits is empty. Give at least one {oldText, newText}.")
    views = [
        _NormalizedText(text, _replace_raw_bytes, ignore_trailing_whitespace=False),
        _NormalizedText(text, _normalize_characters, ignore_trailing_whitespace=True),
    ]
    indexed_changes = []
    for edit_index, (old, new) in enumerate(edits):
        try:
            indexed_changes.append((_plan_change(text, views, old, replace_surrogates(new)), edit_index))
        except PiError as error:
            raise PiError(f"edits[{edit_index}].oldText {error}") from None
    indexed_changes.sort()
    for (previous_change, previous_index), (change, edit_index) in pairwise(indexed_changes):
        if change.start < previous_change.end:
            raise PiError(f"edits[{previous_index}] and edits[{edit_index}] overlap. Join them into one.")
    changes = [change for change, _ in indexed_changes]
    if all(text[start:end] == new for start, end, new in changes):
        raise PiError("the new text is the same as the old.")
    return changes


def apply_changes(text: str, changes: Sequence[Change], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with `changes` applied. All of them must lie in that range."""
    parts = []
    for change in changes:
        parts += [text[start : change.start], change.text]
        start = change.end
    return "".join([*parts, text[start:end]])


def adapt_to_file(text: str, content: str) -> str:
    """Return `content` with the line ends and the undecodable bytes of `text`, which it is about to replace.

    Raises:
        PiError: If `content` changes a line in a way that would lose an undecodable byte.
    """
    separator = _LINE_FEED if "\n" in text else _LINE_END  # beside LF, a lone CR is an ordinary character
    line_ends = Counter(separator.findall(text))
    if not line_ends:
        return _restore_raw_bytes(content, text)
    most_common_end = line_ends.most_common(1)[0][0]
    if len(line_ends) == 1 and not _RAW_BYTE.search(text):
        return separator.sub(most_common_end, content)
    return _merge_lines(text, _replace_raw_bytes(text), content, most_common_end, separator)


def _plan_change(text: str, views: list[_NormalizedText], old: str, new: str) -> Change:
    if not old:
        raise PiError("is empty. To create or fill a file, use write.")
    # An `old` with explicit carriage returns is matched literally, so that line ends can be changed.
    if "\r" in old:
        index = _find_unique_index(text, old)
        if index is not None and ("\r" in new or _have_same_lines(old, new)):
            return Change(index, index + len(old), _restore_raw_bytes(new, old))
    for view in views:
        if span := view.find_span(old):
            start, end = span
            nearest_line_end = _LINE_END.search(text, start) or _LINE_END.search(text)
            default_line_end = nearest_line_end[0] if nearest_line_end else "\n"
            return Change(start, end, _merge_lines(text[start:end], old, new, default_line_end))
    if MASK in old:
        raise PiError(f"holds {MASK}, which stands for a hidden secret. Match the text beside it.")
    raise PiError("was not found. Read the file again and copy the text exactly, with its indentation.")


def _have_same_lines(old: str, new: str) -> bool:
    return _LINE_END.split(old) == _LINE_END.split(new)


def _merge_lines(
    matched_text: str, old: str, new: str, default_line_end: str, separator: re.Pattern[str] = _LINE_END
) -> str:
    """Return `new` with the line ends of `matched_text`, and with its exact characters in each unchanged line."""
    if matched_text == old and default_line_end == "\n" and "\r" not in matched_text:
        return new
    matched_lines = separator.split(matched_text)
    line_ends = [*separator.findall(matched_text), default_line_end]
    new_lines = separator.split(new)
    opcodes = SequenceMatcher(None, separator.split(old), new_lines).get_opcodes()
    parts = []
    for action, old_start, old_end, new_start, new_end in opcodes:
        if action == "delete":
            continue
        lines = matched_lines[old_start:old_end]
        if action != "equal":
            lines = _restore_raw_bytes("\n".join(new_lines[new_start:new_end]), "".join(lines)).split("\n")
        for index, line in enumerate(lines, old_start):
            parts += [line, line_ends[index] if index < old_end else default_line_end]
    return "".join(parts[:-1])


def _restore_raw_bytes(new: str, matched_text: str) -> str:
    """Return `new` with each U+FFFD replaced by the corresponding undecodable byte of `matched_text`."""
    if "\ufffd" not in new or not _RAW_BYTE.search(matched_text):
        return new
    originals = re.findall("[\ud800-\udfff\ufffd]", matched_text)
    if len(originals) != new.count("\ufffd"):
        raise PiError("covers undecodable bytes, which would be lost. Use an edit whose oldText excludes them.")
    return re.sub("\ufffd", lambda _: originals.pop(0), new)
