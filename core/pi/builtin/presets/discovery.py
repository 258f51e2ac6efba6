"""Model discovery for the preconfigured providers, whose servers use different response formats."""

import asyncio
import re
from typing import Any

from msgspec import Struct, field

from pi import Auth, Http, Model, ModelError, Prices, Provider, replace
from pi.utils import convert_data

LIST_TIMEOUT_SECONDS = 10
LOAD_TIMEOUT_SECONDS = 300
OLLAMA_DEFAULT_CONTEXT_WINDOW = 4096
"""Ollama's default on a machine with little video memory. It silently truncates a longer prompt."""
OPENROUTER_RECOMMENDED_MODEL = "moonshotai/kimi-k2.7-code"
_NON_CHAT_ID_PATTERN = r"embed|rerank|whisper|orpheus|-tts|prompt-guard|-image|imagine|-voice"
_OPENROUTER_PRICE_KEYS = {
    "input": "prompt",
    "output": "completion",
    "cacheRead": "input_cache_read",
    "cacheWrite": "input_cache_write",
}
Json = dict[str, Any]


class _ModelEntry(Struct):
    """An item of `/models`, with the fields that each server adds to OpenAI's."""

    id: str
    name: str | None = None
    owned_by: str | None = None
    type: str | None = None
    loaded_context_length: int | None = None  # LM Studio
    max_context_length: int | None = None
    max_model_len: int | None = None  # vLLM
    meta: Json | None = None  # llama.cpp
    context_window: int | None = None  # Groq
    max_completion_tokens: int | None = None
    context_length: int | None = None  # OpenRouter, like the fields below
    top_provider: Json | None = None
    architecture: Json | None = None
    supported_parameters: list[str] | None = None
    reasoning: Any = None
    pricing: Json | None = None


class _OllamaModel(Struct):
    """An item of Ollama's `/api/tags` or `/api/ps`."""

    name: str
    context_length: int | None = None


class _OllamaDetails(Struct):
    """The response of Ollama's `/api/show`."""

    capabilities: list[str] = field(default_factory=lambda: ["tools"])
    parameters: str = ""
    model_info: Json = {}


class _DiscoveryClient:
    """Sends authenticated JSON requests to one provider's server."""

    def __init__(self, provider: Provider, auth: Auth, http: Http) -> None:
        self.base_url = provider.base_url.rstrip("/")
        self.root_url = self.base_url.removesuffix("/v1")
        self._headers = auth.bearer_headers
        self._http = http

    async def request_json(self, url: str, body: object = None, timeout: float = LIST_TIMEOUT_SECONDS) -> Json:
        response = await self._http.request_json(url, body, headers=self._headers, timeout=timeout)
        return convert_data(response, Json, source="The server's response")

    async def request_list(self, url: str, key: str) -> Any:
        response = await self.request_json(url)
        if key not in response:
            raise ModelError("The server sent no list of models. Check its address.", kind="fatal")
        return response[key] or []


async def fetch_models(provider: Provider, auth: Auth, http: Http) -> list[Model]:
    """Return the server's models, except those that it reports as unable to chat or call tools."""
    client = _DiscoveryClient(provider, auth, http)
    if provider.id == "ollama":
        return await _fetch_ollama_models(client)
    url = f"{client.root_url}/api/v0/models" if provider.id == "lmstudio" else f"{client.base_url}/models"
    entries = convert_data(
        await client.request_list(url, "data"), list[_ModelEntry], source="The server's list of models"
    )
    # The recommended model comes first.
    entries.sort(key=lambda entry: not (entry.id == OPENROUTER_RECOMMENDED_MODEL or entry.loaded_context_length))
    models = [_convert_entry(entry) for entry in entries if _supports_tool_calls(entry)]
    if len(models) == 1 and entries[0].owned_by == "llamacpp":
        return [_apply_chat_template(models[0], await client.request_json(f"{client.root_url}/props"))]
    return models


async def fetch_running_model(provider: Provider, model: Model, auth: Auth, http: Http) -> Model:
    """Return `model` with the limits that its server currently applies."""
    if provider.id != "ollama":
        current_models = await fetch_models(provider, auth, http)
        return next((current for current in current_models if current.id == model.id), model)
    client = _DiscoveryClient(provider, auth, http)
    context_windows = await _fetch_ollama_context_windows(client)
    if model.id not in context_windows:  # Ollama chooses the context window when it loads a model.
        await client.request_json(
            f"{client.root_url}/api/generate", {"model": model.id, "stream": False}, LOAD_TIMEOUT_SECONDS
        )
        context_windows = await _fetch_ollama_context_windows(client)
    return replace(model, context_window=context_windows.get(model.id) or model.context_window)


