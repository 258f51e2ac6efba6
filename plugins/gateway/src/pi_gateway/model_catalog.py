"""Listing and resolving the models that the gateway serves."""

import time
from typing import Self

from pi import Host, Model, PiError, replace
from pi_gateway.errors import ApiError


class ServedModelCatalog:
    """Maps the model IDs that clients use to the host's models, optionally for a single `provider`."""

    def __init__(self, host: Host, provider: str | None) -> None:
        self._host = host
        self._provider = provider
        self._created = int(time.time())
        self._discovered_providers: set[str] = set()

    @classmethod
    async def open(cls, host: Host, provider: str | None) -> Self:
        """Create the catalog. With a `provider`, which must exist, it serves only its models, with unprefixed IDs."""
        if provider is not None:
            await host.load_provider(provider)
            provider = host.models.catalog.get_provider(provider).id
        return cls(host, provider)

    async def list_models(self) -> list[dict[str, object]]:
        """Return the models that `pi --list-models` would show now, as `/v1/models` entries."""
        host = self._host
        host.models.refresh()
        for (
            provider
        ) in host.models.credentials.stored_provider_ids:  # a login added since start-up may require a plugin
            await host.load_provider(provider)
        for warning in await host.models.discover_all_models(offline=host.offline):
            host.warn(warning)
        return [
            {
                "id": model.id if self._provider else model.ref,
                "object": "model",
                "created": self._created,
                "owned_by": model.provider,
            }
            for model in host.models.catalog.get_usable_models()
            if self._provider in (None, model.provider)
        ]

    async def resolve_model(self, name: str, max_tokens: int | None) -> Model:
        """Return the model with exactly this `name`. An unlisted model has no known limit, so `max_tokens` is used."""
        if self._provider:
            provider = self._provider
            model_id = name
        else:
            provider, _, model_id = name.partition("/")
        if not (provider and model_id):
            expected_format = "an ID" if self._provider else "provider/model"
            message = f"`model` must be {expected_format}, as GET /v1/models lists them."
            raise ApiError(400, "invalid_model", message, param="model")
        self._host.models.refresh()
        await self._host.load_provider(provider)
        try:
            await self._require_local_model_listed(provider, model_id)
            model, _, is_listed = self._host.models.catalog.get_model(provider, model_id)
            if model.provider != provider:
                raise PiError(f"Unknown provider {provider!r}. Did you mean {model.provider}?")
            self._host.models.catalog.require_api(model)
        except PiError as error:
            raise ApiError(400, "model_resolution_error", str(error), param="model") from None
        return model if is_listed or not max_tokens else replace(model, max_tokens=max_tokens)

    async def _require_local_model_listed(self, provider_name: str, model_id: str) -> None:
        """Reject an unlisted `model_id` of a local provider, which would start a download or open an arbitrary file."""
        models = self._host.models
        provider = models.catalog.get_provider(provider_name)
        has_custom_endpoint = {"api", "baseUrl"} <= models.catalog.provider_configs.get(provider.id, {}).keys()
        if has_custom_endpoint or not (provider.service and provider.service.kind == "local"):
            return

        def is_listed() -> bool:
            return any(model.id == model_id for model in models.catalog.get_models(provider.id))

        if provider.id not in self._discovered_providers or not is_listed():  # the cache may be stale
            await models.discover_models(provider.id)
            self._discovered_providers.add(provider.id)
        if not is_listed():
            advice = f"Download it with `pi auth login {provider.id}`, or list it in {models.catalog.path}."
            raise PiError(f"The gateway runs only the local models that GET /v1/models lists. {advice}")
