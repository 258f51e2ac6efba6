"""A loopback web server and generators of files to serve. The benchmark also uses them."""

import io
import json
from email.message import Message
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from tests.support.loopback import LoopbackServer, QuietHandler


class RecordedRequest(NamedTuple):
    """A request that `Site` received."""

    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def params(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


class Response(NamedTuple):
    """A response for `Site` to send."""

    body: object = ""
    """Text, bytes, or an iterator of bytes."""
    content_type: str | None = "text/html"
    status: int = 200
    headers: dict | None = None


def build_json_response(value, status=200, **headers):
    return Response(
        json.dumps(value),
        "application/json",
        status,
        {name.replace("_", "-"): header_value for name, header_value in headers.items()},
    )


def build_redirect(location, status=302):
    return Response(status=status, headers={"Location": location})


class Site(LoopbackServer):
    """Serves scripted responses by path, and records the requests."""

    def __init__(self, tls_context=None):
        self.routes = {}
        self.requests = []
        super().__init__(_Handler, tls_context)
        self.url = self.origin

    def serve(self, path, *responses):
        """Send `responses` in order for `path`, repeating the last. A callable receives the request and returns one."""
        self.routes[path] = list(responses)

    def block_until_stopped(self, request):
        self.stopping.wait()
        return Response()

    @property
    def paths(self):
        return [request.path for request in self.requests]


class _Handler(QuietHandler):
    """Sends the next scripted response for the requested path."""

    def handle_request(self):
        request = RecordedRequest(
            self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        self.server.requests.append(request)
        responses = self.server.routes.get(request.path, [Response(status=404)])
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        if callable(response):
            response = response(request)
        if not isinstance(response, Response):
            response = Response(response)
        body = response.body.encode() if isinstance(response.body, str) else response.body
        self.send_response(response.status)
        length = len(body) if isinstance(body, bytes) else None
        for name, value in {
            "Content-Type": response.content_type,
            "Content-Length": length,
            **(response.headers or {}),
        }.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)

    do_GET = do_POST = do_CONNECT = handle_request


def build_png():
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(buffer, "PNG")
    return buffer.getvalue()


def build_pdf(*pages, password=None):
    """Return a PDF with one page for each of `pages`, which is a text or the bytes of a content stream."""
    writer = PdfWriter()
    writer.add_metadata({"/Title": "A report"})
    for text in pages:
        page = writer.add_blank_page(612, 792)
        stream = DecodedStreamObject()
        lines = [] if isinstance(text, bytes) else [f"({line}) Tj T*" for line in text.splitlines()]
        stream.set_data(
            text if isinstance(text, bytes) else f"BT /F1 9 Tf 11 TL 50 750 Td {' '.join(lines)} ET".encode()
        )
        font = _build_pdf_dictionary(
            Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
        )
        page[NameObject("/Resources")] = _build_pdf_dictionary(Font=_build_pdf_dictionary(F1=font))
        page.replace_contents(stream.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    buffer = io.BytesIO()
    writer.write(buffer)
    return buffer.getvalue()


def build_slow_pdf():
    """Return a small PDF that takes minutes to parse, because its pages have millions of operators without text."""
    return build_pdf(*[b"BT /F1 9 Tf " + b"0 0 Td () Tj " * 400_000] * 20)


def _build_pdf_dictionary(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})
