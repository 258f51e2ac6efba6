"""Formats of Git. `status` and other listings contain no noise, so they have no format."""

import re

from pi_rtk.formats import FilterRule, OutputFormat

LOCK_FILE = r"(?:package-lock\.json|pnpm-lock\.yaml|go\.sum|(?:yarn|Cargo|uv|poetry|Gemfile|composer|Pipfile)\.lock)"
_TRANSFER = (
    r"(?:remote: )?(?:(?:Enumerating|Counting|Compressing|Receiving|Writing|Unpacking) objects|Resolving deltas)"
)
_PROGRESS_METER = rf"(?:{_TRANSFER}|Updating files): [^\r\n:]*+"
_FILE_STEP = r"Auto-merging .*| create mode \d+ .*"


def _summarize_lock_file(match: re.Match[str]) -> str:
    added_count = match[2].count("\n+")
    removed_count = match[2].count("\n-")
    return f"\n{match[1]}\n[lock file: {added_count} lines added, {removed_count} removed]"


DIFF = OutputFormat(
    "compact_git_output",
    signature=r"diff --git .*",
    rules=[
        FilterRule(
            "lock file changes", rf"(\+\+\+ b/(?:.*/)?{LOCK_FILE})(?=\n@@)((?:\n[ +\-@\\].*+)++)", _summarize_lock_file
        ),
        FilterRule("object ids", r"index [\da-f]+\.\.[\da-f]+(?: \d+)?"),
    ],
    failure_headers=r"diff --(?:git|cc) .*|commit [\da-f]{40}.*|[\da-f]{12} .*",
    min_lines=200,
)

LOG = OutputFormat(
    "compact_git_output",
    signature=r"commit [\da-f]{40}.*",
    rules=[
        FilterRule(
            "commit headers, now on one line with short ids",
            r"commit ([\da-f]{12})[\da-f]++(.*+)\nAuthor: (.*+)\nDate: +(.*+)\n",
            lambda match: f"\n{match[1]}{match[2]} {match[3]} {match[4]}",
        ),
        FilterRule("blank lines", r"(?! \r?\n)"),  # a lone space is a line of a patch
    ],
    min_lines=200,
)

PROGRESS = OutputFormat(
    "compact_git_output",
    signature=rf"{_TRANSFER}: .*|{_FILE_STEP}",
    rules=[
        FilterRule("progress", rf"{_PROGRESS_METER}(?:\r{_PROGRESS_METER})*+"),
        FilterRule("progress", rf"{_PROGRESS_METER}(?:\r{_PROGRESS_METER})*+\r(.+)", lambda match: f"\n{match[1]}"),
        FilterRule("progress", r"(?:remote: )?Total \d+ \(delta [^\r\n:]*"),
        FilterRule("files merged or created", _FILE_STEP),
    ],
    failure_headers=r"(?:CONFLICT |Automatic merge failed|error: |fatal: | ! ).*",
)
