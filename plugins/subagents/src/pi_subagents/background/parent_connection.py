"""The runner's side of the connection to the parent."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec

from pi import UI, Approval, Question
from pi_subagents.background.protocol import (
    Connection,
    DialogMethod,
    DialogRequest,
    DialogResponse,
    DismissDialog,
    MessageToParent,
    MessageToRunner,
    Notification,
    ProgressUpdate,
    RecordUpdate,
    SerializedQuestion,
)
from pi_subagents.runs.job import ControlMessage
from pi_subagents.runs.record import RunRecord

MAX_BUFFERED_MESSAGES = 100


class ParentConnection(UI):
    """The runner's `UI` and `Supervisor`. It buffers messages and dialogs while no parent is connected."""

    available = True
    """A dialog stays open until a parent connects. A non-interactive parent cancels it."""

    def __init__(self, record: RunRecord) -> None:
        self.suppress_notifications = True
        """True during host start-up, whose notifications the parent's host has already shown."""
        self._record = record
        self._connection: Connection | None = None
        self._buffered_messages: deque[MessageToParent] = deque(maxlen=MAX_BUFFERED_MESSAGES)
        self._dialog_ids = itertools.count()
        self._open_dialogs: dict[int, tuple[DialogRequest, asyncio.Future[Any]]] = {}

    async def serve(self, connection: Connection, handle_message: Callable[[ControlMessage], None]) -> None:
        """Send the current state over `connection`, then pass its messages to `handle_message` until it closes."""
        self._connection = connection
        self.update_record(self._record)
        for buffered_message in self._buffered_messages:
            connection.send(buffered_message)
        self._buffered_messages.clear()
        for dialog, _ in self._open_dialogs.values():
            connection.send(dialog)
        try:
            async for message in connection.receive(MessageToRunner):
                if isinstance(message, DialogResponse):
                    self._resolve_dialog(message)
                else:
                    handle_message(message)
        finally:
            self._connection = None
        await connection.close()

    def _resolve_dialog(self, response: DialogResponse) -> None:
        if response.dialog_id in self._open_dialogs:
            _, future = self._open_dialogs[response.dialog_id]
            if not future.done():
                future.set_result(response.value)

    def update_record(self, record: RunRecord) -> None:
        # The parent reads the final record from the file, after this process has exited.
        if self._connection and not record.has_ended:
            self._connection.send(RecordUpdate(record))

    def report_progress(self, text: str) -> None:
        self._send_or_buffer(ProgressUpdate(text))

    def notify(self, message: str, level: Literal["info", "warning", "error"] = "info") -> None:
        if not self.suppress_notifications:
            self._send_or_buffer(Notification(message, level))

    def _send_or_buffer(self, message: MessageToParent) -> None:
        if self._connection:
            self._connection.send(message)
        else:
            self._buffered_messages.append(message)

    async def _request_dialog(self, method: DialogMethod, **arguments: Any) -> Any:
        dialog = DialogRequest(next(self._dialog_ids), method, arguments)
        future = asyncio.get_running_loop().create_future()
        self._open_dialogs[dialog.id] = dialog, future
        if self._connection:
            self._connection.send(dialog)
        try:
            return await future
        finally:
            del self._open_dialogs[dialog.id]
            if self._connection:
                self._connection.send(DismissDialog(dialog.id))

    async def _request_text(self, method: DialogMethod, **arguments: Any) -> str | None:
        value = await self._request_dialog(method, **arguments)
        return value if isinstance(value, str) else None

    async def approve(self, question: Question) -> Approval:
        value = await self._request_dialog("approve", **SerializedQuestion.serialize(question))
        return msgspec.convert(value, Approval)

    async def confirm(self, title: str, message: str = "") -> bool:
        return bool(await self._request_dialog("confirm", title=title, message=message))

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        return await self._request_text("select", title=title, options=list(options))

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        return await self._request_text("input", title=title, placeholder=placeholder, secret=secret)

    async def editor(self, title: str, prefill: str = "") -> str | None:
        return await self._request_text("editor", title=title, prefill=prefill)
