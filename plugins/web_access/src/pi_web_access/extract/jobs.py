"""The protocol between pi and its parser processes: length-prefixed MessagePack messages."""

import struct

from msgspec import Struct, msgpack

LENGTH_PREFIX = struct.Struct("!I")
CHALLENGE_MESSAGE = "The site answered with a bot challenge, not with the page. Try another source."


class HtmlJob(Struct, tag=True):
    """A request to convert the decoded HTML `text` of `url`."""

    text: str
    url: str


class PdfJob(Struct, tag=True):
    """A request to extract the text of the first `max_pages` pages of a PDF."""

    data: bytes
    max_pages: int


class ExtractedText(Struct, tag="Extracted"):
    """The response to a successful job."""

    title: str
    text: str
    note: str = ""


class ExtractionFailure(Struct, tag="Failed"):
    """The response to a failed job."""

    reason: str


class ExtractionError(Exception):
    """A page or PDF has no extractable content."""


def encode_frame(message: Struct) -> bytes:
    data = msgpack.encode(message)
    return LENGTH_PREFIX.pack(len(data)) + data
