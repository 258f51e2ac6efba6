"""Recovering from a failed reply by retrying, compacting, or evicting the input that caused it."""

import asyncio

from pi.agent.compaction import Compactor
from pi.agent.eviction import InputEvictor
from pi.agent.incomplete import build_reminders, detect_full_window, is_answer_required, is_empty_reply
from pi.agent.model_state import ModelState
from pi.agent.retry import RetryPolicy
from pi.events import AutoRetryEnd, AutoRetryStart, EntryAppended
from pi.model.errors import EmptyReplyError, ModelError
from pi.model.response_builder import Reply
from pi.runtime.abort import AbortError, AbortSignal
from pi.runtime.event_bus import EventBus
from pi.sessions.entries import ContextEdit
from pi.sessions.log import SessionLog
from pi.sessions.transcript import Transcript
from pi.types.messages import Message


class FailureRecovery:
    """Tracks the recovery attempts since the last successful reply. Compaction and eviction are each tried once."""

    def __init__(
        self,
        *,
        retry_policy: RetryPolicy,
        compactor: Compactor,
        evictor: InputEvictor,
        log: SessionLog,
        transcript: Transcript,
        model_state: ModelState,
        events: EventBus,
    ) -> None:
        self._retry_policy = retry_policy
        self._compactor = compactor
        self._evictor = evictor
        self._log = log
        self._transcript = transcript
        self._model_state = model_state
        self._events = events
        self.is_waiting = False
        """Whether the delay before a retry is in progress."""
        self.reset()

    def reset(self) -> None:
        self._retry_count = 0
        self._has_compacted = False
        self._has_evicted = False
        self._has_retried_empty_reply = False

    def reject_if_incomplete(self, reply: Reply, abort: AbortSignal) -> None:
        """Mark `reply` as failed if it is empty or a full context window truncated it."""
        if failure := detect_full_window(self._model_state.require_model(), reply.message, self._transcript):
            reply.mark_failed(failure)
        elif is_empty_reply(reply.message) and self._is_empty_reply_a_failure(abort):
            reply.mark_failed(EmptyReplyError())

    def get_retry_delay(self, failure: ModelError) -> float | None:
        """Return the seconds to wait before the next retry, or `None` if `failure` is not retried."""
        return self._retry_policy.get_delay(failure, self._retry_count + 1)

    async def wait_for_retry(self, seconds: float, error_message: str, entry_id: str, abort: AbortSignal) -> bool:
        """Hide the failed reply `entry_id` from the context and wait. Return False if aborted."""
        self._retry_count += 1
        self.is_waiting = True
        max_retries = self._retry_policy.max_retries
        await self._events.emit(AutoRetryStart(self._retry_count, max_retries, round(seconds * 1000), error_message))
        edit = self._log.append(ContextEdit(entry_id))
        self._transcript.rebuild()
        await self._events.emit(EntryAppended(edit))
        try:
            with abort.interruptible():
                await asyncio.sleep(seconds)
        except AbortError:
            return False
        finally:
            self.is_waiting = False
        return True

    async def reduce_context(self, failure: ModelError, abort: AbortSignal) -> bool:
        """Compact after an overflow, or else evict the input that caused `failure`. Return whether to run again."""
        can_compact = failure.kind == "overflow" and self._compactor.is_enabled and not self._has_compacted
        if can_compact and not self._evictor.find_oversized_inputs().inputs:
            self._has_compacted = True
            if await self._compactor.compact_automatically("overflow", abort):
                return True
        if abort.requested:
            return False
        eviction = self._evictor.find_rejected_inputs(failure)
        await self._evictor.evict(eviction)
        if self._has_evicted or not eviction.inputs:
            return False
        self._has_evicted = True
        return not any(pending.is_latest_prompt for pending in eviction.inputs)

    async def prepare_context(self, abort: AbortSignal, incoming: list[Message]) -> None:
        """Before a prompt: evict oversized input left by an aborted run or a resumed file, and compact if needed."""
        self._compactor.reset_failure()
        await self._evictor.evict(self._evictor.find_oversized_inputs())
        await self._compactor.compact_if_needed(abort, incoming)

    def build_retry_inputs(self, failure: ModelError) -> list[Message]:
        """Return the messages to add to the request that follows the recovery from `failure`."""
        if not isinstance(failure, EmptyReplyError):
            return []
        self._has_retried_empty_reply = True
        return build_reminders(self._transcript.messages)

    async def record_success(self) -> None:
        await self.end_retries(None)

    async def end_retries(self, error_message: str | None) -> None:
        """Reset the attempts, and emit `AutoRetryEnd` if there was a retry. `error_message` is `None` on success."""
        retry_count = self._retry_count
        self.reset()
        if retry_count:
            await self._events.emit(AutoRetryEnd(error_message is None, retry_count, error_message))

    def _is_empty_reply_a_failure(self, abort: AbortSignal) -> bool:
        """An empty reply is retried once per turn, and after that is a failure only if an answer is required."""
        can_retry = not abort.requested and self.get_retry_delay(EmptyReplyError()) is not None
        if can_retry and not self._has_retried_empty_reply:
            return True
        return is_answer_required(self._transcript.messages)
