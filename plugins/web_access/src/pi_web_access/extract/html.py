"""HTML to Markdown. Articles are extracted by trafilatura; pages with code are not, because it corrupts code."""

import contextlib
import copy
import re
from urllib.parse import quote, urldefrag, urljoin

from lxml import etree, html
from lxml.html import HtmlElement
lazy import trafilatura

from pi_web_access.extract.boilerplate import (
    find_main_content,
    has_heading_permalinks,
    label_answers,
    remove_boilerplate,
)
from pi_web_access.extract.code import normalize_code_blocks
from pi_web_access.extract.interstitials import reject_interstitials
from pi_web_access.extract.jobs import ExtractedText, ExtractionError
from pi_web_access.extract.markdown import BULLET_ATTRIBUTE, to_markdown
from pi_web_access.extract.symbols import convert_symbols_to_text
from pi_web_access.extract.tables import reshape_tables
lazy from pi_web_access.extract.main_content import trim_to_post

_DOCUMENTATION_GENERATOR = re.compile(
    r"(?i)sphinx|documentation_options|docutils|mkdocs|zensical|docusaurus|asciidoc|antora|docbook|rustdoc|mdbook"
    r"|doxygen|javadoc|vitepress|vuepress|gitbook|starlight|mintlify|\bpdoc|typedoc|exdoc|docfx|haddock|makeinfo"
    r"|texi2|pandoc|groff"
)
"""Matches the generator `<meta>` tag or, because Sphinx may omit that, the name of a script."""
_CODE_XPATH = "//pre | //td[contains(@class, 'code')]"
_METADATA_TAGS = ("title", "meta", "link", "base", "style", "script", "noscript", "template")
_GENERIC_BLOCK_TAGS = ("header", "footer", "aside", "figure", "details", "summary", "main", "nav", "form", "center")
_INVALID_XML_CHARACTER = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcef]|1[\da-f]));"
)


def read_html(text: str, url: str) -> ExtractedText:
    """Return the title and Markdown of the HTML `text`. Raises `ExtractionError` if the page has no content."""
    page = _parse_html(text)
    title = " ".join((page.findtext(".//title") or "").split())
    reject_interstitials(page, text, title, url)
    convert_symbols_to_text(page)
    base_url = _resolve_url(url, page.xpath("string(//base/@href)")) or url
    is_generated = any(
        map(_DOCUMENTATION_GENERATOR.search, page.xpath("//meta[@name='generator']/@content | //head/script/@src"))
    )
    is_technical = is_generated or page.xpath(f"boolean({_CODE_XPATH})") or has_heading_permalinks(page)
    markdown = ("" if is_technical else _extract_article(page, base_url)) or _convert_main_content(
        page, base_url, url, is_generated
    )
    if not markdown:
        raise ExtractionError("The page has no text.")
    return ExtractedText(title, markdown)


def _parse_html(text: str) -> HtmlElement:
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # A browser continues parsing after these end tags, whereas libxml2 would drop the remainder.
    markup = re.sub(r"(?i)</(?:body|html)\s*>", "", _INVALID_XML_CHARACTER.sub("", text))
    try:
        page = html.document_fromstring(markup.encode(), parser, ensure_head_body=True)
    except etree.ParserError:
        raise ExtractionError("The page is empty.") from None
    if any("depth" in log_entry.message for log_entry in parser.error_log.filter_from_fatals()):
        raise ExtractionError("The page nests its elements more than 2,048 deep.")
    # If `<body>` is omitted, as HTML allows, libxml2 puts newer elements such as `<main>` into the head.
    for head, body in zip(page.iter("head"), page.iter("body"), strict=False):
        body[:0] = [element for element in head if element.tag not in _METADATA_TAGS]
    return page


def _extract_article(page: HtmlElement, base_url: str) -> str:
    page = copy.deepcopy(page)
    _resolve_links(page, base_url, None)
    return trafilatura.extract(page, url=base_url, output_format="markdown", include_links=True) or ""


def _convert_main_content(page: HtmlElement, base_url: str, url: str, is_generated: bool) -> str:
    etree.strip_elements(page, "head", "script", "style", "svg", "template", with_tail=False)
    normalize_code_blocks(page)
    root = find_main_content(next(page.iter("body"), page), is_generated=is_generated)
    if not is_generated and root.tag != "main" and root.get("role") != "main":
        trim_to_post(root)
    label_answers(root)
    remove_boilerplate(root)
    reshape_tables(root)
    _resolve_links(root, base_url, urldefrag(url).url)
    for ordered_list in root.iter("ol"):
        start = ordered_list.get("start", "")
        for number, item in enumerate(ordered_list.iterchildren("li"), int(start[:9]) if start.isdecimal() else 1):
            item.set(BULLET_ATTRIBUTE, f"{number}.")
    orphan_definitions = root.xpath(".//dd[not(preceding-sibling::dt[1][normalize-space()])]")
    for block in (root, *root.iter(*_GENERIC_BLOCK_TAGS), *orphan_definitions):
        block.tag = "div"
    etree.strip_tags(root, "span", "font")  # these have no Markdown form, and are most of the elements
    etree.strip_attributes(root, "class", "id", "style")
    return to_markdown(html.tostring(root, encoding="unicode", with_tail=False))


def _resolve_links(root: HtmlElement, base_url: str, page_url: str | None) -> None:
    """Make links absolute. Replace links to `data:` URIs, to scripts or to `page_url` with their text."""
    for element in list(root.iter("a", "img", "video", "source")):
        for name in ("href", "src", "poster"):
            if (reference := element.attrib.pop(name, None)) is not None:
                target = _resolve_url(base_url, reference)
                if target and target.partition("#")[0] != page_url:
                    element.set(name, target)
        element.attrib.pop("title", None)
        if element.tag == "img" and not element.get("src"):
            element.tag = "span"
            element.text = element.get("alt")
        elif element.tag == "a" and not element.get("href"):
            element.tag = "span"


def _resolve_url(base_url: str, reference: str) -> str | None:
    with contextlib.suppress(ValueError):
        target = urljoin(base_url, reference.strip())
        if target.lower().startswith(("http:", "https:", "mailto:", "ftp:")):
            return re.sub(r"[\s()<>|]", lambda unsafe: quote(unsafe[0]), target)
    return None
