"""Resolving model names, and selecting the default model of a session."""

from collections.abc import Awaitable, Callable

from pi.config.settings import Settings
from pi.model.catalog import Choice, UnknownProviderError
from pi.model.client import Models
from pi.model.spec import Model, ThinkingLevel
from pi.sessions.context import find_last_model
from pi.sessions.log import SessionLog
from pi.utils.errors import PiError, format_suggestion


class ModelResolver:
    """Finds models for all sessions of a host, loading provider plugins and querying servers as needed."""

    def __init__(
        self,
        *,
        models: Models,
        settings: Settings,
        offline: bool,
        load_provider: Callable[[str], Awaitable[None]],
        warn: Callable[[str], None],
    ) -> None:
        self._models = models
        self._settings = settings
        self._offline = offline
        self._load_provider = load_provider
        self._warn = warn

    async def look_up_model(self, model: Model | str, provider: str | None = None) -> Choice:
        """Resolve `model`, which is a `Model` or `[provider/]id[:level]`."""
        if isinstance(model, Model):
            await self._load_provider(model.provider)
            return Choice(model)
        await self._load_provider(provider or model)
        return await self._find_with_discovery(lambda: self._models.catalog.find_model(model, provider))

    async def resolve_model(self, model: Model | str, provider: str | None = None) -> Choice:
        """Like `look_up_model`, with a warning if the provider does not list the model."""
        choice = await self.look_up_model(model, provider)
        if not choice.is_listed:
            provider_id, model_id = choice.model.provider, choice.model.id
            listed_ids = [listed.id for listed in self._models.catalog.get_models(provider_id)]
            hint = format_suggestion(model_id, listed_ids)
            self._warn(f"{provider_id} lists no model {model_id!r}; the id is sent as it is.{hint}")
        return choice

    def get_default_thinking_level(self, model: Model) -> ThinkingLevel:
        settings = self._settings.host
        return settings.model_thinking_levels.get(model.ref, settings.default_thinking_level)

    def get_configured_thinking_level(self, model: Model) -> ThinkingLevel | None:
        """Return the level that `modelThinkingLevels` sets for `model`, if any."""
        return self._settings.host.model_thinking_levels.get(model.ref)

    async def select_default_model(self, log: SessionLog) -> Choice:
        """Return the last model of `log`, else the one in the settings, else the first usable one."""
        if choice := await self._find_last_model(log):
            return choice
        settings = self._settings.host
        enabled_choices = self._models.catalog.match_models(settings.enabled_models)
        if settings.enabled_models and not enabled_choices:
            patterns = ", ".join(settings.enabled_models)
            raise self._create_setting_error("enabledModels", f"No usable model matches {patterns}.")
        if not settings.default_model:
            return await self._select_first_usable_model(enabled_choices)
        try:
            default_choice = await self.resolve_model(settings.default_model, settings.default_provider)
        except UnknownProviderError as error:
            raise self._create_setting_error("defaultProvider", str(error)) from None
        except PiError as error:
            raise self._create_setting_error("defaultModel", str(error)) from None
        if not enabled_choices:
            return default_choice
        return next((choice for choice in enabled_choices if choice.model == default_choice.model), enabled_choices[0])

    async def _find_last_model(self, log: SessionLog) -> Choice | None:
        if not (model_key := find_last_model(log)):
            return None
        provider_id, model_id = model_key
        await self._load_provider(provider_id)
        provider = self._models.catalog.providers.get(provider_id)
        if provider and self._models.credentials.has_key(provider):
            return await self._find_with_discovery(lambda: self._models.catalog.get_model(provider_id, model_id))
        problem = "has no key" if provider else "is not configured"
        self._warn(f"This session used {provider_id}/{model_id}, which {problem}.")
        return None

    async def _select_first_usable_model(self, enabled_choices: list[Choice]) -> Choice:
        catalog = self._models.catalog
        if not catalog.get_usable_models():
            for problem in await self._models.discover_all_models(offline=self._offline):
                self._warn(problem)
        usable = enabled_choices or [Choice(model) for model in catalog.get_usable_models()]
        preferred = [choice for choice in usable if choice.model.provider == self._settings.host.default_provider]
        keyless = [
            Choice(model) for provider_id in catalog.provider_configs for model in catalog.get_models(provider_id)
        ]
        candidates = preferred or usable or keyless
        if not candidates:
            raise PiError(f"No model is configured. Run `pi auth login`, or add a provider to {catalog.path}.")
        return await self._find_with_discovery(lambda: candidates[0])

    async def _find_with_discovery(self, find: Callable[[], Choice]) -> Choice:
        """Return the result of `find`, updated from the provider's server if that can be queried."""
        choice = find()
        if not self._models.can_discover(self._models.catalog.providers[choice.model.provider], self._offline):
            return choice
        try:
            if not choice.is_listed:
                await self._models.discover_models(choice.model.provider)
                choice = find()
            return choice._replace(model=await self._models.refresh_limits(choice.model))
        except PiError as error:
            self._warn(f"{choice.model.provider} did not list its models: {error}")
            return choice._replace(is_listed=True)

    def _create_setting_error(self, key: str, problem: str) -> PiError:
        layer = self._settings.find_layer(key)
        source = layer.source if layer else "The settings"
        return PiError(f"{source}: `{key}` cannot be used. {problem}")
