"""Compacts the output of tests, builds, linters and Git, and preserves every failure."""

from typing import Any

from pi import Command, Context, ToolCall, ToolResult, hookimpl
from pi.utils import describe_error
from pi_rtk.actions import ACTIONS
from pi_rtk.settings import RtkSettings, get_settings
lazy from pi_rtk.command import run_action
lazy from pi_rtk.results import compact_result
lazy from pi_rtk.rewriting import rewrite_command


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"rtk": RtkSettings}


@hookimpl
def pi_commands() -> list[Command]:
    async def run_command(arguments: str, ctx: Context) -> None:
        ctx.ui.show(await run_action(arguments.lower() or "show", ctx))

    hint = f"[{'|'.join(ACTIONS)}]"
    return [Command("rtk", "Output compaction: settings and savings", run_command, hint, complete=lambda *_: ACTIONS)]


@hookimpl
async def pi_tool_args(name: str, args: dict[str, Any], ctx: Context) -> None:
    if name != "bash":
        return
    settings = get_settings(ctx)
    if settings.enabled and settings.command_rewriting_enabled:
        args["command"] = await rewrite_command(args["command"], ctx)


@hookimpl
async def pi_tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    """Compact the results of the model's calls only, because a plugin may parse the output of its commands."""
    if call.name in ("bash", "read") and call.origin == "agent":
        try:
            return await compact_result(call, result, ctx)
        except Exception as error:  # the host would withhold the result, and the uncompacted output is always correct
            ctx.warn(f"rtk did not compact the output: {describe_error(error)}")
    return None
