"""The `/memory-…` commands. Their implementations are imported on first use."""

import re

lazy from pi_fulltext import Index

from pi import Command, Context, PiError
from pi.utils import format_count
from pi_memory.prompt import PromptSnapshot, build_prompt_sections
lazy from pi_memory.consolidation import consolidate_file
lazy from pi_memory.history import get_sessions_database, run_with_session_index, start_import
lazy from pi_memory.memory_files import TARGETS, list_memory_files
lazy from pi_memory.standing_instructions import add_pin, read_pins, remove_pins
lazy from pi_memory.validation import redact_entry


def _index_sessions(arguments: str, ctx: Context) -> None:
    if not start_import(ctx, background="indexing sessions"):
        ctx.ui.notify("Sessions are already being indexed.")


async def _show_insights(arguments: str, ctx: Context) -> None:
    lines = []
    for memory_file in await list_memory_files(ctx):
        entries = memory_file.read()
        usage = memory_file.format_usage(entries)
        lines.append(
            f"{memory_file.target}: {format_count(len(entries), 'entry', 'entries')}, {usage}, in {memory_file.path}"
        )
        lines += [f"  {number}. {redact_entry(ctx, entry.text)}" for number, entry in enumerate(entries, 1)]
    sessions = await run_with_session_index(ctx, Index.sources) or []
    lines += [f"pins: {len(read_pins(ctx))}"]
    lines += [f"sessions indexed: {len(sessions)} ({get_sessions_database(ctx).size / 1e6:.1f} MB)"]
    ctx.ui.show("\n".join(lines))


async def _start_consolidation(arguments: str, ctx: Context) -> None:
    target = arguments.lower()
    if target and target not in TARGETS:
        raise PiError(f"Unknown target {arguments!r}: expected one of {', '.join(TARGETS)}, or none for all.")
    memory_files = [
        memory_file
        for memory_file in await list_memory_files(ctx)
        if target in ("", memory_file.target) and len(memory_file.read()) > 1
    ]

    async def consolidate_all() -> None:
        try:
            for memory_file in memory_files:
                ctx.ui.status("memory", f"Consolidating {memory_file.target}")
                try:
                    ctx.ui.show(await consolidate_file(ctx, memory_file))
                except PiError as error:
                    ctx.ui.notify(str(error), "error")
        finally:
            ctx.ui.status("memory", None)

    if memory_files:
        ctx.spawn(consolidate_all(), background="consolidating memory")
    else:
        ctx.ui.show("There are too few entries to consolidate.")


async def _preview_prompt(arguments: str, ctx: Context) -> None:
    sections = await build_prompt_sections(ctx)
    ctx.ui.show("\n\n".join(sections.values()) or "Memory adds nothing to the system prompt.")


async def _manage_pins(arguments: str, ctx: Context) -> None:
    backup_path = None
    if removal := re.fullmatch(r"(?i)remove(?:\s+(\d{1,9}))?", arguments):
        if not removal[1]:
            raise PiError("Missing pin number. Usage: /memory-pin remove NUMBER.")
        await remove_pins(ctx, int(removal[1]))
    elif arguments.lower() == "clear":
        backup_path = await remove_pins(ctx, None)
    elif arguments.lower() not in ("", "list"):
        await add_pin(ctx, arguments)
    ctx.state(PromptSnapshot).pins = None
    lines = [f"{number}. {text}" for number, text in enumerate(read_pins(ctx), 1)]
    if not lines:
        lines.append("Nothing is pinned. Use /memory-pin TEXT.")
    if backup_path:
        lines.append(f"The previous version is in {backup_path}")
    ctx.ui.show("\n".join(lines))


COMMANDS = [
    Command("memory-index-sessions", "Make old sessions searchable", _index_sessions),
    Command("memory-insights", "Show all that is remembered", _show_insights),
    Command("memory-consolidate", "Have a model merge overlapping memories", _start_consolidation, "[target]"),
    Command("memory-preview-context", "Show what memory adds to the system prompt", _preview_prompt),
    Command("memory-pin", "Pin an instruction for every conversation", _manage_pins, "[TEXT | remove NUMBER | clear]"),
]
