"""Tools that index bulk output outside the context window and return only the matching sections."""

from pi import Command, Context, Tool, hookimpl
from pi.events import CompactionEnd, Event
from pi_context_mode.settings import ContextModeSettings
from pi_context_mode.tools import TOOLS
lazy from pi_context_mode.commands import COMMANDS
lazy from pi_context_mode.resume_summary import send_resume_summary


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"contextMode": ContextModeSettings}


@hookimpl
def pi_tools() -> list[Tool]:
    return TOOLS


@hookimpl
def pi_commands() -> list[Command]:
    return COMMANDS


@hookimpl
async def pi_session(ctx: Context) -> None:
    if ctx.session.messages:
        await send_resume_summary(ctx)


@hookimpl
async def pi_event(event: Event, ctx: Context) -> None:
    if isinstance(event, CompactionEnd) and event.result:
        await send_resume_summary(ctx)
