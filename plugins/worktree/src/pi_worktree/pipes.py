"""Blocking pipe I/O with a timeout and an output limit, which `Popen.communicate` lacks."""

import os
import select
import selectors
import time
from subprocess import Popen, TimeoutExpired

_CHUNK_BYTES = 2**16


class OutputLimitError(Exception):
    """A process wrote more than `max_bytes` to stdout."""


def exchange_data(process: Popen[bytes], input: bytes, timeout: float, max_bytes: int | None) -> tuple[bytes, bytes]:
    """Write `input` to `process`, wait for it to exit, and return its stdout and stderr. All three must be pipes.

    Raises:
        TimeoutExpired: If `process` has not exited after `timeout` seconds.
        OutputLimitError: If its stdout exceeds `max_bytes`.
    """
    assert process.stdin
    assert process.stdout
    assert process.stderr
    deadline = time.monotonic() + timeout
    stdout = bytearray()
    stderr = bytearray()
    pending_input = memoryview(input)
    with selectors.PollSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map():
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                raise TimeoutExpired(process.args, timeout)
            for key, _ in selector.select(remaining_seconds):
                if key.fileobj is process.stdin:
                    pending_input = _write_chunk(key.fd, pending_input)
                    if not pending_input:
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(key.fd, _CHUNK_BYTES):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            if max_bytes is not None and len(stdout) > max_bytes:
                raise OutputLimitError
    process.wait(max(deadline - time.monotonic(), 0))
    return bytes(stdout), bytes(stderr)


def _write_chunk(fd: int, data: memoryview) -> memoryview:
    """Write the prefix of `data` that cannot block, and return the remainder, which is empty if the reader closed."""
    try:
        return data[os.write(fd, data[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return memoryview(b"")
