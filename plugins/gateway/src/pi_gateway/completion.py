"""Encoding a provider's reply as Chat Completions objects: streamed chunks or one response."""

import os
import time
from typing import Any

from pi import AssistantMessage, ReplyEvent, Text, Thinking
from pi.utils import encode_json
from pi_gateway.envelope import DETAIL_TYPE, get_public_call_id

Json = dict[str, Any]

_DELTA_FIELDS = {"text_delta": "content", "thinking_delta": "reasoning_content"}
_FINISH_REASONS = {"stop": "stop", "length": "length", "toolUse": "tool_calls"}


class _ToolCallBuilder:
    """Accumulates the argument fragments of one tool call."""

    def __init__(self, index: int, call_id: str, name: str) -> None:
        self.index = index
        self.id = get_public_call_id(call_id)
        self.name = name
        self.arguments: list[str] = []
        self.is_announced = False

    def to_json(self) -> Json:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}

    def add_fragment(self, fragment: str, *, is_ready: bool) -> Json | None:
        """Append `fragment` and return the delta to send, if any. Deltas are deferred until `is_ready`."""
        self.arguments.append(fragment)
        if is_ready and not self.is_announced:
            self.is_announced = True
            return {"tool_calls": [{"index": self.index, **self.to_json()}]}
        if self.is_announced and fragment:
            return {"tool_calls": [{"index": self.index, "function": {"arguments": fragment}}]}
        return None


class CompletionBuilder:
    """Pass every event to `process_event`, then call `encode_response` or `encode_final_events`."""

    def __init__(self, model: str) -> None:
        self._common_fields = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": model}
        self._calls: dict[int, _ToolCallBuilder] = {}
        self._announced_count = 0

    def process_event(self, event: ReplyEvent) -> Json | None:
        """Record `event` and return its Chat Completions delta, or `None` if there is nothing to send."""
        field = _DELTA_FIELDS.get(event.type)
        if field:
            return {field: event.delta}
        if event.type == "toolcall_start":
            self._calls[event.content_index] = _ToolCallBuilder(len(self._calls), event.id or "", event.tool_name or "")
        call = self._calls.get(event.content_index)
        if call is None:
            return None
        if event.tool_call:
            call.name = event.tool_call.name
            has_arguments = bool("".join(call.arguments).strip())
            return call.add_fragment("" if has_arguments else "{}", is_ready=True)  # clients require valid JSON
        # Some servers send a call's name late. That call and later ones are deferred, as clients need them in order.
        is_ready = bool(call.name) and call.index == self._announced_count
        if is_ready:
            self._announced_count += 1
        return call.add_fragment(event.delta or "", is_ready=is_ready)

    def encode_delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        return self._encode_chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    def encode_final_events(self, reply: AssistantMessage, envelope: str | None, *, include_usage: bool) -> bytes:
        events = [self.encode_delta(_build_reasoning_details(envelope))] if envelope else []
        events.append(self.encode_delta({}, _FINISH_REASONS[reply.stop_reason]))
        if include_usage:
            events.append(self._encode_chunk({"choices": [], "usage": _build_usage(reply)}))
        return b"".join([*events, encode_sse_event(b"[DONE]")])

    def encode_response(self, reply: AssistantMessage, envelope: str | None) -> bytes:
        text = "".join(block.text for block in reply.content if isinstance(block, Text))
        message: Json = {"role": "assistant", "content": None if self._calls and not text else text}
        reasoning = "".join(block.thinking for block in reply.content if isinstance(block, Thinking))
        if reasoning:
            message["reasoning_content"] = reasoning
        if self._calls:
            message["tool_calls"] = [call.to_json() for call in self._calls.values()]
        if envelope:
            message |= _build_reasoning_details(envelope)
        choice = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[reply.stop_reason]}
        return encode_json(
            {**self._common_fields, "object": "chat.completion", "choices": [choice], "usage": _build_usage(reply)}
        )

    def _encode_chunk(self, fields: Json) -> bytes:
        return encode_sse_event(encode_json({**self._common_fields, "object": "chat.completion.chunk", **fields}))


def encode_sse_event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def _build_reasoning_details(envelope: str) -> Json:
    return {"reasoning_details": [{"type": DETAIL_TYPE, "index": 0, "data": envelope}]}


def _build_usage(reply: AssistantMessage) -> Json:
    usage = reply.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read},
    }
