"""Line-based input and output, with bounded buffers in both directions."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable
from typing import Any, BinaryIO

from pi.frontends.stdin import wait_for_stdin
from pi.frontends.stdio import write_all
from pi.utils.jsonio import encode_json

MAX_LINE_BYTES = 64 * 2**20
HIGH_WATER_MARK_BYTES = 2**18

type Record = dict[str, Any]
"""A JSON object of the protocol."""


def build_record(**fields: object) -> Record:
    """Return the `fields` whose value is not `None`."""
    return {key: value for key, value in fields.items() if value is not None}


async def read_lines() -> AsyncIterator[bytes | None]:
    """Yield each line of stdin, or `None` for a line over `MAX_LINE_BYTES`, which is discarded as it arrives."""
    buffer = bytearray()
    is_discarding = False
    while await wait_for_stdin(timeout=None) and (chunk := os.read(0, 2**16)):
        *terminated_parts, unterminated_part = chunk.split(b"\n")
        for part in terminated_parts:
            if not is_discarding:
                yield bytes(buffer + part)
            buffer = bytearray()
            is_discarding = False
        if not is_discarding:
            buffer += unterminated_part
        if len(buffer) > MAX_LINE_BYTES:
            buffer = bytearray()
            is_discarding = True
            yield None
        await asyncio.sleep(0)  # continuous input must not starve the other tasks
    if buffer:
        yield bytes(buffer)


class RecordWriter:
    """Writes JSON lines to `output` in a thread, so that a slow client does not block the reading of commands."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._buffer = bytearray()
        self._write_task: asyncio.Task[None] | None = None
        self.closed_event = asyncio.Event()
        """Set after a write error or `close()`."""

    def send_record(self, record: object) -> Awaitable[None] | None:
        """Queue `record`. If the buffer exceeds `HIGH_WATER_MARK_BYTES`, return an awaitable for backpressure."""
        line = encode_json(record)
        if not self.closed_event.is_set():
            self._buffer += line + b"\n"
            if self._write_task is None:
                self._write_task = asyncio.create_task(self._write_buffer())
        return self.get_drain_waiter(HIGH_WATER_MARK_BYTES)

    def get_drain_waiter(self, max_bytes: int) -> Awaitable[None] | None:
        """Return an awaitable that completes when the buffer is empty, or `None` if it holds at most `max_bytes`."""
        if self._write_task and len(self._buffer) > max_bytes:
            return asyncio.shield(self._write_task)
        return None

    async def _write_buffer(self) -> None:
        try:
            while self._buffer:
                data = bytes(self._buffer)
                self._buffer = bytearray()
                await asyncio.to_thread(write_all, self._output, data)
        except OSError:
            self._buffer.clear()
            self.closed_event.set()
        finally:
            self._write_task = None

    async def flush(self, timeout: float | None) -> None:
        """Wait up to `timeout` seconds until the buffer is written."""
        if self._write_task:
            await asyncio.wait([self._write_task], timeout=timeout)

    def close(self) -> None:
        """Discard the buffer and all later records, without waiting for the client."""
        self.closed_event.set()
        self._buffer.clear()
        if self._write_task:
            self._write_task.cancel()
