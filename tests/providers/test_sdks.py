"""Stream parsing, request bodies and prices, compared with the vendors' SDKs and `genai-prices`."""

import datetime
import io
import json

import anthropic
import genai_prices
import openai
import pytest
from google import genai
from PIL import Image as PillowImage

from pi import ToolSchema, Usage, replace
from pi.model import load_image
from pi.testing import Reply, call, say
from tests.providers.streams import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, STREAM_BUILDERS, build_signature
from tests.providers.validation import assert_valid
from tests.providers.vendor import open_vendor_session, write_provider_config

CALLS = [("read", {"path": 'é "😀"\n.txt', "limit": 3}), ("bash", {"command": "ls"})]
REPLIES = {
    "text": Reply(["Hé", "llo 😀\n", '"quoted"']),
    "thinking": Reply(["Yes."], thinking="Is it?"),
    "calls": Reply(["Look", "ing."], CALLS, thinking="Two things."),
    "calls alone": Reply([], CALLS),
}
MESSAGES = [{"role": "user", "content": "go"}]


def read_completions(url):
    with (
        openai.OpenAI(base_url=url, api_key="k") as sdk,
        sdk.chat.completions.stream(model="m", messages=MESSAGES) as stream,
    ):
        response = stream.get_final_completion()
    message = response.choices[0].message
    usage = response.usage
    calls = [
        (tool_call.function.name, json.loads(tool_call.function.arguments)) for tool_call in message.tool_calls or ()
    ]
    cached_tokens = usage.prompt_tokens_details.cached_tokens
    return message.content or "", calls, (usage.prompt_tokens - cached_tokens, cached_tokens, usage.completion_tokens)


def read_responses(url):
    # This client rejects an event that does not match its schema.
    sdk = openai.OpenAI(base_url=url, api_key="k", _strict_response_validation=True)
    with sdk, sdk.responses.stream(model="m", input="go") as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        response = stream.get_final_response()
    assert text == response.output_text
    calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
    cached_tokens = response.usage.input_tokens_details.cached_tokens
    return text, calls, (response.usage.input_tokens - cached_tokens, cached_tokens, response.usage.output_tokens)


def read_messages(url):
    sdk = anthropic.Anthropic(base_url=url, api_key="k", _strict_response_validation=True)
    with sdk, sdk.messages.stream(model="m", max_tokens=9, messages=MESSAGES) as stream:
        response = stream.get_final_message()
    text = "".join(block.text for block in response.content if block.type == "text")
    calls = [(block.name, block.input) for block in response.content if block.type == "tool_use"]
    return (
        text,
        calls,
        (response.usage.input_tokens, response.usage.cache_read_input_tokens, response.usage.output_tokens),
    )


def read_gemini(url):
    with genai.Client(api_key="k", vertexai=False, http_options={"base_url": url}) as sdk:
        chunks = list(sdk.models.generate_content_stream(model="m", contents="go"))
    text = "".join(part.text or "" for chunk in chunks for part in chunk.parts if not part.thought)
    calls = [
        (function_call.name, function_call.args) for chunk in chunks for function_call in chunk.function_calls or ()
    ]
    usage = chunks[-1].usage_metadata
    cached_tokens = usage.cached_content_token_count
    output = usage.candidates_token_count + usage.thoughts_token_count
    return text, calls, (usage.prompt_token_count - cached_tokens, cached_tokens, output)


