"""A markdownify converter whose code blocks, tables and definition lists are valid CommonMark."""

import re

from bs4 import BeautifulSoup, Tag
from markdownify import ATX, MarkdownConverter

from pi_web_access.extract.code import LANGUAGE_ATTRIBUTE

BULLET_ATTRIBUTE = "data-bullet"
_CELL_END = "\0"
"""A cell delimiter. NUL has already been removed from the page."""


def _indent_lines(text: str, width: int) -> str:
    return re.sub(r"(?m)^(?=.)", " " * width, text)


class _Tag(Tag):
    """A BeautifulSoup tag without parent lookup."""

    def find_parent(self, *args: object, **kwargs: object) -> None:
        """Return None. markdownify spends a third of its time looking for a `<pre>` parent, which no tag has here."""


class _Converter(MarkdownConverter):
    """Overrides markdownify's escaping and its conversion of code, lists and tables."""

    def escape(self, text: str, parent_tags: set[str]) -> str:
        """Escape only fence markers, so that identifiers such as `__init__` remain searchable."""
        return text.replace("```", r"\`\`\`").replace("~~~", r"\~\~\~")

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        code = re.sub(r"\A\s*\n", "", el.get_text()).rstrip()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
        return f"\n\n{fence}{el.get(LANGUAGE_ATTRIBUTE, '')}\n{code}\n{fence}\n\n" if code else ""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        bullet = f"{el.get(BULLET_ATTRIBUTE, '-')} "
        text = text.strip()
        if not text or "_inline" in parent_tags:
            return text and f" {bullet}{text} "
        return f"\n{bullet}{_indent_lines(text, len(bullet))[len(bullet) :]}\n"

    def convert_ul(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        items = text.strip("\n")
        return f"\n{items}\n\n" if "li" in parent_tags else f"\n\n{items}\n\n"

    convert_ol = convert_ul

    def convert_dt(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        term = " ".join(text.split())
        return f" {term} " if "_inline" in parent_tags or not term else f"\n\n- {term}\n"

    def convert_dd(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {text.strip()} " if "_inline" in parent_tags else f"\n\n{_indent_lines(text.strip(), 2)}\n\n"

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Prefix an exponent with `^`, so that `2<sup>31</sup>` does not become `231`."""
        return f"^{text}" if text[:1].isalnum() or text.startswith(("-", "−")) else text

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return " ".join(text.split()).replace("|", r"\|") + _CELL_END

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n{text}\n"

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        lines = text.split("\n")
        caption = " ".join(line for line in lines if line and _CELL_END not in line)
        rows = [line.removesuffix(_CELL_END).split(_CELL_END) for line in lines if _CELL_END in line]
        if not rows:
            return f"\n\n{caption}\n\n"
        width = max(map(len, rows))
        header_row = rows.pop(0) if el.tr and (el.tr.th or el.thead) else []
        grid = "\n".join(
            f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in (header_row, ["---"] * width, *rows)
        )
        return f"\n\n{caption}\n\n{grid}\n\n" if caption else f"\n\n{grid}\n\n"


def to_markdown(html: str) -> str:
    soup = BeautifulSoup(html, "lxml", element_classes={Tag: _Tag})
    return _Converter(heading_style=ATX, wrap=True, wrap_width=None).convert_soup(soup).strip()
