"""Sending the model the diagnostics that arrive after a tool result.

A notice is built just before a request, from the server's latest diagnostics and the file on disk. Building it when
the diagnostics arrive would queue text that a later publication or edit makes stale.
"""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pi import Context
from pi.events import Event, TurnEnd
from pi.utils import describe_error
from pi_lsp.check import (
    MALFORMED_REPORT_ERRORS,
    MAX_DIAGNOSTICS_AFTER_EDIT,
    TIMEOUT_REASON,
    check_file,
    format_diagnostics,
    format_report,
    get_severity,
)
from pi_lsp.client import LspClient
from pi_lsp.launch import find_root
from pi_lsp.server import LanguageServer

MAX_FILES_PER_NOTICE = 10
NOTICE_HEADING = "Updated diagnostics, which replace earlier reports for these files:"


@dataclass
class _FileState:
    """The diagnostics of one file from one server, as last reported to one session."""

    reported_lines: list[str] = field(default_factory=list)
    is_checked: bool = False
    """Whether the model wrote the file or asked for its diagnostics. Otherwise only errors are reported."""
    revision: int = 0
    """The value in `Client.revisions` that was last compared with `reported_lines`."""
    background_check: asyncio.Task[None] | None = None


class _Update(NamedTuple):
    """Changed diagnostics of one file, formatted for a notice."""

    label: str
    state: _FileState
    revision: int
    lines: list[str]
    has_new_error: bool


class DiagnosticsTracker:
    """Compares the servers' diagnostics with those that one session has been given, and sends the differences."""

    def __init__(self) -> None:
        self._files: dict[LanguageServer, dict[Path, _FileState]] = {}
        self._is_subscribed = False
        self._may_extend_run = False
        """Set by each check and cleared on use, so that a server whose messages keep changing cannot cause a loop."""

    def watch_server(self, ctx: Context, server: LanguageServer) -> None:
        """Report the diagnostics of `server` to the session of `ctx` from now on."""
        self._files.setdefault(server, {})
        if not self._is_subscribed:
            self._is_subscribed = True
            # A `pi_event` hook would make the host build an event for every streamed token.
            session_ctx = ctx.session.get_context(ctx.plugin)
            ctx.session.subscribe(lambda event: self._handle_event(session_ctx, event), updates=False)

    def record_check(self, ctx: Context, server: LanguageServer, file: Path, outcome: list[str] | str) -> None:
        """Record an `outcome` of `check_file` that is in a tool result. An incomplete check continues in a task."""
        self.watch_server(ctx, server)
        state = self._files[server].setdefault(file, _FileState())
        state.is_checked = True
        state.reported_lines = outcome if isinstance(outcome, list) else []
        self._may_extend_run = True
        is_timeout = isinstance(outcome, str) and outcome.startswith(TIMEOUT_REASON)
        client = server.client
        if server.state == "starting" or (is_timeout and client and not client.expects_publication(file)):
            _check_in_background(server, file, state)

    async def send_updates(self, ctx: Context, *, is_run_ending: bool = False) -> None:
        """Queue a notice for the next request if any diagnostics have changed.

        With `is_run_ending`, do so only for a new error in a checked file, and continue the run.
        """
        updates = await self._collect_updates(ctx)
        if not updates:
            return
        if is_run_ending:
            has_new_error = any(update.has_new_error and update.state.is_checked for update in updates)
            if not (self._may_extend_run and has_new_error):
                return
            self._may_extend_run = False
        for update in updates:
            update.state.reported_lines = update.lines
            update.state.revision = update.revision
        ctx.send(_format_notice(updates), wake=is_run_ending)

    async def _handle_event(self, ctx: Context, event: Event) -> None:
        if not isinstance(event, TurnEnd) or event.message.failed or ctx.session.aborted:
            return
        try:
            await self.send_updates(ctx, is_run_ending=not event.tool_results)
        except Exception as error:  # an exception in a subscriber would end the run
            ctx.warn(f"lsp could not report updated diagnostics: {describe_error(error)}")

    async def _collect_updates(self, ctx: Context) -> list[_Update]:
        updates = []
        for server, files in list(self._files.items()):
            client = server.client
            if client is None:
                continue
            for file, revision in list(client.revisions.items()):
                state = files.setdefault(file, _FileState())
                if state.revision == revision:
                    continue
                update = await _find_update(ctx, server, client, file, state)
                if update is None:
                    state.revision = revision
                else:
                    updates.append(update)
        return updates


async def _find_update(
    ctx: Context, server: LanguageServer, client: LspClient, file: Path, state: _FileState
) -> _Update | None:
    """Return the diagnostics of `file` if they differ from `state`, are current and may be shown."""
    workspace = ctx.cwd.resolve()
    if not state.is_checked:
        if not file.is_relative_to(workspace) or find_root(server.config, file, workspace) != server.root:
            return None
        if not await ctx.may_read(file) or not await ctx.may_read(file.resolve()):
            return None
    snapshot = client.get_snapshot(file)
    if snapshot is None:
        return None
    try:
        errors = [diagnostic for diagnostic in snapshot.diagnostics if get_severity(diagnostic) == 1]
        error_lines = format_diagnostics(ctx, errors, snapshot.text)
        lines = format_diagnostics(ctx, snapshot.diagnostics, snapshot.text) if state.is_checked else error_lines
    except MALFORMED_REPORT_ERRORS:
        return None
    if lines == state.reported_lines:
        return None
    if not snapshot.is_current:
        if state.is_checked:
            _check_in_background(server, file, state)
        return None
    label = f"{server.config.id}, {os.path.relpath(file, workspace)}"
    has_new_error = not set(error_lines).issubset(state.reported_lines)
    return _Update(label, state, client.revisions[file], lines, has_new_error)


def _check_in_background(server: LanguageServer, file: Path, state: _FileState) -> None:
    """Make `server` check `file`. The client stores the result, and a later `send_updates` reports it."""

    async def run_check() -> None:
        if server.state in ("starting", "running"):  # `check_file` would restart a stopped server
            await check_file(server, file, None)

    if state.background_check is not None:
        state.background_check.cancel()
    state.background_check = server.ctx.spawn(run_check())


def _format_notice(updates: list[_Update]) -> str:
    sorted_updates = sorted(updates, key=lambda update: (not update.state.is_checked, not update.has_new_error))
    sections = [NOTICE_HEADING]
    remaining_lines = MAX_DIAGNOSTICS_AFTER_EDIT
    for update in sorted_updates[:MAX_FILES_PER_NOTICE]:
        sections.append(format_report(update.label, update.lines, remaining_lines))
        remaining_lines = max(0, remaining_lines - len(update.lines))
    if len(sorted_updates) > MAX_FILES_PER_NOTICE:
        sections.append(f"Diagnostics changed in {len(sorted_updates) - MAX_FILES_PER_NOTICE} more files.")
    return "\n".join(sections)
