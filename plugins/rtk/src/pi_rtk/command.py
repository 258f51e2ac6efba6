"""The `/rtk` command."""

import shutil
from collections.abc import Iterator
from typing import Any

import msgspec

from pi import Context, PiError, write_setting
from pi.utils import describe_error, encode_json, format_table
from pi_rtk.actions import ACTIONS
from pi_rtk.rewriting import RTK_TIMEOUT_SECONDS
from pi_rtk.settings import LEGACY_FILE, CompactionRecord, RtkSettings, SessionState, get_settings, read_settings


async def run_action(action: str, ctx: Context) -> str:
    """Run `action` and return the text to show. Raises `PiError` if it is not in `ACTIONS`."""
    match action:
        case "show":
            return format_table(list(_flatten_settings(msgspec.to_builtins(get_settings(ctx)), "rtk")))
        case "stats":
            return _format_stats(ctx.state(SessionState).savings)
        case "clear-stats":
            ctx.state(SessionState).savings.clear()
            return "The statistics are cleared."
        case "path":
            legacy_path = ctx.agent_dir / LEGACY_FILE
            return f"[rtk] in {ctx.agent_dir / 'settings.toml'}\nWith lower precedence, if present: {legacy_path}"
        case "verify":
            return await _verify_program(ctx)
        case "reset":
            return await _reset_settings(ctx)
    raise PiError(f"/rtk has no action {action!r}. Use one of {', '.join(ACTIONS)}.")


def _flatten_settings(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _flatten_settings(child, f"{key}.{name}")
    else:
        yield key, encode_json(value).decode()


def _format_stats(savings: list[CompactionRecord]) -> str:
    if not savings:
        return "No savings have been recorded in this session."
    records_by_program: dict[str, list[CompactionRecord]] = {}
    for record in savings:
        records_by_program.setdefault(record.program, []).append(record)
    rows = [["program", "results", "bytes before", "bytes after", "saved"]]
    for program, records in [*records_by_program.items(), ("total", savings)]:
        original_bytes = sum(record.original_bytes for record in records)
        compacted_bytes = sum(record.compacted_bytes for record in records)
        reduction = 1 - compacted_bytes / original_bytes
        rows.append([program, str(len(records)), f"{original_bytes:,}", f"{compacted_bytes:,}", f"{reduction:.0%}"])
    return format_table(rows)


async def _verify_program(ctx: Context) -> str:
    rewriting_status = f"Command rewriting is {'on' if get_settings(ctx).command_rewriting_enabled else 'off'}."
    program = shutil.which("rtk")
    if not program:
        return f"No rtk program is on PATH. Only rewriting needs it. {rewriting_status}"
    try:
        process = await ctx.run([program, "--version"], timeout=RTK_TIMEOUT_SECONDS)
    except OSError as error:
        return f"{program} does not run: {describe_error(error)}. {rewriting_status}"
    output = (process.stdout + process.stderr).decode(errors="replace").strip()
    return f"{program} {'fails with' if process.returncode else 'is'} {output}. {rewriting_status}"


async def _reset_settings(ctx: Context) -> str:
    if ctx.ui.available and not await ctx.ui.confirm("Set your [rtk] settings back to the defaults?"):
        return "Nothing was changed."
    # Write the defaults explicitly: `LEGACY_FILE` belongs to another program and is not modified.
    path = write_setting(ctx.agent_dir, "rtk", None)
    for name, value in msgspec.to_builtins(RtkSettings()).items():
        write_setting(ctx.agent_dir, ("rtk", name), value)
    settings = ctx.state(SessionState).settings = read_settings(ctx, ctx.workspace.reload().settings)
    if settings == RtkSettings():
        return f"The defaults are in {path}."
    return f"The defaults are in {path}. The project's settings still apply."
