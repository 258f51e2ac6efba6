"""The model client: provider registration, model discovery, authentication and streaming."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from pi.model.auth import Auth
from pi.model.catalog import ModelCatalog
from pi.model.credentials import Credentials, format_login_hint, get_file_version
from pi.model.discovery_cache import DiscoveryCache
from pi.model.errors import ModelError
from pi.model.http import Http, is_loopback
from pi.model.login_store import Login
from pi.model.parts import Part
from pi.model.provider import Provider
from pi.model.request import Api, Request
from pi.model.response_builder import Reply, ReplyEvent
from pi.model.spec import Model
from pi.utils.errors import PiError, describe_error, format_suggestion
lazy from pi.model.images import remove_images

MIN_REDACTED_LENGTH = 12
"""Shorter keys are placeholders such as `ollama`, which are not redacted."""

ReplyEventHandler = Callable[[ReplyEvent], Awaitable[None]]
"""Receives each event of a reply as it streams."""


class Models:
    """The client for every model call, shared by a host's sessions. Available as `host.models` and `ctx.models`."""

    catalog: ModelCatalog
    """The providers and models. It is replaced when a provider is registered or `refresh` finds a change."""

    def __init__(self, agent_dir: Path, http: Http, *, block_images: bool = False) -> None:
        self.http: Http = http
        """The shared HTTP client."""
        self._block_images = block_images
        self._config_paths = (agent_dir / "models.json", agent_dir / "auth.json")
        self._config_versions = self._get_config_versions()
        self.credentials: Credentials = Credentials(agent_dir, http)
        """The keys and logins of the providers."""
        self._discovery_cache = DiscoveryCache(agent_dir / "cache" / "models")
        self._providers: dict[str, Provider] = {}
        self._apis: dict[str, Api] = {}

    def register_providers(self, items: Iterable[Api | Provider]) -> None:
        """Register providers and wire formats, and rebuild the catalog. Plugins use `pi_providers` instead.

        Args:
            items: The providers and wire formats. One whose name is registered is ignored, so that a running
                `Service` keeps its state.

        Raises:
            PiError: If `models.json` is invalid.
        """
        for item in items:
            if isinstance(item, Api):
                self._apis.setdefault(item.name, item)
            else:
                self._providers.setdefault(item.id, item)
        self._rebuild_catalog()

    def refresh(self) -> None:
        """Reload `models.json` and `auth.json` if either has changed.

        Raises:
            PiError: On every call while either file is invalid.
        """
        versions = self._get_config_versions()
        if versions != self._config_versions:
            self.credentials.refresh()
            self._rebuild_catalog()
            self._config_versions = versions

    async def set_login(self, provider_id: str, login: Login | None) -> None:
        """Store `login` for the provider `provider_id` in `auth.json`, or remove its entry if `login` is `None`."""
        await self.credentials.login_file.set_login(provider_id, login)
        self.refresh()

    async def discover_models(self, provider_id: str) -> None:
        """Request and cache the model list of the provider `provider_id`, if it supports discovery.

        Raises:
            PiError: If the provider has no valid credentials or the request fails.
        """
        provider = self.catalog.providers[provider_id]
        if provider.service and provider.service.supports_discovery:
            auth = await self.credentials.resolve_auth(provider)
            with translate_provider_errors(provider_id, auth):
                self.catalog._set_discovered_models(
                    provider, await provider.service.discover_models(provider, auth, self.http)
                )

    async def discover_all_models(self, *, offline: bool = False) -> list[str]:
        """Request the model lists of all providers that the user has configured, concurrently.

        Args:
            offline: Whether to skip providers that are not on this machine.

        Returns:
            One error message for each provider that failed. Such a provider keeps its previous list.
        """

        async def try_discover(provider_id: str) -> str | None:
            try:
                await self.discover_models(provider_id)
            except PiError as error:
                return f"{provider_id} did not list its models: {error}"
            return None

        provider_ids = [
            provider.id
            for provider in self.catalog.providers.values()
            if self.can_discover(provider, offline) and self._is_configured(provider)
        ]
        return list(filter(None, await asyncio.gather(*map(try_discover, provider_ids))))

    def can_discover(self, provider: Provider, offline: bool) -> bool:
        """Return whether `provider` supports discovery, has a key or needs none, and is local if `offline` is set."""
        if not (provider.service and provider.service.supports_discovery and self.credentials.has_key(provider)):
            return False
        return not offline or not provider.base_url or is_loopback(urlsplit(provider.base_url).hostname)

    async def refresh_limits(self, model: Model) -> Model:
        """Return `model` with the limits that its server currently applies, or unchanged if it was not discovered.

        Raises:
            PiError: If the provider has no valid credentials or the request fails.
        """
        provider = self.catalog.providers[model.provider]
        cached_models = self._discovery_cache.get_models(provider)
        stale_model = next((cached for cached in cached_models if cached.id == model.id), None)
        if not provider.service or stale_model is None:
            return model
        auth = await self.credentials.resolve_auth(provider)
        with translate_provider_errors(provider.id, auth):
            current_model = await provider.service.refresh_limits(provider, stale_model, auth, self.http)
        updated_models = [current_model if cached is stale_model else cached for cached in cached_models]
        self.catalog._set_discovered_models(provider, updated_models)
        return self.catalog.get_model(provider.id, model.id).model

    def can_use(self, model: Model) -> bool:
        """Return whether the provider of `model` is in the catalog, and has a key or needs none."""
        provider = self.catalog.providers.get(model.provider)
        return provider is not None and self.credentials.has_key(provider)

    def api(self, name: str) -> Api:
        """Return the wire format called `name`, so that another `Api` can delegate to it.

        Raises:
            PiError: If no loaded plugin registers it.
        """
        if name not in self._apis:
            hint = format_suggestion(name, self._apis) or f" Use one of {', '.join(self._apis)}."
            raise PiError(f"Unknown api {name!r}: no loaded plugin registers it.{hint}")
        return self._apis[name]

    async def resolve_api_and_auth(self, model: Model, *, rejected_token: str | None = None) -> tuple[Api, Auth]:
        """Return the wire format and the credentials for a request to `model`.

        Args:
            model: The model to call.
            rejected_token: An access token that the server rejected. It is renewed if it is still the stored one.

        Raises:
            PiError: If the wire format or the credentials are missing. The message says how to supply them.
        """
        self.catalog.require_api(model)
        try:
            api = self.api(model.api)
        except PiError as error:
            raise PiError(f"{self.catalog.path}: `providers.{model.provider}.api` is invalid. {error}") from None
        provider = self.catalog.providers.get(model.provider) or Provider(model.provider)
        return api, await self.credentials.resolve_auth(provider, model, rejected_token=rejected_token)

    async def stream(
        self, request: Request, on_event: ReplyEventHandler | None = None, reply: Reply | None = None
    ) -> Reply:
        """Make one model call, without hooks, retries or usage accounting. `ctx.complete` is the high-level call.

        Args:
            request: The request.
            on_event: Awaited for each event. The stream is not read until it returns.
            reply: The `Reply` to fill. Pass one to keep the partial message if the call is cancelled.

        Returns:
            The finished reply. A `ModelError` is not raised but stored in `Reply.failure`, and the content that
            arrived before it is kept.
        """
        if self._block_images:  # Every request passes through here, after all hooks.
            request = replace(request, messages=list(map(remove_images, request.messages)))
        reply = reply or Reply(request)
        failure = None
        try:
            async with contextlib.aclosing(self._stream_parts(request)) as parts:
                async for part in parts:
                    events = reply.add_part(part)
                    if on_event:
                        for event in events:
                            await on_event(event)
        except ModelError as error:
            # After `Finish` only the usage can be missing, so a transient error does not fail the reply.
            if not (reply.finish and error.kind == "transient"):
                failure = error
        for event in reply.finalize(failure):
            if on_event:
                await on_event(event)
        return reply

    def get_secrets(self) -> set[str]:
        """Return every key and token that is stored, exported or in use, including ones stored by another process."""
        with contextlib.suppress(PiError):
            self.credentials.refresh()
        return self.credentials._get_secrets(self.catalog.providers.values())

    async def close(self) -> None:
        """Close every provider's `Service`, then the HTTP client. The host calls this when it closes."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self.http.close)
            for provider in self._providers.values():
                if provider.service:
                    stack.push_async_callback(provider.service.close)

    def _get_config_versions(self) -> list[tuple[int, ...]]:
        return [get_file_version(path) for path in self._config_paths]

    def _rebuild_catalog(self) -> None:
        self.catalog = ModelCatalog(self._providers.values(), self.credentials, self._discovery_cache)

    def _is_configured(self, provider: Provider) -> bool:
        """Return False for a `server` provider that the user never set up, so that its default port is not probed."""
        if provider.service is None or provider.service.kind != "server":
            return True
        if provider.id in self.catalog.provider_configs or provider.id in self.credentials.stored_provider_ids:
            return True
        return bool(self.catalog.get_models(provider.id))

    async def _stream_parts(self, request: Request) -> AsyncGenerator[Part]:
        """Yield the wire format's parts. After an HTTP 401, retry once if different credentials can be obtained."""
        api, auth = await self._prepare_call(request.model)
        for is_last_attempt in (False, True):
            part = None
            try:
                with translate_provider_errors(request.model.provider, auth):
                    async with contextlib.aclosing(api.stream(request, auth, self.http)) as parts:  # type: ignore[type-var]
                        async for part in parts:
                            if not isinstance(part, Part):
                                raise TypeError(f"Expected Part, got {type(part).__name__}.")
                            yield part
                return
            except ModelError as error:
                if part or is_last_attempt or error.status != 401:
                    raise
                rejected_auth = auth
                self.credentials._invalidate_command_outputs(rejected_auth)
                api, auth = await self._prepare_call(request.model, rejected_token=rejected_auth.key)
                if auth == rejected_auth:
                    raise

    async def _prepare_call(self, model: Model, *, rejected_token: str | None = None) -> tuple[Api, Auth]:
        """Return the wire format and the credentials for `model`, raising every failure as a `ModelError`."""
        try:
            return await self.resolve_api_and_auth(model, rejected_token=rejected_token)
        except (PiError, OSError) as error:
            kind = error.kind if isinstance(error, ModelError) else "auth"
            raise ModelError(describe_error(error), kind=kind) from None


