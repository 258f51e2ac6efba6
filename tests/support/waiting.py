"""Polling for a condition, in synchronous and in async tests."""

import asyncio
import time

POLL_SECONDS = 0.005


def _poll_condition(condition, timeout):
    deadline = time.monotonic() + timeout
    while True:
        yield condition()
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} seconds."


def wait_until(condition, timeout=60):
    """Return the first true result of `condition()`. Fail after `timeout` seconds."""
    for value in _poll_condition(condition, timeout):
        if value:
            return value
        time.sleep(POLL_SECONDS)


async def wait_until_async(condition, timeout=60):
    """Return the first true result of `condition()` without blocking the event loop. Fail after `timeout` seconds."""
    for value in _poll_condition(condition, timeout):
        if value:
            return value
        await asyncio.sleep(POLL_SECONDS)
