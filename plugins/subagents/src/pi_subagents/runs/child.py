"""Execution of one run in a child session. Foreground runs and runner processes share this code."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pi_worktree import WriterLock

from pi import AssistantMessage, Context, PiError, Session, SessionOptions, Tool, tool
from pi.events import Event, MessageEnd, ToolExecutionEnd, ToolExecutionStart, TurnStart
from pi.utils import describe_error
from pi_subagents.changes import ChangeRecorder
from pi_subagents.runs.finalization import finalize_run, save_record_or_warn
from pi_subagents.runs.job import (
    PARENT_CLOSED,
    ControlMessage,
    Job,
    Reply,
    ReportDelivered,
    SetWatchdog,
    Steer,
    Stop,
    Supervisor,
)
from pi_subagents.runs.prompt import add_attribution
from pi_subagents.runs.record import RunDirectory, RunRecord
from pi_subagents.runs.timeout import RunTimeout, TimeoutPausingUI
from pi_subagents.text import format_names, get_abort_reason, truncate_bytes
from pi_subagents.tool_schema import CONTACT_TOOL
from pi_subagents.watchdog.config import get_child_config
from pi_subagents.watchdog.state import attach_watchdog, is_watchdog_enabled
lazy from pi_subagents.watchdog.watchdog import Watchdog

MAX_MESSAGE_BYTES = 16_000


class ChildExecutor:
    """A `RunExecutor` that runs a `Job` in a child session of this process."""

    def __init__(
        self,
        parent_ctx: Context,
        directory: RunDirectory,
        record: RunRecord,
        job: Job,
        lock: WriterLock | None,
        supervisor: Supervisor,
    ) -> None:
        self._parent_ctx = parent_ctx
        self._directory = directory
        self._record = record
        self._job = job
        self._lock = lock
        self._supervisor = supervisor
        timeout_seconds = job.role.timeout_ms / 1000
        timeout_stop = Stop("failed", f"It passed its limit of {timeout_seconds:g} seconds (`timeoutMs`).")
        self._timeout = RunTimeout(record, timeout_seconds, lambda: self.handle_message(timeout_stop))
        self._stop_future: asyncio.Future[Stop] = asyncio.get_running_loop().create_future()
        self._reply_future: asyncio.Future[Reply] | None = None
        self._child_ctx: Context | None = None
        self._pending_steering: list[str] = []
        self._change_recorder: ChangeRecorder | None = None
        self._watchdog: Watchdog | None = None
        self._is_watchdog_enabled = is_watchdog_enabled(parent_ctx)
        self._running_tools: dict[str, str] = {}
        self._turn_count = 0

    async def run(self) -> None:
        """Run the job until it ends or a `Stop` arrives, then finalize the run."""
        session_task = asyncio.create_task(self._run_session())
        self._record.state = "running"
        self._timeout.start()
        self._publish_record(save=True)
        try:
            await asyncio.wait([session_task, self._stop_future], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._timeout.stop()
            session_task.cancel()
            await asyncio.wait([session_task])
            if self._stop_future.done():
                stop = self._stop_future.result()
            elif session_task.cancelled():
                stop = PARENT_CLOSED
            else:
                stop = session_task.result()
            await self._finalize_run(stop)

    def handle_message(self, message: ControlMessage) -> None:
        match message:
            case Stop() if not self._stop_future.done():
                self._stop_future.set_result(message)
            case Reply() if self._reply_future and not self._reply_future.done():
                self._reply_future.set_result(message)
            case Steer(text, sender):
                self._pending_steering.append(add_attribution("message", text, sender))
                self._flush_steering()
            case SetWatchdog(enabled):
                self._is_watchdog_enabled = enabled
                if self._watchdog:
                    self._watchdog.set_enabled(enabled)
            case ReportDelivered(report_id) if report_id == self._record.report_id:
                self._record.delivered = True
                self._publish_record(save=True)

    async def _run_session(self) -> Stop:
        parent_ctx = self._parent_ctx
        record = self._record
        role = self._job.role
        try:
            ui = TimeoutPausingUI(parent_ctx.ui, record.id, self._pause_for_dialog)
            session = await parent_ctx.child(self._build_options(), path=self._directory.transcript_path, ui=ui)
            self._child_ctx = ctx = session.get_context(parent_ctx.plugin)
            missing_tools = [name for name in role.tools if name not in ctx.all_tools]
            if missing_tools:
                raise PiError(f"The tool {missing_tools[0]!r} is not offered to subagents.")
            self._change_recorder = ChangeRecorder(ctx, ctx.cwd)
            if config := get_child_config(ctx, role.name):
                watchdog = attach_watchdog(ctx, config, enabled=self._is_watchdog_enabled, task=record.request.task)
                record.watchdog = watchdog.stats = record.watchdog or watchdog.stats
                self._watchdog = watchdog
            session.subscribe(self._handle_event)
            await session.submit(self._job.prompt, origin="agent", sender="parent")
            self._flush_steering()
            await session.wait()
            return self._get_outcome(session)
        except Exception as error:
            return Stop("failed", describe_error(error))

    def _build_options(self) -> SessionOptions:
        job = self._job
        role = job.role
        replaces_prompt = role.system_prompt_mode == "replace"
        tags: dict[str, object] = {**job.tags, "agent": role.name}
        if role.permission is not None:
            tags |= {"permission": role.permission, "permission_source": role.sources["permission"]}
        return SessionOptions(
            model=job.model,
            thinking=job.thinking,
            tools=role.tools,
            extra_tools=[self._build_contact_tool()] if CONTACT_TOOL in role.tools else [],
            system_prompt=(role.system_prompt or role.description) if replaces_prompt else None,
            append_system_prompt=[] if replaces_prompt else [role.system_prompt],
            context_files=role.inherit_project_context,
            skills=None if role.inherit_skills else role.skills,
            history=job.history,
            cwd=Path(self._record.cwd),
            agent=self._record.id,
            tags=tags,
        )

    def _get_outcome(self, session: Session) -> Stop:
        reply = session.last_reply
        if self._parent_ctx.session.closed:
            return PARENT_CLOSED
        if reply is None or session.aborted:
            return Stop("stopped", get_abort_reason(session) or "A plugin aborted it.")
        if reply.failed:
            return Stop("failed", reply.error_message or "The provider failed.")
        if reply.stop_reason == "length":
            return Stop("failed", "Its answer was cut off at the model's output limit.")
        if not reply.text.strip():
            return Stop("failed", "Its answer was empty.")
        return Stop("completed", "")

    async def _finalize_run(self, stop: Stop) -> None:
        record = self._record
        try:
            if ctx := self._child_ctx:
                self._update_usage(ctx.session)
                await ctx.session.close()
            await self._collect_changes()
        except (OSError, PiError) as error:
            record.notes.append(describe_error(error))
        finally:
            if self._watchdog:
                record.notes += self._watchdog.get_unresolved_notes()
            if self._pending_steering:
                record.notes.append("It ended before it got your last message.")
            await finalize_run(self._parent_ctx, self._directory, record, stop, self._lock)
            self._supervisor.update_record(record)

    def _handle_event(self, event: Event) -> None:
        record = self._record
        match event:
            case TurnStart():
                self._turn_count += 1
                max_turns = self._job.max_turns
                if self._turn_count > max_turns and self._child_ctx:
                    self.handle_message(Stop("failed", f"It passed its limit of {max_turns} turns (`maxTurns`)."))
                    self._child_ctx.abort()
            case MessageEnd(AssistantMessage() as message) if self._child_ctx:
                if message.text.strip():
                    record.text = message.text
                self._update_usage(self._child_ctx.session)
                self._publish_record(save=bool(message.calls))
            case ToolExecutionStart() | ToolExecutionEnd():
                if self._running_tools.pop(event.tool_call_id, None) is None:
                    self._running_tools[event.tool_call_id] = event.tool_name
                record.activity = ", ".join(dict.fromkeys(self._running_tools.values()))
                self._publish_record()

    def _update_usage(self, session: Session) -> None:
        with contextlib.suppress(OSError):  # Closing the parent session has closed the child's file.
            self._record.usage = session.usage

    def _publish_record(self, *, save: bool = False) -> None:
        if save:
            save_record_or_warn(self._parent_ctx, self._directory, self._record)
        self._supervisor.update_record(self._record)

    def _flush_steering(self) -> None:
        ctx = self._child_ctx
        while ctx and ctx.session.busy and not ctx.session.closed and self._pending_steering:
            ctx.send(self._pending_steering.pop(0), kind="subagent-steering")

    async def _collect_changes(self) -> None:
        if recorder := self._change_recorder:
            self._record.changed_files = sorted({*self._record.changed_files, *await recorder.list_changed_files()})
            recorder.close()
            self._change_recorder = None

    @contextlib.contextmanager
    def _pause_for_dialog(self) -> Iterator[None]:
        record = self._record
        previous_activity = record.activity
        try:
            with self._timeout.pause():
                record.activity = "asking the user"
                self._publish_record()
                yield
        finally:
            record.activity = previous_activity
            self._publish_record()

    def _build_contact_tool(self) -> Tool:
        @tool(name=CONTACT_TOOL, read_only=True, parallel=False)
        async def contact_supervisor(
            ctx: Context, reason: Literal["need_decision", "progress_update"], message: str
        ) -> str:
            """Write to the parent agent. need_decision waits for its reply; progress_update returns at once."""
            message = truncate_bytes(ctx.mask(message).strip(), MAX_MESSAGE_BYTES)
            if not message:
                raise PiError("The message is empty.")
            if reason == "need_decision":
                return await self._request_decision(ctx, message)
            self._supervisor.report_progress(message)
            return "Sent."

        return contact_supervisor

    async def _request_decision(self, ctx: Context, question: str) -> str:
        """Report `question` to the parent, and return its reply with the files that changed during the wait."""
        record = self._record
        wait_recorder = ChangeRecorder(ctx, ctx.cwd, use_git=self._lock is not None)
        await self._collect_changes()
        await wait_recorder.ensure_snapshot()
        self._reply_future = asyncio.get_running_loop().create_future()
        with self._timeout.pause():
            self._set_lock_waiting(True)
            record.create_report("waiting", question)
            self._publish_record(save=True)
            reply = await self._reply_future
        self._set_lock_waiting(False)
        record.state = "running"
        record.question = None
        record.report_id = None
        self._publish_record(save=True)
        changed_files = sorted({*reply.changed_files, *await wait_recorder.list_changed_files()})
        wait_recorder.close()
        self._change_recorder = ChangeRecorder(ctx, ctx.cwd)
        result = add_attribution("reply", reply.text, reply.sender)
        if changed_files:
            result += f"\nThese files changed while you waited: {format_names(changed_files)}"
        return result

    def _set_lock_waiting(self, is_waiting: bool) -> None:
        if self._lock:
            self._lock.set_waiting(is_waiting)
