"""Dispatch of a URL to the fetcher for its source, under one timeout."""

import re
from typing import Literal
from urllib.parse import unquote

import httpx
from msgspec.structs import replace

from pi import Context, PiError
from pi.utils import describe_error, replace_surrogates, truncate_text
from pi_web_access.document import Document, FetchError
from pi_web_access.net.client import enforce_timeout
from pi_web_access.net.domains import get_host
from pi_web_access.net.url_policy import UrlPolicy, parse_url, reject_secrets
from pi_web_access.settings import get_web_settings
from pi_web_access.sources.discussion import fetch_discussion
from pi_web_access.sources.frames import FrameSelection
from pi_web_access.sources.page import fetch_page
from pi_web_access.sources.repository import fetch_repository
from pi_web_access.sources.video import fetch_remote_video
from pi_web_access.sources.youtube import fetch_youtube, parse_video_id

Cloning = Literal["never", "within-limit", "forced"]

_FORCED_CLONE_TIMEOUT_FACTOR = 10
_GITHUB_PATH = re.compile(
    r"/(?P<repository>[A-Za-z0-9][\w-]*/(?!\.+(?:\.git)?(?:/|$))[\w.-]+?)(?:\.git)?"
    r"(?:/(?:tree|blob)/(?P<ref_and_path>.+)|/(?:issues|pull)/(?P<number>\d{1,9}))?/?",
    re.ASCII,
)
_GITHUB_RESERVED_NAMES = {
    *("about", "advisories", "apps", "collections", "enterprise", "features", "login", "marketplace", "orgs"),
    *("resources", "security", "settings", "solutions", "sponsors", "topics", "trending", "user-attachments", "users"),
}


async def fetch_document(
    url: str,
    ctx: Context,
    *,
    raw: bool = False,
    frame_selection: FrameSelection | None = None,
    cloning: Cloning = "within-limit",
) -> Document:
    """Return the masked document at `url`. Every failure raises `FetchError`."""
    try:
        reject_secrets(ctx, "URL", url)
        target = parse_url(url.strip())
        settings = get_web_settings(ctx)
        reject_secrets(ctx, "URL", str(target))  # normalization can join the parts of a secret
        UrlPolicy(settings).check_name(get_host(target))
        async with enforce_timeout(
            settings.timeout_seconds * (_FORCED_CLONE_TIMEOUT_FACTOR if cloning == "forced" else 1)
        ):
            if raw:
                document = await fetch_page(target, ctx, raw=True)
            else:
                document = await _fetch_from_source(target, frame_selection, cloning, ctx)
    except (PiError, OSError) as error:
        raise FetchError(ctx.mask(describe_error(error))) from None
    title = truncate_text(" ".join(ctx.mask(replace_surrogates(document.title)).split()), 200)
    return replace(document, url=ctx.mask(document.url), title=title, text=ctx.mask(replace_surrogates(document.text)))


async def _fetch_from_source(
    url: httpx.URL, frame_selection: FrameSelection | None, cloning: Cloning, ctx: Context
) -> Document:
    if video_id := parse_video_id(url):
        return await fetch_youtube(video_id, frame_selection, ctx)
    path = url.raw_path.decode().partition("?")[0]
    is_github_url = (
        get_host(url) in ("github.com", "www.github.com") and path.split("/")[1] not in _GITHUB_RESERVED_NAMES
    )
    match = _GITHUB_PATH.fullmatch(path) if is_github_url else None
    if not match:
        return await (fetch_remote_video(url, frame_selection, ctx) if frame_selection else fetch_page(url, ctx))
    repository = match["repository"]
    if match["number"]:
        return await fetch_discussion(str(url), repository, int(match["number"]), ctx)
    if cloning == "never":
        return await fetch_page(url.join(path.replace(f"/{repository}/blob/", f"/{repository}/raw/", 1)), ctx)
    ref_and_path = [part for part in unquote(match["ref_and_path"] or "").split("/") if part]
    return await fetch_repository(str(url), repository, ref_and_path, cloning == "forced", ctx)
