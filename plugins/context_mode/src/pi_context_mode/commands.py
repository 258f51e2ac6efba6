"""The `/ctx-stats`, `/ctx-doctor` and `/ctx-purge` commands, which mirror the tools of the same names."""

from pi import Command, Context
lazy from pi_context_mode.maintenance import format_stats, purge_index, run_diagnostics


async def _show_stats(arguments: str, ctx: Context) -> None:
    ctx.ui.show(await format_stats(ctx))


async def _show_diagnostics(arguments: str, ctx: Context) -> None:
    ctx.ui.show(await run_diagnostics(ctx))


async def _confirm_and_purge(arguments: str, ctx: Context) -> None:
    if arguments.lower() == "confirm" or await ctx.ui.confirm("Delete all that is indexed for this project?"):
        ctx.ui.show(await purge_index(ctx, True))
    else:
        ctx.ui.show("Nothing was deleted. `/ctx-purge confirm` deletes without asking.")


COMMANDS = [
    Command("ctx-stats", "Show the bytes kept out of the window", _show_stats),
    Command("ctx-doctor", "Check the context tools", _show_diagnostics),
    Command("ctx-purge", "Delete this project's context index", _confirm_and_purge, "[confirm]"),
]
