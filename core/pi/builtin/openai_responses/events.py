"""Parsing the events of a Responses stream into reply parts."""

from collections.abc import Hashable, Iterator
from typing import Any

from msgspec import Struct

from pi import CallPart, Finish, ModelError, Part, Request, TextPart, ThinkingPart, Usage
from pi.builtin.openai_responses.body import Compat, Json
from pi.model import create_stream_error
from pi.utils import JsonDecoder, encode_json

_PART_TYPES_BY_EVENT: dict[str, type[TextPart]] = {
    "response.output_text.delta": TextPart,
    "response.refusal.delta": TextPart,
    "response.reasoning_summary_text.delta": ThinkingPart,
    "response.reasoning_text.delta": ThinkingPart,
    "response.function_call_arguments.delta": CallPart,
}
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_TIER_MULTIPLIERS = {"priority": 2, "fast": 2, "flex": 0.5}


class _InputDetails(Struct):
    """The cache token counts in `input_tokens_details`."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct):
    """The token counts of a response."""

    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _InputDetails | None = None


class _Response(Struct):
    """The `response` of a final event."""

    id: str | None = None
    status: str | None = None
    service_tier: str | None = None
    usage: _Usage | None = None
    incomplete_details: dict[str, Any] | None = None
    error: Any = None


class _Event(Struct, gc=False):
    """One event, with the fields of every event type."""

    type: str = "error"
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    summary_index: int | None = None
    item: Json | None = None
    response: _Response | None = None


_decode_event = JsonDecoder(_Event).decode
_decode_error = JsonDecoder(Json).decode


class EventParser:
    """Converts the events of one stream to parts."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._indexes_by_item_id: dict[Hashable, Hashable] = {}

    def parse(self, data: bytes) -> Iterator[Part | None]:
        event = _Event("done") if data.startswith(b"[DONE]") else _decode_event(data)
        if part_type := _PART_TYPES_BY_EVENT.get(event.type):
            yield part_type(event.delta, self._get_block_key(event.output_index, event.item_id))
        elif event.item and event.type in ("response.output_item.added", "response.output_item.done"):
            block = self._get_block_key(event.output_index, event.item.get("id") or event.item.get("call_id"))
            if part := _convert_item(event.item, block, event.type.endswith("done")):
                yield part
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            yield ThinkingPart("\n\n", self._get_block_key(event.output_index, event.item_id))
        elif event.response and event.type in _FINAL_EVENTS:
            usage = self._price_usage(event.response)
            yield usage
            yield _build_finish(event.response, usage)
            yield None
        elif event.type == "error":
            error = _decode_error(data)
            raise create_stream_error(error.get("error") or error)

    def _get_block_key(self, index: int | None, item_id: str | None) -> Hashable:
        """Return the block key of an item, which servers identify by `index`, `item_id` or both."""
        if index is not None:
            self._indexes_by_item_id[item_id] = index
        return self._indexes_by_item_id.get(item_id, item_id)

    def _price_usage(self, response: _Response) -> Usage:
        request = self._request
        token_counts = response.usage or _Usage()
        details = token_counts.input_tokens_details or _InputDetails()
        cache_read = details.cached_tokens or 0
        cache_write = details.cache_write_tokens or 0
        uncached_input = max(0, token_counts.input_tokens - cache_read - cache_write)
        usage = Usage(uncached_input, token_counts.output_tokens, cache_read, cache_write)
        reported_tier = response.service_tier if request.parse_compat(Compat).reports_service_tier else None
        multiplier = _TIER_MULTIPLIERS.get(reported_tier or request.overrides.get("service_tier", ""), 1)
        if multiplier == 2 and request.model.id == "gpt-5.5":
            multiplier = 2.5
        return request.model.cost.price_usage(usage, multiplier=multiplier)


def _build_finish(response: _Response, usage: Usage) -> Finish:
    if response.error:
        raise create_stream_error(response.error)
    reason = (response.incomplete_details or {}).get("reason") or response.status
    if reason not in (None, "completed", "incomplete", "max_output_tokens"):
        raise ModelError(
            f"The provider ended the reply: {reason}.", kind="transient" if reason == "failed" else "fatal"
        )
    return Finish("stop" if reason in (None, "completed") else "length", usage, response.id, reason)


def _convert_item(item: Json, block: Hashable, is_done: bool) -> TextPart | None:
    """Convert an output item to a part. A completed item replaces its deltas.

    An item that only the server can read is stored unchanged as the signature.
    """
    item_type = item.get("type")
    if item_type == "function_call":
        call_id = "|".join(filter(None, (item.get("call_id"), item.get("id"))))
        return CallPart(item.get("arguments") or "", block, is_complete=is_done, id=call_id, name=item.get("name"))
    if item_type == "reasoning":
        if not is_done:
            return ThinkingPart("", block)
        thinking = "\n\n".join(segment.get("text", "") for segment in item.get("summary") or item.get("content") or ())
        return ThinkingPart(thinking, block, encode_json(item).decode(), is_complete=bool(thinking))
    if item_type == "compaction" and is_done:
        return ThinkingPart("", block, encode_json(item).decode(), redacted=True)
    if item_type == "message" and is_done:
        text = "".join(segment.get("text") or segment.get("refusal") or "" for segment in item.get("content") or ())
        signature_fields = {"v": 1} | {key: item[key] for key in ("id", "phase") if item.get(key)}
        return TextPart(text, block, encode_json(signature_fields).decode(), is_complete=bool(text))
    return None
