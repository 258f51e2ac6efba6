"""Scoring of extracted Markdown against its source HTML. It shares no code with the extractor."""

import re
from collections import Counter

from lxml import html
from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark", {"html": False, "maxNesting": 200}).enable("table")
_NON_DATA_XPATH = (
    "ancestor::*[@class='navheader' or @class='navfooter' or @role='navigation' or @class='highlighttable']"
)


def _trim_blank_lines(code):
    """Remove the blank lines around `code`. Every other character is significant."""
    return re.sub(r"\A\s*\n", "", code).rstrip()


def _keep_alphanumerics(text):
    return re.sub(r"[\W_]", "", text)


def _get_inline_text(token):
    return "".join(child.content for child in token.children if child.type != "image")


def extract_expected_content(source):
    """Return the code blocks and table rows of the HTML `source`, excluding navigation bars and line numbers."""
    page = html.document_fromstring(source.encode(), html.HTMLParser(encoding="utf-8"))
    for line_numbers in page.find_class("linenos"):
        line_numbers.drop_tree()
    for line_break in page.xpath("//pre//br"):
        line_break.text = "\n"
    blocks = [code for block in page.iter("pre") if (code := _trim_blank_lines(block.text_content()))]
    rows = [
        [text for cell in row.xpath("td | th") if (text := _keep_alphanumerics(cell.text_content()))]
        for row in page.xpath(f"//tr[not({_NON_DATA_XPATH})]")
    ]
    return blocks, [tuple(row) for row in rows if row]


def score_markdown(blocks, rows, markdown):
    """Count the `blocks` that a CommonMark parser recovers exactly, and the `rows` whose cells are all in order.

    A row is `kept` if it is one row of a Markdown table, or if its text is contiguous. `in_table` counts the
    multi-cell rows of the first kind.
    """
    tokens = _MARKDOWN.parse(markdown)
    fences = Counter(_trim_blank_lines(token.content) for token in tokens if token.type == "fence")
    table_rows = Counter()
    cells = []
    for token in tokens:
        if token.type == "tr_open":
            cells = []
        elif token.type == "inline":
            cells.append(_keep_alphanumerics(_get_inline_text(token)))
        elif token.type == "tr_close":
            table_rows[tuple(filter(None, cells))] += 1
    prose = _keep_alphanumerics(
        "".join(_get_inline_text(token) if token.type == "inline" else token.content for token in tokens)
    )
    rows_in_table = Counter(rows) & table_rows
    inline_row_count = sum(count for row, count in (Counter(rows) - rows_in_table).items() if "".join(row) in prose)
    multi_cell_row_count = sum(count for row, count in rows_in_table.items() if len(row) > 1)
    return Counter(
        exact=(Counter(blocks) & fences).total(),
        in_table=multi_cell_row_count,
        kept=rows_in_table.total() + inline_row_count,
    )


def count_words(markdown):
    return Counter(re.findall(r"\w+", re.sub(r"\]\(\S*\)", " ", markdown).lower()))
