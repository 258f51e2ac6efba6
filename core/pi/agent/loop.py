"""The agent loop: request a reply, run its tool calls, and repeat until the model stops."""

from msgspec import Struct
from msgspec.structs import replace

from pi.agent.compaction import Compactor
from pi.agent.model_state import ModelState
from pi.agent.queues import MessageQueues
from pi.agent.recovery import FailureRecovery
from pi.agent.request_builder import RequestBuilder
from pi.agent.usage import UsageTracker
from pi.events import AgentStart, MessageEnd, MessageStart, MessageUpdate, TurnEnd, TurnStart
from pi.model.client import Models
from pi.model.request import Request
from pi.model.response_builder import Reply, ReplyEvent
from pi.runtime.abort import AbortError, AbortSignal
from pi.runtime.event_bus import EventBus
from pi.runtime.masking import SecretMasker
from pi.sessions.transcript import Transcript
from pi.tools.executor import ToolExecutor
from pi.tools.registry import ToolRegistry
from pi.types.messages import AssistantMessage, Message, ToolResultMessage

MAX_TRUNCATED_TURNS = 3
TRUNCATED_CALL_ERROR = (
    "the reply reached its output limit, so the call may be incomplete. Do the work in smaller steps."
)


class RunResult(Struct, frozen=True):
    """The outcome of one run of the loop."""

    reply: Reply
    """The last reply."""
    reply_entry_id: str
    messages: list[Message]
    """Every message that the run stored."""


class AgentLoop:
    """Runs turns. `RunScheduler` decides what follows a run, and emits its `AgentEnd`."""

    def __init__(
        self,
        *,
        models: Models,
        model_state: ModelState,
        transcript: Transcript,
        request_builder: RequestBuilder,
        tools: ToolRegistry,
        executor: ToolExecutor,
        queues: MessageQueues,
        compactor: Compactor,
        recovery: FailureRecovery,
        usage: UsageTracker,
        masker: SecretMasker,
        events: EventBus,
    ) -> None:
        self._models = models
        self._model_state = model_state
        self._transcript = transcript
        self._request_builder = request_builder
        self._tools = tools
        self._executor = executor
        self._queues = queues
        self._compactor = compactor
        self._recovery = recovery
        self._usage = usage
        self._masker = masker
        self._events = events
        self._declared_tools: object = None
        """The value of `ToolRegistry.active` when the system message was last updated in this run."""
        self._run_messages: list[Message] = []

    async def run(self, inputs: list[Message], abort: AbortSignal) -> RunResult:
        """Add `inputs` to the conversation, and run turns until the model stops, fails or is aborted."""
        self._declared_tools = None
        self._run_messages = []
        await self._events.emit(AgentStart())
        truncated_turns = 0
        while True:
            await self._start_turn(inputs)
            reply, entry_id = await self._request_reply(abort)
            result = RunResult(reply, entry_id, self._run_messages)
            tool_results = await self._run_tool_calls(reply.message, abort)
            await self._events.emit(TurnEnd(reply.message, tool_results))
            truncated_turns = truncated_turns + 1 if reply.message.stop_reason == "length" else 0
            if reply.message.failed or truncated_turns == MAX_TRUNCATED_TURNS:
                return result
            if abort.requested or abort.stop_after_turn or not (tool_results or self._queues.has_pending_input):
                return result
            await self._compactor.compact_if_needed(abort)
            if abort.requested:
                return result
            inputs = await (
                self._queues.dequeue_turn_input() if tool_results else self._queues.dequeue_continuation_input()
            )
            if not (tool_results or inputs):
                return result

    async def _start_turn(self, inputs: list[Message]) -> None:
        await self._events.emit(TurnStart())
        if self._declared_tools is not self._tools.active:
            self._declared_tools = self._tools.active
            if patch := await self._request_builder.build_system_patch():
                inputs = [patch, *inputs]
        for message in inputs:
            await self._emit_message(self._transcript.append_message(message), message)

    async def _request_reply(self, abort: AbortSignal) -> tuple[Reply, str]:
        """Stream a reply and store it. Return it with the id of its entry."""
        model_state = self._model_state
        reply = Reply(Request(model=model_state.require_model(), messages=(), thinking=model_state.thinking))
        has_started = False

        async def emit_update(event: ReplyEvent) -> None:
            nonlocal has_started
            if not has_started:
                has_started = True
                await self._events.emit(MessageStart(reply.message))
            await self._events.emit(MessageUpdate(reply.message.usage, event))

        try:
            with abort.interruptible():
                request = await self._request_builder.build_next_request()
                reply = Reply(request)
                await self._models.stream(request, emit_update if self._events.has_update_listeners else None, reply)
        except AbortError:
            reply.finalize(aborted=True)
        self._recovery.reject_if_incomplete(reply, abort)
        reply.message = replace(reply.message, error_message=self._masker.mask(reply.message.error_message))
        entry_id = self._transcript.append_message(reply.message)
        self._run_messages.append(reply.message)
        self._usage.forward_to_parent(reply.message)
        if not has_started:
            await self._events.emit(MessageStart(reply.message))
        await self._events.emit(MessageEnd(reply.message, entry_id))
        if not reply.message.failed:
            await self._recovery.record_success()
        return reply, entry_id

    async def _run_tool_calls(self, message: AssistantMessage, abort: AbortSignal) -> list[ToolResultMessage]:
        if message.failed:
            return []
        calls = message.calls
        if message.stop_reason == "length":
            calls = [replace(call, malformed=TRUNCATED_CALL_ERROR) for call in calls]
        stored_results = await self._executor.run_model_calls(calls, abort)
        for entry_id, result in stored_results:
            await self._emit_message(entry_id, result)
        return [result for _, result in stored_results]

    async def _emit_message(self, entry_id: str, message: Message) -> None:
        self._run_messages.append(message)
        await self._events.emit(MessageStart(message))
        await self._events.emit(MessageEnd(message, entry_id))
