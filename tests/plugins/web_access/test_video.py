import base64
import io
import subprocess

import pytest
from PIL import Image as PillowImage

from pi import Deny, Image, hookimpl
from tests.plugins.web_access.fake_network import extract_untrusted_text
from tests.plugins.web_access.site import Response, build_json_response
from tests.support.programs import require_tool

YOUTUBE_URL = "https://youtu.be/abcdefghijk?si=tracking"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """The path of a video with two seconds each of red, green and blue."""
    path = tmp_path_factory.mktemp("video") / "my clip.mp4"
    color_sources = "".join(f"color={name}:s=64x48:r=5:d=2[{name}];" for name in ("red", "lime", "blue"))
    filter_graph = f"{color_sources}[red][lime][blue]concat=3"
    subprocess.run(
        [require_tool("ffmpeg"), "-v", "error", "-filter_complex", filter_graph, "-movflags", "faststart", path],
        check=True,
    )
    return path


async def fetch_frame_colors(web, **args):
    blocks = (await web.call_ok("fetch_content", **args)).content
    frames = [
        PillowImage.open(io.BytesIO(base64.b64decode(block.data))) for block in blocks if isinstance(block, Image)
    ]
    return "".join(max(zip(frame.getpixel((9, 9)), "RGB", strict=True))[1] for frame in frames)


async def test_frames_are_extracted_from_local_video(web, video):
    web.link_programs("ffmpeg", "ffprobe")
    assert await fetch_frame_colors(web, url=str(video), frames=3) == "RGB"
    assert await fetch_frame_colors(web, url=video.as_uri(), timestamp=3) == "G"
    assert await fetch_frame_colors(web, url=str(video), timestamp="0:03-1:00", frames=2) == "GB"
    assert "Frames at 0:03, 0:05.5." in web.pi.results[-1].text
    assert "ends at 0:06" in await web.call_error("fetch_content", url=str(video), timestamp="1:25")
    for invalid_timestamp, expected_message in {
        "soon": "Invalid timestamp",
        "1:75": "Invalid timestamp",
        "5-2": "does not end after",
    }.items():
        assert expected_message in await web.call_error("fetch_content", url=str(video), timestamp=invalid_timestamp)


async def test_frames_are_extracted_from_remote_video(web, video):
    web.link_programs("ffmpeg", "ffprobe")
    web.site.serve("/clip", Response(video.read_bytes(), "video/mp4"))
    assert await fetch_frame_colors(web, url="https://docs.test/clip", timestamp="5") == "B"
    assert "Give `frames`" in await web.call_error("fetch_content", url="https://docs.test/clip")


async def test_local_video_is_gated_as_read_and_playlists_are_rejected(web, video):
    @hookimpl
    def pi_tool_call(call):
        return (
            Deny("private")
            if any(effect.kind == "read" and "my clip" in str(effect.path) for effect in call.effects)
            else None
        )

    web.pi.use(pi_tool_call)
    web.link_programs("ffmpeg", "ffprobe")
    for url in (str(video), f" {video.as_uri()}"):
        assert "private" in await web.call_error("fetch_content", urls=[url], frames=1)
    web.pi.write("inner.mp4", video.read_bytes())
    web.pi.write("list.mp4", "ffconcat version 1.0\nfile inner.mp4\nduration 6\n")
    assert "not on whitelist" in await web.call_error("fetch_content", url="list.mp4", frames=1)
    assert "For other files, use read" in await web.call_error("fetch_content", url="notes.txt")


async def test_missing_programs_are_named(web, video):
    assert "`ffprobe` is not installed" in await web.call_error("fetch_content", url=str(video))
    assert "`yt-dlp` is not installed" in await web.call_error("fetch_content", url=YOUTUBE_URL)


def install_fake_yt_dlp(web, **metadata):
    metadata = {"title": "A talk", "channel": "Conf", "duration": 6, "chapters": None, **metadata}
    argv_assertion = (
        "assert '--ignore-config' in sys.argv and sys.argv[-1] == 'https://www.youtube.com/watch?v=abcdefghijk'"
    )
    web.write_fake_program("yt-dlp", f"{argv_assertion}\nprint(json.dumps({metadata!r}))")


def build_caption_tracks(query):
    return [{"ext": ext, "url": f"https://www.youtube.com/api/timedtext?{query}&fmt={ext}"} for ext in ("vtt", "json3")]


async def test_youtube_returns_chapters_and_captions_in_spoken_language(web):
    automatic_captions = {
        "en": build_caption_tracks("lang=de&kind=asr&tlang=en"),
        "de-orig": build_caption_tracks("lang=de&kind=asr"),
    }
    chapters = [{"start_time": 0.0, "title": "Start"}, {"start_time": 3725.0, "title": "End"}]
    install_fake_yt_dlp(
        web,
        language="de",
        chapters=chapters,
        subtitles={"fr": build_caption_tracks("lang=fr")},
        automatic_captions=automatic_captions,
    )
    cues = [{"tStartMs": 0}, {"tStartMs": 900, "segs": [{"utf8": "Guten"}, {"utf8": " Tag"}]}]
    cues += [{"tStartMs": 2000, "segs": [{"utf8": "\n"}]}, {"tStartMs": 85_000, "segs": [{"utf8": "Ende"}]}]
    web.site.serve("/api/timedtext", build_json_response({"events": cues}))
    text = extract_untrusted_text((await web.call_ok("fetch_content", url=YOUTUBE_URL)).text)
    assert text.endswith(
        "Conf, 0:06\n\n## Chapters\n\n[0:00] Start\n[1:02:05] End\n\n## Captions\n\n[0:00] Guten Tag\n[1:25] Ende"
    )
    assert web.site.requests[0].params == {"lang": "de", "kind": "asr", "fmt": "json3"}


async def test_youtube_stream_url_is_validated_and_missing_captions_are_reported(web, video):
    web.link_programs("ffmpeg")
    web.site.serve("/stream", Response(video.read_bytes(), "video/mp4"))
    audio_format = {"url": f"{web.site.url}/sound", "protocol": "https", "vcodec": "none", "height": 720}
    install_fake_yt_dlp(
        web,
        formats=[audio_format, {"url": f"{web.site.url}/stream", "protocol": "https", "vcodec": "avc1", "height": 48}],
    )
    assert "not a public address" in await web.call_error("fetch_content", url=YOUTUBE_URL, timestamp="1")
    assert web.site.requests == []
    web.configure(allowRanges=["127.0.0.1/32"])
    await web.pi.restart()
    assert await fetch_frame_colors(web, url="https://m.youtube.com/shorts/abcdefghijk", timestamp="1") == "R"
    assert "no caption track" in web.pi.results[-1].text
