"""The services of the preconfigured providers."""

from collections.abc import Sequence
from pathlib import Path

from pi import UI, Auth, Host, Http, Login, Model, Provider, Service
from pi.utils import JsonDecoder
lazy from pi.builtin.presets.discovery import fetch_models, fetch_running_model

MIN_RECOMMENDED_CONTEXT_WINDOW = 8192


class HostedService(Service):
    """A hosted API with a key. Its models are in `catalog/PROVIDER_ID.json`, and may also be discovered."""

    def __init__(self, provider_id: str, title: str, *, discovers: bool = False) -> None:
        self._provider_id = provider_id
        self.title = title
        self.supports_discovery = discovers

    def get_static_models(self) -> Sequence[Model]:
        path = Path(__file__).with_name("catalog") / f"{self._provider_id}.json"
        return JsonDecoder(list[Model]).decode(path.read_bytes()) if path.exists() else ()

    async def discover_models(self, provider: Provider, auth: Auth, http: Http) -> Sequence[Model]:
        return await fetch_models(provider, auth, http)

    async def verify_credentials(self, provider: Provider, auth: Auth, http: Http) -> None:
        base_url = provider.base_url.rstrip("/")
        key = auth.key or ""
        headers = auth.bearer_headers
        if provider.api == "anthropic-messages":
            base_url = f"{base_url.removesuffix('/v1')}/v1"
            headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        elif provider.api == "google-generative-ai":
            headers = {"x-goog-api-key": key}
        # OpenRouter's `/models` needs no key.
        endpoint = "key" if self._provider_id == "openrouter" else "models"
        await http.request_json(f"{base_url}/{endpoint}", headers=headers | dict(auth.headers))


class ServerService(Service):
    """A server that the user runs. Its login stores the URL, and its models are discovered."""

    kind = "server"
    supports_discovery = True

    def __init__(self, title: str, host: Host) -> None:
        self.title = title
        self._host = host

    async def log_in(self, provider: Provider, ui: UI, http: Http, *, browser: bool = True) -> Login | None:
        answer = await ui.input("The server's address, or Enter for the default", provider.base_url)
        if answer is None:
            return None
        url = answer.strip().rstrip("/") or provider.base_url
        if "://" not in url:
            url = f"http://{url}"
        if url.count("/") <= 2:  # The URL has no path.
            url += "/v1"
        return {"type": "api_key", "key": "", "baseUrl": url}

    async def discover_models(self, provider: Provider, auth: Auth, http: Http) -> Sequence[Model]:
        return await fetch_models(provider, auth, http)

    async def refresh_limits(self, provider: Provider, model: Model, auth: Auth, http: Http) -> Model:
        self._host.ui.status(provider.id, f"Waiting for {provider.id} to load {model.id}")
        try:
            running_model = await fetch_running_model(provider, model, auth, http)
        finally:
            self._host.ui.status(provider.id, None)
        if running_model.context_window < MIN_RECOMMENDED_CONTEXT_WINDOW:
            hint = "Set OLLAMA_CONTEXT_LENGTH=32768 for Ollama" if provider.id == "ollama" else "Raise it on the server"
            window = running_model.context_window
            self._host.warn(f"{provider.id} runs {running_model.id} with a window of only {window} tokens. {hint}.")
        return running_model
