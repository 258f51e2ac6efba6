"""The body of a Chat Completions request. Null means absent, and keys that are not named here are ignored."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pi.utils import JsonDecoder, truncate_text
from pi_gateway.errors import create_invalid_value_error, create_unsupported_value_error

PositiveInt = Annotated[int, Meta(gt=0, lt=2**31)]
NonEmptyString = Annotated[str, Meta(min_length=1)]


class ContentPart(Struct):
    """One element of a message's `content` array."""

    type: str
    text: str | None = None
    refusal: str | None = None


class Function(Struct):
    """A function's definition in a tool, or its name and `arguments` in a tool call."""

    name: NonEmptyString
    description: str | None = None
    parameters: dict[str, Any] | None = None
    arguments: str | None = None


class FunctionItem(Struct):
    """A tool, a tool call or a named `tool_choice`."""

    type: str | None = None
    id: str | None = None
    function: Function | None = None

    def require_function(self, param: str) -> Function:
        if self.type not in (None, "function"):
            raise create_unsupported_value_error(f"{param}.type", "Only function tools are supported.")
        if self.function is None:
            raise create_invalid_value_error(f"{param}.function", f"`{param}.function` is missing.")
        return self.function


class ReasoningDetail(Struct):
    """One element of `reasoning_details`. `data` holds an envelope."""

    type: str | None = None
    data: str | None = None


class ChatMessage(Struct):
    """One element of `messages`."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    tool_calls: list[FunctionItem] | None = None
    tool_call_id: str | None = None
    reasoning_details: list[ReasoningDetail] | None = None


class StreamOptions(Struct):
    """The `stream_options` object."""

    include_usage: bool | None = None


class ResponseFormat(Struct):
    """The `response_format` object."""

    type: str | None = None


class ChatRequest(Struct):
    """The body of `POST /v1/chat/completions`."""

    model: str
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tools: list[FunctionItem] | None = None
    tool_choice: Literal["auto", "none", "required"] | FunctionItem | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    reasoning_effort: NonEmptyString | None = None

    # Parsed only to be rejected: ignoring these fields would return a reply that the client did not request.
    n: PositiveInt | None = None
    response_format: ResponseFormat | None = None
    modalities: list[str] | None = None
    stop: Any = None
    logprobs: Any = None
    functions: Any = None
    web_search_options: Any = None

    @property
    def output_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def includes_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


_decode_request = JsonDecoder(ChatRequest).decode


def parse_request(body: bytes) -> ChatRequest:
    try:
        request = _decode_request(body)
    except ValueError as error:
        field_match = re.search(r"at `\$\.([^`]+)`$|required field `(\w+)`$", str(error))
        param = field_match and (field_match[1] or field_match[2])
        raise create_invalid_value_error(
            param, f"The body is not a valid request: {truncate_text(str(error), 300)}"
        ) from None
    _reject_unsupported_fields(request)
    return request


def _reject_unsupported_fields(request: ChatRequest) -> None:
    format_type = request.response_format and request.response_format.type
    for param, is_requested, message in (
        ("n", request.n not in (None, 1), "One request gives one choice, so `n` must be 1."),
        ("response_format", format_type not in (None, "text"), "Schema-constrained and JSON output are not supported."),
        ("modalities", set(request.modalities or ()) - {"text"}, "Only text output is supported."),
        ("stop", request.stop, "Stop sequences are not supported."),
        ("logprobs", request.logprobs, "Log probabilities are not supported."),
        ("functions", request.functions, "`functions` is not supported. Use `tools`."),
        ("web_search_options", request.web_search_options is not None, "The gateway runs no search."),
    ):
        if is_requested:
            raise create_unsupported_value_error(param, message)
