"""Parsing the chunks of a `streamGenerateContent` stream into reply parts."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from pi import CallPart, Finish, ModelError, Part, TextPart, ThinkingPart, Usage
from pi.model import create_stream_error
from pi.utils import JsonDecoder, encode_json

_TRANSIENT_FINISH_REASONS = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")


class _CamelCaseStruct(Struct, rename="camel", gc=False):
    """The base of the structs that decode camelCase keys."""


class _FunctionCall(_CamelCaseStruct):
    """A complete tool call."""

    name: str = ""
    args: dict[str, Any] | None = None
    id: str | None = None


class _Part(_CamelCaseStruct):
    """Text, thinking or a tool call."""

    text: str = ""
    thought: bool = False
    thought_signature: str | None = None
    function_call: _FunctionCall | None = None


class _Content(_CamelCaseStruct):
    """The `content` of a candidate."""

    parts: tuple[_Part, ...] = ()


class _Candidate(_CamelCaseStruct):
    """One alternative reply. Only the first is read."""

    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str = ""


class _Usage(_CamelCaseStruct):
    """The cumulative token counts in `usageMetadata`."""

    prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0

    def to_usage(self) -> Usage:
        cache_read = self.cached_content_token_count
        output = self.candidates_token_count + self.thoughts_token_count
        return Usage(max(0, self.prompt_token_count - cache_read), output, cache_read)


class _Chunk(_CamelCaseStruct):
    """One event of the stream."""

    candidates: tuple[_Candidate, ...] = ()
    usage_metadata: _Usage | None = None
    response_id: str | None = None
    prompt_feedback: dict[str, Any] | None = None
    error: Any = None


_decode_chunk = JsonDecoder(_Chunk).decode


class ChunkParser:
    """Converts the chunks of one stream to parts."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._final_candidate: _Candidate | None = None
        self._block_index = 0
        self._part_type: type[TextPart] | None = None
        self._block_has_signature = False

    def parse(self, data: bytes) -> Iterator[Part]:
        chunk = _decode_chunk(data)
        if chunk.error:
            raise create_stream_error(chunk.error)
        if chunk.prompt_feedback and (reason := chunk.prompt_feedback.get("blockReason")):
            raise ModelError(f"The provider refused the prompt: {reason}.", kind="fatal")
        for candidate in chunk.candidates[:1]:
            for part in candidate.content.parts if candidate.content else ():
                if part.text or part.thought_signature or part.function_call:
                    yield self._convert_part(part)
            if candidate.finish_reason:
                self._final_candidate = candidate
        # Every chunk repeats the counts. Those of the first and the last are enough.
        if chunk.usage_metadata and (self._final_candidate or not self._usage.prompt_tokens):
            self._usage = chunk.usage_metadata.to_usage()
            yield self._usage
        if self._final_candidate:
            yield self._build_finish(self._final_candidate, chunk.response_id)

    def _convert_part(self, part: _Part) -> TextPart:
        """Merge text of one type into a block. A signature must be replayed on its own part, even an empty one."""
        signature = part.thought_signature
        part_type: type[TextPart] = TextPart
        if part.function_call:
            part_type = CallPart
        elif part.thought:
            part_type = ThinkingPart
        if part_type is not self._part_type or not part.text or (signature and self._block_has_signature):
            self._block_index += 1
            self._part_type = part_type
            self._block_has_signature = False
        self._block_has_signature |= bool(signature)
        if call := part.function_call:
            arguments = encode_json(call.args or {}).decode()
            return CallPart(arguments, self._block_index, signature, id=call.id, name=call.name)
        return part_type(part.text, self._block_index, signature)

    def _build_finish(self, candidate: _Candidate, response_id: str | None) -> Finish:
        reason = candidate.finish_reason
        if reason in ("STOP", "MAX_TOKENS"):
            return Finish("stop" if reason == "STOP" else "length", self._usage, response_id, reason)
        message = f"The provider ended the reply: {reason}. {candidate.finish_message}".rstrip()
        raise ModelError(message, kind="transient" if reason in _TRANSIENT_FINISH_REASONS else "fatal")
