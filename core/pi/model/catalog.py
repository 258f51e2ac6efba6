"""The catalog of providers and models from plugins and `models.json`, and model lookup by name."""

import operator
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pi.model.credentials import Credentials
from pi.model.discovery_cache import DiscoveryCache
from pi.model.provider import Provider
from pi.model.spec import THINKING_LEVELS, Model, ThinkingLevel
from pi.utils.config_files import convert_data, merge_mappings, normalize_keys, read_config_file
from pi.utils.errors import PiError, format_suggestion


class UnknownProviderError(PiError):
    """A name refers to no provider."""


class Choice(NamedTuple):
    """The result of a model lookup."""

    model: Model
    """The model, with its provider's defaults and the user's overrides applied."""
    thinking: ThinkingLevel | None = None
    """The level in the pattern's `:level` suffix, if it has one."""
    is_listed: bool = True
    """False for an id that its provider does not list, which is sent unchanged."""


class _ModelConfig(msgspec.Struct, rename="camel"):
    """The keys of a provider entry in `models.json` that add or patch models."""

    models: list[dict[str, Any]] = []
    model_overrides: dict[str, dict[str, Any]] = {}


class _ModelsFile(msgspec.Struct):
    """The top level of `models.json`."""

    providers: dict[str, dict[str, Any]] = {}


