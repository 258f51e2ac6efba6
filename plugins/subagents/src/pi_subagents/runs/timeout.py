"""A run's timeout, which excludes the time spent waiting for the parent or the user."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from pi import UI, Approval, ChildUI, Question
from pi_subagents.runs.record import RunRecord


class RunTimeout:
    """A pausable timer that calls `on_timeout` after `seconds`, and updates the running time in `record`."""

    def __init__(self, record: RunRecord, seconds: float, on_timeout: Callable[[], None]) -> None:
        self._record = record
        self._remaining_seconds = seconds
        self._on_timeout = on_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._pause_count = 1

    def start(self) -> None:
        self._pause_count -= 1
        if self._pause_count == 0:
            self._record.running_since = time.time()
            self._timer = asyncio.get_running_loop().call_later(self._remaining_seconds, self._on_timeout)

    def stop(self) -> None:
        self._pause_count += 1
        if self._timer:
            self._timer.cancel()
            self._remaining_seconds = self._timer.when() - asyncio.get_running_loop().time()
            self._timer = None
            self._record.elapsed_seconds = self._record.running_time
            self._record.running_since = None

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()


class TimeoutPausingUI(ChildUI):
    """A `ChildUI` that pauses the run's timeout while a dialog is open."""

    def __init__(
        self, parent: UI, name: str, pause_timeout: Callable[[], contextlib.AbstractContextManager[None]]
    ) -> None:
        super().__init__(parent, name)
        self._pause_timeout = pause_timeout

    async def approve(self, question: Question) -> Approval:
        with self._pause_timeout():
            return await super().approve(question)

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        with self._pause_timeout():
            return await super().select(title, options)

    async def confirm(self, title: str, message: str = "") -> bool:
        with self._pause_timeout():
            return await super().confirm(title, message)

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        with self._pause_timeout():
            return await super().input(title, placeholder, secret=secret)

    async def editor(self, title: str, prefill: str = "") -> str | None:
        with self._pause_timeout():
            return await super().editor(title, prefill)
