"""JSON-RPC with the framing of the Language Server Protocol, on plain dicts."""

import asyncio
import itertools
import re
from collections.abc import Callable
from typing import Any

from pi import PiError
from pi.utils import JsonDecoder, encode_json

Json = dict[str, Any]
MAX_MESSAGE_BYTES = 64 * 2**20
METHOD_NOT_FOUND = -32601
_decode_message = JsonDecoder(dict[str, Any]).decode


class RpcError(PiError):
    """An error response from the server. `code` is its JSON-RPC error code."""

    def __init__(self, error: Json) -> None:
        super().__init__(f"it answered: {error.get('message')}")
        self.code = error.get("code")


class RpcConnection:
    """A JSON-RPC connection. `handlers` maps method names to handlers of the server's requests and notifications."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handlers: dict[str, Callable[[Any], Any]]
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._handlers = handlers
        self._request_ids = itertools.count(1)
        self._pending_requests: dict[object, asyncio.Future[Json | None]] = {}
        self._is_closed = False

    def _send_message(self, **message: object) -> None:
        """Write `message` without draining, so that a server that has stopped reading blocks no caller."""
        if not (self._is_closed or self._writer.is_closing()):
            body = encode_json({"jsonrpc": "2.0", **message})
            self._writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def notify(self, method: str, params: Json | None = None) -> None:
        self._send_message(method=method, **({} if params is None else {"params": params}))

    async def request(self, method: str, params: Json | None = None) -> Any:
        """Return the result of `method`. Raises `RpcError` for an error response, and `PiError` if the server stops."""
        request_id = next(self._request_ids)
        future = self._pending_requests[request_id] = asyncio.Future()
        self._send_message(id=request_id, method=method, **({} if params is None else {"params": params}))
        try:
            response = None if self._is_closed else await future
        except asyncio.CancelledError:
            self.notify("$/cancelRequest", {"id": request_id})
            raise
        finally:
            del self._pending_requests[request_id]
        if response is None:
            raise PiError("it stopped.")
        if response.get("error"):
            raise RpcError(response["error"])
        return response.get("result")

    async def read_messages(self) -> None:
        """Dispatch messages until the server's output ends. Raises `PiError` on a protocol violation."""
        try:
            while True:
                headers = await self._reader.readuntil(b"\r\n\r\n")
                length_match = re.search(rb"(?i)content-length: *(\d+)", headers)
                if not length_match or int(length_match[1]) > MAX_MESSAGE_BYTES:
                    raise ValueError(f"a message has no length, or is over {MAX_MESSAGE_BYTES // 2**20} MB")
                self._dispatch_message(_decode_message(await self._reader.readexactly(int(length_match[1]))))
        except asyncio.IncompleteReadError:
            return
        except (ValueError, LookupError, TypeError, AttributeError, asyncio.LimitOverrunError) as error:
            raise PiError(f"it violated the protocol ({error}).") from None
        finally:
            self._is_closed = True
            for future in self._pending_requests.values():
                if not future.done():
                    future.set_result(None)

    def _dispatch_message(self, message: Json) -> None:
        if "method" not in message:
            future = self._pending_requests.get(message.get("id"))
            if future and not future.done():
                future.set_result(message)
        elif handler := self._handlers.get(message["method"]):
            result = handler(message.get("params") or {})
            if "id" in message:
                self._send_message(id=message["id"], result=result)
        elif "id" in message:
            self._send_message(
                id=message["id"], error={"code": METHOD_NOT_FOUND, "message": "pi does not support this."}
            )
