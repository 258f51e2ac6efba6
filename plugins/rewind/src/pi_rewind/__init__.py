"""Git checkpoints that restore files together with the conversation."""

from collections.abc import AsyncIterator

from pi import Command, Context, Navigation, ToolCall, Verdict, hookimpl
from pi_rewind.recorder import Recorder
from pi_rewind.settings import RewindSettings
lazy from pi_rewind.commands import run_rewind_command
lazy from pi_rewind.dialogs import handle_navigation


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"rewind": RewindSettings}


@hookimpl
async def pi_session(ctx: Context) -> AsyncIterator[None]:
    recorder = ctx.state(Recorder)
    await recorder.open(ctx)
    unsubscribe = ctx.session.subscribe(recorder.handle_event, updates=False)
    yield
    unsubscribe()
    await recorder.close()


@hookimpl
def pi_input(ctx: Context) -> None:
    ctx.state(Recorder).send_restore_notices()


@hookimpl(trylast=True)
async def pi_tool_call(call: ToolCall, ctx: Context) -> None:
    """Delay a modifying call, also in a child session, until pending checkpoints are saved. Never deny it."""
    if not call.read_only:
        await ctx.session.root.get_context(ctx.plugin).state(Recorder).wait_for_checkpoints()


@hookimpl(trylast=True)
async def pi_before_navigate(navigation: Navigation, ctx: Context) -> Verdict | None:
    return await handle_navigation(navigation, ctx)


@hookimpl
def pi_commands() -> list[Command]:
    async def run_command(arguments: str, ctx: Context) -> None:
        await run_rewind_command(arguments, ctx)  # the wrapper defers the import until the command is used

    actions = ("undo", "status", "prune")
    description = "Restore files from a checkpoint"
    return [Command("rewind", description, run_command, f"[{'|'.join(actions)}]", complete=lambda prefix, ctx: actions)]
