"""Management of a session's runs across its turns, idle periods, closing and reopening."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator

from pi import AssistantMessage, Context, PiError, ToolResult, UserMessage
from pi.events import AgentSettled, Event, MessageEnd, MessageUpdate, TurnEnd
from pi.utils import describe_error, format_suggestion
from pi_subagents import entries
from pi_subagents.changes import get_work_tree
from pi_subagents.runs.delivery import ResultDelivery
from pi_subagents.runs.job import PARENT_CLOSED, ControlMessage, Stop, UserMessageAdded
from pi_subagents.runs.prompt import MAX_DIFF_BYTES
from pi_subagents.runs.record import RunDirectory, RunRecord
from pi_subagents.runs.run import Run
from pi_subagents.runs.scheduler import RunQueue
from pi_subagents.runs.usage import UsageForwarder
from pi_subagents.runs.waiters import ConditionWaiters
from pi_subagents.settings import get_settings
from pi_subagents.text import format_names
from pi_subagents.tool_schema import SUBAGENT_TOOL

BATCH_DELAY_SECONDS = 0.05
"""The delay before a report is sent to an idle parent, so that simultaneous reports start only one run."""
_LEAVE_RUNNING_OPTION = "Leave them running"
_STOP_OPTION = "Stop them"


class RunManager:
    """Owns the runs of one session, schedules them, and delivers their reports. Get it from `get_run_manager`."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.runs: dict[str, Run] = {}
        self.delivery = ResultDelivery(ctx, self.runs.values())
        self.preparing_ids: set[str] = set()
        """The ids of the runs that are about to be launched or resumed."""
        self.stored_ids = {entry["id"] for entry in entries.read_entries(ctx, entries.RUN_KIND)}
        """The ids in the session log, including those of the session that this one was forked from."""
        self._usage_forwarder = UsageForwarder(ctx)
        self._last_statuses: dict[Run, object] = {}
        self._queue = RunQueue(get_settings(ctx).max_concurrent)
        self._waiters = ConditionWaiters()
        self.wait_until = self._waiters.wait_until
        self._delivery_task: asyncio.Task[None] | None = None
        self._abort_task: asyncio.Task[None] | None = None
        self._reminded_question_ids: set[str | None] = set()
        self._is_restoring = False
        ctx.session.subscribe(self._handle_event)

    def get_run_directory(self, run_id: str) -> RunDirectory:
        return RunDirectory(self.ctx.session_dir() / run_id)

    def add_run(self, record: RunRecord) -> Run:
        run = Run(self.ctx, self.get_run_directory(record.id), record, self._handle_run_change)
        self.runs[record.id] = run
        return run

    def get_run(self, run_id: str) -> Run:
        """Return the run `run_id`, ignoring case. Raises `PiError` if it does not exist."""
        if run := self.runs.get(run_id.strip().lower()):
            return run
        hint = format_suggestion(run_id, self.runs)
        if not hint and self.runs:
            hint = f" There are {format_names(list(self.runs))}."
        raise PiError(f"There is no run {run_id!r} in this session.{hint}")

    @property
    def active_runs(self) -> list[Run]:
        """The runs that are running, waiting or queued."""
        return [*self._queue.running, *self._queue.waiting, *self._queue.queued]

    def broadcast_message(self, message: ControlMessage) -> None:
        """Send `message` to every started run. A queued run reads the current state when it starts."""
        for run in self.active_runs:
            if run.has_started:
                run.send_message(message)

    # Waiting

    @contextlib.contextmanager
    def reserve_reports(self, runs: list[Run]) -> Iterator[None]:
        """Reserve the reports of `runs` for the current tool call, so that they are not sent as notices."""
        self.delivery.reservation_counts.update(runs)
        try:
            yield
        finally:
            self.delivery.reservation_counts.subtract(runs)
            self.notify_change()

    async def wait_for_runs(self, runs: list[Run]) -> ToolResult:
        """Wait until none of `runs` is busy or any run has an unread question, and return their reports."""
        with self.reserve_reports(runs):
            await self.wait_until(lambda: not any(run.is_busy for run in runs) or self._has_unread_question(), runs)
            return self.delivery.build_tool_result(runs)

    def _has_unread_question(self) -> bool:
        return any(map(self.delivery.is_unread, self._queue.waiting))

    async def stop_runs(self, runs: Iterable[Run], stop: Stop) -> None:
        """Send `stop` to those of `runs` that have not ended, and wait until they have."""
        runs = [run for run in runs if not run.record.has_ended]
        for run in runs:
            run.stop(stop)
        await self.wait_until(lambda: not any(run.has_pending_task for run in runs), runs)

    # Scheduling and delivery

    def _handle_run_change(self, run: Run) -> None:
        self._usage_forwarder.forward_usage(run.record)
        status = (run.state, run.record.report_id, run.has_pending_task)
        if status == self._last_statuses.get(run):
            return
        self._last_statuses[run] = status
        self.delivery.enqueue_report(run)
        self._queue.update_run(run)
        if not self.ctx.session.closed:
            self._queue.fill_slots()
            self.ctx.ui.status("subagents", self._queue.summary)
        self.notify_change(run)
        if run.is_busy and not run.record.background and (self._abort_task is None or self._abort_task.done()):
            self._abort_task = self.ctx.spawn(self._stop_foreground_on_abort(), abortable=True)

    def notify_change(self, changed_run: Run | None = None) -> None:
        """Reevaluate the waiters' conditions, and start the delivery task if it is needed."""
        self._waiters.notify(changed_run)
        is_delivering = self._delivery_task is not None and not self._delivery_task.done()
        if not (is_delivering or self._is_restoring or self.ctx.session.closed) and self._has_pending_work():
            self._delivery_task = self.ctx.spawn(self._deliver_reports(), background="subagents", holds_exit=False)

    def _has_pending_work(self) -> bool:
        return bool(self._queue.running or self._queue.queued or self.delivery.outgoing_runs)

    async def _deliver_reports(self) -> None:
        """Send reports as notices while any run is running or queued. Print mode waits for this task."""
        session = self.ctx.session
        while self._has_pending_work() and not session.closed:
            if self.delivery.outgoing_runs:
                await asyncio.sleep(0 if session.busy else BATCH_DELAY_SECONDS)
                self.delivery.send_notices()
            else:
                await self.wait_until(lambda: self.delivery.outgoing_runs or not self._has_pending_work())

    async def _handle_event(self, event: Event) -> None:
        match event:
            case MessageEnd(UserMessage(origin="user") as message):
                self.broadcast_message(UserMessageAdded(message))
            case MessageEnd(message):
                self.delivery.acknowledge_message(message)
            case MessageUpdate(_, update) if update.tool_name == SUBAGENT_TOOL:
                # Cache the diff while the model streams the task, so that the launch only has to validate the cache.
                self.ctx.spawn(get_work_tree(self.ctx, self.ctx.cwd).get_diff(MAX_DIFF_BYTES))
            case TurnEnd():
                self.delivery.requeue_unstored_reports()
                self.delivery.send_notices()
            case AgentSettled(aborted=True):
                await self._stop_foreground_runs()

    async def _stop_foreground_on_abort(self) -> None:
        """Stop the foreground runs if an abort cancels this task.

        This covers an idle parent, which has foreground runs after a question has unblocked its calls.
        """
        try:
            await self.wait_until(lambda: not self._has_busy_foreground_run())
        except asyncio.CancelledError:
            await self._stop_foreground_runs()
            raise

    def _has_busy_foreground_run(self) -> bool:
        return any(not run.record.background for run in (*self._queue.running, *self._queue.queued))

    async def _stop_foreground_runs(self) -> None:
        if not self.ctx.session.is_closing:
            runs = [run for run in self.active_runs if not run.record.background]
            with self.reserve_reports(runs):
                await self.stop_runs(runs, Stop("stopped", "The parent's turn was aborted."))
            self.delivery.send_notices(wake=False)

    # Session lifecycle

    async def handle_open_questions(self, message: AssistantMessage) -> str | None:
        """In a non-interactive session, return one reminder per open question, and after that stop the waiting runs."""
        waiting_runs = list(self._queue.waiting)
        if self.ctx.ui.available or not waiting_runs or self._has_pending_work():
            return None
        runs_to_remind = [run for run in waiting_runs if run.report_id not in self._reminded_question_ids]
        if runs_to_remind and not message.failed:
            self._reminded_question_ids.update(run.report_id for run in runs_to_remind)
            run_ids = format_names([run.id for run in runs_to_remind])
            return f'Still waiting for your decision: {run_ids}. Use action "reply" now, or the run is stopped.'
        await self.stop_runs(waiting_runs, Stop("stopped", "Its question was left unanswered."))
        self.delivery.send_notices(wake=not message.failed)
        return None

    async def restore_runs(self) -> None:
        """Load the runs of a reopened session, and queue their undelivered reports for the next request."""
        records = []
        for path in self.ctx.session_dir().glob("*/run.json"):
            try:
                records.append(RunDirectory(path.parent).load_record())
            except (OSError, PiError) as error:
                self.ctx.warn(f"Cannot load a subagent run: {describe_error(error)}")
        self._is_restoring = True
        records.sort(key=lambda record: record.created_at)
        runs = [self.add_run(record) for record in records]
        for run in runs:
            if not run.record.has_ended:
                await run.recover()
            run.update_record(run.record)
        self.delivery.acknowledge_stored_messages()
        summaries = [f"{run.id} {run.state}" for run in self.delivery.outgoing_runs]
        if summaries:
            self.ctx.ui.notify(f"Subagents while this session was closed: {format_names(summaries)}.")
        self.delivery.send_notices(wake=False)
        self._is_restoring = False
        self.notify_change()

    async def close(self) -> None:
        """Interrupt the runs. The runners of a saved session keep running, unless the user chooses to stop them."""
        ctx = self.ctx
        for run in self.active_runs:
            if run.record.background and run.record.state == "waiting":
                run.admit()  # Otherwise a reply that is waiting for a slot would be lost.
        await asyncio.sleep(0)
        detached_runs = [
            run for run in self.active_runs if run.record.background and run.has_started and ctx.session.path
        ]
        await self.stop_runs([run for run in self.active_runs if run not in detached_runs], PARENT_CLOSED)
        run_ids = [run.id for run in detached_runs if not run.record.has_ended]
        if run_ids and ctx.ui.draws and ctx.ui.available:
            title = f"Still in the background: {format_names(run_ids)}"
            if await ctx.ui.select(title, (_LEAVE_RUNNING_OPTION, _STOP_OPTION)) == _STOP_OPTION:
                await self.stop_runs(detached_runs, Stop("stopped", "The user stopped it."))
        if self.runs:
            ctx.ui.status("subagents", None)
