"""`POST /v1/chat/completions`. Each request is one provider turn, which is cancelled if the client disconnects."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pi import Host, ReplyEvent
from pi_gateway.completion import CompletionBuilder, encode_sse_event
from pi_gateway.envelope import EnvelopeCodec, has_native_data
from pi_gateway.errors import ApiError
from pi_gateway.model_catalog import ServedModelCatalog
from pi_gateway.schema import ChatRequest, parse_request
from pi_gateway.translate import build_model_request

MAX_BODY_BYTES = 16 * 2**20
_JSON_MEDIA_TYPE = "application/json"
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class _ResponseWriter:
    """Writes one response. Headers are deferred until the first event, so that an early failure keeps its status."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self.is_streaming = False

    async def write_events(self, events: bytes, *, is_last: bool = False) -> None:
        """Send `events`. Blocks while the client's buffer is full, which applies backpressure to the provider."""
        if not self.is_streaming:
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            self.is_streaming = True
        await self._send({"type": "http.response.body", "body": events, "more_body": not is_last})

    async def send_response(self, response: Response) -> None:
        await response(self._scope, self._receive, self._send)

    async def finish(self, data: bytes) -> None:
        if self.is_streaming:
            await self.write_events(data, is_last=True)
        else:
            await self.send_response(Response(data, 200, None, _JSON_MEDIA_TYPE))

    async def send_error(self, error: ApiError) -> None:
        if self.is_streaming:
            await self.write_events(encode_sse_event(error.body), is_last=True)
        else:
            await self.send_response(error.response)


class ChatEndpoint:
    """The ASGI endpoint for chat completions, with at most `max_concurrent` turns in progress."""

    def __init__(
        self, host: Host, catalog: ServedModelCatalog, envelope_codec: EnvelopeCodec, max_concurrent: int
    ) -> None:
        self._host = host
        self._catalog = catalog
        self._envelope_codec = envelope_codec
        self._max_concurrent = max_concurrent
        self._turn_tasks: set[asyncio.Task[bytes]] = set()
        self._is_stopped = False

    def stop(self) -> None:
        """Cancel all turns in progress and reject new ones."""
        self._is_stopped = True
        for turn_task in self._turn_tasks:
            turn_task.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = _ResponseWriter(scope, receive, send)
        try:
            chat_request = parse_request(await _read_body(scope, receive))
            await writer.finish(await self._run_until_disconnect(chat_request, writer, receive))
        except ApiError as error:
            await writer.send_error(error)
        except ClientDisconnect:
            return

    async def _run_until_disconnect(
        self, chat_request: ChatRequest, writer: _ResponseWriter, receive: Receive
    ) -> bytes:
        if len(self._turn_tasks) >= self._max_concurrent:
            message = f"{len(self._turn_tasks)} requests are running, which is the limit (`gateway.maxConcurrent`)."
            raise ApiError(429, "too_many_requests", message, is_retryable=True)
        turn_task = asyncio.create_task(self._run_turn(chat_request, writer))
        disconnect = asyncio.ensure_future(receive())  # after the body, the only message is `http.disconnect`
        disconnect.add_done_callback(lambda _: turn_task.cancel())
        self._turn_tasks.add(turn_task)
        if self._is_stopped:
            turn_task.cancel()
        try:
            return await turn_task
        except asyncio.CancelledError:
            if disconnect.done():
                raise ClientDisconnect from None
            raise ApiError(503, "shutting_down", "The gateway is shutting down.", is_retryable=True) from None
        finally:
            self._turn_tasks.discard(turn_task)
            disconnect.cancel()

    async def _run_turn(self, chat_request: ChatRequest, writer: _ResponseWriter) -> bytes:
        """Call the provider, stream its events if `chat_request.stream`, and return the remaining response bytes."""
        model = await self._catalog.resolve_model(chat_request.model, chat_request.output_limit)
        completion = CompletionBuilder(chat_request.model)

        async def begin_stream() -> None:
            if not writer.is_streaming:
                await writer.write_events(completion.encode_delta({"role": "assistant", "content": ""}))

        async def forward_event(event: ReplyEvent) -> None:
            delta = completion.process_event(event)
            if chat_request.stream:
                await begin_stream()
                if delta:
                    await writer.write_events(completion.encode_delta(delta))

        model_request = build_model_request(chat_request, model, self._host, self._envelope_codec)
        reply = await self._host.models.stream(model_request, forward_event)
        if reply.failure:
            raise ApiError.from_model_error(reply.failure)
        content = reply.message.content
        envelope = self._envelope_codec.encrypt_reply(model, content) if any(map(has_native_data, content)) else None
        if not chat_request.stream:
            return completion.encode_response(reply.message, envelope)
        await begin_stream()
        return completion.encode_final_events(reply.message, envelope, include_usage=chat_request.includes_usage)


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    request = HttpRequest(scope, receive)
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON_MEDIA_TYPE:
        raise ApiError(415, "unsupported_media_type", f"Send the body as {_JSON_MEDIA_TYPE}.")
    byte_count = 0
    chunks = []
    _check_size(int(request.headers.get("content-length", 0)))
    async for chunk in request.stream():
        byte_count += len(chunk)
        _check_size(byte_count)
        chunks.append(chunk)
    return b"".join(chunks)


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        raise ApiError(413, "request_too_large", f"The body is larger than {MAX_BODY_BYTES // 2**20} MB.")
