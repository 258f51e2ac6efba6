"""Output formats: the patterns of each tool's noise lines and failure lines.

Every pattern matches whole lines. A line that no rule matches is kept.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple


class FilterRule(NamedTuple):
    """Removes or replaces the lines that match `pattern`."""

    label: str
    """Describes the removed lines in the note to the model."""
    pattern: str
    replacement: Callable[[re.Match[str]], str] | None = None
    """Returns the lines that replace a match, each preceded by a newline."""
    condition: str = ""
    """If set, the rule applies only if a line near the start or end of the output matches this pattern."""
    applies_to_failure_text: bool = False


class OutputFormat(NamedTuple):
    """The patterns for the output of one tool. `setting` names the option that enables it."""

    setting: Literal["aggregate_test_output", "filter_build_output", "aggregate_linter_output", "compact_git_output"]
    signature: str
    """Matches a line near the start or end of the output that identifies this format."""
    rules: Sequence[FilterRule] = ()
    failure_text: str = ""
    """Matches a failure's report, which may quote anything. Only rules with `applies_to_failure_text` apply there."""
    failure_headers: str = ""
    """Matches lines that name a failure. They have the highest priority in truncation."""
    failure_details: str = ""
    """Matches lines with a failure's location or message."""
    min_lines: int = 0
    """Output with fewer lines is not filtered."""


def build_section_pattern(first_line: str, terminator: str) -> str:
    """Return a pattern for the lines from `first_line` up to, but excluding, one that starts with `terminator`."""
    return rf"{first_line}(?:\n(?!{terminator}|\Z).*)*+"


@cache
def compile_line_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` to match whole lines of a text that starts and ends with a newline.

    A literal newline prefix is faster than `^`, which the engine would test at every character.
    """
    return re.compile(rf"\n(?:{pattern}) *+\r?(?=\n)", re.ASCII)
