"""Reads the code blocks of the manual."""

import re
from typing import NamedTuple

from tests.support.programs import ROOT


class CodeBlock(NamedTuple):
    """A fenced code block. `title` is empty if the fence has no `title` attribute."""

    language: str
    title: str
    text: str


def read_code_blocks(page):
    """Return the code blocks of `page`, a path relative to `docs/`."""
    text = (ROOT / "docs" / page).read_text()
    return [CodeBlock(*groups) for groups in re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text)]
