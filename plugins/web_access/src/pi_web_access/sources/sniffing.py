"""Deciding whether a response body is HTML, since `Content-Type` is often wrong.

Converting non-HTML deletes text such as `<String>`, whereas unconverted HTML loses nothing. A body is therefore HTML
only if its content shows it. The WHATWG sniffing algorithm does not apply: it always trusts `text/html`.
"""

import re

HTML_MEDIA_TYPES = ("text/html", "application/xhtml+xml")

_SAMPLE_CHARACTERS = 2**15
_MAX_PREAMBLE_CHARACTERS = 1024
_PROLOG = re.compile(r"(?s)(?:\s++|<!--.*?-->|<\?xml\b[^>]*+>)*+")
_DOCUMENT_START = re.compile(r"(?i)<(?:!doctype\s+html|html|head|body)[\s>]")
_SOURCE_CODE_SYNTAX = re.compile(r"<\?|<%|\{|```|~~~|\A---")
_START_TAG = re.compile(r"<([A-Za-z][\w:.-]*+)[\s/>]")
_OPAQUE_ELEMENT = re.compile(r"(?is)<(pre|code|script|style|textarea|svg|math)[\s>].*?(?:</\1\s*>|\Z)")
_MARKDOWN_BLOCK = re.compile(r"\n(?:```|~~~|\r?\n#{1,6} \S)")
# Without `template`, `svg` and `math`: a body that starts with one of them is a source file.
_HTML_TAG = re.compile(
    r"(?i)a|abbr|address|article|aside|audio|b|base|big|blockquote|body|br|button|caption|center|cite|code|col|colgroup"
    r"|dd|del|details|div|dl|dt|em|fieldset|figcaption|figure|font|footer|form|frame|frameset|h[1-6]|head|header|hr"
    r"|html|i|iframe|img|input|ins|kbd|label|li|link|main|mark|meta|nav|noscript|ol|option|p|picture|pre|q|s|samp"
    r"|script|section|select|small|source|span|strong|style|sub|summary|sup|table|tbody|td|textarea|tfoot|th|thead"
    r"|time|title|tr|tt|u|ul|var|video"
)


def is_html(text: str, media_type: str) -> bool:
    """Return whether `text` is an HTML document, or an HTML fragment whose `media_type` is an HTML type."""
    prolog = _PROLOG.match(text)
    start = prolog.end() if prolog else 0
    sample = text[start : start + _SAMPLE_CHARACTERS]
    if _DOCUMENT_START.match(sample):
        return True
    if media_type not in HTML_MEDIA_TYPES:
        return False
    return not sample or _is_fragment(sample) or _is_document_after_preamble(text)


def _is_fragment(sample: str) -> bool:
    """Return whether `sample` starts with an HTML tag, and is neither XML nor Markdown."""
    first_tag = _START_TAG.match(sample)
    if not first_tag or not _HTML_TAG.fullmatch(first_tag[1]):
        return False
    markup = _OPAQUE_ELEMENT.sub("<span>", sample)
    if _MARKDOWN_BLOCK.search(markup):
        return False
    tags = _START_TAG.findall(markup)
    html_tag_count = sum(1 for tag in tags if _HTML_TAG.fullmatch(tag))
    return html_tag_count * 2 > len(tags)


def _is_document_after_preamble(text: str) -> bool:
    """Return whether `text` is a complete document after stray output, such as a PHP warning."""
    document_start = _DOCUMENT_START.search(text, 0, _MAX_PREAMBLE_CHARACTERS)
    if not document_start or _SOURCE_CODE_SYNTAX.search(text, 0, document_start.start()):
        return False
    return text.rstrip()[-len("</html>") :].lower() == "</html>"
