"""`/subagents-fleet`: listing, inspecting and controlling runs."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from itertools import islice

from pi import AssistantMessage, Context, CustomMessage, Message, PiError, ToolResultMessage, UserMessage
from pi.utils import encode_json, escape_controls, truncate_text
from pi_subagents.runs.delivery import NOTICE_KIND
from pi_subagents.runs.job import Stop
from pi_subagents.runs.launch import resume_run
from pi_subagents.runs.manager import RunManager
from pi_subagents.runs.reports import format_run_table
from pi_subagents.runs.run import Run
from pi_subagents.session import get_run_manager
from pi_subagents.text import wrap_in_tag

ACTIONS = ("view", "steer", "reply", "stop", "resume")
USAGE = f"/subagents-fleet [{'|'.join(ACTIONS)} ID [MESSAGE]]"
REFRESH_SECONDS = 0.5
WIDGET_LINE_COUNT = 8
_WIDGET_KEY = "subagents-fleet"
_NOTICE_VERBS = {"reply": "answered the question of", "steer": "steered", "resume": "resumed"}


async def run_fleet_command(arguments: str, ctx: Context) -> None:
    manager = get_run_manager(ctx)
    words = arguments.split(maxsplit=2)
    if words:
        if len(words) < 2 or words[0].lower() not in ACTIONS:
            raise PiError(f"Use {USAGE}")
        await _execute_action(manager, words[0].lower(), manager.get_run(words[1]), "".join(words[2:]))
    elif ctx.ui.draws and manager.runs:
        await _show_run_list(manager)
    else:
        usage_line = f"\n{USAGE}" if manager.runs else ""
        ctx.ui.show(format_run_table(manager.runs.values()) + usage_line)


def complete_fleet_command(prefix: str, ctx: Context) -> list[str]:
    action, separator, _ = prefix.partition(" ")
    if not separator:
        return list(ACTIONS)
    return [f"{action} {run_id}" for run_id in get_run_manager(ctx).runs]


async def _execute_action(manager: RunManager, action: str, run: Run, message: str) -> None:
    ctx = manager.ctx
    message = ctx.mask(message.strip())
    if action == "view":
        _show_transcript(ctx, run)
        return
    if action == "stop":
        await manager.stop_runs([run], Stop("stopped", "The user stopped it."))
        return
    if action == "resume":
        await resume_run(manager, run, message, "user")
    elif not message:
        raise PiError(f"Missing message: /subagents-fleet {action} {run.id} MESSAGE")
    elif action == "reply":
        run.reply(message, "user")
    else:
        run.steer(message, "user")
    notice = f"The user {_NOTICE_VERBS[action]} {run.id}."
    if message:
        notice += f"\n{wrap_in_tag('message', message)}"
    ctx.send(notice, wake=False, kind=NOTICE_KIND)


def _show_transcript(ctx: Context, run: Run) -> None:
    messages = list(run.directory.iter_messages_reversed())
    lines = [line for message in reversed(messages) for line in _format_message(message, 2000)]
    ctx.ui.show(escape_controls("\n".join(lines)) or f"{run.id} has not started.")


async def _show_run_list(manager: RunManager) -> None:
    while True:
        runs_by_label = {
            f"{run.id}: {_format_single_line(run.record.request.task, 60)}": run for run in _sort_runs(manager)
        }
        with _show_live_widget(manager.ctx, lambda: _render_run_list(manager)):
            label = await manager.ctx.ui.select("Subagents", list(runs_by_label))
        if label is None or not await _show_run_menu(manager, runs_by_label[label]):
            return


async def _show_run_menu(manager: RunManager, run: Run) -> bool:
    """Show the live view and action menu of `run`. Return whether to reopen the run list."""
    ui = manager.ctx.ui
    with _show_live_widget(manager.ctx, _TranscriptTail(run).render_lines):
        while True:
            state = run.state
            selection = asyncio.ensure_future(ui.select(f"{run.id} ({state})", _get_menu_options(run)))
            state_change = asyncio.ensure_future(manager.wait_until(lambda: run.state != state))  # noqa: B023
            try:
                await asyncio.wait([selection, state_change], return_when=asyncio.FIRST_COMPLETED)
            finally:
                state_change.cancel()
                is_menu_stale = selection.cancel()
            if is_menu_stale:
                continue
            action = (selection.result() or "back").split()[0].lower()
            if action == "back":
                return True
            message = "" if action in ("view", "stop") else await ui.input(f"{action.capitalize()} {run.id}")
            try:
                if message is not None:
                    await _execute_action(manager, action, run, message)
            except PiError as error:
                ui.notify(str(error), "error")
            if action == "view":
                return False


def _get_menu_options(run: Run) -> list[str]:
    if run.record.has_ended:
        actions = ["Resume"]
    elif run.state == "waiting":
        actions = ["Reply", "Steer", "Stop"]
    else:
        actions = ["Steer", "Stop"]
    return [*actions, "View the transcript", "Back"]


@contextlib.contextmanager
def _show_live_widget(ctx: Context, render_lines: Callable[[], list[str]]) -> Iterator[None]:
    async def refresh_widget() -> None:
        while True:
            ctx.ui.widget(_WIDGET_KEY, render_lines())
            await asyncio.sleep(REFRESH_SECONDS)

    task = ctx.spawn(refresh_widget())
    try:
        yield
    finally:
        task.cancel()
        ctx.ui.widget(_WIDGET_KEY, None)


def _sort_runs(manager: RunManager) -> list[Run]:
    """Return the active runs, then the ended ones, each group newest first."""
    return sorted(manager.runs.values(), key=lambda run: (run.record.has_ended, -run.record.created_at))


def _render_run_list(manager: RunManager) -> list[str]:
    runs = _sort_runs(manager)
    lines = format_run_table(runs[:WIDGET_LINE_COUNT]).splitlines()
    if len(runs) > WIDGET_LINE_COUNT:
        lines.append(f"and {len(runs) - WIDGET_LINE_COUNT} more")
    return lines


class _TranscriptTail:
    """Renders a run's table row and its last transcript lines, which are reread only when the file size changes."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._file_size = 0
        self._lines: list[str] = []

    def render_lines(self) -> list[str]:
        run = self._run
        path = run.directory.transcript_path
        if path.exists() and (file_size := path.stat().st_size) != self._file_size:
            messages = list(islice(run.directory.iter_messages_reversed(), WIDGET_LINE_COUNT))
            self._file_size = file_size
            self._lines = [
                _format_single_line(line, 200)
                for message in reversed(messages)
                for line in _format_message(message, 400)
            ]
        lines = [*format_run_table([run]).splitlines(), *self._lines[-WIDGET_LINE_COUNT + 2 :]]
        if run.state == "waiting":
            lines.append(f"Question: {_format_single_line(run.record.question or '', 600)}")
        return lines


def _format_message(message: Message, max_length: int) -> list[str]:
    """Return the display lines of `message`, with tool arguments and results truncated to `max_length`."""
    match message:
        case AssistantMessage():
            lines = [text for text in (message.text, message.error_message) if text]
            for call in message.calls:
                lines.append(f"→ {call.name} {truncate_text(encode_json(call.arguments).decode(), max_length)}")
            return lines
        case ToolResultMessage():
            return [f"← {truncate_text(message.text, max_length)}"]
        case UserMessage() | CustomMessage():
            return [f"> {message.text}"]
    return []


def _format_single_line(text: str, max_length: int) -> str:
    line = escape_controls(" ".join(text[: max_length * 4].split()))
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"
