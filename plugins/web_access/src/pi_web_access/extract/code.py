"""Normalization of syntax-highlighted code blocks to plain `<pre>` elements that contain only the code."""

import re

from lxml.html import HtmlElement

from pi_web_access.extract.tree import HEADINGS, get_rows, has_descendant

LANGUAGE_ATTRIBUTE = "data-fence"

_GUTTER_CLASS = re.compile(r"(?i)line-?_?n(?:o|um)|gutter|blob-num|\bln[t-]?\b|(?:crayon|highlighter)-num")
_LINE_NUMBERS = re.compile(r"[\d\s.:|]*")
_CODE_CLASS = re.compile(r"(?i)code|highlight|hljs|syntax")
_LANGUAGE_CLASS = re.compile(
    r"(?:^|\s)(?:language-|lang-|highlight-(?:source-|text-)?|brush: ?|sourceCode |src-)([\w+#-]+)"
)
_NON_LANGUAGE_NAMES = {
    "default",
    "none",
    "text",
    "plain",
    "plaintext",
    "nohighlight",
    "override",
    "wrapper",
    "container",
}
_NON_PRE_BLOCKS_XPATH = (
    "//div[@class='fragment'][div[@class='line']]"  # Doxygen
    " | //div[count(*) = 1 and not(text()[normalize-space()])]/code[br or contains(., '\n')][not(ancestor::pre)]"
)
_LINE_TAGS = {"div", "p", "li", "tr"}
_CONTROL_TAGS = {"button", "script", "style", "svg", "clipboard-copy"}
_INLINE_TAGS = ("a", "b", "strong", "i", "em", "s", "del", "code", "kbd", "samp", "sub", "sup", "q", "dt", "summary")


def normalize_code_blocks(root: HtmlElement) -> None:
    for block in root.xpath(_NON_PRE_BLOCKS_XPATH):
        for tooltip in block.find_class("ttc"):
            tooltip.drop_tree()
        block.tag = "pre"
    for table in list(root.iter("table")):
        _unwrap_line_number_table(table)
    for block in list(root.iter("pre")):
        if _is_gutter(block) and block.xpath("following-sibling::*[1]/descendant-or-self::pre"):
            block.drop_tree()
        elif block.getparent() is not None:
            _replace_with_pre(block, _extract_code(block), _detect_language(block))
            for wrapper in list(
                block.iterancestors(*_INLINE_TAGS, *HEADINGS)
            ):  # an inline ancestor would collapse the code to one line
                wrapper.tag = "div"


def _replace_with_pre(element: HtmlElement, code: str, language: str) -> None:
    element.clear(keep_tail=True)
    element.tag = "pre"
    element.text = code
    element.set(LANGUAGE_ATTRIBUTE, language)


def _is_gutter(element: HtmlElement) -> bool:
    """Return whether `element` holds only line numbers. Some highlighters also put the class on the code itself."""
    if not _GUTTER_CLASS.search(element.get("class", "")):
        return False
    text = element.text_content()
    return bool(text.strip() and _LINE_NUMBERS.fullmatch(text))


def _unwrap_line_number_table(table: HtmlElement) -> None:
    """Replace `table` with a `<pre>` if each of its rows has line numbers on the left and code on the right."""
    rows = get_rows(table)
    if not rows or any(len(row) != 2 or not _LINE_NUMBERS.fullmatch(row[0].text_content()) for row in rows):
        return
    number_cell, code_cell = rows[0]
    has_code_classes = _GUTTER_CLASS.search(number_cell.get("class", "")) and _CODE_CLASS.search(
        code_cell.get("class", "")
    )
    if has_code_classes or (
        has_descendant(code_cell, "pre")
        and (has_descendant(number_cell, "pre") or _GUTTER_CLASS.search(number_cell.get("class", "")))
    ):
        cells = [next(cell.iter("pre"), cell) for _, cell in rows]
        _replace_with_pre(
            table, "\n".join(_extract_code(cell).removesuffix("\n") for cell in cells), _detect_language(cells[0])
        )


def _extract_code(block: HtmlElement) -> str:
    # If the block has no line breaks, its elements of class `line` are displayed as blocks by CSS.
    has_css_lines = "\n" not in block.text_content().strip() and not has_descendant(block, "br")
    fragments: list[str] = []
    _append_rendered_text(block, has_css_lines, fragments)
    return re.sub(r"(?m)^[ \xa0]*\xa0", lambda indent: " " * len(indent[0]), "".join(fragments))


def _append_rendered_text(element: HtmlElement, has_css_lines: bool, fragments: list[str]) -> None:
    """Append the text of `element` to `fragments` as a browser renders it. No fragment is empty."""
    fragments += filter(None, [element.text])
    for child in element:
        is_line_start = not fragments or fragments[-1].endswith("\n")
        if child.tag == "br":
            fragments.append("\n")
        elif child.tag not in _CONTROL_TAGS and not (is_line_start and _is_gutter(child)):
            is_line = child.tag in _LINE_TAGS or (has_css_lines and re.search(r"\bline\b", child.get("class", "")))
            if is_line and not is_line_start:
                fragments.append("\n")
            previous_count = len(fragments)
            _append_rendered_text(child, has_css_lines, fragments)
            ends_with_newline = len(fragments) > previous_count and fragments[-1].endswith("\n")
            if is_line and not ends_with_newline and not (child.tail or "").startswith("\n"):
                fragments.append("\n")
        fragments += filter(None, [child.tail])


def _detect_language(block: HtmlElement) -> str:
    for element in (*block.iterchildren("code", "pre"), block, *list(block.iterancestors())[:3]):
        classes = element.get("class", "")
        declared_languages = [element.get(key, "") for key in (LANGUAGE_ATTRIBUTE, "data-lang", "data-language")]
        for name in (*declared_languages, *_LANGUAGE_CLASS.findall(classes), *{"rust"}.intersection(classes.split())):
            if re.fullmatch(r"[\w+#-]{1,20}", name) and name.lower() not in _NON_LANGUAGE_NAMES:
                return name.lower()
    return ""
