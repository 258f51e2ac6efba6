"""Frame extraction from a local or remote video file."""

import asyncio
import re
import tempfile
from pathlib import Path

import httpx

from pi import Context
from pi.utils import open_regular_file
from pi_web_access.document import Document, FetchError
from pi_web_access.net.body import is_pdf
from pi_web_access.sources.frames import FrameSelection, extract_frames, format_time, probe_duration
from pi_web_access.sources.page import convert_response, download

_VIDEO_SUFFIXES = {
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".flv",
    ".wmv",
    ".mpg",
    ".mpeg",
    ".ogv",
    ".3gp",
    ".gif",
}


async def fetch_local_video(path: Path, frame_selection: FrameSelection | None, ctx: Context) -> Document:
    if path.suffix.lower() not in _VIDEO_SUFFIXES:
        raise FetchError(
            "The target is neither an http:// or https:// URL nor a video file. For other files, use read."
        )
    open_regular_file(path).close()
    return await _read_video_file(str(path), path, frame_selection or FrameSelection(None, None, None), ctx)


async def fetch_remote_video(url: httpx.URL, frame_selection: FrameSelection, ctx: Context) -> Document:
    """Download `url` and extract frames from the file, because ffmpeg would follow redirects without validation."""
    response = await download(url, ctx, "*/*")
    content_type = response.headers.get("content-type", "")
    if not re.search(r"(?i)^video/|octet-stream|/(gif|ogg|mp4)", content_type) or is_pdf(response.body):
        return await convert_response(response, ctx)  # some models pass `frames` for any URL
    with tempfile.NamedTemporaryFile(dir=ctx.session_dir(), buffering=0) as file:
        await asyncio.to_thread(file.write, response.body)
        return await _read_video_file(str(response.url), Path(file.name), frame_selection, ctx)


async def _read_video_file(name: str, path: Path, frame_selection: FrameSelection, ctx: Context) -> Document:
    duration = await probe_duration(f"file:{path}", ctx)
    note, images = await extract_frames(f"file:{path}", frame_selection.compute_timestamps(duration), ctx)
    return Document(name, "", f"A video of {format_time(duration)}.", note, images)
