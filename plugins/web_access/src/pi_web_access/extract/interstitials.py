"""Detection of interstitial pages: bot challenges, script-rendered shells and meta refresh redirects."""

import copy
import re
from urllib.parse import urljoin

from lxml import etree
from lxml.html import HtmlElement

from pi_web_access.extract.jobs import CHALLENGE_MESSAGE, ExtractionError
from pi_web_access.extract.tree import get_text, has_descendant

_MAX_CHALLENGE_CHARACTERS = 2000
"""A longer page may be an article about challenges."""
_CHALLENGE_TITLE = re.compile(
    r"(?i)(just a moment|one moment, please|attention required! \| cloudflare|client challenge|ddos-guard"
    r"|making sure you.re not a bot|are you a (ro)?bot|robot check|pardon our interruption|human verification"
    r"|verify(ing)? (that )?you are (a )?human|checking your browser.*|vercel security checkpoint)[\s.!?…]*"
)
_CHALLENGE_MARKUP = re.compile(
    r"_cf_chl_opt|captcha-delivery\.com|id=.px-captcha|id=.anubis_challenge|AwsWafIntegration\."
)
_PLACEHOLDER_TEXT = re.compile(r"(?i)(loading\W*)?|.{0,80}(enable|requires?|without|turn on) javascript.{0,80}")
_INVISIBLE_TAGS = ("head", "script", "style", "template", "noscript")


def reject_interstitials(page: HtmlElement, markup: str, title: str, url: str) -> None:
    """Raise `ExtractionError` if `page` is an interstitial."""
    if has_descendant(page, "pre"):
        return
    visible_text = _get_visible_text(page)
    if len(visible_text) > _MAX_CHALLENGE_CHARACTERS:
        return
    if _CHALLENGE_TITLE.fullmatch(title) or _CHALLENGE_MARKUP.search(markup):
        raise ExtractionError(CHALLENGE_MESSAGE)
    refresh = page.xpath("string(//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh']/@content)")
    if not visible_text and (target := re.search(r"(?i)url\s*=\s*['\"]?([^\s'\"]{1,500})", refresh)):
        raise ExtractionError(f"The page only forwards to {urljoin(url, target[1])}")
    noscript_length = sum(len(element.text_content()) for element in page.iter("noscript"))
    if (
        has_descendant(page, "script")
        and _PLACEHOLDER_TEXT.fullmatch(visible_text)
        and noscript_length < _MAX_CHALLENGE_CHARACTERS
    ):
        raise ExtractionError("The page is an empty shell that scripts fill in, and none run here. Try another source.")


def _get_visible_text(page: HtmlElement) -> str:
    page_copy = copy.deepcopy(page)
    etree.strip_elements(page_copy, *_INVISIBLE_TAGS, with_tail=False)
    return get_text(page_copy)
