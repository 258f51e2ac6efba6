"""Restructuring of HTML tables into what Markdown supports: a complete grid of single-line cells."""

from itertools import count

from lxml.html import HtmlElement

from pi_web_access.extract.tree import HEADINGS, create_element, get_rows, has_descendant

MAX_SPAN = 100
_TABLE_PART_TAGS = ("thead", "tbody", "tfoot", "tr", "td", "th", "caption")


def reshape_tables(root: HtmlElement) -> None:
    block_numbers = count(1)
    for table in list(root.iter("table")):
        rows = get_rows(table)
        if _is_layout_table(table, rows):
            _convert_to_blocks(table, rows)
            continue
        _fill_spans(rows)
        for block in reversed([(next(block_numbers), element) for element in table.iter("pre")]):
            _move_code_below_table(table, *block)


def _is_layout_table(table: HtmlElement, rows: list[list[HtmlElement]]) -> bool:
    if not rows or table.get("role") == "presentation" or has_descendant(table, "table"):
        return True
    if all(len(row) == 1 for row in rows):
        return True
    has_header = has_descendant(table, "th")
    return not has_header and (
        has_descendant(table, "pre", *HEADINGS) or (len(rows) == 1 and has_descendant(table, "p", "div", "ul"))
    )


def _convert_to_blocks(table: HtmlElement, rows: list[list[HtmlElement]]) -> None:
    """Replace the table's elements with blocks. If it has a header row, the other rows become list items."""
    is_list = len(rows) > 1 and rows[0][0].tag == "th"
    for part in [element for element in table.iter(*_TABLE_PART_TAGS) if next(element.iterancestors("table")) is table]:
        part.tag = "li" if is_list and part.tag == "tr" and part is not rows[0][0].getparent() else "div"
    table.tag = "div"


def _get_span(cell: HtmlElement, name: str) -> int:
    value = cell.get(name, "").strip()
    return min(max(int(value[:9]), 1), MAX_SPAN) if value.isdecimal() else 1


def _fill_spans(rows: list[list[HtmlElement]]) -> None:
    """Insert an empty cell at each position covered by a span, so that every value stays in its column."""
    covered_positions: set[tuple[int, int]] = set()
    for row_index, cells in enumerate(rows):
        column_index = 0
        for cell in cells:
            while (row_index, column_index) in covered_positions:
                cell.addprevious(create_element("td"))
                column_index += 1
            width = _get_span(cell, "colspan")
            height = _get_span(cell, "rowspan")
            if width > 1 or height > 1:
                covered_positions.update(
                    (row_index + row_offset, column_index + column_offset)
                    for row_offset in range(height)
                    for column_offset in range(width)
                )
            column_index += 1


def _move_code_below_table(table: HtmlElement, number: int, block: HtmlElement) -> None:
    """Move the code `block` below `table` and leave a numbered label, because a cell cannot contain a fence."""
    container = create_element("div")
    container.append(create_element("p", f"[code {number}]"))
    label = create_element("span", f" [code {number}] ")
    block.addprevious(label)
    label.tail = block.tail
    block.tail = None
    container.append(block)
    container.tail = table.tail
    table.tail = None
    table.addnext(container)
