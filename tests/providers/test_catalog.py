"""Model lookup and listing: the catalog, `models.json` and discovery."""

import pytest

from pi import PiError
from tests.providers.vendor import (
    ScriptedResponse,
    build_chatgpt_login,
    build_error_response,
    serve_ollama,
    write_provider_config,
)

OPENROUTER_MODELS = [
    {"id": "old/no-tools", "supported_parameters": ["temperature"]},
    {
        "id": "deepseek/deepseek-v9",
        "context_length": 200_000,
        "architecture": {"input_modalities": ["text", "image"]},
        "top_provider": {"context_length": None, "max_completion_tokens": 900_000},
        "supported_parameters": ["tools", "reasoning"],
        "pricing": {
            "prompt": "0.000003",
            "completion": "0.000015",
            "overrides": [{"min_prompt_tokens": 100_000, "prompt": "0.000006"}],
        },
    },
    {"id": "router/auto", "supported_parameters": ["tools"], "pricing": {"prompt": "-1", "completion": "-1"}},
]


@pytest.mark.parametrize(
    ("pattern", "ref", "level"),
    [
        ("sonnet", "anthropic/claude-sonnet-5-6", "medium"),
        ("Anthropic/OPUS:xhigh", "anthropic/claude-opus-5-6", "xhigh"),
        ("gpt-5.4:minimal", "openai/gpt-5.4", "low"),
        ("openai/gpt-oss-120b:off", "groq/openai/gpt-oss-120b", "low"),
        ("gpt-4.1:high", "openai/gpt-4.1", "off"),
    ],
)
async def test_pattern_resolves_model_and_nearest_thinking_level(pi, monkeypatch, pattern, ref, level):
    monkeypatch.setenv("GROQ_API_KEY", "k")
    session = await pi.open(model=pattern)
    assert session.model.ref == ref
    assert session.thinking == level


def test_environment_key_selects_provider_without_configuration(cli, vendor):
    assert "pi auth login" in cli.expect_failure("-ne", "-p", "go")
    write_provider_config(cli, google={"baseUrl": vendor.url})
    assert "GEMINI_API_KEY" in cli.expect_failure("-ne", "-p", "go")
    assert cli.expect_success("-ne", "-p", "go", env={"GEMINI_API_KEY": "k"}).stdout == "done\n"
    assert vendor.calls[0].path == "/models/gemini-4-argon:streamGenerateContent"


async def test_models_json_patches_preset_provider(pi):
    patch = {"models": [{"id": " gpt-4o ", "maxTokens": 7}], "modelOverrides": {"gpt-5.5": {"cost": {"input": 1}}}}
    custom_provider = {"baseUrl": "https://api.deepseek.com/v1", "api": "openai-completions", "models": [{"id": "x"}]}
    write_provider_config(pi, openai=patch, mine=custom_provider)
    catalog = (await pi.start()).models.catalog
    replaced_model = catalog.get_model("openai", "gpt-4o").model
    patched_model = catalog.get_model("openai", "gpt-5.5").model
    assert replaced_model.max_tokens == 7
    assert replaced_model.api == "openai-responses"
    assert replaced_model.cost.input == 0
    assert patched_model.cost.input == 1
    assert patched_model.cost.output == 30
    assert catalog.get_model("mine", "x").model.compat["thinkingFormat"] == "deepseek"


def test_models_json_adds_models_to_lazy_or_missing_provider(cli, vendor):
    extra_models = {"models": [{"id": "newest"}]}
    write_provider_config(
        cli,
        {"openai-codex": build_chatgpt_login()},
        mistral=extra_models,
        **{"openai-codex": extra_models | {"baseUrl": vendor.url}},
    )
    assert cli.expect_success("-p", "go").stdout == "done\n"
    assert vendor.calls[0].path == "/codex/responses"
    assert vendor.calls[0].body["model"] == "newest"
    assert "`providers.mistral.api` is missing" in cli.expect_failure("--model", "mistral/newest", "-p", "go")


async def test_invalid_model_override_fails_at_startup(pi):
    write_provider_config(pi, openai={"modelOverrides": {"gpt-5.5": {"contextWindow": "big"}}})
    with pytest.raises(PiError, match=r"providers\.openai\.modelOverrides\.gpt-5\.5\.contextWindow"):
        await pi.start()


async def test_refresh_reloads_changed_files(pi, vendor):
    models = (await pi.start()).models
    pi.write(pi.agent_dir / "models.json", "{broken")
    with pytest.raises(PiError, match="not valid JSON"):
        models.refresh()
    write_provider_config(
        pi, {"xai": {"type": "api_key", "key": "k"}}, mine=vendor.build_provider_config("openai-responses")
    )
    models.refresh()
    assert {model.provider for model in models.catalog.get_usable_models()} == {"mine", "xai", "scripted"}


