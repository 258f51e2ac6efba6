"""The login and logout flows, shared by `/login`, `/logout` and `pi auth`."""

import contextlib
from collections.abc import Mapping, Sequence

from pi import UI, Host, Login, Model, ModelError, PiError, Provider, Service, replace, write_setting
from pi.model import translate_provider_errors

_GROUP_TITLES = {"key": "An API key", "server": "A server that is already running"}


async def log_in(host: Host, ui: UI, provider_name: str = "", *, browser: bool = True) -> list[Model]:
    """Log in to a provider and return its models, the recommended one first, or an empty list if the user cancels."""
    if not ui.available:
        raise PiError("A login needs dialogs. Run `pi auth login`, or start pi in a terminal.")
    if provider_name:
        await host.load_provider(provider_name)
    else:
        await host.load_providers()
    host.models.refresh()
    catalog = host.models.catalog
    provider = catalog.get_provider(provider_name) if provider_name else await _select_provider(ui, catalog.providers)
    if provider is None or not await _can_replace_login(host, ui, provider):
        return []
    outcome = await _get_service(provider).log_in(provider, ui, host.models.http, browser=browser)
    if isinstance(outcome, Model):
        return [outcome]
    if outcome is None:
        return []
    login = await _verify_login(host, ui, provider, outcome)
    if login is None:
        return []
    await host.models.set_login(provider.id, login)
    ui.notify(f"Logged in to {provider.id}. The login is stored in {host.models.credentials.path}.")
    try:
        await host.models.discover_models(provider.id)
    except PiError as error:
        ui.notify(f"{provider.id} did not list its models: {error}", "warning")
    models = host.models.catalog.get_models(provider.id)
    if not models:
        hint = f"Load one there and log in again, or list one in {host.models.catalog.path}."
        raise PiError(f"{provider.id} offers no model that can call tools. {hint}")
    return models


def _get_service(provider: Provider) -> Service:
    return provider.service or Service()


async def _select_option[T](ui: UI, title: str, options: Mapping[str, T]) -> T | None:
    return options.get(await ui.select(title, list(options)) or "")


async def _select_provider(ui: UI, providers: Mapping[str, Provider]) -> Provider | None:
    """Show a menu with one item per `account` or `local` provider, and one submenu each for keys and servers."""
    groups: dict[str, dict[str, Provider]] = {}
    for kind in ("account", "key", "server", "local"):
        for provider in providers.values():
            service = _get_service(provider)
            if service.kind == kind:
                title = service.title or provider.id
                groups.setdefault(_GROUP_TITLES.get(kind, title), {})[title] = provider
    while group := await _select_option(ui, "How do you want to reach a model?", groups):
        if len(group) == 1:
            return next(iter(group.values()))
        if selected_provider := await _select_option(ui, "Which one?", group):
            return selected_provider
    return None


async def _can_replace_login(host: Host, ui: UI, provider: Provider) -> bool:
    """Ask before a key overwrites a subscription's login, which the TypeScript Pi may store under the same name."""
    stored_login = host.models.credentials.login_file.read().get(provider.id, {})
    if _get_service(provider).kind != "key" or stored_login.get("type") != "oauth":
        return True
    return await ui.confirm(f"Replace the account login of {provider.id} with an API key?")


async def _verify_login(host: Host, ui: UI, provider: Provider, login: Login) -> Login | None:
    """Return `login` unless the server rejects it. Prompt for a key if a `server` needs one; `None` if cancelled."""
    service = _get_service(provider)
    models = host.models
    if "baseUrl" in login:
        configured_url = models.catalog.provider_configs.get(provider.id, {}).get("baseUrl")
        if configured_url and configured_url.rstrip("/") != login["baseUrl"].rstrip("/"):
            raise PiError(f"{models.catalog.path} sets the address of {provider.id}. Change it there.")
        provider = replace(provider, base_url=login["baseUrl"])
    auth = await models.credentials.resolve_login(provider, login)
    try:
        with translate_provider_errors(provider.id, auth):
            await service.verify_credentials(provider, auth, models.http)
    except ModelError as error:
        if service.kind == "server" and error.kind == "auth" and not auth.key:
            key_login = await Service().log_in(provider, ui, models.http)
            return await _verify_login(host, ui, provider, login | key_login) if isinstance(key_login, dict) else None
        # A key that may not list models (403) can still be valid for calling them.
        if service.kind == "server" or (error.kind == "auth" and error.status != 403):
            raise PiError(f"Nothing was stored. {error}") from None
        ui.notify(f"The key could not be checked: {error}", "warning")
    return login


async def select_model(ui: UI, models: Sequence[Model]) -> Model | None:
    if len(models) < 2:
        return next(iter(models), None)
    return await _select_option(ui, "Which model?", {model.id: model for model in models})


def set_default_model(host: Host, model: Model) -> bool:
    """Store `model` as the default unless the settings name a usable one. Return whether it was stored."""
    settings = host.workspace.reload().settings.host
    if settings.default_model:
        with contextlib.suppress(PiError):
            default_choice = host.models.catalog.find_model(settings.default_model, settings.default_provider)
            if host.models.can_use(default_choice.model):
                return False
    write_setting(host.workspace.agent_dir, "defaultProvider", model.provider)
    write_setting(host.workspace.agent_dir, "defaultModel", model.id)
    return True


async def log_out(host: Host, ui: UI, provider_name: str = "") -> None:
    """Remove the stored login of `provider_name`, or of the provider that the user selects if it is empty."""
    models = host.models
    models.refresh()
    stored_ids = models.credentials.stored_provider_ids
    if not stored_ids:
        raise PiError(f"{models.credentials.path} contains no login.")
    provider_id = next((stored_id for stored_id in stored_ids if stored_id.lower() == provider_name.lower()), None)
    if provider_id is None and (provider_name or not ui.available):
        raise PiError(f"Name one of the stored logins: {', '.join(stored_ids)}.")
    provider_id = provider_id or await ui.select("Log out of", stored_ids)
    if not provider_id:
        return
    await models.set_login(provider_id, None)
    message = f"Logged out of {provider_id}."
    provider = models.catalog.providers.get(provider_id)
    if provider and (provider.api_key or provider.key_variable) and models.credentials.has_key(provider):
        message += " A key from models.json or the environment remains."
    ui.notify(message)
