"""Isolation of the main post in a page without landmarks. trafilatura only locates it, and converts nothing."""

import copy
import re
from itertools import takewhile

import trafilatura
from lxml.html import HtmlElement

from pi_web_access.extract.tree import find_common_ancestor, get_class_words, has_descendant

_MIN_PARAGRAPH_CHARACTERS = 40
_REPLY_CLASS_WORDS = {"answer", "answers", "replies", "solution"}


def trim_to_post(root: HtmlElement) -> None:
    """Remove everything outside the element that contains all code blocks and all text that trafilatura extracts."""
    code_blocks = list(root.iter("pre"))
    if code_blocks and find_common_ancestor(code_blocks) is root:
        return
    text = trafilatura.extract(copy.deepcopy(root.getroottree().getroot()), include_comments=False, fast=True)
    article_text = _keep_alphanumerics(text or "")
    paragraphs = [(element, _keep_alphanumerics(element.text_content())) for element in root.iter("p")]
    article_paragraphs = [
        (element, paragraph_text)
        for element, paragraph_text in paragraphs
        if len(paragraph_text) >= _MIN_PARAGRAPH_CHARACTERS and paragraph_text[:200] in article_text
    ]
    paragraph_length = sum(len(paragraph_text) for _, paragraph_text in article_paragraphs)
    code_length = sum(len(block.text or "") for block in code_blocks)
    if not article_paragraphs or paragraph_length + code_length < len(article_text) / 2:
        return  # most of the text is outside paragraphs, so they do not show its boundaries
    post = find_common_ancestor([*(element for element, _ in article_paragraphs), *code_blocks])
    for level in takewhile(lambda element: element is not root, (post, *post.iterancestors())):
        for sibling in [*level.itersiblings(preceding=True), *level.itersiblings()]:
            if not _is_related_content(sibling, level):
                for headline in sibling.findall(".//h1")[:1]:
                    headline.tail = None
                    sibling.addprevious(headline)
                sibling.drop_tree()


def _is_related_content(sibling: HtmlElement, post: HtmlElement) -> bool:
    """Return whether `sibling` is another post, an answer or reference material, which trafilatura often omits."""
    first_class = post.get("class", "").split()[:1]
    is_same_kind = sibling.tag == post.tag and sibling.get("class", "").split()[:1] == first_class
    is_peer = is_same_kind and (bool(first_class) or post.tag != "div")
    is_reference_content = sibling.tag in ("p", "h1", "h2", "h3") or has_descendant(sibling, "code", "th")
    return is_peer or is_reference_content or any(map(_is_reply, sibling.iter()))


def _is_reply(element: HtmlElement) -> bool:
    return not _REPLY_CLASS_WORDS.isdisjoint([*get_class_words(element), element.get("id")]) or "Answer" in element.get(
        "itemprop", ""
    )


def _keep_alphanumerics(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
