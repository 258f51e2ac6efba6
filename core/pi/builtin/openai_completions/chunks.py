"""Parsing the chunks of a Chat Completions stream into reply parts."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from pi import CallPart, Finish, Model, ModelError, Part, TextPart, ThinkingPart, Usage
from pi.builtin.openai_completions.body import REASONING_FIELDS
from pi.model import create_stream_error
from pi.utils import JsonDecoder, encode_json

_FINISH_REASONS: dict[str, Literal["stop", "length", "toolUse"]] = {
    "stop": "stop",
    "end": "stop",
    "length": "length",
    "model_context_window_exceeded": "length",
    "tool_calls": "toolUse",
    "function_call": "toolUse",
}


class _FunctionDelta(Struct, gc=False):
    """The name and a fragment of the arguments of a tool call."""

    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct, gc=False):
    """An item of `tool_calls`."""

    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None


class _Delta(Struct, gc=False):
    """The new content in one chunk. Servers differ in the field that carries reasoning."""

    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_text: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    """One alternative reply. Only the first is read."""

    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _PromptDetails(Struct):
    """The cache token counts in `prompt_tokens_details`."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct):
    """The token counts, with the extensions of DeepSeek and OpenRouter."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    prompt_cache_hit_tokens: int | None = None
    cost: Any = None
    """The total that OpenRouter billed, in US dollars."""

    def to_usage(self) -> Usage:
        details = self.prompt_tokens_details or _PromptDetails()
        cache_read = details.cached_tokens or self.prompt_cache_hit_tokens or 0
        cache_write = details.cache_write_tokens or 0
        uncached_input = max(0, (self.prompt_tokens or 0) - cache_read - cache_write)
        return Usage(uncached_input, self.completion_tokens or 0, cache_read, cache_write)


class _Chunk(Struct, gc=False):
    """One event of the stream."""

    id: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_chunk = JsonDecoder(_Chunk).decode


class _StreamedCall(Struct):
    """The fragments of one tool call that have arrived."""

    id: str | None = None
    name: str | None = None
    fragments: list[str] = []
    next_name: str | None = None
    """The name in a header that repeats `id` after arguments have arrived, which may begin another call."""

    def is_followed_by(self, fragment: str) -> bool:
        """Return whether `fragment` begins the arguments of another call with the same id."""
        if not (self.next_name and fragment.startswith("{") and self.fragments[-1].rstrip().endswith("}")):
            return False
        try:
            # `{}` before other arguments may be a placeholder, and must not run as a call of its own.
            return bool(_decode_arguments("".join(self.fragments).encode())) or fragment == "{}"
        except ValueError:
            return False


_decode_arguments = JsonDecoder(dict[str, Any]).decode


class ChunkParser:
    """Converts the chunks of one stream to parts."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reasoning_details: list[dict[str, Any]] = []
        self._usage = Usage()
        self._finish_reason: str | None = None
        self._blocks_by_index: dict[int | None, int] = {}
        self._calls: list[_StreamedCall] = []

    def parse(self, data: bytes) -> Iterator[Part | None]:
        if data.startswith(b"[DONE]"):
            yield None
            return
        chunk = _decode_chunk(data)
        choice = chunk.choices[0] if chunk.choices else None
        if error := chunk.error or (choice and choice.error):
            raise create_stream_error(error)
        if choice and choice.delta:
            yield from self._parse_delta(choice.delta)
        if chunk.usage:
            self._usage = self._price_usage(chunk.usage)
            yield self._usage
        reason = choice.finish_reason if choice else None
        if reason or chunk.usage:
            self._finish_reason = reason or self._finish_reason
            if self._reasoning_details:
                yield ThinkingPart("", signature=encode_json(self._reasoning_details).decode())
            if self._finish_reason:
                yield self._build_finish(self._finish_reason, chunk.id)

    def _price_usage(self, usage: _Usage) -> Usage:
        """Price `usage`. OpenRouter's reported total takes precedence, because it depends on the upstream provider."""
        has_billed_total = self._model.compat.get("thinkingFormat") == "openrouter" and isinstance(
            usage.cost, int | float
        )
        return self._model.cost.price_usage(usage.to_usage(), billed_total=usage.cost if has_billed_total else None)

    def _build_finish(self, reason: str, response_id: str | None) -> Finish:
        if reason not in _FINISH_REASONS:
            raise ModelError(
                f"The provider ended the reply: {reason}.", kind="transient" if "error" in reason else "fatal"
            )
        return Finish(_FINISH_REASONS[reason], self._usage, response_id, reason)

    def _parse_delta(self, delta: _Delta) -> list[Part]:
        parts: list[Part] = []
        thinking = delta.reasoning_content or delta.reasoning or delta.reasoning_text
        if thinking:
            field = next(name for name in REASONING_FIELDS if getattr(delta, name))
            parts.append(ThinkingPart(thinking, signature=field))
        for detail in delta.reasoning_details or ():
            parts.append(ThinkingPart("" if thinking else detail.get("text") or detail.get("summary") or ""))
            self._merge_reasoning_detail(detail)
        if text := delta.content or delta.refusal:
            parts.append(TextPart(text))
        for call in delta.tool_calls or ():
            function = call.function or _FunctionDelta()
            arguments = function.arguments
            text = encode_json(arguments).decode() if isinstance(arguments, dict) else arguments or ""
            parts.append(self._build_call_part(call, function.name, text))
        return parts

    def _build_call_part(self, call: _CallDelta, name: str | None, fragment: str) -> CallPart:
        block = self._assign_block(call)
        streamed_call = self._calls[block]
        if call.id and name and streamed_call.fragments:
            streamed_call.next_name = name
        if streamed_call.is_followed_by(fragment):
            streamed_call = _StreamedCall(streamed_call.id, streamed_call.next_name)
            block = self._blocks_by_index[call.index] = len(self._calls)
            self._calls.append(streamed_call)
        if fragment:
            streamed_call.fragments.append(fragment)
        return CallPart(fragment, block, id=streamed_call.id, name=name or streamed_call.name)

    def _merge_reasoning_detail(self, detail: dict[str, Any]) -> None:
        """Merge a fragment of a `reasoning_details` entry. OpenRouter requires complete entries in later requests."""
        last_detail = self._reasoning_details[-1] if self._reasoning_details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if (
            field
            and last_detail.get("type") == detail["type"]
            and detail.get("index") in (None, last_detail.get("index"))
        ):
            text = (last_detail.get(field) or "") + (detail.get(field) or "")
            last_detail |= {key: value for key, value in detail.items() if value} | {field: text}
        elif field:
            self._reasoning_details.append(detail | {field: detail.get(field) or ""})
        else:
            self._reasoning_details.append(detail)

    def _assign_block(self, call: _CallDelta) -> int:
        """Return the block of `call` by its index. Some servers omit or reuse the index, so a new id starts a block."""
        block = self._blocks_by_index.get(call.index)
        if block is not None and call.id and self._calls[block].id not in (None, call.id):
            block = next((index for index, other in enumerate(self._calls) if other.id == call.id), None)
        elif block is None and call.index is None and not call.id and self._calls:
            block = len(self._calls) - 1
        if block is None:
            block = len(self._calls)
            self._calls.append(_StreamedCall())
        self._calls[block].id = call.id or self._calls[block].id
        self._blocks_by_index[call.index] = block
        return block
