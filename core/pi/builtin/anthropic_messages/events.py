"""Parsing the events of a Messages stream into reply parts."""

from typing import Any

from msgspec import Struct

from pi import CallPart, Finish, ModelError, Part, Prices, TextPart, ThinkingPart, Usage
from pi.model import create_stream_error
from pi.utils import JsonDecoder, encode_json

_STOP_REASONS = ("end_turn", "pause_turn", "stop_sequence", "tool_use")
_LENGTH_REASONS = ("max_tokens", "model_context_window_exceeded")
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Delta(Struct, gc=False):
    """The `delta` of a content block or of the message."""

    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: dict[str, Any] | None = None


class _Block(_Delta, gc=False):
    """The `content_block` of a `content_block_start` event."""

    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    data: str | None = None


class _Message(Struct):
    """The `message` of a `message_start` event."""

    id: str | None = None
    usage: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    """One event, with the fields of every event type."""

    type: str = "error"
    index: int = 0
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_decode_event = JsonDecoder(_Event).decode


class EventParser:
    """Converts the events of one stream to parts."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._token_counts: dict[str, Any] = {}
        self._response_id: str | None = None
        self._final_delta = _Delta()
        self._signatures: dict[int, str] = {}
        self._initial_inputs: dict[int, Any] = {}
        """The `input` of each tool call's start event by block index, or `None` once JSON fragments replace it."""

    def parse(self, data: bytes) -> list[Part | None]:
        event = _decode_event(data)
        match event.type:
            case "content_block_delta" if event.delta:
                return self._parse_delta(event.delta, event.index)
            case "content_block_start" if event.content_block:
                return self._parse_block_start(event.content_block, event.index)
            case "content_block_stop" if initial_input := self._initial_inputs.get(event.index):
                return [CallPart(encode_json(initial_input).decode(), event.index)]
            case "message_start" if event.message:
                self._response_id = event.message.id
                return [self._update_usage(event.message.usage)]
            case "message_delta":
                if event.delta and event.delta.stop_reason:
                    self._final_delta = event.delta
                return [self._update_usage(event.usage)]
            case "message_stop":
                return [self._build_finish(), None]
            case "error":
                raise create_stream_error(event.error)
        return []

    def _parse_block_start(self, block: _Block, index: int) -> list[Part | None]:
        if block.type == "tool_use":
            self._initial_inputs[index] = block.input
            return [CallPart("", index, id=block.id, name=block.name)]
        if block.type == "redacted_thinking":
            return [ThinkingPart("", index, block.data, redacted=True)]
        return self._parse_delta(block, index)

    def _parse_delta(self, delta: _Delta, index: int) -> list[Part | None]:
        if delta.text:
            return [TextPart(delta.text, index)]
        if delta.partial_json and index in self._initial_inputs:  # Server-side tools stream input too.
            self._initial_inputs[index] = None
            return [CallPart(delta.partial_json, index)]
        if delta.signature:
            self._signatures[index] = self._signatures.get(index, "") + delta.signature
        if delta.thinking or delta.signature:
            return [ThinkingPart(delta.thinking or "", index, self._signatures.get(index))]
        return []

    def _update_usage(self, token_counts: dict[str, Any] | None) -> Usage:
        """Merge `token_counts`, which are cumulative and may omit unchanged fields, and return the priced usage."""
        self._token_counts |= {name: count for name, count in (token_counts or {}).items() if count}
        long_cache_write_tokens = self._token_counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or 0
        usage = Usage(*(self._token_counts.get(name, 0) for name in _USAGE_FIELDS))
        return self._prices.price_usage(usage, long_cache_write_tokens=long_cache_write_tokens)

    def _build_finish(self) -> Finish:
        reason = self._final_delta.stop_reason
        if reason and reason not in (*_STOP_REASONS, *_LENGTH_REASONS):
            explanation = (self._final_delta.stop_details or {}).get("explanation") or ""
            raise ModelError(f"The provider ended the reply: {reason}. {explanation}".rstrip(), kind="fatal")
        return Finish(
            "length" if reason in _LENGTH_REASONS else "stop", self._update_usage(None), self._response_id, reason
        )
