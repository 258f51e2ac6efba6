"""Exactly-once delivery of reports (questions and results) to the parent model.

A report is delivered when a message that contains it is in the parent's session file: the result of a call that waited
for it, or else a notice. That message has the report id in its `details`, so the file is authoritative after a crash.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from pi import Context, CustomMessage, Message, MessageEntry, ToolResult, ToolResultMessage
from pi.sessions import CustomMessageEntry, get_message
from pi_subagents.runs.reports import format_report
from pi_subagents.runs.run import Run
from pi_subagents.text import count_bytes

NOTICE_KIND = "subagent"
_DETAILS_KEY = "subagentNews"
_MAX_OUTPUT_FRACTION = 0.8
"""The fraction of `ctx.output_limit` that the reports in one tool result may use."""


class ResultDelivery:
    """Tracks which reports of `runs` are pending, sent and stored."""

    def __init__(self, ctx: Context, runs: Collection[Run]) -> None:
        self._ctx = ctx
        self._runs = runs
        self._ids_in_results: set[str] = set()
        self._ids_in_notices: set[str] = set()
        self._stored_ids: set[str] = set()
        self._unsent_runs: dict[Run, None] = {}
        self.reservation_counts: Counter[Run] = Counter()
        """The number of blocked tool calls that wait for each run."""

    def is_unread(self, run: Run) -> bool:
        """Return whether `run` has a report that is not in the parent's session yet."""
        return run.report_id is not None and not run.record.delivered and run.report_id not in self._stored_ids

    def _is_unsent(self, run: Run) -> bool:
        report_id = run.report_id
        return self.is_unread(run) and report_id not in self._ids_in_results and report_id not in self._ids_in_notices

    def enqueue_report(self, run: Run) -> None:
        """Queue the report of `run` for delivery, if it has one."""
        if run.report_id:
            self._unsent_runs.setdefault(run)

    @property
    def outgoing_runs(self) -> list[Run]:
        """The runs that have an unsent report for which no tool call is waiting."""
        self._unsent_runs = dict.fromkeys(filter(self._is_unsent, self._unsent_runs))
        return [run for run in self._unsent_runs if not self.reservation_counts[run]]

    def send_notices(self, *, wake: bool = True) -> None:
        """Send the reports of `outgoing_runs` as notices. `wake` is passed to `ctx.send`."""
        for run in self.outgoing_runs:
            self._ids_in_notices.add(run.report_id or "")
            self._ctx.send(format_report(run), wake=wake, kind=NOTICE_KIND, details={_DETAILS_KEY: [run.report_id]})

    def build_tool_result(self, runs: Iterable[Run]) -> ToolResult:
        """Return the unsent reports of `runs`. A report that exceeds the output limit is left for a notice."""
        parts: list[str] = []
        report_ids: list[str] = []
        for run in runs:
            if run.report_id and self._is_unsent(run):
                report = format_report(run)
                if not report_ids or self._is_within_limit("\n\n".join([*parts, report])):
                    report_ids.append(run.report_id)
                    parts.append(report)
                    continue
            parts.append(self._format_state(run))
        self._ids_in_results.update(report_ids)
        return ToolResult("\n\n".join(parts), details={_DETAILS_KEY: report_ids})

    def _is_within_limit(self, text: str) -> bool:
        limit = self._ctx.output_limit
        return (
            count_bytes(text) < limit.bytes * _MAX_OUTPUT_FRACTION
            and text.count("\n") < limit.lines * _MAX_OUTPUT_FRACTION
        )

    def _format_state(self, run: Run) -> str:
        if run.is_busy:
            return f"{run.id} is {run.state}. Its result will come to you."
        report_kind = "question" if run.state == "waiting" else "result"
        if self.is_unread(run):
            return f"{run.id} is {run.state}. Its {report_kind} is in another message."
        return f'{run.id} is {run.state}. Its {report_kind} was given before; action "status" repeats it.'

    def acknowledge_message(self, message: Message | None) -> None:
        """Mark the reports in `message`, which is in the session file, as delivered."""
        if not (isinstance(message, ToolResultMessage | CustomMessage) and isinstance(message.details, dict)):
            return
        if report_ids := message.details.get(_DETAILS_KEY):
            self._stored_ids.update(report_ids)
            for run in self._runs:
                if run.record.report_id in report_ids and not run.record.delivered:
                    run.mark_delivered()

    def requeue_unstored_reports(self) -> None:
        """At the end of a turn, requeue the reports whose tool result was withheld or aborted."""
        if self._ids_in_results - self._stored_ids:
            self._unsent_runs = dict.fromkeys(self._runs)
        self._ids_in_results.clear()

    def acknowledge_stored_messages(self) -> None:
        """Acknowledge the reports that were stored just before a crash, while their `delivered` flag was unset."""
        if not any(map(self.is_unread, self._runs)):
            return
        log = self._ctx.session.log
        for result_entry in log.find_entries(MessageEntry, "toolResult", anywhere=True):
            self.acknowledge_message(result_entry.message)
        for notice_entry in log.find_entries(CustomMessageEntry, NOTICE_KIND, anywhere=True):
            self.acknowledge_message(get_message(notice_entry))
