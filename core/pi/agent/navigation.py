"""Moving to another entry of the session tree, in the same session or in a fork."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from pi.agent.compaction import Compactor
from pi.agent.model_state import ModelState
from pi.agent.summaries import Summarizer, SummaryJob
from pi.events import EntryAppended, SessionFork, SessionTree
from pi.runtime.abort import AbortSignal
from pi.runtime.event_bus import EventBus
from pi.runtime.gates import GateEvaluator
from pi.sessions.context import get_message
from pi.sessions.entries import BranchSummaryEntry, ContextEdit, MessageEntry
from pi.sessions.log import SessionLog
from pi.sessions.transcript import Transcript
from pi.tools.registry import ToolRegistry
from pi.types.messages import Message, SystemMessage, UserMessage
from pi.types.verdicts import Question
from pi.utils.errors import PiError

MAX_BRANCH_SUMMARY_TOKENS = 2048


class Navigation(Struct, frozen=True):
    """A move in the session tree, as `pi_before_navigate` receives it."""

    kind: Literal["tree", "fork"]
    """`tree` moves within the session, and `fork` creates a new session."""
    entry_id: str | None
    """The selected entry, or `None` for a fork of the whole branch."""
    leaf_id: str | None
    """The entry from which the conversation continues: the selected one or, for a user message, its parent."""
    prompt: UserMessage | None = None
    """The selected user message, which a front end puts in the editor."""


class NavigationRefused(PiError):
    """A gate or the user refused a navigation. An empty message means that a plugin has already informed the user."""


class Navigator:
    """Performs navigations after the `pi_before_navigate` gates. The caller must hold the scheduler exclusively."""

    def __init__(
        self,
        *,
        log: SessionLog,
        transcript: Transcript,
        gates: GateEvaluator,
        events: EventBus,
        tools: ToolRegistry,
        model_state: ModelState,
        compactor: Compactor,
        summarizer: Summarizer,
    ) -> None:
        self._log = log
        self._transcript = transcript
        self._gates = gates
        self._events = events
        self._tools = tools
        self._model_state = model_state
        self._compactor = compactor
        self._summarizer = summarizer

    async def navigate(self, entry_id: str, summary_instructions: str | None, abort: AbortSignal) -> Navigation:
        """Move the leaf to `entry_id`. Unless `summary_instructions` is `None`, summarize the abandoned branch."""
        navigation = await self._authorize_navigation("tree", entry_id)
        old_leaf_id = self._log.leaf_id
        summary_entry = None
        if summary_instructions is not None:
            summary_entry = await self._summarize_branch(navigation.leaf_id, summary_instructions, abort)
        self._log.move_leaf(navigation.leaf_id)
        if summary_entry:
            summary_entry = self._log.append(summary_entry)
        self._transcript.rebuild()
        self._tools.restore_activations()
        self._model_state.record_selection()
        if summary_entry:
            await self._events.emit(EntryAppended(summary_entry))
        await self._events.emit(SessionTree(self._log.leaf_id, old_leaf_id))
        return navigation

    async def fork(self, entry_id: str | None, create_log: Callable[[], SessionLog]) -> tuple[SessionLog, Navigation]:
        """Copy the branch up to `entry_id` into a log from `create_log`."""
        navigation = await self._authorize_navigation("fork", entry_id)
        new_log = create_log()
        if navigation.leaf_id:
            new_log.copy_branch(self._log, navigation.leaf_id)
        await self._events.emit(SessionFork(entry_id))
        return new_log, navigation

    async def _authorize_navigation(self, kind: Literal["tree", "fork"], entry_id: str | None) -> Navigation:
        navigation = Navigation(kind, entry_id, entry_id or self._log.leaf_id)
        if entry_id:
            node = self._log.get_node(entry_id)
            entry = self._log.read_entry(node)
            if isinstance(entry, MessageEntry) and isinstance(entry.message, UserMessage):
                navigation = Navigation(kind, entry_id, self._log.get_parent_id(node), entry.message)
        refusal, asks = await self._gates.evaluate_hook(
            "pi_before_navigate", allow_silent_denial=True, navigation=navigation
        )
        if asks:
            refusal = await self._gates.request_approval(Question("Go to another point of the conversation?", asks))
        if refusal is not None:
            raise NavigationRefused(refusal)
        return navigation

    async def _summarize_branch(
        self, new_leaf_id: str | None, instructions: str, abort: AbortSignal
    ) -> BranchSummaryEntry | None:
        old_leaf_id = self._log.leaf_id
        messages = self._list_abandoned_messages(new_leaf_id)
        if not messages:
            return None
        max_tokens = min(MAX_BRANCH_SUMMARY_TOKENS, self._compactor.budget.reserve_tokens // 2)
        job = SummaryJob("branch", messages, max_tokens, instructions=instructions)
        summary, is_from_plugin = await self._summarizer.summarize(job, abort, "The branch summary failed")
        return BranchSummaryEntry(summary.text, old_leaf_id, summary.details, from_hook=is_from_plugin)

    def _list_abandoned_messages(self, new_leaf_id: str | None) -> list[Message]:
        """Return the visible messages of the current branch that are not ancestors of `new_leaf_id`, oldest first."""
        shared_ids = {node.id for node in self._log.iter_ancestors(new_leaf_id)} if new_leaf_id else set()
        hidden_ids = {edit.target_id for edit in self._log.find_entries(ContextEdit) if edit.replacement is None}
        messages: list[Message] = []
        for node in self._log.iter_ancestors():
            if node.id in shared_ids:
                break
            if node.id in hidden_ids:
                continue
            entry = self._log.read_entry(node)
            message = get_message(entry) if entry else None
            if message and not isinstance(message, SystemMessage):
                messages.append(message)
        return messages[::-1]
