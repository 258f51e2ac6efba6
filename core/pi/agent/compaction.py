"""Deciding when to compact the context, and storing the summary that `pi_compact` returns."""

from collections.abc import Sequence
from typing import NamedTuple

from pi.agent.compaction_budget import CompactionBudget, compute_budget, find_split_index
from pi.agent.model_state import ModelState
from pi.agent.run_settings import RunSettings
from pi.agent.summaries import Summarizer, SummaryJob
from pi.config.schema import CompactionSettings
from pi.events import CompactionEnd, CompactionReason, CompactionResult, CompactionStart
from pi.model.history import estimate_tokens
from pi.runtime.abort import AbortError, AbortSignal
from pi.runtime.event_bus import EventBus
from pi.sessions.entries import Compaction
from pi.sessions.log import SessionLog
from pi.sessions.transcript import Transcript
from pi.types.messages import CompactionSummary, Message, SystemMessage
from pi.types.ui import UI
from pi.utils.errors import PiError

EMPTY_SUMMARY = "Nothing is left out. The whole conversation follows."
MIN_SUMMARY_TOKENS = 256


class _Plan(NamedTuple):
    reason: CompactionReason
    job: SummaryJob
    first_kept_entry_id: str | None


class Compactor:
    """Replaces the older messages of a transcript with a summary."""

    def __init__(
        self,
        *,
        settings: CompactionSettings,
        run_settings: RunSettings,
        log: SessionLog,
        transcript: Transcript,
        model_state: ModelState,
        summarizer: Summarizer,
        events: EventBus,
        ui: UI,
    ) -> None:
        self._settings = settings
        self._run_settings = run_settings
        self._log = log
        self._transcript = transcript
        self._model_state = model_state
        self._summarizer = summarizer
        self._events = events
        self._ui = ui
        self._has_failed = False
        self.is_running = False

    @property
    def is_enabled(self) -> bool:
        return self._run_settings.auto_compaction

    @property
    def budget(self) -> CompactionBudget:
        return compute_budget(self._model_state.require_model(), self._settings)

    def reset_failure(self) -> None:
        """Allow threshold compaction again. After a failure it is skipped, so that it does not fail at every turn."""
        self._has_failed = False

    async def compact_if_needed(self, abort: AbortSignal, incoming: Sequence[Message] = ()) -> None:
        """Compact if the context and the `incoming` messages exceed the threshold."""
        self._revert_incompatible_summary()
        if not self.is_enabled or self._has_failed or abort.requested:
            return
        window = self._model_state.require_model().context_window
        # A message that exceeds the window is evicted after its request fails, so the history need not shrink.
        incoming_tokens = sum(size for size in map(estimate_tokens, incoming) if size <= window)
        if self._transcript.token_count + incoming_tokens > window - self.budget.reserve_tokens:
            await self.compact_automatically("threshold", abort)

    async def compact_automatically(self, reason: CompactionReason, abort: AbortSignal) -> bool:
        """Compact, and return whether that succeeded. A failure is shown as a warning."""
        plan = self._create_plan(reason)
        if plan is None:
            return False
        try:
            await self._execute_plan(plan, abort)
        except AbortError:
            return False
        except PiError as error:
            self._has_failed = True
            self._ui.notify(str(error), "warning")
            return False
        return True

    async def compact_manually(self, instructions: str, abort: AbortSignal) -> CompactionResult:
        plan = self._create_plan("manual", instructions)
        if plan is None:
            raise PiError("There is nothing to compact yet.")
        return await self._execute_plan(plan, abort)

    def _find_summary(self) -> CompactionSummary | None:
        """Return the current summary, which is the first message after the system message."""
        leading_messages = self._transcript.messages[:2]
        return next((message for message in leading_messages if isinstance(message, CompactionSummary)), None)

    def _revert_incompatible_summary(self) -> None:
        """Restore the stored messages in place of a summary that only another model can read."""
        summary = self._find_summary()
        if summary is None or _get_model_key(summary.details) in (None, self._model_state.require_model().key):
            return
        branch_ids = [node.id for node in self._log.iter_ancestors()]
        portable = next(
            (entry for entry in self._log.find_entries(Compaction) if not _get_model_key(entry.details)), None
        )
        system = self._transcript.system.to_message()
        tokens = self._transcript.token_count
        if portable is None:
            self._log.append(Compaction(EMPTY_SUMMARY, branch_ids[-1], tokens, system))
        else:
            first_kept_id = portable.first_kept_entry_id if portable.first_kept_entry_id in branch_ids else portable.id
            self._log.append(Compaction(portable.summary, first_kept_id, tokens, system, portable.details))
        self._transcript.rebuild()

    def _create_plan(self, reason: CompactionReason, instructions: str = "") -> _Plan | None:
        """Return the plan, or `None` if no message is old enough to summarize."""
        self._revert_incompatible_summary()
        entry_ids = []
        messages: list[Message] = []
        for entry_id, message in zip(self._transcript.entry_ids, self._transcript.messages, strict=True):
            if not isinstance(message, SystemMessage | CompactionSummary):
                entry_ids.append(entry_id)
                messages.append(message)
        budget = self.budget
        # Estimates are too low for some scripts, and an overflow means that the configured window may be too large.
        max_keep_tokens = sum(map(estimate_tokens, messages)) // (4 if reason == "overflow" else 2)
        split_index = find_split_index(messages, min(budget.keep_tokens, max_keep_tokens))
        if split_index == 0:
            return None
        job = SummaryJob(
            reason,
            messages=messages[:split_index],
            max_tokens=max(MIN_SUMMARY_TOKENS, budget.reserve_tokens // 2),
            previous=self._find_summary(),
            kept=messages[split_index:],
            instructions=instructions,
        )
        return _Plan(reason, job, entry_ids[split_index] if job.kept else None)

    async def _execute_plan(self, plan: _Plan, abort: AbortSignal) -> CompactionResult:
        reason = plan.reason
        transcript = self._transcript
        await self._events.emit(CompactionStart(reason))
        self.is_running = True
        try:
            summary, is_from_plugin = await self._summarizer.summarize(plan.job, abort, "Compaction failed")
        except AbortError:
            await self._events.emit(CompactionEnd(reason, aborted=True, will_retry=False))
            raise
        except PiError as error:
            await self._events.emit(CompactionEnd(reason, aborted=False, will_retry=False, error_message=str(error)))
            raise
        finally:
            self.is_running = False
        first_kept_id = None if summary.covers_kept else plan.first_kept_entry_id
        system = transcript.system.to_message()
        entry = self._log.append(
            Compaction(
                summary.text, first_kept_id, transcript.token_count, system, summary.details, from_hook=is_from_plugin
            )
        )
        transcript.rebuild()
        result = CompactionResult(
            entry.summary, entry.first_kept_entry_id, entry.tokens_before, transcript.token_count, entry.details
        )
        await self._events.emit(CompactionEnd(reason, aborted=False, will_retry=reason == "overflow", result=result))
        return result


def _get_model_key(details: object) -> object:
    """Return the key of the only model that can read a summary, or `None` if every model can."""
    return details.get("modelKey") if isinstance(details, dict) else None
