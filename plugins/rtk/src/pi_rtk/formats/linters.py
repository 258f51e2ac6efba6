"""Formats of linters. Every finding keeps its location, rule and message."""

from pi_rtk.formats import FilterRule, OutputFormat

_RUFF_FINDING = r"([A-Z]++\d++ .*+|[a-z-]++: .*+)\n *+--> (.*+)"
_FINDING = r"[^\s:]++:\d++(?::\d++)?: (?:[A-Z]+\d+|error|[a-z]+(?:-[a-z]+)+)\b.*"
_FINDINGS = rf"{_FINDING}|Found \d+ errors?\b.*"

RUFF = OutputFormat(
    "aggregate_linter_output",
    signature=r"(?:[A-Z]+\d+ |[a-z]+(?:-[a-z]+)+: ).*\n *--> .*",
    rules=[
        FilterRule(
            "source and fixes shown with findings",
            rf"(?!error: |warning: ){_RUFF_FINDING}(?:\n(?:[ \d]|help: |note: |info: |\.\.\.).*+)*+\n",
            lambda match: f"\n{match[2]}: {match[1]}",
        )
    ],
    failure_headers=_FINDINGS,
)

# One finding per line, as mypy, flake8 and pylint print them. There is no noise, but truncation must keep them.
ONE_LINE_FINDINGS = OutputFormat("aggregate_linter_output", signature=_FINDING, failure_headers=_FINDINGS)
