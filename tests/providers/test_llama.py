"""The wire formats against a real `llama-server`. Chat Completions has more tests in tests/host/test_completions.py."""

import pytest

from pi import AssistantMessage, Text, ToolResultMessage, ToolSchema, ToolUse, UserMessage
from tests.providers.vendor import write_provider_config

MINIMAL_PROMPT_OPTIONS = {"system_prompt": "Answer in one short sentence.", "tools": [], "context_files": False}


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
async def test_llama_server_handles_streaming_history_tools_and_overflow(pi, llama, api):
    write_provider_config(pi, real={"api": api, "baseUrl": f"{llama}/v1", "models": [{"id": "tiny", "maxTokens": 40}]})
    session = await pi.open(model="real/tiny", **MINIMAL_PROMPT_OPTIONS)
    first_reply = await session.prompt("What is the capital of France?")
    assert "Paris" in first_reply.text
    assert first_reply.stop_reason == "stop"
    second_reply = await session.prompt("And of Italy?")
    assert "Rome" in second_reply.text
    assert second_reply.usage.prompt_tokens > first_reply.usage.total_tokens > first_reply.usage.output > 0

    call_content = [Text("Looking."), ToolUse("call_1|fc_1", "weather", {"city": "Oslo"})]
    history = [
        UserMessage("What is the weather in Oslo?"),
        AssistantMessage(content=call_content, api="other", provider="other", model="other"),
        ToolResultMessage("call_1|fc_1", "weather", [Text("Snow.")]),
    ]
    tool = ToolSchema("weather", "The weather.", {"type": "object", "properties": {"city": {"type": "string"}}})
    tool_reply = await session.get_context("test").complete(history, tools=[tool], max_tokens=1)
    assert tool_reply.usage.output > 0

    overflow_reply = await (await pi.open(model="real/tiny", **MINIMAL_PROMPT_OPTIONS)).prompt("many words " * 3000)
    assert "exceeds the available context size" in overflow_reply.error_message


async def test_login_discovers_llama_server_model_and_context_window(pi, llama):
    session = await pi.open(**MINIMAL_PROMPT_OPTIONS)
    pi.ui.answer("A server", "llama.cpp", llama)
    await pi.run("/login")
    assert session.model.ref == "llama.cpp/tiny.gguf"
    assert session.model.context_window == 2048
    assert session.thinking == "off"
    assert (await session.get_context("test").complete("Hi", system=".", max_tokens=1)).usage.output == 1
