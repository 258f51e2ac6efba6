"""Converting a Chat Completions request to a pi `Request`."""

from typing import Literal

from pi import THINKING_LEVELS, Host, Model, Request, ThinkingLevel, ToolSchema, replace
from pi_gateway.envelope import EnvelopeCodec
from pi_gateway.errors import create_invalid_value_error
from pi_gateway.history import read_history
from pi_gateway.schema import ChatRequest, FunctionItem

_LEVELS_BY_EFFORT: dict[str, ThinkingLevel] = {"none": "off", **{level: level for level in THINKING_LEVELS}}


def build_model_request(chat_request: ChatRequest, model: Model, host: Host, envelope_codec: EnvelopeCodec) -> Request:
    system, messages = read_history(chat_request.messages, model, envelope_codec)
    tools = [_build_tool_schema(item, f"tools[{index}]") for index, item in enumerate(chat_request.tools or ())]
    if chat_request.reasoning_effort:
        model, thinking = _apply_reasoning_effort(model, chat_request.reasoning_effort)
    else:
        thinking = model.get_nearest_thinking_level(host.get_default_thinking_level(model))
    return Request(
        model=model,
        system=system,
        messages=messages,
        tools=tools,
        tool_choice=_resolve_tool_choice(chat_request, tools),
        temperature=chat_request.temperature,
        max_tokens=chat_request.output_limit,
        thinking=thinking,
        thinking_budgets=host.settings.host.thinking_budgets,
    )


def _build_tool_schema(item: FunctionItem, param: str) -> ToolSchema:
    function = item.require_function(param)
    parameters = function.parameters or {"type": "object", "properties": {}}
    return ToolSchema(function.name, function.description or "", parameters)


def _resolve_tool_choice(
    chat_request: ChatRequest, tools: list[ToolSchema]
) -> Literal["auto", "none", "required"] | ToolSchema:
    if isinstance(chat_request.tool_choice, FunctionItem):
        name = chat_request.tool_choice.require_function("tool_choice").name
        for tool in tools:
            if tool.name == name:
                return tool
        raise create_invalid_value_error("tool_choice", "`tool_choice` names a function that is not in `tools`.")
    if chat_request.tool_choice == "required" and not tools:
        raise create_invalid_value_error("tool_choice", "`tool_choice` is `required`, but there are no `tools`.")
    return chat_request.tool_choice or "auto"


def _apply_reasoning_effort(model: Model, effort: str) -> tuple[Model, ThinkingLevel]:
    """Return the model and thinking level for `effort`. OpenAI APIs receive it verbatim; others need a pi level."""
    level = _LEVELS_BY_EFFORT.get(effort)
    if model.api.startswith("openai-"):
        level = level or "medium"
        return replace(model, reasoning=True, thinking_level_map={level: effort}), level
    if level is None:
        raise create_invalid_value_error(
            "reasoning_effort", f"For this model, `reasoning_effort` is one of {', '.join(_LEVELS_BY_EFFORT)}."
        )
    return model, model.get_nearest_thinking_level(level)