def test_list_models_discovers_and_caches_models(cli, vendor):
    write_provider_config(cli, openrouter={"baseUrl": vendor.url, "apiKey": "k"})
    vendor.routes["/models"] = ScriptedResponse({"data": OPENROUTER_MODELS})
    listing = cli.expect_success("-ne", "--list-models").stdout
    assert [line.split() for line in listing.splitlines()[1:]] == [
        ["openrouter", "deepseek/deepseek-v9", "200K", "64K", "yes", "yes", "3", "15"],
        ["openrouter", "router/auto", "128K", "16.4K", "no", "no", "-", "-"],
    ]
    cli.expect_success("-ne", "--model", "deepseek/deepseek-v9", "-p", "go")
    assert [request.path for request in vendor.requests] == ["/models", "/chat/completions"]
    vendor.routes["/models"] = build_error_response(500, "down for repairs")
    cached_result = cli.expect_success("-ne", "--list-models")
    assert cached_result.stdout == listing
    assert "down for repairs" in cached_result.stderr


async def test_unknown_id_triggers_discovery_despite_corrupt_cache(pi, vendor):
    write_provider_config(pi, openrouter={"baseUrl": vendor.url, "apiKey": "k"})
    pi.write(pi.agent_dir / "cache/models/openrouter.json", '{"version": 2')
    vendor.routes["/models"] = ScriptedResponse({"data": OPENROUTER_MODELS})
    (tier,) = (await pi.open(model="openrouter/v9")).model.cost.tiers
    assert tier.input_tokens_above == 100_000
    assert tier.input == 6
    assert tier.output == 15
    assert pi.ui.notices == []


@pytest.mark.parametrize(
    ("provider", "path", "entries", "context_window"),
    [
        ("vllm", "/v1/models", [{"id": "a", "max_model_len": 9000}], 9000),
        ("groq", "/v1/models", [{"id": "whisper-large"}, {"id": "a", "context_window": 9001}], 9001),
        ("xai", "/v1/models", [{"id": "grok-imagine-video"}, {"id": "a"}], 128_000),
        (
            "lmstudio",
            "/api/v0/models",
            [
                {"id": "e", "type": "embeddings"},
                {"id": "a", "max_context_length": 99_000, "loaded_context_length": 9002},
            ],
            9002,
        ),
    ],
)
async def test_discovery_reads_context_window_of_each_server(pi, vendor, provider, path, entries, context_window):
    write_provider_config(pi, **{provider: {"baseUrl": f"{vendor.url}/v1", "apiKey": "k"}})
    vendor.routes[path] = ScriptedResponse({"data": entries})
    session = await pi.open(model=f"{provider}/a")
    await session.host.models.discover_models(provider)
    context_windows = {model.id: model.context_window for model in session.host.models.catalog.get_models(provider)}
    assert {entry["id"]: context_windows.get(entry["id"]) for entry in entries if entry["id"] in context_windows} == {
        "a": context_window
    }


@pytest.mark.parametrize(("context_window", "expects_warning"), [(16_384, False), (4096, True)])
async def test_ollama_context_window_comes_from_loaded_model(pi, vendor, context_window, expects_warning):
    write_provider_config(pi, ollama={"baseUrl": f"{vendor.url}/v1"})
    serve_ollama(vendor, context_window)
    session = await pi.open(model="ollama/qwen")
    assert session.model.id == "qwen3:8b"
    assert session.model.context_window == context_window
    assert "image" in session.model.input
    assert any("OLLAMA_CONTEXT_LENGTH" in notice for notice in pi.ui.notices) == expects_warning
    await session.prompt("go")
    assert vendor.calls[0].body.keys() == {"model", "stream", "tools", "messages", "max_tokens", "stream_options"}


@pytest.mark.parametrize(
    "response",
    [
        ScriptedResponse(b"<html>"),
        ScriptedResponse([1]),
        ScriptedResponse({"data": [{"id": 5}]}),
        ScriptedResponse({"other": 1}),
    ],
)
async def test_invalid_model_list_warns_and_uses_requested_id(pi, vendor, response):
    write_provider_config(pi, vllm={"baseUrl": vendor.url})
    vendor.routes["/models"] = response
    session = await pi.open(model="vllm/a")
    assert [notice.partition(":")[0] for notice in pi.ui.notices] == ["vllm did not list its models"]
    assert (await session.prompt("go")).text == "done"
