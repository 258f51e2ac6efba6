"""The RPC server loop."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Any, BinaryIO

from pi.frontends.rpc.commands import RpcCommands
from pi.frontends.rpc.transport import MAX_LINE_BYTES, Record, RecordWriter, read_lines
from pi.frontends.rpc.ui import RpcUI
from pi.frontends.session_controller import SessionController
from pi.hooks.validation import is_plugin_failure
from pi.host.session import Session
from pi.tools.signature import Signature
from pi.types.ui import UI
from pi.utils.errors import PiError, describe_error, format_suggestion
from pi.utils.jsonio import decode_object

MAX_QUEUED_COMMANDS = 16
MAX_RUNNING_COMMANDS = 256
MAX_BUFFERED_BYTES = 16 * 2**20
ORDERING_TIMEOUT_SECONDS = 2
"""How long a command delays the next one, unless it opens a dialog or is in `_LONG_RUNNING_COMMANDS`."""
SHUTDOWN_TIMEOUT_SECONDS = 5
_LONG_RUNNING_COMMANDS = ("bash", "compact")
_COMMAND_NAMES = [name for name in vars(RpcCommands) if not name.startswith("_")]


async def run_rpc_mode(start_session: Callable[[UI], Awaitable[Session]], output: BinaryIO) -> None:
    """Serve commands until stdin reaches end of file or a write to `output` fails, then abort what still runs."""
    writer = RecordWriter(output)
    server = RpcServer(writer)
    async with contextlib.AsyncExitStack() as cleanup:
        cleanup.push_async_callback(writer.flush, SHUTDOWN_TIMEOUT_SECONDS)
        read_task = asyncio.create_task(server.read_records())  # first, as a plugin may open a dialog at start-up
        cleanup.callback(read_task.cancel)
        controller = SessionController(await start_session(server.ui), server.ui, writer.send_record)
        cleanup.push_async_callback(controller.close)
        cleanup.push_async_callback(server.close)
        dispatch_task = asyncio.create_task(server.dispatch_commands(RpcCommands(controller, writer)))
        disconnect_task = asyncio.create_task(writer.closed_event.wait())
        cleanup.callback(dispatch_task.cancel)
        cleanup.callback(disconnect_task.cancel)
        await asyncio.wait([dispatch_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        if dispatch_task.done():
            dispatch_task.result()
            await writer.flush(timeout=None)


class RpcServer:
    """Reads commands from stdin, starts them in order, and sends one response for each to `writer`."""

    def __init__(self, writer: RecordWriter) -> None:
        self.ui = RpcUI(writer)
        self._writer = writer
        self._command_queue: asyncio.Queue[Record | None] = asyncio.Queue(MAX_QUEUED_COMMANDS)
        self._command_tasks: set[asyncio.Task[None]] = set()

    async def read_records(self) -> None:
        """Queue each command and pass each dialog response to `ui`, until stdin reaches end of file."""
        with contextlib.suppress(OSError):  # a read error counts as end of file
            async for line in read_lines():
                if record := self._parse_line(line):
                    if record["type"] == "extension_ui_response":
                        self.ui.handle_response(record)
                    else:
                        await self._command_queue.put(record)
                await self._apply_backpressure()
        self.ui.close()
        await self._command_queue.put(None)

    def _parse_line(self, line: bytes | None) -> Record | None:
        """Return the record in `line`, or `None` if it is blank or invalid. An invalid line gets an error response."""
        record: Record = {}
        try:
            if line is None:
                raise ValueError(f"the line is longer than {MAX_LINE_BYTES // 2**20} MB")
            text = line.decode("utf-8-sig").strip()
            if not text:
                return None
            record = decode_object(text)
            if not isinstance(record.get("type"), str):
                raise ValueError("expected a string in the field `type`")
        except ValueError as error:
            self._send_response(record | {"type": "parse"}, success=False, error=f"Cannot read the command: {error}")
            return None
        return record

    async def _apply_backpressure(self) -> None:
        if drain_waiter := self._writer.get_drain_waiter(MAX_BUFFERED_BYTES):
            await drain_waiter

    async def dispatch_commands(self, commands: RpcCommands) -> None:
        """Start a task for each queued command, until the end of the input."""
        while record := await self._command_queue.get():
            await self._apply_backpressure()
            task = asyncio.create_task(self._run_command(commands, record))
            self._command_tasks.add(task)
            task.add_done_callback(self._command_tasks.discard)
            dialog_opened = self.ui.dialog_opened = asyncio.get_running_loop().create_future()
            timeout = 0 if record["type"] in _LONG_RUNNING_COMMANDS else ORDERING_TIMEOUT_SECONDS
            await asyncio.wait([task, dialog_opened], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _run_command(self, commands: RpcCommands, record: Record) -> None:
        name = record["type"]
        try:
            if name not in _COMMAND_NAMES:
                raise PiError(f"Unknown command: {name[:100]}.{format_suggestion(name[:100], _COMMAND_NAMES)}")
            if len(self._command_tasks) > MAX_RUNNING_COMMANDS and not name.startswith("abort"):
                raise PiError(f"Too many running commands: the limit is {MAX_RUNNING_COMMANDS}.")
            handler = getattr(commands, name)
            data = await handler(**_bind_arguments(handler, record))
            if data is None:
                self._send_response(record, success=True)
            else:
                self._send_response(record, success=True, data=data)
        except BaseException as error:
            if not is_plugin_failure(error):
                raise
            self._send_response(record, success=False, error=describe_error(error))

    def _send_response(self, request: Record, **fields: object) -> None:
        id_field = {"id": request["id"]} if "id" in request else {}
        self._writer.send_record({**id_field, "type": "response", "command": request["type"], **fields})

    async def close(self) -> None:
        """Cancel dialogs and running commands, and flush the output. Discard it if the client does not read it."""
        self.ui.close()
        for task in self._command_tasks:
            task.cancel()
        if self._command_tasks:
            await asyncio.wait(self._command_tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
        await self._writer.flush(SHUTDOWN_TIMEOUT_SECONDS)
        if self._writer.get_drain_waiter(max_bytes=0):
            self._writer.close()


def _bind_arguments(handler: Callable[..., object], record: Record) -> dict[str, Any]:
    """Validate the fields of `record`, and return them as keyword arguments for `handler`."""
    signature = _get_signature(handler)
    try:
        return signature.bind(signature.validate(record), None)
    except ValueError as error:
        raise PiError(f"Invalid arguments for {record['type']}: {error}") from None


@functools.cache
def _get_signature(handler: Callable[..., object]) -> Signature:
    return Signature(handler, camel_case=True)
