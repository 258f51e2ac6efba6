"""`/login` and `/logout`, and the masking of pi's own keys and tokens."""

from pi import Command, Context, hookimpl
lazy from pi.builtin.logins.flow import log_in, log_out, select_model, set_default_model

MIN_KEY_LENGTH = 16
"""Shorter keys are not masked: they are placeholders such as `ollama`, which also occur as ordinary words."""


@hookimpl
def pi_secrets(ctx: Context) -> list[str]:
    return [key for key in ctx.models.get_secrets() if len(key) >= MIN_KEY_LENGTH]


@hookimpl
def pi_commands() -> list[Command]:
    return [
        Command(
            "login",
            "Set up a model: an account, an API key or a local one",
            _run_login,
            "[provider]",
            complete=_complete_providers,
        ),
        Command("logout", "Remove a stored login or key", _run_logout, "[provider]", complete=_complete_logins),
    ]


async def _run_login(provider_name: str, ctx: Context) -> None:
    session = ctx.session
    models = await log_in(session.host, ctx.ui, provider_name)
    has_usable_model = session.model is not None and ctx.models.can_use(session.model)
    model = await select_model(ctx.ui, models)
    if model is None and models and not has_usable_model:
        model = models[0]
    if model is None:
        return
    # Selecting a listed model by name also fetches the limits that its server currently applies.
    is_listed = model in ctx.models.catalog.get_models(model.provider)
    await session.set_model(model.ref if is_listed else model)
    is_default = set_default_model(session.host, model)
    ctx.ui.notify(f"Using {model.ref}, also in new sessions." if is_default else f"Using {model.ref}.")


async def _run_logout(provider_name: str, ctx: Context) -> None:
    await log_out(ctx.session.host, ctx.ui, provider_name)


async def _complete_providers(prefix: str, ctx: Context) -> list[str]:
    await ctx.session.host.load_providers()
    return list(ctx.models.catalog.providers)


def _complete_logins(prefix: str, ctx: Context) -> list[str]:
    return ctx.models.credentials.stored_provider_ids
