"""Helper functions for lxml HTML elements."""

import re
from collections.abc import Sequence

from lxml.html import HtmlElement

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")


def get_text(element: HtmlElement) -> str:
    """Return the text of `element` with whitespace collapsed."""
    return " ".join(element.text_content().split())


def get_class_words(element: HtmlElement) -> set[str]:
    """Return the lowercase words in the classes of `element`. `js-postMenu` yields `js`, `post` and `menu`."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", element.get("class", ""))}


def has_descendant(element: HtmlElement, *tags: str) -> bool:
    return next(element.iterdescendants(*tags), None) is not None


def find_common_ancestor(elements: Sequence[HtmlElement]) -> HtmlElement:
    """Return the innermost element that is or contains each of `elements`."""
    paths = ([element, *element.iterancestors()][::-1] for element in elements)
    common_ancestors: list[HtmlElement] = [level[0] for level in zip(*paths, strict=False) if len(set(level)) == 1]
    return common_ancestors[-1]


def get_rows(table: HtmlElement) -> list[list[HtmlElement]]:
    """Return the cells of `table` by row, excluding those of nested tables."""
    rows = (row for row in table.iter("tr") if next(row.iterancestors("table")) is table)
    return [cells for row in rows if (cells := list(row.iterchildren("td", "th")))]


def is_in_data_table(cell: HtmlElement) -> bool:
    """Return whether the table of `cell` starts with a header row, which a layout table does not."""
    table = next(cell.iterancestors("table"), None)
    if table is None:
        return False
    first_row = next(table.iter("tr"), None)
    return first_row is not None and first_row.find("th") is not None


def create_element(tag: str, text: str = "") -> HtmlElement:
    element = HtmlElement(text)
    element.tag = tag
    return element
