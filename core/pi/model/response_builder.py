"""Assembling a provider's parts into an assistant message, with the events that front ends stream."""

import os
import time
from collections.abc import Hashable
from typing import ClassVar

from msgspec.structs import replace

from pi.model.errors import EmptyReplyError, ModelError
from pi.model.parts import CallPart, Finish, Part, TextPart, ThinkingPart
from pi.model.request import Request
from pi.types.messages import AssistantMessage, Record, ReplyBlock, StopReason, Text, Thinking, ToolUse, Usage
from pi.utils.jsonio import decode_object
from pi.utils.text import replace_surrogates

MAX_REPLY_CHARACTERS = 32 * 2**20


class ReplyEvent(Record, frozen=True, gc=False):
    """The start, a delta or the end of one content block of a streaming reply."""

    type: str
    """`text_`, `thinking_` or `toolcall_`, followed by `start`, `delta` or `end`."""
    content_index: int
    """The block's index in the message's `content`."""
    delta: str | None = None
    """The appended text or fragment of JSON arguments, in a `delta` event."""
    content: str | None = None
    """The block's complete text, in `text_end` and `thinking_end`."""
    id: str | None = None
    """The call id, in `toolcall_start`."""
    tool_name: str | None = None
    """The tool's name, in `toolcall_start`."""
    tool_call: ToolUse | None = None
    """The complete call, in `toolcall_end`."""


class _Block:
    """A content block that is still streaming."""

    KINDS: ClassVar = {TextPart: "text", ThinkingPart: "thinking", CallPart: "toolcall"}

    def __init__(self, index: int, first_part: TextPart) -> None:
        self.index = index
        self.kind = self.KINDS[type(first_part)]
        self.delta_event_type = f"{self.kind}_delta"
        self.fragments: list[str] = []
        self.signature: str | None = None
        self.redacted = isinstance(first_part, ThinkingPart) and first_part.redacted
        self.id = ""
        self.provider_id = ""
        """The call id as the provider sent it. Unlike `id`, it may be empty or shared with another block."""
        self.name = ""

    def build_start_event(self) -> ReplyEvent:
        if self.kind == "toolcall":
            return ReplyEvent("toolcall_start", self.index, id=self.id, tool_name=self.name)
        return ReplyEvent(f"{self.kind}_start", self.index)

    def reconcile_text(self, complete_text: str) -> str:
        """Return the suffix of `complete_text` that was not streamed. If the fragments conflict, replace them."""
        streamed_text = "".join(self.fragments)
        if complete_text.startswith(streamed_text):
            return complete_text[len(streamed_text) :]
        self.fragments = [complete_text]
        return ""

    def close(self) -> ReplyBlock:
        text = replace_surrogates("".join(self.fragments))
        if self.kind == "text":
            return Text(text, self.signature)
        if self.kind == "thinking":
            return Thinking(text, self.signature, self.redacted)
        try:
            arguments = decode_object(text) if text.strip() not in ("", "null") else {}
        except ValueError as error:
            return ToolUse(self.id, self.name, {}, self.signature, malformed=str(error))
        return ToolUse(self.id, self.name, arguments, self.signature)


