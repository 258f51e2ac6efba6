"""`pi auth`: the equivalents of `/login` and `/logout`, without a session."""

import json

import click

from pi.builtin.logins.flow import log_in, log_out, set_default_model
from pi.config.workspace import Workspace
from pi.host.host import Host
from pi.host.options import HostOptions
from pi.subcommand import ConsoleUI, echo, with_workspace
from pi.utils.errors import PiError

_EXIT_CODES = {"ready": 0, "not_ready": 1, "invalid": 2}


@click.group("auth")
def auth_group() -> None:
    """Log in to a provider, log out, or check credentials.

    Credentials are stored in auth.json in the agent directory, which only its owner can read.
    """


@auth_group.command("login")
@click.argument("provider", default="")
@click.option("--no-browser", is_flag=True, help="Do not open a browser; use a code that you enter on another device.")
@click.option("--api-key", is_flag=True, hidden=True, expose_value=False)
@with_workspace
async def add_login(workspace: Workspace, provider: str, no_browser: bool) -> None:
    """Log in with an account, or store an API key.

    PROVIDER is a provider id; if it is omitted, you select one from a list. An API key is read from the terminal or
    from stdin.
    """
    async with await Host.start(workspace, HostOptions(), ConsoleUI()) as host:
        models = await log_in(host, host.ui, provider, browser=not no_browser)
        if not models:
            raise PiError("The login was cancelled.")
        preferred_model = models[0]
        if set_default_model(host, preferred_model):
            echo(f"pi now starts with {preferred_model.ref}.")
        else:
            echo(f"Try: pi --model {preferred_model.ref}")


@auth_group.command("logout")
@click.argument("provider", default="")
@with_workspace
async def remove_login(workspace: Workspace, provider: str) -> None:
    """Remove a provider's credentials from auth.json.

    PROVIDER is a provider id; if it is omitted, you select one from a list. Keys in environment variables and in
    models.json are not affected.
    """
    async with await Host.start(workspace, HostOptions(), ConsoleUI()) as host:
        await log_out(host, host.ui, provider)


@auth_group.command("check")
@click.argument("provider_argument", metavar="[PROVIDER]", required=False)
@click.option("--provider", "provider_option", metavar="ID", help="Equivalent to the PROVIDER argument.")
@click.option("--model", metavar="[PROVIDER/]ID", help="Check the provider of this model.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per provider: provider, status, detail.")
@with_workspace
async def check_credentials(
    workspace: Workspace, provider_argument: str | None, provider_option: str | None, model: str | None, as_json: bool
) -> int:
    """Print the status and source of a provider's credentials.

    Without PROVIDER, check every configured provider. No key is printed. An expired token is refreshed. The exit code
    is that of the worst status: 0 for `ready`, 1 for `not_ready` and 2 for `invalid`.
    """
    requested_provider = provider_argument or provider_option
    async with await Host.start(workspace, HostOptions(), ConsoleUI()) as host:
        if model:
            choice = await host.resolve_model(model, requested_provider)
            requested_provider = choice.model.provider
        await host.load_provider(requested_provider)
        if requested_provider:
            provider_ids = [host.models.catalog.get_provider(requested_provider).id]
        else:
            provider_ids = _list_configured_providers(host)
        if not provider_ids:
            raise PiError("No provider is configured. Run `pi auth login`.")
        results = {provider_id: await _get_credential_status(host, provider_id) for provider_id in provider_ids}
    for provider_id, (status, detail) in results.items():
        if as_json:
            echo(json.dumps({"provider": provider_id, "status": status, "detail": detail}))
        elif requested_provider:
            echo(f"{status}: {detail}")
        else:
            echo(f"{provider_id}  {status}: {detail}")
    return max(_EXIT_CODES[status] for status, _ in results.values())


def _list_configured_providers(host: Host) -> list[str]:
    """Return the ids of the providers that have stored credentials, an entry in models.json or a usable model."""
    catalog = host.models.catalog
    configured_ids = {*host.models.credentials.stored_provider_ids, *catalog.provider_configs}
    configured_ids.update(model.provider for model in catalog.get_usable_models())
    return [provider_id for provider_id in catalog.providers if provider_id in configured_ids]


async def _get_credential_status(host: Host, provider_id: str) -> tuple[str, str]:
    """Return a key of `_EXIT_CODES`, and the source of the credentials or the error message."""
    provider = host.models.catalog.providers[provider_id]
    credentials = host.models.credentials
    try:
        auth = await credentials.resolve_auth(provider)
    except PiError as error:
        is_configured = provider_id in credentials.stored_provider_ids or credentials.has_key(provider)
        status = "invalid" if is_configured else "not_ready"
        return status, str(error)
    return "ready", auth.source if auth.key else "it needs no key"
