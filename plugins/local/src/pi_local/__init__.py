"""The provider `local`: models on this machine, run by a `llama-server` that pi starts and stops."""

from pi import Api, Context, Host, Provider, hookimpl
from pi_local.service import API_NAME, LocalModels
from pi_local.settings import LocalSettings


@hookimpl
def pi_providers(host: Host) -> list[Api | Provider]:
    service = LocalModels(host)
    return [Api(API_NAME, service.stream), Provider("local", API_NAME, service=service)]


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"local": LocalSettings}


def _get_service(ctx: Context) -> LocalModels | None:
    """Return the provider's service if the session's model is a local one, and otherwise `None`."""
    service = ctx.models.catalog.providers["local"].service
    model = ctx.session.model
    return service if isinstance(service, LocalModels) and model and model.api == API_NAME else None


@hookimpl
def pi_session(ctx: Context) -> None:
    if not ctx.ui.available or ctx.session.parent is not None:
        return
    service = _get_service(ctx)
    if service:
        ctx.spawn(service.prepare_session(ctx.session))  # the model loads while the user types


@hookimpl
async def pi_context(ctx: Context) -> None:
    if not ctx.session.busy:  # a preview must not start a server
        return
    service = _get_service(ctx)
    if service:
        await service.prepare_session(ctx.session)
