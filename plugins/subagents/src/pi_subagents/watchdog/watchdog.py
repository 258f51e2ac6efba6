"""Scheduling of a session's reviews, and handling of their findings."""

import asyncio
from collections import Counter

from pi import AssistantMessage, Context, PiError, UserMessage
from pi.events import AgentSettled, Event, MessageEnd, TurnEnd
from pi.utils import describe_error
from pi_subagents.changes import ChangeRecorder
from pi_subagents.settings import get_settings
from pi_subagents.tool_schema import SUBAGENT_TOOL
from pi_subagents.watchdog.config import ReviewStats, WatchdogConfig
from pi_subagents.watchdog.evidence import ActivityLog, build_evidence
from pi_subagents.watchdog.review import Finding, Review

REVIEW_TIMEOUT_SECONDS = 600
MAX_CONTINUATIONS = 10
"""The maximum number of times, per user message, that the watchdog continues a run that would end."""
_ATTRIBUTION = "This is from the watchdog, a model that checks your work, and not from the user."


class Watchdog:
    """Reviews one session every `config.tool_interval` tool results, and at the end of a run that changed files."""

    def __init__(self, ctx: Context, config: WatchdogConfig, task: str | None) -> None:
        self.config = config
        self.stats = ReviewStats()
        self._ctx = ctx
        self._task = task
        self._settings = get_settings(ctx).watchdog
        self._activity_log = ActivityLog(ctx)
        self._change_recorder: ChangeRecorder | None = None
        """Records the changes of the current run. `None` if and only if the watchdog is disabled."""
        self._tool_result_count = 0
        self._review_task: asyncio.Task[None] | None = None
        self._has_last_review_failed = False
        self._blockers: list[Finding] = []
        self._repeat_counts: Counter[str] = Counter()
        self._has_delegated = False
        self._reset_quotas()
        ctx.session.subscribe(self._handle_event)

    def _reset_quotas(self) -> None:
        self._can_ask_question = self.config.clarification
        self._can_review_delegation = self.config.clarification
        self._continuation_count = 0

    def set_enabled(self, enabled: bool) -> None:
        self._cancel_review()
        self._reset_change_recorder(enabled)

    def _reset_change_recorder(self, enabled: bool = True) -> None:
        if self._change_recorder:
            self._change_recorder.close()
        self._change_recorder = ChangeRecorder(self._ctx, self._ctx.cwd) if enabled else None

    def _cancel_review(self) -> None:
        if self._review_task:
            self._review_task.cancel()
            self._review_task = None

    def get_unresolved_notes(self) -> list[str]:
        """Return the open blockers and any failure of the last review, as notes for a child's result."""
        notes = [f"Unresolved: {blocker}" for blocker in self._blockers]
        if self._has_last_review_failed:
            notes.append(f"Its last watchdog review failed: {self.stats.last_error}")
        return notes

    def _handle_event(self, event: Event) -> None:
        if self._change_recorder is None:
            return
        match event:
            case MessageEnd(UserMessage(origin="user")):
                self._reset_quotas()
                self._blockers = []
                self._repeat_counts = Counter()
            case TurnEnd(message, results):
                self._activity_log.add_turn(message, results)
                self._tool_result_count += len(results)
                self._has_delegated |= any(result.tool_name == SUBAGENT_TOOL for result in results)
                if self._is_review_due() and (self._review_task is None or self._review_task.done()):
                    self._review_task = self._ctx.spawn(self._run_periodic_reviews(self._drain_activity()))
            case AgentSettled():
                self._cancel_review()
                self._reset_change_recorder()
                self._has_delegated = False

    def _is_review_due(self) -> bool:
        interval = self.config.tool_interval
        return interval is not None and self._tool_result_count >= interval

    def _drain_activity(self) -> str:
        if self.config.tool_interval and self._is_review_due():
            self._tool_result_count %= self.config.tool_interval
        else:
            self._tool_result_count = 0
        return self._activity_log.drain()

    async def _run_periodic_reviews(self, activity: str) -> None:
        while True:
            if feedback := await self._run_review(activity, REVIEW_TIMEOUT_SECONDS):
                self._ctx.send(feedback, kind="watchdog")
            if not self._is_review_due():
                return
            activity = self._drain_activity()

    async def review_before_settle(self, message: AssistantMessage) -> str | None:
        """Review the run that is about to end with `message`. Return the feedback that continues it, or `None`."""
        recorder = self._change_recorder
        if recorder is None or message.failed:
            return None
        timeout = self._settings.agent_end_timeout_ms / 1000
        deadline = asyncio.get_running_loop().time() + timeout
        if self._review_task:
            self._tool_result_count = 0  # The final review below replaces a periodic one that is due.
            _, pending_tasks = await asyncio.wait([self._review_task], timeout=timeout)
            if pending_tasks:
                self._cancel_review()
                self._report_failure(f"It took over {timeout:g} seconds.")
                return None
        if self._ctx.session.has_pending_input or self._continuation_count >= MAX_CONTINUATIONS:
            return None
        if not (self._get_active_blockers() or await recorder.has_possible_changes()):
            if not (self._has_delegated and self._can_review_delegation):
                return None
            self._can_review_delegation = False
        if self._change_recorder is None:  # The watchdog was disabled during an `await` above.
            return None
        self._reset_change_recorder()
        self._has_delegated = False
        feedback = await self._run_review(self._drain_activity(), deadline - asyncio.get_running_loop().time())
        if feedback:
            self._continuation_count += 1
            if self._continuation_count == MAX_CONTINUATIONS:
                warning = f"The watchdog objected {MAX_CONTINUATIONS} times. The rest is left to you."
                self._ctx.ui.notify(warning, "warning")
        return feedback

    def _get_active_blockers(self) -> list[Finding]:
        """Return the open blockers that have been reported fewer than `stalemateRepeats` times."""
        max_repeats = self._settings.stalemate_repeats
        return [blocker for blocker in self._blockers if self._repeat_counts[blocker.key] < max_repeats]

    async def _run_review(self, activity: str, timeout: float) -> str | None:
        """Review `activity` within `timeout` seconds. Return the feedback for the reviewed model, or `None`."""
        review = Review()
        self._has_last_review_failed = False
        try:
            async with asyncio.timeout(timeout):
                blocker_summaries = [blocker.summary for blocker in self._blockers]
                evidence = await build_evidence(self._ctx, activity, self._task, blocker_summaries)
                await review.run(self._ctx, self.config, evidence, allow_question=self._can_ask_question)
        except TimeoutError:
            self._report_failure(f"It took over {round(timeout, 1):g} seconds.")
        except (OSError, PiError) as error:
            self._report_failure(describe_error(error))
        else:
            self.stats.review_count += 1
        finally:
            self.stats.usage += review.usage
        return self._process_findings(review)

    def _report_failure(self, cause: str) -> None:
        cause = self._ctx.mask(cause)
        self._has_last_review_failed = True
        self.stats.last_error = cause
        if not self._ctx.session.closed:
            self._ctx.ui.notify(f"A watchdog review failed, so the work is unchecked. {cause}", "warning")

    def _process_findings(self, review: Review) -> str | None:
        """Update the open blockers, show the findings of `review`, and return the feedback for the model."""
        ui = self._ctx.ui
        max_repeats = self._settings.stalemate_repeats
        blockers = {finding.key: finding for finding in review.findings if finding.severity == "blocker"}
        if blockers or not self._has_last_review_failed:  # A failed review does not clear the open blockers.
            self._blockers = list(blockers.values())
            self._repeat_counts = Counter({key: self._repeat_counts[key] + 1 for key in blockers})
        for finding in review.findings:
            self.stats.last_finding = f"{finding.severity}: {finding.summary}"
            repeat_count = self._repeat_counts[finding.key]
            if finding.severity == "concern" or repeat_count < max_repeats:
                ui.notify(str(finding), "warning")
            elif repeat_count == max_repeats:
                ui.notify(f"{finding}\nIt was raised {max_repeats} times in a row, and is now left to you.", "warning")
        parts = [str(finding) for finding in self._get_active_blockers()] if blockers else []
        if review.question:
            self._can_ask_question = False
            parts.append(f"Answer this from what you know, or put it to the user: {review.question}")
        return "\n\n".join([_ATTRIBUTION, *parts]) if parts else None
