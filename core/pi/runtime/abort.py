"""Aborting a run without interrupting the code that stores its results and emits its events."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from pi.utils.errors import PiError


class AbortError(PiError):
    """An abort interrupted an `AbortSignal.interruptible()` block."""

    def __init__(self) -> None:
        super().__init__("Aborted.")


class AbortSignal:
    """The stop requests of one run. An abort cancels only the code inside `interruptible()`."""

    def __init__(self) -> None:
        self.requested = False
        self.stop_after_turn = False
        """Whether the run ends after the current turn. Unlike an abort, this lets notices start the next run."""
        self._interrupts: set[Callable[[], None]] = set()

    def request(self, *, gently: bool = False) -> None:
        """Abort. With `gently`, blocks that are already running finish, and only new ones raise."""
        self.requested = True
        if gently:
            return
        for interrupt in self._interrupts:
            # Deferred, because the caller may be the interrupted task, which is about to leave its block.
            asyncio.get_running_loop().call_soon(interrupt)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Raise `AbortError` if an abort was requested before the block or is requested while it awaits."""
        if self.requested:
            raise AbortError
        task = asyncio.current_task()
        assert task is not None
        is_cancelled = False

        def interrupt() -> None:
            nonlocal is_cancelled
            if interrupt in self._interrupts and not is_cancelled:
                is_cancelled = task.cancel()

        self._interrupts.add(interrupt)
        try:
            yield
        except asyncio.CancelledError:
            if is_cancelled and task.cancelling() == 1:
                raise AbortError from None
            raise
        finally:
            self._interrupts.discard(interrupt)
            if is_cancelled:
                task.uncancel()