def _supports_tool_calls(entry: _ModelEntry) -> bool:
    if entry.supported_parameters is not None:
        return "tools" in entry.supported_parameters
    return entry.type != "embeddings" and not re.search(_NON_CHAT_ID_PATTERN, entry.id, re.IGNORECASE)


def _convert_entry(entry: _ModelEntry) -> Model:
    defaults = Model(entry.id)
    top_provider = entry.top_provider or {}
    running_window = entry.loaded_context_length or entry.max_model_len or (entry.meta or {}).get("n_ctx")
    context_window = (
        running_window or top_provider.get("context_length") or entry.context_length or entry.context_window
    )
    has_vision = entry.type == "vlm" or "image" in (entry.architecture or {}).get("input_modalities", ())
    requires_thinking = isinstance(entry.reasoning, dict) and entry.reasoning.get("mandatory")
    return Model(
        entry.id,
        entry.name or "",
        reasoning="reasoning" in (entry.supported_parameters or ()),
        input=("text", "image") if has_vision else ("text",),
        context_window=context_window or entry.max_context_length or defaults.context_window,
        # A router reserves credit for the entire limit, so a very large one fails on a small balance.
        max_tokens=min(
            top_provider.get("max_completion_tokens") or entry.max_completion_tokens or defaults.max_tokens, 64_000
        ),
        cost=_convert_prices(entry.pricing or {}),
        thinking_level_map={"off": None} if requires_thinking else {},
    )


def _convert_prices(pricing: Json) -> Prices:
    """Convert OpenRouter's per-token price strings. A negative price means a variable one, and becomes 0."""

    def convert_rates(token_prices: Json) -> Json:
        return {
            rate_name: max(0, round(float(token_prices.get(price_key) or 0) * 1e6, 6))
            for rate_name, price_key in _OPENROUTER_PRICE_KEYS.items()
        }

    tier_overrides = [tier for tier in pricing.get("overrides") or () if "min_prompt_tokens" in tier]
    tiers = [convert_rates(pricing | tier) | {"inputTokensAbove": tier["min_prompt_tokens"]} for tier in tier_overrides]
    return convert_data(convert_rates(pricing) | {"tiers": tiers}, Prices, source="The server's prices")


def _apply_chat_template(model: Model, properties: Json) -> Model:
    """Return `model` with the capabilities that llama.cpp's `/props` and its chat template indicate."""
    template = str(properties.get("chat_template"))
    has_thinking_toggle = "enable_thinking" in template
    return replace(
        model,
        reasoning=has_thinking_toggle or "reasoning_effort" in template,
        thinking_level_map={} if has_thinking_toggle else {"off": None, "minimal": None},
        input=("text", "image") if (properties.get("modalities") or {}).get("vision") else ("text",),
    )


async def _fetch_ollama_list(client: _DiscoveryClient, path: str) -> list[_OllamaModel]:
    return convert_data(
        await client.request_list(f"{client.root_url}{path}", "models"), list[_OllamaModel], source="Ollama's list"
    )


async def _fetch_ollama_context_windows(client: _DiscoveryClient) -> dict[str, int | None]:
    """Return the context window of each loaded model, by name."""
    return {model.name: model.context_length for model in await _fetch_ollama_list(client, "/api/ps")}


async def _fetch_ollama_models(client: _DiscoveryClient) -> list[Model]:
    names = [model.name for model in await _fetch_ollama_list(client, "/api/tags")]
    loaded_windows = await _fetch_ollama_context_windows(client)
    responses = await asyncio.gather(
        *(client.request_json(f"{client.root_url}/api/show", {"model": name}) for name in names)
    )
    models = []
    for name, response in zip(names, responses, strict=True):
        details = convert_data(response, _OllamaDetails, source=f"Ollama's details of {name}")
        if "tools" in details.capabilities:
            context_window = loaded_windows.get(name) or _get_ollama_context_window(name, details)
            has_vision = "vision" in details.capabilities
            models.append(
                Model(name, input=("text", "image") if has_vision else ("text",), context_window=context_window)
            )
    return models


def _get_ollama_context_window(name: str, details: _OllamaDetails) -> int:
    if num_ctx_match := re.search(r"^num_ctx\s+([1-9]\d*)", details.parameters, re.MULTILINE):
        return int(num_ctx_match[1])
    trained_lengths = (value for key, value in details.model_info.items() if key.endswith(".context_length"))
    return (
        next(trained_lengths, OLLAMA_DEFAULT_CONTEXT_WINDOW)
        if name.endswith("cloud")
        else OLLAMA_DEFAULT_CONTEXT_WINDOW
    )
