"""The process of a background run. Its arguments are the run directory and `RunnerArguments` as JSON."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

from pi_worktree import WriterLock

from pi import restore_session
from pi.utils import JsonDecoder, describe_error
from pi_subagents.background.parent_connection import ParentConnection
from pi_subagents.background.parent_monitor import monitor_parent
from pi_subagents.background.protocol import MAX_LINE_BYTES, Connection, RunnerArguments, StartRequest, remove_socket
from pi_subagents.runs.child import ChildExecutor
from pi_subagents.runs.job import PARENT_CLOSED, ControlMessage, Stop, UserMessageAdded
from pi_subagents.runs.record import RunDirectory, RunRecord


async def main(directory: RunDirectory, arguments: RunnerArguments) -> None:
    """Accept the parent's connection, execute the job that it sends, and remove the socket."""
    connections: asyncio.Queue[Connection] = asyncio.Queue()
    listener = socket.socket(fileno=arguments.listener_fd)
    socket_path = listener.getsockname()
    parent_exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if arguments.parent_pipe_fd is not None:
        monitor_parent(arguments.parent_pipe_fd, socket_path, parent_exited)
    await asyncio.start_unix_server(
        lambda *streams: connections.put_nowait(Connection(*streams)), sock=listener, limit=MAX_LINE_BYTES
    )
    first_connection = await connections.get()
    if request := await anext(first_connection.receive(StartRequest), None):
        record = directory.load_record()
        try:
            await _execute_job(
                directory, record, request, arguments.lock_fd, first_connection, connections, parent_exited
            )
        except Exception as error:
            if not record.has_ended:
                record.cause = f"It could not start: {describe_error(error)}"
                record.create_report("failed")
                directory.save_record(record)
    remove_socket(socket_path)


async def _execute_job(
    directory: RunDirectory,
    record: RunRecord,
    request: StartRequest,
    lock_fd: int | None,
    first_connection: Connection,
    connections: asyncio.Queue[Connection],
    parent_exited: asyncio.Future[None],
) -> None:
    parent_connection = ParentConnection(record)
    async with restore_session(request.session, parent_connection) as parent:
        parent_connection.suppress_notifications = False
        ctx = parent.get_context(request.plugin)
        lock = None
        if lock_fd is not None:
            lock = WriterLock(ctx.agent_dir, Path(record.cwd)).adopt(lock_fd, record.id, session=parent.id)
        executor = ChildExecutor(ctx, directory, record, request.job, lock, parent_connection)

        def handle_message(message: ControlMessage) -> None:
            if isinstance(message, UserMessageAdded):
                ctx.append_message(message.message)
            else:
                executor.handle_message(message)

        async def serve_connections() -> None:
            """Serve one connection at a time, so that no other client can answer dialogs for the user."""
            connection = first_connection
            while True:
                await parent_connection.serve(connection, handle_message)
                connection = await connections.get()

        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stop = Stop("interrupted", f"Its runner got the signal {signal_number.name}.")
            asyncio.get_running_loop().add_signal_handler(signal_number, executor.handle_message, stop)
        parent_exited.add_done_callback(lambda _: executor.handle_message(PARENT_CLOSED))
        ctx.spawn(serve_connections())
        await executor.run()


if __name__ == "__main__":
    runner_arguments = JsonDecoder(RunnerArguments).decode(sys.argv[2].encode())
    asyncio.new_event_loop().run_until_complete(main(RunDirectory(Path(sys.argv[1])), runner_arguments))
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(0)  # A blocked tool thread must not keep the process alive.
