"""Detection of a page's main content and removal of boilerplate. Elements that contain code are always kept."""

import re

from lxml import etree
from lxml.html import HtmlElement

from pi_web_access.extract.tree import (
    HEADINGS,
    create_element,
    find_common_ancestor,
    get_class_words,
    get_text,
    has_descendant,
    is_in_data_table,
)

_LANDMARK_XPATHS = (".//*[@role='main']", ".//main", ".//article")
_CONTAINER_XPATH = ".//*[@itemprop='articleBody' or @id='content' or @id='main' or @id='main-content' or @id='primary']"

_CONTROL_TAGS = {
    "nav",
    "button",
    "form",
    "input",
    "select",
    "textarea",
    "dialog",
    "iframe",
    "noscript",
    "clipboard-copy",
}
_BOILERPLATE_ROLES = {
    "navigation",
    "search",
    "banner",
    "contentinfo",
    "dialog",
    "alertdialog",
    "menu",
    "menubar",
    "toolbar",
}
_CONTAINER_TAGS = {"div", "ul", "ol", "aside", "header", "footer", "section", "p", "table", "td"}
_BOILERPLATE_CLASS = re.compile(
    r"(?i)(?:^|[\s_-])(?:nav(?:header|footer)|sphinxsidebar|breadcrumbs?|cookie-?(?:banner|notice|bar|consent)"
    r"|consent-banner|newsletter|advert(?:isement)?|adsbygoogle|sharedaddy|share-?(?:buttons|bar|links)"
    r"|social-?(?:share|links|icons)|related-?(?:posts|articles)|post-menu|post-signature|bottom-notice"
    r"|comment-respond|skip-link|editsection)(?:$|\s)"
)
_LINK_LIST_WORDS = {
    *("nav", "navbar", "navigation", "menu", "sidebar", "widget", "footer", "masthead", "pagination", "pager"),
    *("share", "sharing", "social", "related", "recommended", "tags", "taglist", "ad", "ads", "promo", "reply"),
}
_HIDDEN_CLASSES = {"d-none", "sr-only", "visually-hidden", "screen-reader-text"}
_RESPONSIVE_DISPLAY_CLASS = re.compile(r"\bd-(?:sm|md|lg|xx?l)-(?!none)")
_PERMALINK_TEXT = re.compile(r"[\s#¶§🔗\u200b\ue000-\uf8ff]*")
_ANSWER_LABELS = {"acceptedAnswer": "Accepted answer", "suggestedAnswer": "Answer"}


def find_main_content(body: HtmlElement, *, is_generated: bool) -> HtmlElement:
    """Return the first landmark that contains most of the code, or else `body`.

    If `is_generated`, the page is from a documentation generator, and conventional container ids are not tried.
    """
    code_block_count = len(body.findall(".//pre"))
    for xpath in _LANDMARK_XPATHS if is_generated else (*_LANDMARK_XPATHS, _CONTAINER_XPATH):
        elements = [element for element in body.xpath(xpath) if element.text_content().strip()]
        if not elements:
            continue
        root = find_common_ancestor(elements)  # each post of a thread may be an article
        is_main_landmark = xpath in _LANDMARK_XPATHS[:2]
        min_block_count = code_block_count / 2 if is_main_landmark else code_block_count
        if len(root.findall(".//pre")) < min_block_count:
            continue
        if is_main_landmark or _measure_non_link_text(root) * 4 >= _measure_non_link_text(body):
            return root
    return body


def _measure_non_link_text(element: HtmlElement) -> int:
    """Return the length of the text of `element` that is outside links."""
    return len(get_text(element)) - sum(len(get_text(link)) for link in element.iter("a"))


def label_answers(root: HtmlElement) -> None:
    """Add text labels for the answers and scores of a question thread, from its schema.org `itemprop` attributes."""
    for element in root.xpath(".//*[@itemprop]"):
        names = element.get("itemprop").split()
        if label := next((label for name, label in _ANSWER_LABELS.items() if name in names), None):
            heading = create_element("h2", label)
            heading.tail = element.text
            element.text = None
            element.insert(0, heading)
        elif "upvoteCount" in names and get_text(element):
            element.text = f"Score: {(element.text or '').strip()}"


def remove_boilerplate(root: HtmlElement) -> None:
    protected_elements = {ancestor for block in root.iter("pre") for ancestor in (block, *block.iterancestors())}
    max_removable_length = _measure_non_link_text(root) / 2
    pending_elements = list(root)
    while pending_elements:
        element = pending_elements.pop()
        is_removable = (
            element not in protected_elements and _is_boilerplate(element, root) and not _is_cell_value(element)
        )
        if is_removable and _measure_non_link_text(element) <= max_removable_length:
            element.tag = "boilerplate"
        else:
            pending_elements += element
    # Removing the elements individually would copy the adjacent text each time.
    etree.strip_elements(root, "boilerplate", with_tail=False)


def _is_boilerplate(element: HtmlElement, root: HtmlElement) -> bool:
    tag = element.tag
    classes = element.get("class", "")
    if tag == "a":
        return _is_permalink(element) or bool(_BOILERPLATE_CLASS.search(classes))
    if tag == "button" and _is_content_button(element):
        return False
    if tag in _CONTROL_TAGS or not (
        _HIDDEN_CLASSES.isdisjoint(classes.split()) or _RESPONSIVE_DISPLAY_CLASS.search(classes)
    ):
        return True
    if element.get("role") in _BOILERPLATE_ROLES or _BOILERPLATE_CLASS.search(classes):
        return True
    return tag in _CONTAINER_TAGS and _is_peripheral_container(element, root)


def _is_cell_value(element: HtmlElement) -> bool:
    """Return whether `element` is a data cell or its entire text. Removing a cell would shift its row's columns."""
    cell = element if element.tag in ("td", "th") else next(element.iterancestors("td", "th"), None)
    return cell is not None and is_in_data_table(cell) and get_text(cell) == get_text(element)


def _is_content_button(button: HtmlElement) -> bool:
    """Return whether `button` is a tab label, part of a sentence, or the entire heading of a collapsed section."""
    if button.xpath("parent::p") and (button.tail or "").strip():
        return True
    heading = next(button.iterancestors(*HEADINGS), None)
    return button.get("role") == "tab" or (heading is not None and get_text(heading) == get_text(button))


def _is_peripheral_container(container: HtmlElement, root: HtmlElement) -> bool:
    words = get_class_words(container)
    if container.tag != "section" and "section" not in words:  # a section's id is its title, which may be any word
        words.add(container.get("id", "").lower())
    if root.tag == "body" and next(container.iterancestors("article", "section", "blockquote"), None) is None:
        if (
            container.tag == "footer"
            or container.get("id") == "footer"
            or (container.tag == "header" and not has_descendant(container, "h1"))
        ):
            return True
        if container.tag == "aside" or "sidebar" in words:
            return words.isdisjoint(("note", "footnote", "warning", "admonition")) and has_descendant(container, "a")
    if container.tag in ("aside", "footer") or not words.isdisjoint(_LINK_LIST_WORDS):
        return _measure_non_link_text(container) * 2 < len(get_text(container)) and "footnote" not in words
    return False


def has_heading_permalinks(page: HtmlElement) -> bool:
    return any(
        _is_permalink(link) or link.get("href") == f"#{heading.get('id')}"
        for heading in page.iter(*HEADINGS)
        for link in heading.iter("a")
    )


def _is_permalink(link: HtmlElement) -> bool:
    fragment = link.get("href", "").partition("#")[2]
    return bool(fragment) and not has_descendant(link, "img") and bool(_PERMALINK_TEXT.fullmatch(get_text(link)))
