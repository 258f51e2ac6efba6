"""The parent's side of a background run: starting the runner, exchanging messages, and loading the final state."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from msgspec.structs import astuple
from pi_worktree import WriterLock

from pi import Approval, Context, PiError, serialize_session
from pi.utils import build_python_command, create_private_directory, encode_json, read_optional_text
from pi_subagents.background.protocol import (
    Connection,
    DialogRequest,
    DialogResponse,
    DismissDialog,
    MessageToParent,
    Notification,
    ProgressUpdate,
    RecordUpdate,
    RunnerArguments,
    SerializedQuestion,
    StartRequest,
    remove_socket,
)
from pi_subagents.changes import get_work_tree
from pi_subagents.runs.finalization import finalize_run
from pi_subagents.runs.job import ControlMessage, Job, Stop, Supervisor
from pi_subagents.runs.record import RunDirectory, RunRecord

KILL_TIMEOUT_SECONDS = 15
"""The time between a `Stop` message and SIGKILL."""


class RemoteExecutor:
    """A `RunExecutor` that forwards to a runner process."""

    _connection: Connection

    def __init__(self, ctx: Context, directory: RunDirectory, record: RunRecord, supervisor: Supervisor) -> None:
        self._ctx = ctx
        self._directory = directory
        self._record = record
        self._supervisor = supervisor
        self._dialog_tasks: dict[int, asyncio.Task[None]] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._parent_pipe = contextlib.ExitStack()
        """Holds the write end of `RunnerArguments.parent_pipe_fd`. Closing it ends the runner."""
        self._stop_request: Stop | None = None
        self._kill_timer: asyncio.TimerHandle | None = None

    async def launch(self, job: Job, lock: WriterLock | None) -> Self:
        """Start a runner for `job`. It inherits the listening socket and `lock`, so both always have an owner."""
        ctx = self._ctx
        record = self._record
        socket_path = os.path.join(tempfile.mkdtemp(prefix="pi-"), "run")
        async with contextlib.AsyncExitStack() as rollback:
            rollback.callback(remove_socket, socket_path)
            rollback.callback(self._parent_pipe.close)
            with socket.socket(socket.AF_UNIX) as listener, self._open_parent_pipe() as parent_pipe_fd:
                listener.bind(socket_path)
                listener.listen()
                self._connection = await Connection.connect(socket_path)
                rollback.push_async_callback(self._connection.close)
                self._spawn_runner(RunnerArguments(listener.fileno(), lock.fileno() if lock else None, parent_pipe_fd))
            record.socket = socket_path
            self._directory.save_record(record)
            if lock:
                await get_work_tree(ctx, Path(record.cwd)).ensure_baseline()  # Overlaps with the runner's start-up.
            self._connection.send(StartRequest(serialize_session(ctx.session), ctx.plugin, job))
            rollback.pop_all()
        if lock:
            lock.release()
        return self

    @contextlib.contextmanager
    def _open_parent_pipe(self) -> Iterator[int | None]:
        """Yield the read end for the runner, or `None` for a saved session, whose runners outlive pi."""
        if self._ctx.session.path:
            yield None
            return
        read_fd, write_fd = os.pipe()
        self._parent_pipe.callback(os.close, write_fd)
        try:
            yield read_fd
        finally:
            os.close(read_fd)

    def _spawn_runner(self, arguments: RunnerArguments) -> None:
        descriptors = [fd for fd in astuple(arguments) if fd is not None]
        encoded_arguments = encode_json(arguments).decode()
        command = build_python_command("pi_subagents.background.runner", str(self._directory.path), encoded_arguments)
        create_private_directory(self._directory.path)
        log_path = self._directory.runner_log_path
        with open(log_path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as log_file:
            self._process = subprocess.Popen(
                command,
                cwd=self._ctx.cwd,
                env=self._ctx.environment,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._record.pid = self._process.pid
        threading.Thread(target=self._process.wait, daemon=True).start()

    async def attach(self) -> bool:
        """Connect to an existing runner. If it has exited, finalize the run and return `False`."""
        try:
            self._connection = await Connection.connect(self._record.socket or "")
        except OSError:
            await self._finalize_run()
            return False
        return True

    def handle_message(self, message: ControlMessage) -> None:
        self._connection.send(message)
        if isinstance(message, Stop) and self._stop_request is None:
            self._stop_request = message
            self._kill_timer = asyncio.get_running_loop().call_later(KILL_TIMEOUT_SECONDS, self._kill_runner)

    def _kill_runner(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._record.pid, signal.SIGKILL)

    async def run(self) -> None:
        """Process the runner's messages until it exits, then finalize the run."""
        try:
            async for message in self._connection.receive(MessageToParent):
                self._handle_runner_message(message)
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()
            for task in self._dialog_tasks.values():
                task.cancel()
            self._parent_pipe.close()
            await self._connection.close()
        if self._process:
            await asyncio.to_thread(self._process.wait)
        await self._finalize_run()

    def _handle_runner_message(self, message: MessageToParent) -> None:
        match message:
            case RecordUpdate(record):
                self._record = record
                self._supervisor.update_record(record)
            case ProgressUpdate(text):
                self._supervisor.report_progress(text)
            case Notification(text, level):
                self._ctx.ui.notify(text, level)
            case DialogRequest():
                self._dialog_tasks[message.id] = self._ctx.spawn(self._show_dialog(message))
            case DismissDialog(dialog_id) if dialog_id in self._dialog_tasks:
                self._dialog_tasks.pop(dialog_id).cancel()

    async def _show_dialog(self, dialog: DialogRequest) -> None:
        session = self._ctx.session
        was_ui_available = session.ui.available
        if dialog.method != "approve":
            value = await getattr(session.ui, dialog.method)(**dialog.arguments)
        elif session.host.options.yes:
            value = Approval(True, by="flag")
        elif was_ui_available:
            value = await session.ui.approve(SerializedQuestion.deserialize(dialog.arguments))
        else:
            value = Approval(False, by="nobody")
        # If the UI closed meanwhile, the dialog stays open for the next parent.
        if not session.closed and session.ui.available == was_ui_available:
            self._connection.send(DialogResponse(dialog.id, value))

    async def _finalize_run(self) -> None:
        """Load the record of the exited runner, and finalize it if the runner did not."""
        record = self._record
        with contextlib.suppress(OSError, PiError):
            record = self._directory.load_record()
        remove_socket(record.socket or "")
        if not record.has_ended:
            await finalize_run(self._ctx, self._directory, record, self._stop_request or self._get_exit_reason())
        self._supervisor.update_record(record)

    def _get_exit_reason(self) -> Stop:
        exit_code = self._process.returncode if self._process else None
        if not exit_code:
            return Stop("interrupted", "Its runner was killed.")
        if exit_code < 0:
            return Stop("interrupted", f"Its runner was killed by signal {-exit_code}.")
        last_line = read_optional_text(self._directory.runner_log_path).strip().rpartition("\n")[2][:500]
        return Stop("failed", f"Its runner exited with code {exit_code}. {self._ctx.mask(last_line)}".strip())
