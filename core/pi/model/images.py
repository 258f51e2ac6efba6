"""Image validation and scaling to provider limits. One invalid image would fail every later request."""

import base64
import io
import re
import warnings
import zlib

from msgspec.structs import replace
lazy from PIL import Image as PillowImage
lazy from PIL import ImageOps

from pi.types.messages import AssistantMessage, Image, Text, WireMessage
from pi.utils.errors import PiError

MAX_IMAGE_BYTES = 32 * 2**20
"""The size of the largest image file that should be read and passed to `load_image`."""
MAX_DIMENSION = 2000
MAX_UPLOAD_BYTES = 3_500_000  # under 5 MB as Base64, Anthropic's limit
BLOCKED_IMAGE_TEXT = "[An image is omitted: the user's setting images.blockImages is on.]"

_SIGNATURE_PATTERN = rb"(?s)\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0"


def is_image(header: bytes) -> bool:
    """Return whether `header`, the first bytes of a file, is that of a PNG, JPEG, GIF, WebP or BMP image."""
    return re.match(_SIGNATURE_PATTERN, header) is not None


def remove_images(message: WireMessage) -> WireMessage:
    """Return `message` with each image replaced by a text that names `images.blockImages`."""
    if isinstance(message, AssistantMessage) or isinstance(message.content, str):
        return message
    if not any(isinstance(block, Image) for block in message.content):
        return message
    content = [Text(BLOCKED_IMAGE_TEXT) if isinstance(block, Image) else block for block in message.content]
    return replace(message, content=content)


def load_image(data: bytes) -> Image:
    """Return an `Image` block for `data`, the content of a PNG, JPEG, GIF, WebP or BMP file.

    A BMP, or an image above 2,000 pixels per side or 3.5 MB, is scaled to fit and re-encoded as PNG or JPEG.

    Raises:
        PiError: If the image is corrupt, has another format, or has too many pixels to decode safely.
    """
    if data.startswith(b"\x89PNG"):
        data = _remove_corrupt_ancillary_chunks(data)
    try:
        with warnings.catch_warnings(action="error", category=PillowImage.DecompressionBombWarning):
            image = PillowImage.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP"))
        image_format = image.format or ""
        is_accepted = image_format in ("PNG", "JPEG", "GIF", "WEBP") and max(image.size) <= MAX_DIMENSION
        image.thumbnail((MAX_DIMENSION, MAX_DIMENSION))
        image.load()
        if not is_accepted or len(data) > MAX_UPLOAD_BYTES:
            oriented_image = ImageOps.exif_transpose(image)
            for image_format, mode in (("PNG", "RGBA"), ("JPEG", "RGB")):
                buffer = io.BytesIO()
                oriented_image.convert(mode).save(buffer, image_format)
                data = buffer.getvalue()
                if len(data) <= MAX_UPLOAD_BYTES:
                    break
    except (
        OSError,
        ValueError,
        SyntaxError,
        PillowImage.DecompressionBombError,
        PillowImage.DecompressionBombWarning,
    ) as error:
        raise PiError(f"The image is damaged or too large to open: {error}") from None
    return Image(base64.b64encode(data).decode(), f"image/{image_format.lower()}")


def _remove_corrupt_ancillary_chunks(png: bytes) -> bytes:
    """Drop each ancillary chunk with an invalid checksum. Viewers skip such a chunk, but Pillow rejects the file."""
    chunks = [png[:8]]
    offset = 8
    while chunk := png[offset : offset + 12 + int.from_bytes(png[offset : offset + 4])]:
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            chunks.append(chunk)
        offset += len(chunk)
    return b"".join(chunks)
