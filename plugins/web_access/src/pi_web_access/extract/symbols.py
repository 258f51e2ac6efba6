"""Conversion of non-text content to text: formulas, checkboxes and icons in table cells."""

from lxml.html import HtmlElement

from pi_web_access.extract.tree import get_text, has_descendant, is_in_data_table

_FORMULA_XPATH = "//math[not(ancestor::math)] | //script[starts-with(@type, 'math/tex')]"
_FORMULA_WRAPPER_CLASSES = {"katex", "mwe-math-element"}
"""Elements of these classes contain both a formula and its rendering."""
_TEX_TEMPLATES = {
    ("msup", 2): "{}^{{{}}}",
    ("msub", 2): "{}_{{{}}}",
    ("msubsup", 3): "{}_{{{}}}^{{{}}}",
    ("munderover", 3): "{}_{{{}}}^{{{}}}",
    ("mfrac", 2): r"\frac{{{}}}{{{}}}",
    ("mroot", 2): r"\sqrt[{1}]{{{0}}}",
}


def convert_symbols_to_text(page: HtmlElement) -> None:
    for formula in page.xpath(_FORMULA_XPATH):
        wrappers = (
            ancestor
            for ancestor in formula.iterancestors()
            if not _FORMULA_WRAPPER_CLASSES.isdisjoint(ancestor.classes)
        )
        _replace_with_text(next(wrappers, formula), f"${_get_tex_source(formula).strip()}$")
    for checkbox in page.xpath("//li/input[@type='checkbox' and @disabled]"):  # an enabled one only toggles a menu
        _replace_with_text(checkbox, "[x]" if "checked" in checkbox.attrib else "[ ]")
    for icon in page.xpath("//td//*[self::svg or self::i or self::span][@aria-label or @title or title]"):
        cell = next(icon.iterancestors("td"), None)
        if cell is not None and is_in_data_table(cell) and _is_icon_only_cell(cell, icon):
            _replace_with_text(icon, icon.get("aria-label") or icon.get("title") or get_text(icon))


def _is_icon_only_cell(cell: HtmlElement, icon: HtmlElement) -> bool:
    return get_text(cell) == (icon.findtext("title") or "").strip() and not has_descendant(cell, "img")


def _replace_with_text(element: HtmlElement, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag = "span"
    element.text = text


def _get_tex_source(formula: HtmlElement) -> str:
    declared_source: str = formula.xpath("string(.//annotation[@encoding='application/x-tex'])") or formula.get(
        "alttext", ""
    )
    return declared_source or _convert_to_tex(formula)


def _convert_to_tex(node: HtmlElement) -> str:
    """Convert the MathML `node` to TeX. Its text alone would turn the fraction 1/2 into `12`."""
    parts = [_convert_to_tex(child) for child in node if child.tag not in ("annotation", "annotation-xml")]
    if template := _TEX_TEMPLATES.get((str(node.tag), len(parts))):
        return template.format(*parts)
    text = " ".join(parts) or get_text(node)
    return rf"\sqrt{{{text}}}" if node.tag == "msqrt" else text