class ModelCatalog:
    """The providers and models from plugins, patched by `models.json`. Available as `host.models.catalog`.

    A provider's model list is built on first use, so start-up loads only the provider that it needs.
    """

    def __init__(
        self, providers: Iterable[Provider], credentials: Credentials, discovery_cache: DiscoveryCache
    ) -> None:
        self.path: Path = credentials.path.with_name("models.json")
        """The path of `models.json`."""
        self._has_key = credentials.has_key
        self._logged_in_provider_ids = credentials.stored_provider_ids
        self._discovery_cache = discovery_cache
        self._models_by_provider: dict[str, list[Model]] = {}
        self._model_configs: dict[str, _ModelConfig] = {}
        self._configured_models: dict[str, list[Model]] = {}
        base_urls = credentials.base_urls
        plugin_providers = {
            provider.id: replace(provider, base_url=base_urls.get(provider.id, provider.base_url))
            for provider in providers
        }
        document = normalize_keys(read_config_file(self.path), _ModelsFile)
        entries = convert_data(document, _ModelsFile, source=self.path).providers
        self.provider_configs: dict[str, dict[str, Any]] = {
            provider_id: normalize_keys(normalize_keys(entry, Provider), _ModelConfig)
            for provider_id, entry in entries.items()
        }
        """The provider entries of `models.json`, with camelCase keys, by provider id."""
        configured_providers = {
            provider_id: self._configure_provider(provider_id, plugin_providers)
            for provider_id in self.provider_configs
        }
        self.providers: dict[str, Provider] = configured_providers | plugin_providers | configured_providers
        """Every provider by id. Those with an entry in `models.json` come first."""

    @property
    def models(self) -> list[Model]:
        """The models of every provider, including those without a key."""
        return [model for provider_id in self.providers for model in self.get_models(provider_id)]

    def get_models(self, provider_id: str) -> list[Model]:
        """Return the models of the provider `provider_id`: those in `models.json`, the plugin's, then discovered ones.

        Raises:
            KeyError: If `provider_id` is not a key of `providers`.
        """
        if provider_id not in self._models_by_provider:
            provider = self.providers[provider_id]
            models = [*self._configured_models.get(provider_id, ()), *provider.models]
            if provider.service:
                models += provider.service.get_static_models()
                if provider.service.supports_discovery:
                    models += self._discovery_cache.get_models(provider)
            models_by_id: dict[str, Model] = {}
            for model in models:
                models_by_id.setdefault(model.id, model)
            self._models_by_provider[provider_id] = [
                provider.apply_defaults(self._apply_overrides(provider_id, model)) for model in models_by_id.values()
            ]
        return self._models_by_provider[provider_id]

    def get_usable_models(self) -> list[Model]:
        """Return the models that have a wire format, and whose provider has a key or needs none."""
        provider_ids = (provider_id for provider_id, provider in self.providers.items() if self._has_key(provider))
        return [model for provider_id in provider_ids for model in self.get_models(provider_id) if model.api]

    def get_provider(self, name: str) -> Provider:
        """Return the provider whose id is `name`, ignoring case.

        Raises:
            PiError: If there is no such provider.
        """
        provider = self.providers.get(name) or self._find_provider(name)
        if provider is None:
            hint = format_suggestion(name, self.providers) or f" Add it to {self.path}."
            raise UnknownProviderError(f"Unknown provider {name!r}.{hint}")
        return provider

    def get_model(self, provider_name: str, model_id: str) -> Choice:
        """Return the model with exactly this id. An unlisted id gets the URL and API of the provider's first model.

        Args:
            provider_name: The provider's id, in any case.
            model_id: The model's id.

        Raises:
            PiError: If there is no such provider.
        """
        provider = self.get_provider(provider_name)
        models = self.get_models(provider.id)
        listed_model = next((model for model in models if model.id == model_id), None)
        if model := listed_model or self._resolve_unlisted_model(provider.id, model_id):
            return Choice(model)
        template = models[0] if models else provider.apply_defaults(Model(model_id))
        model = Model(model_id, model_id, provider.id, template.api, template.base_url, compat=template.compat)
        return Choice(self._apply_overrides(provider.id, model), is_listed=False)

    def find_model(self, pattern: str, provider_name: str | None = None) -> Choice:
        """Return the model that `pattern` names: an exact match, else a substring match on its id or name.

        Args:
            pattern: `[provider/]id[:level]`, in any case.
            provider_name: Restricts the search to this provider.

        Raises:
            PiError: If the provider is unknown, no model matches, or models of several providers match.
        """
        provider_id = None if provider_name is None else self.get_provider(provider_name).id
        prefix, _, unprefixed_pattern = pattern.partition("/")
        prefix_provider = self._find_provider(prefix) if unprefixed_pattern else None
        if prefix_provider and provider_id in (None, prefix_provider.id):
            candidates = self.get_models(prefix_provider.id)
            choice = self._find_exact_match(candidates, pattern)
            if choice is None and provider_id is None:
                # `deepseek/x` may be a model id of another provider, but only a usable provider counts.
                choice = self._find_exact_match(self.get_usable_models(), pattern)
            provider_id = prefix_provider.id
            name, level = split_thinking_level(unprefixed_pattern)
        else:
            candidates = self.get_models(provider_id) if provider_id else self.models
            choice = self._find_exact_match(candidates, pattern)
            name, level = split_thinking_level(pattern)
        if choice:
            return choice
        if provider_id and (unlisted_model := self._resolve_unlisted_model(provider_id, name)):
            return Choice(unlisted_model, level)
        if matches := _filter_by_substring(candidates, name):
            return Choice(self._select_best_match(matches, pattern), level)
        if provider_id is not None:
            return self.get_model(provider_id, name)._replace(thinking=level)
        model_names = [model_name for model in candidates for model_name in (model.ref, model.id)]
        hint = format_suggestion(name, model_names) or f" See `pi --list-models`, or add it to {self.path}."
        raise PiError(f"No model matches {pattern!r}.{hint}")

    def match_models(self, patterns: Iterable[str], *, usable_only: bool = True) -> list[Choice]:
        """Return every model that matches one of `patterns`, in the order of the patterns and without duplicates.

        Args:
            patterns: Glob patterns or substrings of `[provider/]id`, each with an optional `:level` suffix.
            usable_only: Whether to search only the models of `get_usable_models`.
        """
        candidates = self.get_usable_models() if usable_only else self.models
        choices: dict[str, Choice] = {}
        for pattern in patterns:
            name, level = split_thinking_level(pattern)
            for model in _filter_by_name(candidates, name, fnmatchcase) or _filter_by_substring(candidates, name):
                choices.setdefault(model.ref, Choice(model, level))
        return list(choices.values())

    def require_api(self, model: Model) -> None:
        """Raise `PiError`, naming the missing key of `models.json`, if `model` has no wire format."""
        if not model.api:
            hint = 'Add it, for example "api": "openai-completions".'
            raise PiError(f"{self.path}: `providers.{model.provider}.api` is missing. {hint}")

    def _set_discovered_models(self, provider: Provider, models: Sequence[Model]) -> None:
        """Replace the discovered models of `provider`. `Models` calls this."""
        self._discovery_cache.set_models(provider, models)
        self._models_by_provider.pop(provider.id, None)

    def _configure_provider(self, provider_id: str, plugin_providers: dict[str, Provider]) -> Provider:
        """Validate a provider's entry in `models.json`, and return the plugin's provider patched by it."""
        key = f"providers.{provider_id}"
        entry = self.provider_configs[provider_id]
        model_config = convert_data(entry, _ModelConfig, source=self.path, key=key)
        self._model_configs[provider_id] = model_config
        self._configured_models[provider_id] = [
            self._parse_model(model_entry, f"{key}.models[{index}]")
            for index, model_entry in enumerate(model_config.models)
            if model_entry.get("type", "chat") == "chat"
        ]
        base = plugin_providers.get(provider_id)
        if base is None:
            base = Provider(provider_id, compat=_get_compat_by_origin(entry.get("baseUrl"), plugin_providers.values()))
        fields = merge_mappings(msgspec.to_builtins(replace(base, models=(), service=None)), entry)
        fields |= {"id": provider_id, "models": [], "service": None}
        provider = convert_data(fields, Provider, source=self.path, key=key)
        # An entry may add models to a provider that loads on demand, or that only the TypeScript Pi has.
        if provider.base_url and provider_id not in self._logged_in_provider_ids:
            for model in self._configured_models[provider_id]:
                self.require_api(provider.apply_defaults(model))
        # Report an invalid override at start-up, not when the model is first listed.
        for model_id in model_config.model_overrides:
            self._apply_overrides(provider_id, Model(model_id))
        return replace(provider, models=base.models, service=base.service)

    def _parse_model(self, entry: dict[str, Any], key: str) -> Model:
        model = convert_data(normalize_keys(entry, Model), Model, source=self.path, key=key)
        if not model.id.strip():
            raise PiError(f"{self.path}: `{key}.id` is empty.")
        return replace(model, id=model.id.strip())

    def _apply_overrides(self, provider_id: str, model: Model) -> Model:
        model_config = self._model_configs.get(provider_id)
        overrides = model_config.model_overrides.get(model.id) if model_config else None
        if not overrides:
            return model
        fields = merge_mappings(msgspec.to_builtins(model), normalize_keys(overrides, Model))
        return convert_data(fields, Model, source=self.path, key=f"providers.{provider_id}.modelOverrides.{model.id}")

    def _find_provider(self, name: str) -> Provider | None:
        return {provider.id.lower(): provider for provider in self.providers.values()}.get(name.lower())

    def _resolve_unlisted_model(self, provider_id: str, model_id: str) -> Model | None:
        provider = self.providers[provider_id]
        model = provider.service.resolve_unlisted_model(provider, model_id) if provider.service else None
        if model is None:
            return None
        return provider.apply_defaults(self._apply_overrides(provider_id, model))

    def _find_exact_match(self, candidates: list[Model], pattern: str) -> Choice | None:
        # The unsplit pattern is tried first, because an id may itself end in `:high`.
        for name, level in ((pattern, None), split_thinking_level(pattern)):
            if matches := _filter_by_name(candidates, name):
                return Choice(self._select_best_match(matches, pattern), level)
        return None

    def _select_best_match(self, matches: list[Model], pattern: str) -> Model:
        """Return the model whose id has the fewest letters. Ties go to the first, as lists begin with the newest."""
        matches = [model for model in matches if self._has_key(self.providers[model.provider])] or matches
        if len({model.provider for model in matches}) > 1:
            refs = ", ".join(model.ref for model in matches[:6])
            raise PiError(f"{pattern!r} matches models of several providers. Name one of {refs}.")
        return min(matches, key=lambda model: sum(map(str.isalpha, model.id)))


