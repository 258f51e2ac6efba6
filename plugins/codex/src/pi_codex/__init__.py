"""The `openai-codex` provider for ChatGPT plans, with fast mode and server-side compaction."""

from functools import partial

from pi import (
    Api,
    Command,
    Context,
    Host,
    Message,
    Provider,
    Request,
    Summary,
    SummaryJob,
    hookimpl,
    replace,
)
from pi_codex import compaction, fast_mode
from pi_codex.api import API_NAME, BASE_URL, stream_response
from pi_codex.provider import ChatGptPlan


@hookimpl
def pi_providers(host: Host) -> list[Api | Provider]:
    return [
        Api(API_NAME, partial(stream_response, host)),
        Provider("openai-codex", API_NAME, BASE_URL, compat={"compactAt": 0.9}, service=ChatGptPlan(host)),
    ]


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"codex": fast_mode.CodexSettings}


@hookimpl
def pi_commands() -> list[Command]:
    description = "Faster ChatGPT replies, for about twice as much of the plan"
    return [
        Command("fast-mode", description, fast_mode.run_command, "on|off|status", complete=lambda *_: fast_mode.ACTIONS)
    ]


@hookimpl
def pi_session(ctx: Context) -> None:
    fast_mode.show_status(ctx)


@hookimpl
def pi_context(messages: list[Message], ctx: Context) -> list[Message] | None:
    model = ctx.session.model
    if model is None or model.api != API_NAME:
        return None
    return compaction.insert_checkpoint(messages, model, block_images=ctx.settings.host.images.block_images)


@hookimpl
def pi_request(request: Request, ctx: Context) -> Request | None:
    if request.model.api != API_NAME:
        return None
    if compaction.is_compaction_request(request):  # the session's id selects its prompt cache
        request = replace(request, session_id=ctx.session.id)
    if fast_mode.is_enabled(ctx):
        return replace(request, extra={"service_tier": "priority", **request.extra})
    return request


@hookimpl
async def pi_compact(job: SummaryJob, ctx: Context) -> Summary | None:
    if job.reason != "branch" and ctx.session.require_model().api == API_NAME:
        return await compaction.compact_history(job, ctx)
    return None
