"""Converting a client's chat messages to pi's messages."""

from collections.abc import Sequence
from typing import Any

from pi import AssistantMessage, Message, Model, Text, ToolResultMessage, ToolUse, UserMessage, WireMessage
from pi.model import to_wire_messages
from pi.utils import JsonDecoder, truncate_text
from pi_gateway.envelope import DETAIL_TYPE, Block, EnvelopeCodec, NativeReply, get_public_call_id
from pi_gateway.errors import ApiError, create_invalid_value_error, create_unsupported_value_error
from pi_gateway.schema import ChatMessage, FunctionItem

_decode_arguments = JsonDecoder(dict[str, Any]).decode


def read_history(
    messages: Sequence[ChatMessage], model: Model, envelope_codec: EnvelopeCodec
) -> tuple[str, list[WireMessage]]:
    """Return the system prompt, joined from all system and developer messages, and the conversation."""
    system_texts: list[str] = []
    history: list[Message] = []
    pending_calls: dict[str, ToolUse] = {}
    for index, message in enumerate(messages):
        param = f"messages[{index}]"
        text = _extract_text(message, param)
        if message.role == "user":
            history.append(UserMessage(text))
        elif message.role == "assistant":
            calls = [
                _parse_tool_call(item, f"{param}.tool_calls[{call_index}]")
                for call_index, item in enumerate(message.tool_calls or ())
            ]
            if len({call.id for call in calls}) < len(calls):
                raise create_invalid_value_error(
                    f"{param}.tool_calls", "Two tool calls of one message have the same id."
                )
            reply = _build_reply(text, calls, _decrypt_native_reply(message, param, model, envelope_codec), model)
            pending_calls = {
                client_call.id: native_call for client_call, native_call in zip(calls, reply.calls, strict=True)
            }
            history.append(reply)
        elif message.role == "tool":
            call = pending_calls.pop(message.tool_call_id or "", None)
            if not call:
                error_message = f"{truncate_text(repr(message.tool_call_id), 100)} names no unanswered call"
                raise create_invalid_value_error(
                    f"{param}.tool_call_id", f"`tool_call_id` {error_message} of the last assistant message."
                )
            history.append(ToolResultMessage(call.id, call.name, [Text(text)]))
        elif text:
            system_texts.append(text)
    conversation = to_wire_messages(history, model)
    if not conversation:
        raise create_invalid_value_error("messages", "`messages` needs a user message with some text.")
    return "\n\n".join(system_texts), conversation


def _extract_text(message: ChatMessage, param: str) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    for index, part in enumerate(message.content):
        if part.type not in ("text", "refusal"):
            raise create_unsupported_value_error(
                f"{param}.content[{index}].type", "Only text is supported: no image, audio or file."
            )
    return "\n".join(part.text or part.refusal or "" for part in message.content)


def _parse_tool_call(item: FunctionItem, param: str) -> ToolUse:
    function = item.require_function(param)
    if not item.id:
        raise create_invalid_value_error(f"{param}.id", "A tool call needs its id.")
    try:
        return ToolUse(item.id, function.name, _decode_arguments(function.arguments or "{}"))
    except ValueError as error:  # the model generated them, so rejecting them would block the conversation permanently
        return ToolUse(item.id, function.name, {}, malformed=str(error))


def _decrypt_native_reply(
    message: ChatMessage, param: str, model: Model, envelope_codec: EnvelopeCodec
) -> NativeReply | None:
    native_reply = None
    for detail in message.reasoning_details or ():
        if detail.type != DETAIL_TYPE:
            continue
        native_reply = envelope_codec.decrypt_reply(model, detail.data or "")
        if not native_reply:
            error_message = "This envelope was changed, or comes from another model or gateway. Omit it to continue."
            raise ApiError(400, "invalid_reasoning_details", error_message, param=f"{param}.reasoning_details")
    return native_reply


def _build_reply(text: str, calls: list[ToolUse], native_reply: NativeReply | None, model: Model) -> AssistantMessage:
    """Return `native_reply` as a message, unless the client has edited `text` or `calls`, which are then used."""
    api = ""
    content: list[Block] = [Text(text), *calls] if text else [*calls]
    if native_reply and _get_client_view(native_reply.content) == _get_client_view(content):
        api = native_reply.api
        content = native_reply.content
    return AssistantMessage(content=content, api=api, provider=model.provider, model=model.id)


def _get_client_view(content: list[Block]) -> object:
    text = "".join(block.text for block in content if isinstance(block, Text))
    return text.strip(), [
        (get_public_call_id(block.id), block.name, block.arguments) for block in content if isinstance(block, ToolUse)
    ]