@contextlib.contextmanager
def translate_provider_errors(provider_id: str, auth: Auth) -> Iterator[None]:
    """Convert any exception from a provider's code in a `with` block to a `ModelError` that is safe to display.

    Args:
        provider_id: The provider's id, for the message.
        auth: The credentials in use, which are redacted from the message.

    Raises:
        ModelError: For any exception in the block, with the kind `fatal` unless it was a `ModelError`. For the kinds
            `auth` and `quota`, the message ends with a hint for the user.
    """
    try:
        yield
    except Exception as cause:
        if isinstance(cause, ModelError):
            error = cause
        elif isinstance(cause, PiError):
            error = ModelError(str(cause), kind="fatal")
        else:
            error = ModelError(f"The {provider_id} provider failed: {describe_error(cause)}", kind="fatal")
        message = str(error)
        for secret in (auth.key, *auth.headers.values()):
            if secret and len(secret) >= MIN_REDACTED_LENGTH:
                message = message.replace(secret, "[key]")
        if hint := _format_hint(error, provider_id, auth):
            message += f"\n{hint}"
        raise ModelError(message, status=error.status, kind=error.kind, retry_after=error.retry_after) from None


def _format_hint(error: ModelError, provider_id: str, auth: Auth) -> str | None:
    if error.kind == "quota":
        return f"Wait for the limit of your {provider_id} account to reset, raise it, or use another model."
    if error.kind != "auth":
        return None
    if auth.oauth:
        return f"The login was refused. {format_login_hint(provider_id)}"
    if auth.key:
        return f"Check the key in {auth.source}."
    return f"No key was sent. Set one in {auth.source}."
