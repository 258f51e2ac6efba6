"""The `/context` command: token usage of the context window, by category and by plugin."""

from pi import Command, Context, PiError, hookimpl
lazy from pi_context_view.chart import render_chart
lazy from pi_context_view.token_usage import measure_usage
lazy from pi_context_view.views import format_injections, format_usage

VIEWS = ("usage", "injections")


@hookimpl
def pi_commands() -> list[Command]:
    hint = "[usage | injections [PLUGIN]]"
    return [Command("context", "Show what fills the model's window", _run_command, hint, complete=lambda *_: VIEWS)]


async def _run_command(arguments: str, ctx: Context) -> None:
    match arguments.lower().split():
        case [] | ["usage"]:
            usage = await measure_usage(ctx)
            chart = render_chart(usage) if ctx.ui.draws else None
            ctx.ui.show(format_usage(usage), chart)
        case ["injections", *plugins]:
            ctx.ui.show(format_injections(await measure_usage(ctx), plugins))
        case _:
            raise PiError(f"/context has no view {arguments!r}. Use {' or '.join(VIEWS)}.")
