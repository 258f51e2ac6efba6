"""Waiting for conditions on runs. A change reevaluates only the conditions that it can affect."""

import asyncio
from collections.abc import Callable, Collection

from pi_subagents.runs.run import Run

Condition = Callable[[], object]


class ConditionWaiters:
    """The tasks that are blocked in `wait_until`."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], tuple[Condition, Collection[Run] | None]] = {}

    async def wait_until(self, condition: Condition, runs: Collection[Run] | None = None) -> None:
        """Wait until `condition()` is true. With `runs`, reevaluate it only when they change or any run is waiting."""
        while not condition():
            future = asyncio.get_running_loop().create_future()
            self._waiters[future] = condition, runs
            try:
                await future
            finally:
                del self._waiters[future]

    def notify(self, changed_run: Run | None) -> None:
        """Unblock the waiters that `changed_run` affects and whose condition is now true."""
        has_question = changed_run is not None and changed_run.state == "waiting"
        for future, (condition, runs) in self._waiters.items():
            is_affected = runs is None or has_question or changed_run in runs
            if is_affected and not future.done() and condition():
                future.set_result(None)
