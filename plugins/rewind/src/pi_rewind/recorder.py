"""Scheduling of a session's checkpoints. Jobs run in order in the background, and import their code on first use."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from pi import AssistantMessage, Context, CustomEntry, CustomMessage, PiError, UserMessage
from pi.events import AgentEnd, AgentStart, CompactionEnd, EntryAppended, Event, MessageEnd, TurnEnd
from pi.utils import describe_error, find_repository_root
from pi_rewind.entries import RESTORE_ENTRY_KIND, may_change_files
from pi_rewind.settings import RewindSettings
lazy from pi_rewind.session_controller import SessionController

START_DELAY_SECONDS = 0.25
"""The delay before the first job, so that it does not compete with the first request or frame."""
FIRST_CAPTURE_TIMEOUT_SECONDS = 2
CAPTURE_TIMEOUT_SECONDS = 15
STATUS_DELAY_SECONDS = 1


class CheckpointsDisabledError(PiError):
    """Checkpoints are disabled in this session."""


class Recorder:
    """The per-session state that turns session events into a serial queue of checkpoint jobs."""

    def __init__(self) -> None:
        self._ctx: Context | None = None
        """`None` while checkpoints are disabled."""
        self._disabled_message = "Checkpoints are off in a child session."
        self._ctx_without_repository: Context | None = None
        self._pending_notification: Callable[[], None] | None = None
        self.controller: SessionController | None = None
        self._last_job: asyncio.Task[Any] | None = None
        self._cancelable_job: asyncio.Task[Any] | None = None
        """A prompt's checkpoint job in a non-interactive session, until a file change depends on it."""
        self._start_requested = asyncio.Event()
        self._reply_id = ""
        self._run_has_checkpoint = False
        self._custom_message_id: str | None = None
        self._sent_notice_ids: set[str] = set()

    async def open(self, ctx: Context) -> None:
        session = ctx.session
        if session.parent or session.options.agent:
            return
        if not ctx.settings.read("rewind", RewindSettings).enabled:
            self._disabled_message = "Checkpoints are off, as rewind.enabled is false."
        elif find_repository_root(ctx.cwd.resolve()) is None:
            self._disable(ctx, f"{ctx.cwd} is not in a Git repository.")
            self._ctx_without_repository = ctx
        else:
            self._ctx = ctx
            for other_session in session.host.sessions:
                source = other_session.get_context(ctx.plugin).state(Recorder).controller
                if source and source.is_forking:
                    await self.run_job(source.copy_to_fork)
            if ctx.ui.available:
                self._schedule_job(lambda controller: controller.warm_up())

    def _disable(self, ctx: Context, reason: str) -> None:
        """Disable checkpoints. A non-interactive session is notified of `reason` only before it changes files."""
        self._ctx = None
        self._disabled_message = f"Checkpoints are off. {reason}"
        if not ctx.settings.read("rewind", RewindSettings).silent_checkpoints:
            self._pending_notification = lambda: ctx.ui.notify(self._disabled_message)
        if ctx.ui.available:
            self._flush_notification()

    def _flush_notification(self) -> None:
        notify = self._pending_notification
        self._pending_notification = None
        if notify:
            notify()

    def _enable_after_git_init(self) -> None:
        ctx = self._ctx_without_repository
        if ctx and find_repository_root(ctx.cwd.resolve()):
            self._ctx = ctx
            self._ctx_without_repository = None
            self._pending_notification = None

    async def handle_event(self, event: Event) -> None:
        if isinstance(event, AgentStart):
            self._enable_after_git_init()
        ctx = self._ctx
        if not ctx:
            return
        match event:
            case AgentStart():
                self._run_has_checkpoint = False
            case MessageEnd(message=UserMessage()):
                was_queue_empty = not self._last_job or self._last_job.done()
                self._schedule_checkpoint(event.entry_id)
                self._cancelable_job = self._last_job if was_queue_empty and not ctx.ui.available else None
            case MessageEnd(message=CustomMessage()):
                self._custom_message_id = event.entry_id
            case MessageEnd(message=AssistantMessage() as reply):
                self._reply_id = event.entry_id
                if self._custom_message_id and not self._run_has_checkpoint and may_change_files(reply, ctx.all_tools):
                    self._schedule_checkpoint(self._custom_message_id)  # a plugin started this run without a prompt
            case TurnEnd() if may_change_files(event.message, ctx.all_tools):
                self._schedule_checkpoint(self._reply_id)
            case CompactionEnd() if event.result:
                self._schedule_checkpoint(
                    next(node.id for node in ctx.session.log.iter_ancestors() if node.type == "compaction")
                )
                await self._wait_with_timeout()
            case EntryAppended() if ctx.session.log.get_node(event.entry.id).type == "branch_summary":
                self._schedule_checkpoint(event.entry.id)
                await self._wait_with_timeout()
            case AgentEnd():
                if self._cancelable_job:  # a non-interactive run that changed nothing does not wait
                    self._cancelable_job.cancel()
                await self._wait_with_timeout()

    def _schedule_checkpoint(self, entry_id: str) -> None:
        self._run_has_checkpoint = True
        self._custom_message_id = None
        self._schedule_job(lambda controller: controller.create_checkpoint(entry_id))

    def send_restore_notices(self) -> None:
        """Send the model the notices of the restores since this branch's last message, also those by `pi rewind`."""
        ctx = self._ctx
        if not ctx:
            return
        log = ctx.session.log
        notices = []
        for node in log.iter_ancestors():
            if node.type == "custom_message" or node.kind in ("user", "assistant"):
                break
            if node.kind == RESTORE_ENTRY_KIND and node.id not in self._sent_notice_ids:
                self._sent_notice_ids.add(node.id)
                entry = log.read_entry(node)
                if isinstance(entry, CustomEntry) and isinstance(entry.data, dict):
                    notices.append(entry.data.get("notice"))
        for notice in filter(None, reversed(notices)):
            ctx.send(str(notice), wake=False, display=False)

    # Job queue

    async def run_job[T](self, job: Callable[[SessionController], Awaitable[T]]) -> T:
        """Queue `job` and return its result.

        It survives the caller's cancellation, so Esc cannot interrupt a restore.
        """
        ctx = self._ctx
        if not ctx:
            raise CheckpointsDisabledError(self._disabled_message)
        self._start_requested.set()
        result = await asyncio.shield(self._enqueue(ctx, job))
        if isinstance(result, OSError):
            raise PiError(describe_error(result))
        if isinstance(result, Exception):
            raise result
        return result

    def _schedule_job(self, job: Callable[[SessionController], Awaitable[object]]) -> None:
        """Queue `job` without awaiting it. A failure is reported as a warning."""
        if ctx := self._ctx:

            def report_failure(task: asyncio.Task[object]) -> None:
                if not task.cancelled() and isinstance(error := task.result(), Exception):
                    self._warn(ctx, error)

            self._enqueue(ctx, job).add_done_callback(report_failure)

    def _warn(self, ctx: Context, error: Exception) -> None:
        if not isinstance(error, CheckpointsDisabledError) and not (self.controller and self.controller.is_failing):
            ctx.warn(f"No checkpoint was taken. {describe_error(error)}")
        if self.controller:
            self.controller.is_failing = True

    def _enqueue[T](
        self, ctx: Context, job: Callable[[SessionController], Awaitable[T]]
    ) -> asyncio.Task[T | Exception]:
        async def run(previous_job: asyncio.Task[Any] | None) -> T | Exception:
            if previous_job:
                await asyncio.wait([previous_job])
            try:
                return await job(self.controller or await self._open_controller(ctx))
            except Exception as error:
                return error

        self._last_job = ctx.spawn(run(self._last_job))
        self._cancelable_job = None
        return self._last_job

    async def _open_controller(self, ctx: Context) -> SessionController:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._start_requested.wait(), START_DELAY_SECONDS)
        if self._ctx:
            try:
                self.controller = await SessionController.open(ctx)
            except PiError as error:
                self._disable(ctx, str(error))
        if self.controller is None:
            raise CheckpointsDisabledError(self._disabled_message)
        return self.controller

    async def _wait_for_jobs(self, timeout: float | None) -> bool:
        """Wait up to `timeout` seconds for the queued jobs, and return whether all have finished."""
        self._start_requested.set()
        job = self._last_job
        if job and not job.done():
            await asyncio.wait([job], timeout=timeout)
        return not job or job.done()

    async def wait_for_checkpoints(self) -> None:
        """Wait for the queued checkpoints. Call this before a tool changes files."""
        self._cancelable_job = None
        if not await self._wait_for_jobs(STATUS_DELAY_SECONDS):
            with self.controller.show_saving_status() if self.controller else contextlib.nullcontext():
                await self._wait_for_jobs(None)
        self._flush_notification()

    async def _wait_with_timeout(self) -> None:
        """Wait for the queue so that the user's next edit is not captured.

        The timeout is shorter for the slow first capture.
        """
        has_captured = self.controller and self.controller.last_snapshot
        await self._wait_for_jobs(CAPTURE_TIMEOUT_SECONDS if has_captured else FIRST_CAPTURE_TIMEOUT_SECONDS)

    async def close(self) -> None:
        if self.controller:
            self._schedule_job(lambda controller: controller.close())
        if self.controller or self._start_requested.is_set():
            await self._wait_with_timeout()
