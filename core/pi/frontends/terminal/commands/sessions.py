"""`/new`, `/resume`, `/import`, `/compact`, `/name`, `/session`, `/copy` and `/export`."""

import asyncio
import time

from pi.frontends import session_stats
from pi.frontends.terminal import external_programs
from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.select_list import Option
from pi.frontends.terminal.theme import collapse_whitespace
from pi.frontends.terminal.view import View
from pi.sessions.store import SessionStore
from pi.sessions.summary import SessionSummary, list_sessions
from pi.utils.errors import PiError
from pi.utils.paths import resolve_path
from pi.utils.text import format_table
lazy from pi.frontends.export import export_html


async def create_session(controller: TerminalController, _: str) -> None:
    await controller.session_controller.create_session()
    controller.ui.notify("This is a new session.")


async def resume_session(controller: TerminalController, path_or_id: str) -> None:
    store = controller.session.host.store
    if reference := path_or_id or await pick_session(controller.view, store):
        await controller.session_controller.resume_session(store.resolve_reference(reference))
        controller.ui.notify("Resumed.")


async def pick_session(view: View, store: SessionStore) -> str | None:
    """Return the path of the session that the user selects. Tab toggles between this directory and all directories."""
    all_directories = False
    while True:
        summaries = await asyncio.to_thread(list_sessions, store.list_paths(all_projects=all_directories))
        options = [_create_session_option(summary, include_cwd=all_directories) for summary in summaries]
        title = "All sessions" if all_directories else "Sessions of this directory"
        tab_hint = "this directory" if all_directories else "all"
        result = await view.dialogs.pick_option(title, options, extra_actions={"tui.input.tab": tab_hint})
        if not (result and result.action == "tui.input.tab"):
            return result and result.value
        all_directories = not all_directories


def _create_session_option(summary: SessionSummary, *, include_cwd: bool) -> Option[str]:
    label = collapse_whitespace(summary.name or summary.first_message) or summary.id
    description = _format_age(time.time() - summary.modified / 1000)
    if include_cwd:
        description += f" · {summary.cwd}"
    return Option(summary.path, label, description)


def _format_age(seconds: float) -> str:
    minutes = int(seconds) // 60
    hours = minutes // 60
    if minutes < 1:
        return "just now"
    if hours < 1:
        return f"{minutes}m ago"
    if hours < 48:
        return f"{hours}h ago"
    return f"{hours // 24}d ago"


async def import_session(controller: TerminalController, path: str) -> None:
    if not path:
        raise PiError("Missing file argument. Example: /import session.jsonl")
    await controller.session_controller.import_session(resolve_path(path.strip("\"'@"), controller.session.cwd))
    controller.ui.notify("Imported as a new session of this directory.")


async def compact_session(controller: TerminalController, instructions: str) -> None:
    await controller.session.compact(instructions)


async def rename_session(controller: TerminalController, name: str) -> None:
    if not name:
        name = await controller.ui.input("Name of this session", controller.session.log.name or "") or ""
    if name.strip():
        await controller.session.set_name(name)


def show_statistics(controller: TerminalController, _: str) -> None:
    statistics = session_stats.compute_statistics(controller.session)
    messages_template = "{userMessages:,} user, {assistantMessages:,} assistant, {toolCalls:,} tool calls"
    tokens_template = "{input:,} in, {output:,} out, {cacheRead:,} cache read, {cacheWrite:,} cache write"
    rows = [
        ("File", statistics["sessionFile"] or "not saved"),
        ("Id", statistics["sessionId"]),
        ("Messages", messages_template.format(**statistics)),
        ("Tokens", tokens_template.format(**statistics["tokens"])),
        ("Cost", f"${statistics['cost']:.4f}"),
    ]
    if context_usage := statistics.get("contextUsage"):
        rows.append(("Context", "{tokens:,} of {contextWindow:,} tokens".format(**context_usage)))
    controller.ui.show(format_table(rows))


async def copy_last_reply(controller: TerminalController, _: str) -> None:
    text = session_stats.get_last_reply_text(controller.session)
    if not text:
        raise PiError("The session has no reply to copy.")
    await external_programs.copy_to_clipboard(controller.view.screen, text)
    controller.ui.notify("Copied the last reply.")


def export_session(controller: TerminalController, path: str) -> None:
    session = controller.session
    requested_path = resolve_path(path.strip("\"'"), session.cwd) if path else None
    output_path = export_html(session.log, requested_path, controller.context.agent_dir)
    controller.ui.notify(f"Wrote {output_path}")
