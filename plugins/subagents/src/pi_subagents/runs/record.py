"""The stored state of a run, and its directory with `run.json`, the transcript and the full result."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct, field

from pi import Message, SessionLog, Usage
from pi.sessions import get_message
from pi.utils import JsonStore
from pi_subagents.tool_schema import ContextMode
from pi_subagents.watchdog.config import ReviewStats

FORMAT_VERSION = 1
FinalState = Literal["completed", "failed", "stopped", "interrupted"]
RunState = Literal["queued", "running", "waiting"] | FinalState
_FINAL_STATES = get_args(FinalState)


def generate_id() -> str:
    return os.urandom(6).hex()


class Worktree(Struct, frozen=True):
    """The Git worktree and branch of a run."""

    path: str
    branch: str
    base: str
    """The commit with the child's initial files."""
    repository: str
    """The root of the work tree that `base` was created from."""


class RunRequest(Struct, frozen=True, rename="camel"):
    """The arguments that a run was launched with."""

    agent: str
    task: str
    cwd: str
    context: ContextMode
    model: str | None = None
    worktree: bool = False


class RunRecord(Struct, rename="camel", kw_only=True):
    """The contents of `run.json`."""

    version: int = FORMAT_VERSION
    id: str
    request: RunRequest
    background: bool
    model: str
    cwd: str
    created_at: float = field(default_factory=time.time, name="created")
    worktree: Worktree | None = None
    state: RunState = "queued"
    pid: int = field(default_factory=os.getpid)
    """The only process that writes this record."""
    socket: str | None = None
    """The path of the runner's listening socket."""
    activity: str = ""
    elapsed_seconds: float = field(default=0, name="seconds")
    """The running time before `running_since`."""
    running_since: float | None = None
    usage: Usage = Usage()
    usage_before: Usage = Usage()
    """The value of `usage` when the run was last resumed."""
    attempt_id: str = field(default_factory=generate_id, name="stint")
    """Identifies this launch or resumption in the parent's usage entries."""
    question: str | None = None
    report_id: str | None = field(default=None, name="news")
    """Identifies the current question or result, for exactly-once delivery."""
    delivered: bool = False
    text: str = ""
    cause: str | None = None
    changed_files: list[str] = field(default_factory=list, name="changed")
    notes: list[str] = []
    watchdog: ReviewStats | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in _FINAL_STATES

    @property
    def running_time(self) -> float:
        """The total seconds spent in the `running` state."""
        if self.running_since:
            return self.elapsed_seconds + (time.time() - self.running_since)
        return self.elapsed_seconds

    def create_report(self, state: RunState, question: str | None = None) -> None:
        """Set `state` and `question`, and assign a new, undelivered `report_id`."""
        self.state = state
        self.question = question
        self.report_id = generate_id()
        self.delivered = False


class RunDirectory:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.transcript_path = path / "transcript.jsonl"
        self.result_path = path / "result.md"
        self.runner_log_path = path / "runner.log"
        self._record_store = JsonStore(path / "run.json", RunRecord, version=FORMAT_VERSION, durable=False)

    def save_record(self, record: RunRecord) -> None:
        self._record_store.write(record)

    def load_record(self) -> RunRecord:
        return self._record_store.read()

    def iter_messages_reversed(self) -> Iterator[Message]:
        """Yield the transcript's messages, newest first. A partial last line of an active run is ignored."""
        if not self.transcript_path.exists():
            return
        log = SessionLog.open(self.transcript_path, lambda warning: None, write=False)
        try:
            for node in log.iter_ancestors():
                entry = log.read_entry(node)
                if entry and (message := get_message(entry)):
                    yield message
        finally:
            log.close()
