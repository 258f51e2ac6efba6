"""Fetching and conversion of a single HTTP resource: HTML, PDF, text or an image."""

import asyncio
import re

import httpx
from w3lib.encoding import html_to_unicode

from pi import Context
from pi.model import is_image, load_image
from pi_web_access.document import Document, FetchError
from pi_web_access.extract.jobs import CHALLENGE_MESSAGE, HtmlJob, PdfJob
from pi_web_access.extract.pool import ParserPool
from pi_web_access.net.body import is_pdf
from pi_web_access.net.client import Client, Response
from pi_web_access.settings import get_web_settings
from pi_web_access.sources.sniffing import HTML_MEDIA_TYPES, is_html

_ACCEPT_HEADER = "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5"
_BINARY_TYPE = re.compile(r"(audio|video|font)/|image/(?!svg)")
_BINARY_CHARACTER = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_HTML_SOURCE_PATH = re.compile(r"(?i)\.(x?html?|php|erb|ejs|hbs|j2|jinja2?|tmpl|tpl|txt)$")
_MISLABELED_HTML_NOTE = "The body is HTML although its Content-Type is not. `mode: raw` returns the source."


async def download(url: httpx.URL, ctx: Context, accept: str = _ACCEPT_HEADER) -> Response:
    response = await Client(ctx).request(url, headers={"Accept": accept})
    if "challenge" in (response.headers.get("cf-mitigated"), response.headers.get("x-amzn-waf-action")):
        raise FetchError(CHALLENGE_MESSAGE)
    if not response.is_success:
        raise FetchError(f"The server answered {response.status_line}.")
    return response


async def fetch_page(url: httpx.URL, ctx: Context, *, raw: bool = False) -> Document:
    if not raw:
        await ctx.state(ParserPool).warm_up(ctx)
    response = await download(url, ctx, "*/*" if raw else _ACCEPT_HEADER)
    return await convert_response(response, ctx, raw=raw)


async def convert_response(response: Response, ctx: Context, *, raw: bool = False) -> Document:
    """Convert the body of `response` to a `Document`. With `raw`, HTML is not converted to Markdown."""
    content_type = response.headers.get("content-type", "")
    is_source = _is_source_file(response)
    return await convert_body(str(response.url), response.body, content_type, ctx, raw=raw, is_source=is_source)


def _is_source_file(response: Response) -> bool:
    """Return whether `response` is deliberately `text/plain`, as the raw files of a code host are."""
    if not response.headers.get("content-type", "").lower().startswith("text/plain"):
        return False
    forbids_sniffing = "nosniff" in response.headers.get("x-content-type-options", "").lower()
    return forbids_sniffing or _HTML_SOURCE_PATH.search(response.url.path) is not None


async def convert_body(
    url: str, body: bytes, content_type: str, ctx: Context, *, raw: bool = False, is_source: bool = False
) -> Document:
    """Convert `body` to a `Document`. Images, PDFs and HTML are identified by content, as `content_type` may be wrong.

    With `raw` or `is_source`, HTML is returned unchanged. With `raw`, a PDF raises `FetchError`.
    """
    media_type = content_type.partition(";")[0].strip().lower()
    job: HtmlJob | PdfJob
    if is_image(body[:16]):
        image = await asyncio.to_thread(load_image, body)
        return Document(url, "", "", f"An image ({image.mime_type}).", (image,))
    if is_pdf(body):
        if raw:
            raise FetchError("A PDF has no raw text. Fetch it in the readable mode.")
        job = PdfJob(body, get_web_settings(ctx).pdf_max_pages)
    else:
        _, text = await asyncio.to_thread(html_to_unicode, content_type, body, url=url)
        has_html = is_html(text, media_type)
        if not has_html and (_BINARY_TYPE.match(media_type) or _BINARY_CHARACTER.search(text, 0, 1445)):
            hint = " Give `frames` or `timestamp` for stills." if media_type.startswith("video/") else ""
            raise FetchError(
                f"The body is a binary file ({media_type[:80] or 'of no stated type'}, {len(body)} bytes).{hint}"
            )
        if raw or is_source or not has_html:
            return Document(url, "", text, "" if text else "The body is empty.")
        job = HtmlJob(text, url)
    parsed = await ctx.state(ParserPool).parse(job, ctx)
    if isinstance(job, HtmlJob) and media_type not in HTML_MEDIA_TYPES:
        return Document(url, parsed.title, parsed.text, _MISLABELED_HTML_NOTE)
    return Document(url, parsed.title, parsed.text, parsed.note)
