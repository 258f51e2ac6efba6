"""The `Service` of `openai-codex`: its model list and login."""

from collections.abc import Sequence

from pi import UI, Host, Http, Login, Model, Provider, Service, replace
lazy from pi_codex.login import log_in_with_browser, log_in_with_device_code, refresh_login

CONTEXT_WINDOWS = {
    "gpt-6.2-sol": 500_000,
    "gpt-6.1-sol": 500_000,
    "gpt-6-sol": 272_000,
    "gpt-5.6-sol": 272_000,
    "gpt-6.3-astra": 272_000,
    "gpt-6.2-astra": 272_000,
    "gpt-6-astra": 272_000,
    "gpt-6.1-terra": 500_000,
    "gpt-5.6-terra": 272_000,
    "gpt-6-luna": 272_000,
    "gpt-5.6-luna": 272_000,
}
"""The plan offers the OpenAI API's models with these smaller context windows."""


class ChatGptPlan(Service):
    """Lists the models of a ChatGPT plan, and obtains and refreshes its OAuth tokens."""

    kind = "account"
    title = "A ChatGPT plan (Plus, Pro, Business)"

    def __init__(self, host: Host) -> None:
        self._host = host

    def get_static_models(self) -> Sequence[Model]:
        openai_provider = self._host.models.catalog.providers.get("openai")
        api_models = (
            {model.id: model for model in openai_provider.service.get_static_models()}
            if openai_provider and openai_provider.service
            else {}
        )
        return [
            _apply_plan_limits(api_models[model_id], context_window)
            for model_id, context_window in CONTEXT_WINDOWS.items()
            if model_id in api_models
        ]

    async def log_in(self, provider: Provider, ui: UI, http: Http, *, browser: bool = True) -> Login | None:

        if not browser:
            return await log_in_with_device_code(ui, http)
        methods = {"With a browser": log_in_with_browser, "With a code, on another device": log_in_with_device_code}
        method = methods.get(await ui.select("Log in to ChatGPT", list(methods)) or "")
        return await method(ui, http) if method else None

    async def renew_login(self, login: Login, http: Http) -> Login:

        return await refresh_login(login, http)


def _apply_plan_limits(model: Model, context_window: int) -> Model:
    levels = model.thinking_level_map | {"minimal": "low"}
    return replace(model, context_window=context_window, thinking_level_map=levels, compat={})
