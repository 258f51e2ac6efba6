"""Deciding what follows a run: a retry, queued input, a plugin's continuation, or idleness."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from pi.agent.compaction import Compactor
from pi.agent.loop import AgentLoop
from pi.agent.model_state import ModelState
from pi.agent.queues import MessageQueues
from pi.agent.recovery import FailureRecovery
from pi.events import AgentEnd, AgentSettled
from pi.hooks.dispatcher import Hooks
from pi.model.errors import ModelError
from pi.runtime.abort import AbortError, AbortSignal
from pi.runtime.event_bus import EventBus
from pi.runtime.masking import SecretMasker
from pi.runtime.tasks import TaskRegistry
from pi.types.messages import AssistantMessage, CustomMessage, Message
from pi.utils.errors import PiError


class RunScheduler:
    """The only component that starts runs. At most one run or exclusive operation is in progress at a time."""

    def __init__(
        self,
        *,
        loop: AgentLoop,
        recovery: FailureRecovery,
        compactor: Compactor,
        queues: MessageQueues,
        model_state: ModelState,
        tasks: TaskRegistry,
        hooks: Hooks,
        masker: SecretMasker,
        events: EventBus,
    ) -> None:
        self._loop = loop
        self._recovery = recovery
        self._compactor = compactor
        self._queues = queues
        self._model_state = model_state
        self._tasks = tasks
        self._hooks = hooks
        self._masker = masker
        self._events = events
        self._abort = AbortSignal()
        self.task: asyncio.Future[None] | None = None
        """Completes after the current run has emitted `AgentSettled`, or the exclusive operation has ended."""
        self.is_busy = False
        self.is_closed = False
        """Set when the session closes. No run starts after that."""
        self.last_reply: AssistantMessage | None = None
        self.failure: ModelError | None = None
        """The error of `last_reply`, if it failed."""

    @property
    def is_aborted(self) -> bool:
        """True from an abort until the next prompt. Notices start no run during that time."""
        return self._abort.requested

    def abort(self, *, gently: bool = False) -> None:
        if not gently:
            self._tasks.cancel_abortable()
        if self.is_busy:
            self._abort.request(gently=gently)

    def abort_retry(self) -> None:
        if self._recovery.is_waiting:
            self.abort()

    def stop_after_turn(self) -> None:
        self._abort.stop_after_turn = True

    def start_run(self, inputs: list[Message]) -> None:
        self.is_busy = True
        self._abort = AbortSignal()
        self.task = asyncio.create_task(self._run_until_settled(inputs, self.task))

    def start_run_if_pending(self) -> None:
        """Start a run if the agent is idle and queued input requires one."""
        if self.is_busy or self.is_aborted or self.is_closed:
            return
        if self._model_state.model and self._queues.has_pending_input:
            self.start_run([])

    @contextlib.asynccontextmanager
    async def acquire_exclusive_access(self, action: str) -> AsyncIterator[AbortSignal]:
        """Prevent runs while the history is modified. Raises `PiError`, naming `action`, if the agent is busy."""
        if self.is_busy:
            raise PiError(f"Cannot {action} while the agent is working. Abort it first.")
        previous_abort = self._abort
        previous_queue_state = self._queues.state
        finished = asyncio.get_running_loop().create_future()
        self.is_busy = True
        self._abort = AbortSignal()
        self.task = finished
        try:
            yield self._abort
        finally:
            self.is_busy = False
            if not self.is_aborted and previous_queue_state == self._queues.state:  # a new prompt clears an abort
                self._abort = previous_abort
            finished.set_result(None)
            self.start_run_if_pending()

    async def _run_until_settled(self, inputs: list[Message], previous_task: asyncio.Future[None] | None) -> None:
        abort = self._abort
        try:
            if previous_task and not previous_task.done():
                await asyncio.wait([previous_task])  # it is still emitting `AgentSettled`
            self.last_reply = None
            self.failure = None
            await self._recovery.prepare_context(abort, inputs)
            if inputs:
                inputs = [*self._queues.take_notices(), *inputs]
            else:
                inputs = await self._queues.dequeue_continuation_input()
            while inputs:
                reply = await self._run_with_recovery(inputs, abort)
                inputs = await self._collect_next_inputs(reply, abort)
        finally:
            self.is_busy = False
            await self._events.emit(AgentSettled(abort.requested))
        self.start_run_if_pending()

    async def _run_with_recovery(self, inputs: list[Message], abort: AbortSignal) -> AssistantMessage:
        """Run the loop, and run it again after each failure that a retry, compaction or eviction resolves."""
        self._recovery.reset()
        while True:
            abort.stop_after_turn = False
            result = await self._loop.run(inputs, abort)
            message = result.reply.message
            self.last_reply = message
            self.failure = result.reply.failure
            failure = None if abort.requested else self.failure
            delay = self._recovery.get_retry_delay(failure) if failure else None
            await self._events.emit(AgentEnd(result.messages, will_retry=delay is not None))
            if failure is None:
                break
            if delay is None:
                is_recovered = await self._recovery.reduce_context(failure, abort)
            else:
                error_message = message.error_message or ""
                is_recovered = await self._recovery.wait_for_retry(delay, error_message, result.reply_entry_id, abort)
            if not is_recovered:
                break
            inputs = [*self._queues.take_notices(), *self._recovery.build_retry_inputs(failure)]
        await self._recovery.end_retries(message.error_message or "Aborted.")
        return message

    async def _collect_next_inputs(self, reply: AssistantMessage, abort: AbortSignal) -> list[Message]:
        """Return the inputs of the next run. Queued prompts and notices take precedence over a continuation."""
        if abort.requested:
            return []
        continuation = None
        if not self._queues.has_pending_input:
            continuation = await self._request_continuation(reply, abort)
        if continuation or self._queues.has_pending_input:
            await self._compactor.compact_if_needed(abort)
        if abort.requested:
            return []
        if continuation and not self._queues.has_pending_input:
            return [*self._queues.take_notices(), continuation]
        return await self._queues.dequeue_continuation_input()

    async def _request_continuation(self, reply: AssistantMessage, abort: AbortSignal) -> CustomMessage | None:
        try:
            with abort.interruptible():
                answer = await self._hooks.first("pi_before_settle", str, message=reply)
        except AbortError:
            return None
        if answer is None or not answer.item:
            return None
        return CustomMessage(self._masker.mask(answer.item), "continuation", sender=answer.plugin)
