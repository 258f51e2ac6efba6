"""The asyncio tasks that plugins start in a session."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from pi.hooks.dispatcher import ErrorReporter
from pi.types.plugins import PluginError

CLOSE_TIMEOUT_SECONDS = 5


class TaskRegistry:
    """Tracks a session's tasks, reports their failures, and cancels them when the session closes."""

    def __init__(self, report_error: ErrorReporter) -> None:
        self._report_error = report_error
        self._tasks: set[asyncio.Task[Any]] = set()
        self.background: dict[asyncio.Task[Any], str] = {}
        """The tasks that print mode waits for, with their labels."""
        self.exit_blocking: dict[asyncio.Task[Any], str] = {}
        """The background tasks that the terminal also waits for."""
        self.abortable: set[asyncio.Task[Any]] = set()
        """The tasks that an abort cancels."""

    def spawn[T](
        self, plugin: str, coroutine: Coroutine[Any, Any, T], *, label: str | None, holds_exit: bool, abortable: bool
    ) -> asyncio.Task[T]:
        """Start `coroutine` on behalf of `plugin`. A `label` makes it a background task."""

        def on_done(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            self.background.pop(task, None)
            self.exit_blocking.pop(task, None)
            self.abortable.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._report_error(PluginError(plugin, "a task", error))

        task = asyncio.create_task(coroutine)
        task.add_done_callback(on_done)
        self._tasks.add(task)
        if label is not None:
            self.background[task] = label
            if holds_exit:
                self.exit_blocking[task] = label
        if abortable:
            self.abortable.add(task)
        return task

    def cancel_abortable(self) -> None:
        for task in self.abortable:
            task.cancel()

    async def close(self) -> None:
        """Cancel every task except the current one, and wait up to `CLOSE_TIMEOUT_SECONDS` for them to end."""
        if tasks := self._tasks - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=CLOSE_TIMEOUT_SECONDS)
