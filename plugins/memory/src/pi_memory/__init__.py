"""Persistent memory across conversations, and search of past sessions."""

from pi import Command, Context, Tool, hookimpl
from pi.events import AgentSettled, Event
from pi_memory.prompt import build_prompt_sections
from pi_memory.settings import MemorySettings
from pi_memory.tools import TOOLS
lazy from pi_memory.commands import COMMANDS
lazy from pi_memory.extraction import review_if_due
lazy from pi_memory.history import index_current_session


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"memory": MemorySettings}


@hookimpl
def pi_tools() -> list[Tool]:
    return TOOLS


@hookimpl
def pi_commands() -> list[Command]:
    return COMMANDS


@hookimpl
async def pi_system_prompt(sections: dict[str, str], ctx: Context) -> None:
    sections |= await build_prompt_sections(ctx)


@hookimpl
async def pi_event(event: Event, ctx: Context) -> None:
    """Index and review a settled top-level session. Child sessions and unsaved sessions are skipped."""
    path = ctx.session.path
    if isinstance(event, AgentSettled) and not ctx.session.parent and path and path.exists():
        ctx.spawn(index_current_session(ctx, path), background="indexing this session")
        if not event.aborted:
            await review_if_due(ctx)