class Reply:
    """Builds an `AssistantMessage` from streamed parts. `Models.stream` returns it after calling `finalize`.

    Args:
        request: The request that this reply answers.
    """

    def __init__(self, request: Request) -> None:
        model = request.model
        self._model = model
        self.message: AssistantMessage = AssistantMessage(
            content=[],
            api=model.api,
            provider=model.provider,
            model=model.id,
            stop_reason="pending",
            thinking_level=request.thinking,
        )
        """The message. It has no content and the stop reason `pending` until `finalize` is called."""
        self.failure: ModelError | None = None
        """The error, if the reply failed. An aborted reply has none."""
        self.finish: Finish | None = None
        """The last `Finish` part, if one has arrived."""
        self._partial_usage = Usage()
        self._blocks: dict[tuple[type, Hashable], _Block] = {}
        self._deferred_index: int | None = None
        """The index of the first call that repeats an id. Events from there on wait until the reply ends."""
        self._character_count = 0
        self._start_time = time.monotonic()

    def add_part(self, part: Part) -> list[ReplyEvent]:
        """Add `part` to the reply, and return the start and delta events that it produces.

        Raises:
            ModelError: If the reply exceeds 33,554,432 characters.
        """
        if isinstance(part, TextPart):
            return self._add_text_part(part)
        if isinstance(part, Usage):
            self._partial_usage = part
        else:
            self.finish = part
        return []

    def _add_text_part(self, part: TextPart) -> list[ReplyEvent]:
        events = []
        block = self._blocks.get((type(part), part.block))
        if block is None:
            block = self._open_block(part)
            events.append(block.build_start_event())
        if part.signature is not None:
            block.signature = part.signature
        if isinstance(part, CallPart):
            block.name = block.name or part.name or ""
            block.provider_id = block.provider_id or self._get_provider_id(part)
        text = block.reconcile_text(part.text) if part.is_complete else part.text
        if text:
            block.fragments.append(text)
            events.append(ReplyEvent(block.delta_event_type, block.index, text))
            self._character_count += len(text)
            if self._character_count > MAX_REPLY_CHARACTERS:
                raise ModelError(f"The reply exceeded the limit of {MAX_REPLY_CHARACTERS} characters.", kind="fatal")
        return [] if self._is_deferred(block) else events

    def _open_block(self, part: TextPart) -> _Block:
        block = _Block(len(self._blocks), part)
        if isinstance(part, CallPart):
            provider_id = self._get_provider_id(part)
            is_repeated = provider_id and any(other.provider_id == provider_id for other in self._blocks.values())
            if is_repeated and self._deferred_index is None:
                self._deferred_index = block.index
            block.id = part.id if part.id and not is_repeated else f"call_{os.urandom(8).hex()}"
            block.name = part.name or ""
        self._blocks[type(part), part.block] = block
        return block

    def _get_provider_id(self, part: CallPart) -> str:
        """Return the id that pairs a call with its result. The Responses formats append `|` and an item id to it."""
        call_id = part.id or ""
        return call_id.partition("|")[0] if "responses" in self._model.api else call_id

    def _is_deferred(self, block: _Block) -> bool:
        return self._deferred_index is not None and block.index >= self._deferred_index

    def _close_blocks(self) -> dict[_Block, ReplyBlock]:
        """Close every block, and drop each call that repeats the id, name and arguments of an earlier one."""
        closed_blocks: dict[_Block, ReplyBlock] = {}
        calls = []
        for block in self._blocks.values():
            content = block.close()
            if isinstance(content, ToolUse) and block.provider_id:
                call = (block.provider_id, content.name, content.arguments, content.malformed)
                if call in calls:
                    continue
                calls.append(call)
            closed_blocks[block] = content
        return closed_blocks

    def _build_end_events(self, closed_blocks: dict[_Block, ReplyBlock]) -> list[ReplyEvent]:
        """Return the events of the deferred blocks, renumbered without gaps, then the end event of every block."""
        events = []
        for index, block in enumerate(filter(self._is_deferred, closed_blocks), self._deferred_index or 0):
            block.index = index
            events.append(block.build_start_event())
            if block.fragments:
                events.append(ReplyEvent(block.delta_event_type, index, "".join(block.fragments)))
        return events + [_build_end_event(block.index, content) for block, content in closed_blocks.items()]

    def mark_failed(self, failure: ModelError) -> None:
        """Mark a finalized reply as failed with `failure`. Its content and usage are kept."""
        self.failure = failure
        self.message = replace(self.message, stop_reason="error", error_message=str(failure))

    def finalize(self, failure: ModelError | None = None, *, aborted: bool = False) -> list[ReplyEvent]:
        """Build `message` from the parts that have arrived. A truncated or empty reply fails even without `failure`.

        Args:
            failure: The error that ended the stream, if any.
            aborted: Whether the user aborted the reply, which takes precedence over any error.

        Returns:
            The remaining events, including the end event of every block. Empty if the reply failed or was aborted.
        """
        closed_blocks = self._close_blocks()
        content = list(closed_blocks.values())
        finish = self.finish or Finish(usage=self._partial_usage)
        self.failure = None if aborted else failure or self._detect_failure(content)
        reason: StopReason = finish.reason
        error_message = None
        if aborted:
            reason = "aborted"
            error_message = "Aborted."
        elif self.failure:
            reason = "error"
            error_message = str(self.failure)
        elif reason != "length":
            reason = "toolUse" if any(isinstance(block, ToolUse) for block in content) else "stop"
        self.message = replace(
            self.message,
            content=content,
            usage=finish.usage if finish.usage.total_tokens else self._model.cost.price_usage(finish.usage),
            stop_reason=reason,
            error_message=error_message,
            response_id=finish.response_id,
            raw_stop_reason=finish.raw_reason,
            duration_ms=round((time.monotonic() - self._start_time) * 1000),
        )
        return [] if self.message.failed else self._build_end_events(closed_blocks)

    def _detect_failure(self, content: list[ReplyBlock]) -> ModelError | None:
        if self.finish is None:
            return ModelError("The reply was cut off before its end.", kind="transient")
        if content:
            return None
        context_window = self._model.context_window
        prompt_tokens = self.finish.usage.prompt_tokens
        if prompt_tokens > context_window or (self.finish.reason == "length" and prompt_tokens > context_window * 0.9):
            return ModelError(f"The prompt of {prompt_tokens} tokens exceeds the context window.", kind="overflow")
        if not self.finish.usage.output:
            return EmptyReplyError()
        return None


def _build_end_event(index: int, block: ReplyBlock) -> ReplyEvent:
    if isinstance(block, ToolUse):
        return ReplyEvent("toolcall_end", index, tool_call=block)
    if isinstance(block, Thinking):
        return ReplyEvent("thinking_end", index, content=block.thinking)
    return ReplyEvent("text_end", index, content=block.text)