SDK_READERS = {
    "openai-completions": read_completions,
    "anthropic-messages": read_messages,
    "google-generative-ai": read_gemini,
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
async def test_vendor_sdk_and_pi_parse_stream_identically(pi, vendor, api, reply):
    vendor.script += [STREAM_BUILDERS[api](reply)] * 2
    session = await open_vendor_session(pi, vendor, api)
    message = await session.get_context("test").complete("go")
    calls = [(tool_call.name, tool_call.arguments) for tool_call in message.calls]
    parsed = (message.text, calls, (message.usage.input, message.usage.cache_read, message.usage.output))
    assert parsed == SDK_READERS.get(api, read_responses)(vendor.url)
    assert parsed == ("".join(reply.deltas), reply.calls, (INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS))
    assert "".join(getattr(block, "thinking", "") for block in message.content) == reply.thinking


def create_png():
    buffer = io.BytesIO()
    PillowImage.new("RGB", (2, 2)).save(buffer, "PNG")
    return buffer.getvalue()


async def test_session_switches_through_every_wire_format_twice(pi, vendor):
    pi.use("codex")
    write_provider_config(pi, **{api: vendor.build_provider_config(api) for api in STREAM_BUILDERS})
    image = load_image(pi.write("dot.png", create_png()).read_bytes())
    session = await pi.open(model="openai-completions/m", thinking="high")
    for index, api in enumerate([*STREAM_BUILDERS, *STREAM_BUILDERS]):
        await session.set_model(f"{api}/m")
        tool_calls = call("read", path="dot.png") + call("bash", command=f"echo result-{index}; false")
        vendor.script += [
            say("Looking.", thinking=f"thought-{index}") + tool_calls,
            say(f"answer-{index}", thinking="So."),
        ]
        assert (await session.prompt(f"question-{index}", [image])).text == f"answer-{index}"
    assert [request.api for request in vendor.calls[::2]] == [*STREAM_BUILDERS, *STREAM_BUILDERS]
    for turn, request in enumerate(vendor.calls):
        assert_valid(request)
        body = request.content.decode()
        assert body.count(image.data) == turn + 1
        for earlier_turn in range(turn // 2):
            assert all(f"{label}-{earlier_turn}" in body for label in ("question", "result", "answer"))
        for earlier_turn in range(0, turn, 2):
            is_same_api = vendor.calls[earlier_turn].api == request.api
            assert (f"thought-{earlier_turn // 2}" in body) == is_same_api
            assert (f'"id":"fc_{earlier_turn}_' in body) == (is_same_api and "responses" in request.api)
            assert (build_signature(earlier_turn) in body) == (is_same_api and request.api != "openai-completions")


@pytest.mark.parametrize(
    ("choice", "expected_fragments"),
    [
        ("none", ('"tool_choice":"none"', '{"type":"none"}', '"NONE"')),
        ("required", ('"tool_choice":"required"', '{"type":"any"}', '"ANY"')),
        (ToolSchema("read"), ('"name":"read"}', '"allowedFunctionNames":["read"]')),
    ],
)
async def test_tool_choice_and_temperature_are_encoded(pi, vendor, api, choice, expected_fragments):
    session = await open_vendor_session(pi, vendor, api, thinking="off")
    await session.prompt("go")
    await session.host.models.stream(
        replace((await session.get_context("test").preview()).request, tool_choice=choice, temperature=0.25)
    )
    default_body, modified_body = (request.content.decode() for request in vendor.calls)
    assert_valid(vendor.calls[1])
    assert [fragment for fragment in expected_fragments if fragment in modified_body and fragment not in default_body]
    assert ('"temperature":0.25' in modified_body) == ("codex" not in api)


async def test_catalog_models_produce_valid_requests_at_each_thinking_level(pi, vendor):
    provider_ids = ("anthropic", "openai", "google", "groq", "xai")
    write_provider_config(pi, **{name: {"baseUrl": vendor.url, "apiKey": "k"} for name in provider_ids})
    session = await pi.open()
    distinct_models = {
        (model.provider, str(model.compat), str(model.thinking_level_map), model.id[:8]): model
        for name in provider_ids
        for model in session.host.models.catalog.get_models(name)
    }
    for model in distinct_models.values():
        for level in model.thinking_levels:
            await session.get_context("test").complete("go", model=model, thinking=level)
            assert_valid(vendor.calls[-1])
    assert len(vendor.calls) > len(distinct_models)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google", "deepseek", "groq", "xai"])
@pytest.mark.parametrize("prompt_tokens", [20_000, 300_000])
async def test_catalog_prices_match_genai_prices(pi, provider, prompt_tokens):
    request_time = datetime.datetime(2027, 1, 4, 2, tzinfo=datetime.UTC)  # in DeepSeek's peak hours
    actual_costs = {}
    expected_costs = {}
    for model in (await pi.start()).models.catalog.get_models(provider):
        cache_write = 3000 if model.cost.cache_write else 0
        cache_read = 7000 if model.cost.cache_read else 0
        actual_costs[model.id] = model.cost.price_usage(
            Usage(prompt_tokens - cache_read - cache_write, 500, cache_read, cache_write)
        ).cost.total
        usage = genai_prices.Usage(
            input_tokens=prompt_tokens, output_tokens=500, cache_read_tokens=cache_read, cache_write_tokens=cache_write
        )
        name = "x-ai" if provider == "xai" else provider
        price = genai_prices.calc_price(usage, model.id, provider_id=name, genai_request_timestamp=request_time)
        expected_costs[model.id] = float(price.total_price)
    assert actual_costs
    assert actual_costs == pytest.approx(expected_costs)
