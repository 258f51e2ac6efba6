"""Tool definitions. The implementations are imported on first use."""

from typing import Annotated, Literal

from msgspec import Meta

from pi import Context, tool
from pi_memory.settings import Category, Target
lazy from pi_memory.history import search_sessions
lazy from pi_memory.search import search_entries
lazy from pi_memory.store import add_entry, revise_entry

OldText = Annotated[str, "Text that exactly one entry contains"]
Project = Annotated[str | None, "Another project's name, or * for all"]
Limit = Annotated[int, Meta(ge=1, le=20)]


@tool
async def memory_add(ctx: Context, target: Target, content: str, category: Category | None = None) -> str:
    """Save one lasting fact for later conversations. Targets: user (who they are, what they prefer), project (this
    repository), failure (what went wrong, and the fix), memory (anything else). No secrets or task progress."""
    return await add_entry(ctx, target, content, category)


@tool
async def memory_replace(ctx: Context, target: Target, old_text: OldText, content: str) -> str:
    """Replace a whole saved entry."""
    return await revise_entry(ctx, target, old_text, content)


@tool
async def memory_remove(ctx: Context, target: Target, old_text: OldText) -> str:
    """Delete a whole saved entry."""
    return await revise_entry(ctx, target, old_text, None)


@tool(read_only=True)
async def memory_search(
    ctx: Context,
    query: str,
    target: Target | None = None,
    category: Category | None = None,
    project: Project = None,
    limit: Limit = 10,
) -> str:
    """Search saved facts by keyword."""
    return await search_entries(ctx, query, target, category, project, limit)


@tool(read_only=True)
async def session_search(
    ctx: Context,
    query: str,
    project: Project = None,
    role: Literal["user", "assistant"] | None = None,
    limit: Limit = 10,
) -> str:
    """Search what was said in earlier conversations, by keyword."""
    return await search_sessions(ctx, query, project, role, limit)


TOOLS = [memory_add, memory_replace, memory_remove, memory_search, session_search]
