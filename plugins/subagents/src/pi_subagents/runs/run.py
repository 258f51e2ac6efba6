"""The parent's handle for one foreground or background run."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path

from pi_worktree import WriterLock

from pi import Context, PiError
from pi.utils import describe_error
from pi_subagents.changes import ChangeRecorder
from pi_subagents.runs.child import ChildExecutor
from pi_subagents.runs.finalization import finalize_run, save_record_or_warn
from pi_subagents.runs.job import (
    PARENT_CLOSED,
    ControlMessage,
    Job,
    Reply,
    ReportDelivered,
    RunExecutor,
    Sender,
    Steer,
    Stop,
)
from pi_subagents.runs.record import RunDirectory, RunRecord, RunState
from pi_subagents.text import wrap_in_tag
lazy from pi_subagents.background.remote import RemoteExecutor


class Run:
    """One run, including its resumptions. It is the `Supervisor` of its executor, and calls `on_change` on updates."""

    def __init__(
        self, ctx: Context, directory: RunDirectory, record: RunRecord, on_change: Callable[[Run], None]
    ) -> None:
        self.directory = directory
        self.record = record
        self._task: asyncio.Task[None] | None = None
        self._ctx = ctx
        self._on_change = on_change
        self._executor: RunExecutor | None = None
        self._pending_messages: list[ControlMessage] = []
        self._admission: asyncio.Future[Stop | None] | None = None
        """Resolves to `None` when the run gets a slot, or to a `Stop` if it is stopped while queued."""
        self._answered_question_id: str | None = None
        self._parent_change_recorder: ChangeRecorder | None = None

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def state(self) -> RunState:
        """`record.state`, adjusted for an admission or reply that the executor has not processed yet."""
        record = self.record
        if record.has_ended:
            return record.state
        if self._admission and not self._admission.done():
            return "queued"
        if record.state == "waiting" and record.report_id != self._answered_question_id:
            return "waiting"
        return "running"

    @property
    def is_busy(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def has_started(self) -> bool:
        return self._executor is not None

    @property
    def has_pending_task(self) -> bool:
        """Whether the run has not ended and a task in this process still executes or monitors it."""
        return not self.record.has_ended and self._task is not None and not self._task.done()

    @property
    def report_id(self) -> str | None:
        """The id of the current question or result, or `None` while the run is busy."""
        return None if self.is_busy else self.record.report_id

    # Lifecycle

    def enqueue(self, record: RunRecord, job: Job, lock: WriterLock | None) -> None:
        """Queue `job`. It starts when the `RunQueue` calls `admit`."""
        self.record = record
        self._executor = None
        self._pending_messages = []
        self._admission = admission = asyncio.get_running_loop().create_future()
        self._on_change(self)
        if not admission.done():
            save_record_or_warn(self._ctx, self.directory, record)
        self._spawn_task(self._execute_job(admission, job, lock))

    def _spawn_task(self, coroutine: Coroutine[None, None, None]) -> None:
        self._task = self._ctx.spawn(coroutine)
        self._task.add_done_callback(lambda _: self._on_change(self))

    def admit(self, rejection: Stop | None = None) -> None:
        """Dequeue the run. It proceeds, or ends with `rejection` if that is not `None`."""
        if self._admission and not self._admission.done():
            self._admission.set_result(rejection)

    async def _execute_job(self, admission: asyncio.Future[Stop | None], job: Job, lock: WriterLock | None) -> None:
        stop: Stop | None = PARENT_CLOSED  # Applies if this task is cancelled before the executor exists.
        try:
            rejection = await admission
            self._executor = None if rejection else await self._create_executor(job, lock)
            stop = rejection
        except (OSError, PiError) as error:
            stop = Stop("failed", f"It could not start: {describe_error(error)}")
        finally:
            if stop:
                await finalize_run(self._ctx, self.directory, self.record, stop, lock)
                self.update_record(self.record)
        if self._executor:
            for message in self._pending_messages:
                self._executor.handle_message(message)
            await self._executor.run()

    async def _create_executor(self, job: Job, lock: WriterLock | None) -> RunExecutor:
        if self.record.background:
            return await RemoteExecutor(self._ctx, self.directory, self.record, self).launch(job, lock)
        return ChildExecutor(self._ctx, self.directory, self.record, job, lock, self)

    async def recover(self) -> None:
        """Reattach to the runner of a run that was active when the session closed, or else finalize the run."""
        if not self.record.socket:
            stop = Stop("interrupted", "The pi that ran it ended without warning.")
            await finalize_run(self._ctx, self.directory, self.record, stop)
            return
        executor = RemoteExecutor(self._ctx, self.directory, self.record, self)
        if await executor.attach():
            self._executor = executor
            self._spawn_task(executor.run())

    # The `Supervisor` interface

    def update_record(self, record: RunRecord) -> None:
        self.record = record
        if record.has_ended:
            self.admit(PARENT_CLOSED)  # Discards a reply that is waiting for a slot.
            self._executor = None  # Frees the child's conversation.
            self._detach_parent_change_recorder()
        if self.state == "waiting" and self._parent_change_recorder is None:
            self._parent_change_recorder = ChangeRecorder(self._ctx, Path(record.cwd), use_git=False)
        self._on_change(self)

    def report_progress(self, text: str) -> None:
        notice = f"{self.id} reports progress and needs no reply:\n{wrap_in_tag('progress', text)}"
        self._ctx.send(notice, wake=False, kind="subagent-progress")

    # Messages to the child

    def send_message(self, message: ControlMessage) -> None:
        """Send `message` to the executor, or buffer it until there is one."""
        if self._executor:
            self._executor.handle_message(message)
        else:
            self._pending_messages.append(message)

    def reply(self, text: str, sender: Sender) -> None:
        """Answer the open question with `text`, which is sent when the run gets a slot."""
        if self.state != "waiting":
            raise PiError(f"{self.id} is {self.state} and has no open question. {self._get_hint()}")
        self._answered_question_id = self.record.report_id
        self._admission = asyncio.get_running_loop().create_future()
        self._ctx.spawn(self._send_reply(self._admission, text, sender))
        self._on_change(self)

    async def _send_reply(self, admission: asyncio.Future[Stop | None], text: str, sender: Sender) -> None:
        if await admission is None:
            recorder = self._detach_parent_change_recorder()
            changed_files = await recorder.list_changed_files() if recorder else []
            self.send_message(Reply(text, sender, changed_files))

    def _detach_parent_change_recorder(self) -> ChangeRecorder | None:
        recorder = self._parent_change_recorder
        self._parent_change_recorder = None
        if recorder:
            recorder.close()
        return recorder

    def steer(self, text: str, sender: Sender) -> None:
        if self.record.has_ended:
            raise PiError(f"{self.id} is {self.state}. {self._get_hint()}")
        self.send_message(Steer(text, sender))

    def stop(self, stop: Stop) -> None:
        self.admit(stop)
        self.send_message(stop)

    def mark_delivered(self) -> None:
        """Set `record.delivered`. While the run is active, its executor owns the record and does so."""
        record = self.record
        if record.has_ended:
            record.delivered = True
            save_record_or_warn(self._ctx, self.directory, record)
        elif record.report_id:
            self.send_message(ReportDelivered(record.report_id))

    def _get_hint(self) -> str:
        return "Use `resume` to continue it." if self.record.has_ended else "Use `steer` to tell it something."
