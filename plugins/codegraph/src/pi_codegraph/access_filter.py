"""Filtering of CodeGraph's output. CodeGraph selects the files that it quotes, so the gates check them afterwards."""

import re
from pathlib import Path

from pi import Context, PiError
from pi.utils import format_count

# A file's source is a heading, then numbered lines in a fence.
_SECTION = re.compile(r"^\*\*`(.+?)`\*\*.*\n(?:(?!\*\*|```).*\n)*+(?:```.*\n(?:.*\n)*?```\n+)?", re.MULTILINE)
# A step of a flow or an item of a list may quote code, on its own line or on the indented ones below it.
_ITEM = re.compile(r"^(?:-|\d+\.) .*? \((.+?):\d+\).*\n(?: +\S.*\n)*", re.MULTILINE)
_SOURCE_LINE = re.compile(r"^\d+\t", re.MULTILINE)


def find_index_root(start: Path) -> Path:
    """Return the directory that CodeGraph's paths are relative to: the nearest one from `start` with an index."""
    return next(
        (directory for directory in (start, *start.parents) if (directory / ".codegraph/codegraph.db").exists()), start
    )


async def remove_denied_source(ctx: Context, output: str, root: Path) -> str:
    """Return `output` without the code from files under `root` that `ctx.may_read` refuses."""
    text = f"{output}\n"
    prose = _SECTION.sub("", text)
    if _SOURCE_LINE.search(prose):
        raise PiError("The answer is withheld: this version of CodeGraph quotes files in a way that cannot be checked.")
    quoted_paths = {*_SECTION.findall(text), *_ITEM.findall(prose)}
    denied_paths = {path for path in quoted_paths if not await ctx.may_read(root / path)}
    if not denied_paths:
        return output
    for pattern in (_SECTION, _ITEM):
        text = pattern.sub(lambda match: "" if match[1] in denied_paths else match[0], text)
    return f"{text.rstrip()}\n[Code from {format_count(len(denied_paths), 'file')} that may not be read is withheld.]"
