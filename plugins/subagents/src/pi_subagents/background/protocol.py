"""The JSON Lines protocol between a parent and a runner, over a Unix socket.

A runner can outlive an upgrade of pi, so the encoded tags and field names must not change.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct, field

from pi import Ask, PluginItem, Question, ToolCall
from pi.utils import JsonDecoder, encode_json
from pi_subagents.runs.job import ControlMessage, Job
from pi_subagents.runs.record import RunRecord

MAX_LINE_BYTES = 2**30
DialogMethod = Literal["select", "confirm", "input", "editor", "approve"]


class RunnerArguments(Struct, frozen=True):
    """The file descriptors that a runner inherits. Passed as JSON on its command line."""

    listener_fd: int
    lock_fd: int | None
    """The writer lock, for an agent that can write."""
    parent_pipe_fd: int | None
    """A pipe that reaches EOF when the parent exits, for a runner that must exit with it."""


class StartRequest(Struct, frozen=True):
    """The first message. It may contain API keys, so it is never written to a file or a command line."""

    session: bytes
    plugin: str
    job: Job


class DialogResponse(Struct, frozen=True, tag="Answer"):
    """The return value of the UI method that a `DialogRequest` called."""

    dialog_id: int = field(name="dialog")
    value: Any


class RecordUpdate(Struct, frozen=True, tag="Update"):
    """The current record of a run that has not ended."""

    record: RunRecord


class ProgressUpdate(Struct, frozen=True, tag="Progress"):
    """A `progress_update` message from the child."""

    text: str


class Notification(Struct, frozen=True, tag="Notice"):
    """A call of the parent's `UI.notify`."""

    text: str
    level: Literal["info", "warning", "error"]


class DialogRequest(Struct, frozen=True, tag="Dialog"):
    """A call of a dialog method of the parent's UI."""

    id: int
    method: DialogMethod
    arguments: dict[str, Any]


class DismissDialog(Struct, frozen=True, tag="Dismiss"):
    """Closes the dialog `dialog_id`, which has been answered or cancelled."""

    dialog_id: int = field(name="dialog")


MessageToRunner = ControlMessage | DialogResponse
MessageToParent = RecordUpdate | ProgressUpdate | Notification | DialogRequest | DismissDialog


class SerializedQuestion(Struct, frozen=True):
    """A gate's `Question` without its callbacks, which stay in the runner."""

    title: str
    asks: list[tuple[str, str, str | None]]
    call: ToolCall | None

    @classmethod
    def serialize(cls, question: Question) -> dict[str, Any]:
        asks = [(plugin, ask.reason, ask.scope) for plugin, ask in question.asks]
        data: dict[str, Any] = msgspec.to_builtins(cls(question.title, asks, question.call), enc_hook=str)
        return data

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Question:
        question = msgspec.convert(data, cls, dec_hook=lambda _, text: Path(text))
        asks = [PluginItem(plugin, Ask(reason, scope)) for plugin, reason, scope in question.asks]
        return Question(question.title, asks, question.call)


class Connection:
    """One end of the socket. The peer may disconnect at any time, which raises no error."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def connect(cls, socket_path: str) -> Self:
        return cls(*await asyncio.open_unix_connection(socket_path, limit=MAX_LINE_BYTES))

    def send(self, message: StartRequest | MessageToRunner | MessageToParent) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode_json(message) + b"\n")

    async def receive(self, message_type: Any) -> AsyncIterator[Any]:
        """Yield each line decoded as `message_type`, until the peer disconnects."""
        decoder = JsonDecoder(message_type)
        with contextlib.suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield decoder.decode(line)

    async def close(self) -> None:
        """Flush the buffered messages and close the socket."""
        self._writer.close()
        with contextlib.suppress(ConnectionError):
            await self._writer.wait_closed()


def remove_socket(socket_path: str) -> None:
    """Remove the socket and its temporary directory. A session directory is too long for a socket address."""
    with contextlib.suppress(OSError):
        Path(socket_path).unlink()
        Path(socket_path).parent.rmdir()