def split_thinking_level(pattern: str) -> tuple[str, ThinkingLevel | None]:
    """Split `name:level` into the name and the level. Return `(pattern, None)` if it has no level suffix."""
    name, _, suffix = pattern.rpartition(":")
    for level in THINKING_LEVELS:
        if name and level == suffix.lower():
            return name, level
    return pattern, None


def _filter_by_name(models: list[Model], name: str, is_match: Callable[[str, str], bool] = operator.eq) -> list[Model]:
    """Return the models whose `ref` matches `name`, else those whose `id` does, ignoring case."""
    ref_matches = [model for model in models if is_match(model.ref.lower(), name.lower())]
    return ref_matches or [model for model in models if is_match(model.id.lower(), name.lower())]


def _filter_by_substring(models: list[Model], substring: str) -> list[Model]:
    return [model for model in models if substring.lower() in f"{model.id}\n{model.name}".lower()]


def _get_compat_by_origin(base_url: object, providers: Iterable[Provider]) -> dict[str, Any]:
    """Return the `compat` of the provider at the HTTPS origin of `base_url`, which `models.json` may give any name."""
    origin = _get_origin(str(base_url))
    if not origin.startswith("https:"):
        return {}
    return {_get_origin(provider.base_url): provider.compat for provider in providers}.get(origin, {})


def _get_origin(url: str) -> str:
    return "/".join(url.split("/")[:3])
