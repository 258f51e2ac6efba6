"""Fetching of a YouTube video's title, chapters, captions and frames with yt-dlp."""

import re
from itertools import groupby

import httpx
from msgspec import Struct, field

from pi import Context
from pi.utils import JsonDecoder
from pi_web_access.document import Document, FetchError
from pi_web_access.net.client import Client
from pi_web_access.net.domains import get_host, is_in_domains
from pi_web_access.net.url_policy import parse_url
from pi_web_access.sources.frames import FrameSelection, extract_frames, format_time
from pi_web_access.sources.page import download
from pi_web_access.subprocesses import run_program

_YT_DLP_OPTIONS = (
    "--ignore-config",
    "--no-playlist",
    "--no-warnings",
    "--ignore-no-formats-error",
    "--dump-single-json",
)
_CAPTION_LINE_SECONDS = 20


class _Track(Struct):
    """A caption track in one file format."""

    ext: str = ""
    url: str = ""


class _Chapter(Struct):
    """A chapter marker of a video."""

    start_time: float
    title: str = ""


class _Format(Struct):
    """A media stream of a video."""

    url: str = ""
    protocol: str = ""
    vcodec: str | None = None
    height: int | None = None


class _Video(Struct):
    """The fields that are used from the JSON output of yt-dlp."""

    title: str = ""
    channel: str | None = None
    description: str | None = None
    language: str | None = None
    duration: float | None = None
    chapters: list[_Chapter] | None = None
    subtitles: dict[str, list[_Track]] | None = None
    automatic_captions: dict[str, list[_Track]] | None = None
    formats: list[_Format] = []


class _CaptionSegment(Struct):
    """A run of text in a caption cue."""

    utf8: str = ""


class _Cue(Struct):
    """A timed caption in the json3 format."""

    start_ms: int = field(default=0, name="tStartMs")
    segments: list[_CaptionSegment] = field(default=[], name="segs")


class _Captions(Struct):
    """A json3 caption file."""

    events: list[_Cue] = []


def parse_video_id(url: httpx.URL) -> str | None:
    host = get_host(url)
    if host == "youtu.be":
        candidate_id = url.path.strip("/")
    elif is_in_domains(host, ("youtube.com", "youtube-nocookie.com")):
        candidate_id = (
            url.params.get("v", "") if url.path == "/watch" else re.sub(r"^/(shorts|embed|live|v)/", "", url.path)
        )
    else:
        return None
    return candidate_id if re.fullmatch(r"[\w-]{11}", candidate_id, re.ASCII) else None


async def fetch_youtube(video_id: str, frame_selection: FrameSelection | None, ctx: Context) -> Document:
    url = f"https://www.youtube.com/watch?v={video_id}"
    route = await Client(ctx).resolve_route(httpx.URL(url))
    try:
        video = JsonDecoder(_Video).decode(await run_program(ctx, "yt-dlp", *_YT_DLP_OPTIONS, url, proxy=route.proxy))
    except ValueError as error:
        raise FetchError(f"The output of `yt-dlp` does not match the expected JSON schema: {error}") from None
    metadata_line = ", ".join(filter(None, (video.channel, format_time(video.duration) if video.duration else "")))
    parts = [f"# {video.title}", metadata_line, video.description or ""]
    if video.chapters:
        parts += [
            "## Chapters",
            "\n".join(f"[{format_time(chapter.start_time)}] {chapter.title}" for chapter in video.chapters),
        ]
    try:
        parts += ["## Captions", await _fetch_captions(video, ctx)]
        note = ""
    except (FetchError, ValueError) as error:
        note = f"There are no captions. {error}"
    text = "\n\n".join(filter(None, parts))
    if not frame_selection:
        return Document(url, video.title, text, note)
    stream = parse_url(_select_stream_url(video))
    route = await Client(ctx).resolve_route(stream)
    frame_note, images = await extract_frames(
        str(stream), frame_selection.compute_timestamps(video.duration or 0), ctx, route.proxy
    )
    return Document(url, video.title, text, f"{frame_note} {note}".rstrip(), images)


async def _fetch_captions(video: _Video, ctx: Context) -> str:
    """Return the timed captions. Prefer the spoken language, then English, and manual captions over automatic ones."""
    spoken_language = (video.language or "en").partition("-")[0]
    tracks = [
        (
            (
                not language.startswith(spoken_language),
                not language.startswith("en"),
                is_automatic,
                "-orig" not in language,
            ),
            track.url,
        )
        for is_automatic, languages in enumerate((video.subtitles, video.automatic_captions))
        for language, formats in (languages or {}).items()
        for track in formats
        if track.ext == "json3" and "tlang=" not in track.url  # not a machine translation
    ]
    if not tracks:
        raise FetchError("The video has no caption track.")
    response = await download(parse_url(min(tracks)[1]), ctx, "application/json")
    lines = []
    cues = [cue for cue in JsonDecoder(_Captions).decode(response.body).events if cue.segments]
    for _, cue_group in groupby(cues, lambda cue: cue.start_ms // (_CAPTION_LINE_SECONDS * 1000)):
        group = list(cue_group)
        words = " ".join("".join(segment.utf8 for segment in cue.segments) for cue in group).split()
        if words:
            lines.append(f"[{format_time(group[0].start_ms // 1000)}] {' '.join(words)}")
    return "\n".join(lines)


def _select_stream_url(video: _Video) -> str:
    """Return the URL of the stream whose height is closest to 720 pixels, which is enough to read code."""
    formats = [
        video_format
        for video_format in video.formats
        if video_format.protocol in ("http", "https") and video_format.vcodec != "none"
    ]
    if not formats or not video.duration:
        raise FetchError("YouTube offers no file to take frames from. The video may be live.")
    return min(formats, key=lambda video_format: abs((video_format.height or 0) - 720)).url
