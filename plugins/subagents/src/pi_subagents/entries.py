"""The custom entries that this plugin stores in the parent's session."""

from typing import Any

from pi import Context

RUN_KIND = "subagents.run"
BASELINE_KIND = "subagents.start"
WATCHDOG_KIND = "subagents.watchdog"
FORMAT_VERSION = 1


async def append_entry(ctx: Context, kind: str, **data: object) -> None:
    await ctx.remember(kind, {"version": FORMAT_VERSION, **data})


def read_entries(ctx: Context, kind: str) -> list[dict[str, Any]]:
    """Return the entries of `kind`, oldest first, from all branches, because navigation does not affect runs."""
    return [
        entry
        for entry in ctx.recall(kind, anywhere=True)
        if isinstance(entry, dict) and entry.get("version") == FORMAT_VERSION
    ]
