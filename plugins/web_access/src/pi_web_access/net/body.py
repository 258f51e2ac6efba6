"""Reading of response bodies, with a size limit on the decompressed bytes."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import httpx

from pi_web_access.document import FetchError
from pi_web_access.settings import MB, WebSettings

_DECOMPRESS_CHUNK_BYTES = 2**16
_SNIFF_BYTES = 1024


def is_pdf(body: bytes | bytearray) -> bool:
    return body[:_SNIFF_BYTES].lstrip(b"\xef\xbb\xbf\0\t\r\n ").startswith(b"%PDF-")


class _SizeLimit(NamedTuple):
    """A limit in megabytes, with the name of the setting that defines it."""

    setting: str
    megabytes: float

    def check_size(self, size: int) -> None:
        if size > self.megabytes * MB:
            raise FetchError(f"The response is larger than {self.megabytes:g} MB (`web.{self.setting}`).")


class _Decompressor:
    """Decompresses gzip or deflate in bounded steps. httpx decompresses a chunk at once, and it can grow 1000-fold."""

    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._stream is None or self._stream.eof:
                if self._stream and data[0] != 0x1F:  # padding, and not another gzip member
                    return
                has_header = data[0] == 0x1F or data[0] & 0x0F == 8  # some servers send `deflate` without its header
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
            yield self._stream.decompress(data, _DECOMPRESS_CHUNK_BYTES)
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail

    def finish(self) -> bytes:
        remaining_data = self._stream.flush() if self._stream else b""
        if self._stream and not self._stream.eof:
            raise zlib.error("the stream is truncated")
        return remaining_data


async def read_body(response: httpx.Response, settings: WebSettings) -> bytes:
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if encoding in ("br", "zstd", "compress") or "," in encoding:
        raise FetchError("The response has an unsupported Content-Encoding.")
    decompressor = _Decompressor() if encoding in ("gzip", "x-gzip", "deflate") else None
    content_length = int(response.headers.get("content-length", 0))
    default_limit = _SizeLimit("maxBodyMB", settings.max_body_mb)
    pdf_limit = _SizeLimit("pdfMaxMB", settings.pdf_max_mb)
    body = bytearray()
    try:
        async for chunk in response.aiter_raw():
            for decoded_chunk in decompressor.feed(chunk) if decompressor else [chunk]:
                body += decoded_chunk
                if len(body) >= _SNIFF_BYTES:
                    limit = pdf_limit if is_pdf(body) else default_limit
                    limit.check_size(max(len(body), content_length))
        return bytes(body + decompressor.finish() if decompressor else body)
    except zlib.error as error:
        raise FetchError(f"The compressed response is damaged: {error}") from None
