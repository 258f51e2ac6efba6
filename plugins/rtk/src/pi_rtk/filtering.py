"""Removing noise lines from command output. No summary is generated: every summary line is the tool's own."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pi import Limit
from pi.utils import strip_ansi
from pi_rtk.formats import FilterRule, OutputFormat, compile_line_pattern
from pi_rtk.settings import OutputCompactionSettings
from pi_rtk.truncation import truncate_output

SAMPLE_CHARACTERS = 2**15
UNFILTERED_TAIL_LINES = 3
REPEATED_LINES_RULE = FilterRule(
    "repeats",
    r"(?!\0)(.++)((?:\n\1(?=\n)){3,}+)",
    lambda match: f"\n{match[1]}\n[the line above, {len(match[2]) // (len(match[1]) + 1)} more times]",
)

_PLACEHOLDER = "\n\0"


class FilteredOutput(NamedTuple):
    """The filtered `text`, and descriptions of what was removed from it."""

    text: str
    omissions: list[str]
    is_truncated: bool
    """Whether lines other than recognized noise were removed."""


def filter_output(
    output: str,
    candidates: Iterable[OutputFormat],
    settings: OutputCompactionSettings,
    limit: Limit,
    *,
    is_finished: bool,
    may_have_failed: bool,
) -> FilteredOutput | None:
    """Remove the noise from `output`. Return `None` if it is in none of the formats in `candidates`.

    Unless `is_finished`, the last lines are not filtered. With `may_have_failed`, `truncate.maxChars` does not apply:
    lines that no rule matches are removed only to fit `limit`.
    """
    plain_output = strip_ansi(output) if settings.strip_ansi else output
    text = f"\n{plain_output}" if plain_output.endswith("\n") else f"\n{plain_output}\n"
    sample = text[:SAMPLE_CHARACTERS] + "\n" + text[-SAMPLE_CHARACTERS:]
    formats = [
        output_format
        for output_format in candidates
        if getattr(settings, output_format.setting)
        and compile_line_pattern(output_format.signature).search(sample)
        and (not output_format.min_lines or text.count("\n") > output_format.min_lines)
    ]
    if not formats or "\0" in text:
        return None
    is_report = formats[0].setting != "compact_git_output"
    rules = [
        rule
        for output_format in formats
        for rule in output_format.rules
        if not rule.condition or compile_line_pattern(rule.condition).search(sample)
    ]
    tail = ""
    if not is_finished:
        body = text.rsplit("\n", UNFILTERED_TAIL_LINES + 1)[0] + "\n"
        tail = text[len(body) :]
        text = body
    removed_counts: Counter[str] = Counter()
    text = _filter_outside_failure_text(
        text, formats, [rule for rule in rules if not rule.applies_to_failure_text], removed_counts, is_report
    )
    text = apply_rules(text, [rule for rule in rules if rule.applies_to_failure_text], removed_counts) + tail
    omissions = [f"{label} ({count} lines)" if count > 1 else label for label, count in removed_counts.items()]
    if len(plain_output) < len(output):
        omissions.append("colours")
    max_chars = None
    if not may_have_failed:
        max_chars = settings.truncate.max_chars if settings.truncate.enabled else limit.bytes
    header_patterns = [output_format.failure_headers for output_format in formats]
    detail_patterns = [output_format.failure_details for output_format in formats]
    text, truncation_notes = truncate_output(
        text, max_chars, limit, header_patterns, detail_patterns, prioritize_errors=is_report
    )
    return FilteredOutput(text.strip("\n"), omissions + truncation_notes, is_truncated=bool(truncation_notes))


def _filter_outside_failure_text(
    text: str,
    formats: list[OutputFormat],
    rules: list[FilterRule],
    removed_counts: Counter[str],
    collapse_repeats: bool,
) -> str:
    failure_sections: list[str] = []

    def replace_with_placeholder(match: re.Match[str]) -> str:
        failure_sections.append(match[0])
        return _PLACEHOLDER

    pattern = "|".join(output_format.failure_text for output_format in formats if output_format.failure_text)
    if pattern:
        text = compile_line_pattern(pattern).sub(replace_with_placeholder, text)
    if collapse_repeats:
        rules = [*rules, REPEATED_LINES_RULE]
    text = apply_rules(text, rules, removed_counts)
    return "".join(
        piece for pair in zip(text.split(_PLACEHOLDER), [*failure_sections, ""], strict=True) for piece in pair
    )


def apply_rules(text: str, rules: Sequence[FilterRule], removed_counts: Counter[str]) -> str:
    """Return `text` with `rules` applied, and add the number of removed lines to `removed_counts` by label."""
    for rule in rules:
        previous_text = text
        text, match_count = compile_line_pattern(rule.pattern).subn(rule.replacement or "", previous_text)
        if match_count:
            removed_counts[rule.label] += previous_text.count("\n") - text.count("\n")
    return text
