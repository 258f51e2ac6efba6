"""The messages and interfaces between a parent and a child, in one process or across two."""

from typing import Literal, Protocol

from msgspec import Struct, field

from pi import Message, Model, ThinkingLevel, UserMessage
from pi_subagents.roles.role import Role
from pi_subagents.runs.record import FinalState, RunRecord

Sender = Literal["parent", "user"]


class Job(Struct, frozen=True):
    """The inputs of one launch or resumption."""

    role: Role
    model: Model
    thinking: ThinkingLevel
    prompt: str
    history: list[Message]
    max_turns: int
    tags: dict[str, str]
    """The merged results of `pi_subagent_tags`."""


class Reply(Struct, frozen=True, tag=True):
    """The answer to a child's `need_decision` question."""

    text: str
    sender: Sender = field(name="speaker")
    changed_files: list[str] = field(default_factory=list, name="changed")
    """The files that the parent's tools wrote while the child waited."""


class Steer(Struct, frozen=True, tag=True):
    """A steering message, which the child receives with its next request."""

    text: str
    sender: Sender = field(name="speaker")


class Stop(Struct, frozen=True, tag=True):
    """The final state of a run and its cause. As a message, it requests that the run end."""

    state: FinalState
    cause: str


class SetWatchdog(Struct, frozen=True, tag="Watch"):
    """Enables or disables the child's watchdog."""

    enabled: bool = field(name="on")


class ReportDelivered(Struct, frozen=True, tag="Delivered"):
    """Acknowledges that the report `report_id` is stored in the parent's session."""

    report_id: str = field(name="news")


class UserMessageAdded(Struct, frozen=True, tag="Heard"):
    """A new user message of the parent session, which a runner appends to its copy of that session."""

    message: UserMessage


ControlMessage = Reply | Steer | Stop | SetWatchdog | ReportDelivered | UserMessageAdded

PARENT_CLOSED = Stop("interrupted", "The parent session was closed.")


class Supervisor(Protocol):
    """The interface through which a child reports to its parent."""

    def update_record(self, record: RunRecord) -> None: ...
    def report_progress(self, text: str) -> None: ...


class RunExecutor(Protocol):
    """The interface through which a parent controls a child."""

    async def run(self) -> None: ...
    def handle_message(self, message: ControlMessage) -> None: ...
