"""Extraction of video frames with ffmpeg."""

import asyncio
import re
from typing import NamedTuple

from pi import Context, Image
from pi.model import load_image
from pi_web_access.document import FetchError
from pi_web_access.subprocesses import run_program

_ALLOWED_FORMATS = "mov,matroska,avi,flv,mpegts,mpeg,ogg,asf,gif"
"""Playlist formats are excluded, because a playlist could reference files or URLs that were not checked."""
_DEFAULT_FRAME_COUNT = 6
_FRAME_INTERVAL_SECONDS = 5
_TIME_PATTERN = r"(\d{1,6}(?::[0-5]?\d){0,2}(?:\.\d+)?)"


class FrameSelection(NamedTuple):
    """The frames to extract: an optional time range in seconds, and an optional count."""

    start: float | None
    end: float | None
    frame_count: int | None

    @classmethod
    def parse(cls, timestamp: str | None, frame_count: int | None) -> FrameSelection:
        if not timestamp:
            return cls(None, None, frame_count)
        match = re.fullmatch(rf"{_TIME_PATTERN}(?:\s*[-–]\s*{_TIME_PATTERN})?", timestamp.strip())
        if not match:
            raise FetchError(f"Invalid timestamp {timestamp!r}: expected a form such as 85, 1:25 or 1:25-2:00.")
        start = _parse_seconds(match[1])
        end = _parse_seconds(match[2]) if match[2] else None
        if end is not None and end <= start:
            raise FetchError(f"The range {timestamp} does not end after its start.")
        return cls(start, end, frame_count)

    def compute_timestamps(self, duration: float) -> list[float]:
        if self.start is None:
            count = self.frame_count or _DEFAULT_FRAME_COUNT
            return [duration * (index + 0.5) / count for index in range(count)]
        if self.start >= duration:
            raise FetchError(f"The video ends at {format_time(duration)}.")
        count = self.frame_count or (_DEFAULT_FRAME_COUNT if self.end else 1)
        last_timestamp = max(self.start, duration - 0.5)  # no frame starts at the very end
        end = min(self.end or self.start + _FRAME_INTERVAL_SECONDS * (count - 1), last_timestamp)
        return sorted({self.start + (end - self.start) * index / max(count - 1, 1) for index in range(count)})


def _parse_seconds(timestamp: str) -> float:
    return float(sum(float(part) * 60**exponent for exponent, part in enumerate(reversed(timestamp.split(":")))))


def format_time(seconds: float) -> str:
    minutes, remaining_seconds = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{remaining_seconds:04.1f}".removesuffix(".0")


def _build_input_arguments(source: str) -> tuple[str, ...]:
    protocols = "file" if source.startswith("file:") else "http,https,tls,tcp,httpproxy"
    return "-v", "error", "-protocol_whitelist", protocols, "-format_whitelist", _ALLOWED_FORMATS, "-i", source


async def probe_duration(source: str, ctx: Context) -> float:
    output = await run_program(
        ctx, "ffprobe", *_build_input_arguments(source), "-show_entries", "format=duration", "-of", "csv=p=0"
    )
    try:
        return float(output)
    except ValueError:
        raise FetchError("The video has no duration metadata.") from None


async def extract_frames(
    source: str, timestamps: list[float], ctx: Context, proxy: str | None = None
) -> tuple[str, tuple[Image, ...]]:
    """Return a note that lists `timestamps`, and the frame of `source` at each."""
    semaphore = asyncio.Semaphore(4)
    output_arguments = ("-frames:v", "1", "-vf", "scale='min(1280,iw)':-2", "-q:v", "3", "-f", "mjpeg", "pipe:1")

    async def extract_frame(timestamp: float) -> Image:
        async with semaphore:
            data = await run_program(
                ctx,
                "ffmpeg",
                "-nostdin",
                "-ss",
                f"{timestamp:.3f}",
                *_build_input_arguments(source),
                *output_arguments,
                proxy=proxy,
            )
        if not data:
            raise FetchError(f"The video has no frame at {format_time(timestamp)}.")
        return await asyncio.to_thread(load_image, data)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(extract_frame(timestamp)) for timestamp in timestamps]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return f"Frames at {', '.join(map(format_time, timestamps))}.", tuple(task.result() for task in tasks)
