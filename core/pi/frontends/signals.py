"""The event loop of the process, with cancellation by SIGINT, SIGTERM and SIGHUP."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from typing import Any


def run_until_signal(
    coroutine: Coroutine[Any, Any, int | None], on_forced_exit: Callable[[], None] | None = None
) -> int:
    """Run `coroutine` in a new event loop, and return the exit code.

    The first signal cancels `coroutine`, so that its cleanup runs. A second signal calls `on_forced_exit` and
    terminates the process immediately.
    """
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(coroutine)
    first_signal: int | None = None

    def handle_signal(signal_number: int) -> None:
        nonlocal first_signal
        if first_signal is not None:
            if on_forced_exit:
                on_forced_exit()
            os._exit(128 + signal_number)
        first_signal = signal_number
        task.cancel()

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # an ignored signal stays ignored, as under nohup
            loop.add_signal_handler(signal_number, handle_signal, signal_number)
    try:
        return loop.run_until_complete(task) or 0
    except asyncio.CancelledError:
        return 1 if first_signal is None else 128 + first_signal
    finally:
        if task.cancel():  # `sys.exit` in any task or callback stops the loop before `task` is done
            loop.run_until_complete(asyncio.wait([task]))
