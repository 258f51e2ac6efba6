"""Diagnostics for tool results. Only a report on a file's current text counts as a check."""

import asyncio
from pathlib import Path

from pi import Context, ToolCall
from pi_lsp.check import MAX_DIAGNOSTICS_AFTER_EDIT, MAX_DIAGNOSTICS_ON_REQUEST, check_file, format_report
from pi_lsp.pool import get_pool
from pi_lsp.server import LanguageServer
from pi_lsp.tracker import DiagnosticsTracker


async def check_changed_files(ctx: Context, call: ToolCall, paths: list[Path]) -> str:
    """Return the reports to append to the result of `call`, which wrote `paths`, within `diagnosticsWaitMs`."""
    files = [path.resolve() for path in paths if path.is_file() and await ctx.may_read(path)]
    checks = [(server, file) for file in files for server in get_pool(ctx).get_servers(file, ctx.cwd)]
    now = asyncio.get_running_loop().time()
    outcomes = await asyncio.gather(
        *(check_file(server, file, now + server.config.diagnostics_wait_ms / 1000) for server, file in checks)
    )
    reports = []
    remaining_lines = MAX_DIAGNOSTICS_AFTER_EDIT
    for (server, file), outcome in zip(checks, outcomes, strict=True):
        _track_outcome(ctx, call, server, file, outcome)
        label = f"{server.config.id}, {file.name}" if len(files) > 1 else server.config.id
        reports.append(format_report(label, outcome, remaining_lines))
        if isinstance(outcome, list):
            remaining_lines = max(0, remaining_lines - len(outcome))
    return "\n".join(reports)


async def check_requested_file(
    ctx: Context, servers: list[LanguageServer], file: Path, force: bool
) -> tuple[str, bool]:
    """Return the reports of `servers` on `file`, and whether any server checked it. Waits for servers to start."""
    outcomes = await asyncio.gather(*(check_file(server, file, None, force) for server in servers))
    reports = []
    for server, outcome in zip(servers, outcomes, strict=True):
        _track_outcome(ctx, ctx.call, server, file, outcome)
        reports.append(format_report(server.config.id, outcome, MAX_DIAGNOSTICS_ON_REQUEST))
    return "\n".join(reports), any(isinstance(outcome, list) for outcome in outcomes)


def _track_outcome(
    ctx: Context, call: ToolCall | None, server: LanguageServer, file: Path, outcome: list[str] | str
) -> None:
    """Track later changes to `outcome`, also in the root session, which outlives a child."""
    ctx.root.state(DiagnosticsTracker).watch_server(ctx.root, server)
    tracker = ctx.state(DiagnosticsTracker)
    if call is not None and call.origin == "agent":
        tracker.record_check(ctx, server, file, outcome)
    else:  # the model does not see the result of a plugin's call
        tracker.watch_server(ctx, server)
