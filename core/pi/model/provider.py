"""Providers, and their optional model discovery and login."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from pi.model.spec import Model
lazy from pi.model.auth import Auth
lazy from pi.model.http import Http
lazy from pi.model.login_store import Login
lazy from pi.types.ui import UI


class Service:
    """A provider's model discovery and login. The base class asks for an API key and discovers nothing.

    Subclass it, override the members that apply, and set an instance as `Provider.service`.
    """

    kind: Literal["account", "key", "server", "local"] = "key"
    """The group in which `/login` lists the provider.

    An `account` needs an OAuth login, a `key` an API key, a `server` is run by the user, and `local` by a plugin.
    """
    title: str = ""
    """The name that `/login` shows. Defaults to the provider's id."""
    supports_discovery: bool = False
    """Whether the host calls `discover_models` to list the provider's models."""

    def get_static_models(self) -> Sequence[Model]:
        """Return the models that are known without a request, the recommended one first. Called on first use."""
        return ()

    def resolve_unlisted_model(self, provider: Provider, id: str) -> Model | None:
        """Return the model for an `id` that is in no list but fully describes a model, such as a file name.

        Args:
            provider: The provider, with the user's configuration applied.
            id: The model id that the user gave.

        Returns:
            The model, or `None` if `id` describes none.
        """
        return None

    async def discover_models(self, provider: Provider, auth: Auth, http: Http) -> Sequence[Model]:
        """Request the server's current list of models, which the host then caches on disk.

        Args:
            provider: The provider, with the user's configuration applied.
            auth: The provider's credentials.
            http: The host's HTTP client.

        Returns:
            The models, the recommended one first.

        Raises:
            ModelError: If the request fails. The host keeps the previous list.
        """
        return ()

    async def refresh_limits(self, provider: Provider, model: Model, auth: Auth, http: Http) -> Model:
        """Return a discovered model with the limits that its server currently applies. Called when it is selected.

        Args:
            provider: The provider, with the user's configuration applied.
            model: The model as `discover_models` returned it.
            auth: The provider's credentials.
            http: The host's HTTP client.

        Raises:
            ModelError: If the request fails.
        """
        return model

    async def verify_credentials(self, provider: Provider, auth: Auth, http: Http) -> None:
        """Test a new login with a request that is free of charge. By default it calls `discover_models`.

        Args:
            provider: The provider, with the `baseUrl` of the new login if that has one.
            auth: The credentials of the new login.
            http: The host's HTTP client.

        Raises:
            ModelError: If the request fails. The login is discarded if the server rejected it, or if `kind` is
                `server`; otherwise it is stored with a warning.
        """
        await self.discover_models(provider, auth, http)

    async def log_in(self, provider: Provider, ui: UI, http: Http, *, browser: bool = True) -> Login | Model | None:
        """Run the dialogs of `/login` and `pi auth login`. By default it asks for an API key.

        Args:
            provider: The provider, with the user's configuration applied.
            ui: The user interface for the dialogs.
            http: The host's HTTP client.
            browser: Whether a browser can be opened on this machine.

        Returns:
            The entry for `auth.json`; or the model to select, if no login is needed; or `None` if the user cancelled.
        """
        answer = await ui.input(f"API key for {self.title or provider.id}", "or $VARIABLE, or !command", secret=True)
        key = (answer or "").strip()
        return {"type": "api_key", "key": key} if key else None

    async def renew_login(self, login: Login, http: Http) -> Login:
        """Obtain new tokens for an `account` whose access token is about to expire or was rejected.

        Args:
            login: The stored login.
            http: The host's HTTP client.

        Returns:
            The fields that changed, which are merged into the stored login.

        Raises:
            ModelError: If renewal fails. With the kind `auth`, the user is told to log in again.
        """
        return login

    async def close(self) -> None:
        """Release the service's resources. Called when the host closes."""


class Provider(Struct, frozen=True, rename="camel"):
    """An endpoint that serves models. Return it from `pi_providers`; `models.json` can patch its fields."""

    id: str
    """The provider's name, as in `--model provider/id`."""
    api: str = ""
    """The name of the default wire format of its models."""
    base_url: str = ""
    """The default base URL of its models."""
    models: Sequence[Model] = ()
    """Its statically known models, the recommended one first."""
    api_key: str | None = None
    """The API key: a literal, `$VARIABLE` or `!command`."""
    key_variable: str | None = None
    """The environment variable that holds the key. With this or `api_key` set, a request needs a key."""
    headers: dict[str, str] = {}
    """HTTP headers for every request. Values are resolved like `api_key`."""
    auth_header: bool = False
    """Whether to also send the key as `Authorization: Bearer`, whichever header the wire format uses."""
    compat: dict[str, Any] = {}
    """The defaults of `Model.compat`."""
    service: Service | None = None
    """Its model discovery and login."""
    override: bool = False
    """Whether it replaces another plugin's provider with the same id."""

    @property
    def name(self) -> str:
        """The same as `id`."""
        return self.id

    def apply_defaults(self, model: Model) -> Model:
        """Return a copy of `model` that belongs to this provider, with empty fields filled from the provider."""
        return replace(
            model,
            provider=self.id,
            name=model.name or model.id,
            api=model.api or self.api,
            base_url=model.base_url or self.base_url,
            compat=self.compat | model.compat,
        )
