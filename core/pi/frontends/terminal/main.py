"""The lifecycle of the terminal: the dialogs before a session opens, the main wait, and the shutdown order."""

import asyncio
import contextlib
import importlib
from collections.abc import Awaitable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from pi.config.workspace import Workspace
from pi.frontends.batch import Prompts
from pi.frontends.terminal import message_rendering
from pi.frontends.terminal.actions import KeyActions
from pi.frontends.terminal.commands import TerminalCommands
from pi.frontends.terminal.controller import PLUGIN_NAME, TerminalController
from pi.frontends.terminal.keybindings import Keymap
from pi.frontends.terminal.screen import capture_standard_streams
from pi.frontends.terminal.theme import sanitize_text
from pi.frontends.terminal.view import View
from pi.host.host import Host
from pi.host.session import Session
from pi.sessions.store import SessionStore
from pi.types.ui import UI
from pi.utils.errors import PiError, describe_error
from pi.utils.version import __version__
lazy from pi.frontends.terminal.commands.sessions import pick_session
lazy from pi.frontends.terminal.commands.trust import prompt_for_trust

PRELOAD_DELAY_SECONDS = 0.3


class SessionLauncher(Protocol):
    """The start-up steps, between which the terminal may open a dialog. `pi.cli.agent` implements them."""

    @property
    def should_pick_session(self) -> bool: ...
    @property
    def prompts(self) -> Prompts: ...
    def locate_session(self, ui: UI, selected_path: str | None = None) -> tuple[Workspace, Path | None]: ...
    def get_session_directory(self, workspace: Workspace) -> Path | None: ...
    async def start_host(self, workspace: Workspace, ui: UI, plugins: Mapping[str, object]) -> Host: ...
    async def open_session(self, host: Host, path: Path | None) -> Session: ...


async def run_terminal_mode(launcher: SessionLauncher, output: BinaryIO) -> int:
    """Run the interactive terminal on `output` until the user exits, and return the exit code."""
    view = View(output)
    controller = TerminalController(view)
    key_actions = KeyActions(controller)
    key_actions.bind_keys(Keymap())  # the defaults apply until the user's keymap is loaded
    controller.on_keymap_loaded = key_actions.bind_keys
    asyncio.get_running_loop().set_exception_handler(partial(_report_loop_error, view))
    with capture_standard_streams(partial(_show_captured_line, view)):
        screen_task = asyncio.create_task(view.screen.run_application())
        render_task = asyncio.create_task(view.transcript.run_render_loop())
        screen_task.add_done_callback(lambda _: controller.handle_terminal_closed())
        try:
            await asyncio.sleep(0)  # start the application, so that no later key press is lost
            if session := await _open_session(launcher, controller):
                await _run_session(launcher, controller, session)
        finally:
            view.dialogs.close()
            await view.transcript.wait_until_rendered()
            render_task.cancel()
            screen_task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await screen_task
    return 0


async def _open_session(launcher: SessionLauncher, controller: TerminalController) -> Session | None:
    """Return the first session, or `None` if the user cancels the session picker."""
    view = controller.view
    workspace, path = launcher.locate_session(view.ui)
    if launcher.should_pick_session:
        store = SessionStore(workspace.agent_dir, workspace.cwd, launcher.get_session_directory(workspace))
        selected_path = await pick_session(view, store)
        if not selected_path:
            return None
        workspace, path = launcher.locate_session(view.ui, selected_path)
    if workspace.skipped_paths or workspace.is_awaiting_approval:
        workspace = await prompt_for_trust(view, workspace) or workspace
    controller.show_banner(workspace, __version__)
    host = await launcher.start_host(workspace, view.ui, {PLUGIN_NAME: TerminalCommands(controller)})
    return await launcher.open_session(host, path)


async def _run_session(launcher: SessionLauncher, controller: TerminalController, session: Session) -> None:
    """Attach `session`, wait for an exit request and for the exit-blocking tasks, and close the host."""
    view = controller.view
    try:
        await controller.attach_session(session)
        controller.start_user_task(partial(_start_conversation, controller, launcher.prompts))
        controller.context.spawn(_preload_dependencies(session))
        await controller.exit_event.wait()
        await controller.session.abort(closing=True)
        if blocking_tasks := controller.session.exit_blocking_tasks:
            exit_key = view.dialogs.keymap.get_key_label("app.clear")
            view.ui.notify(f"Waiting for {', '.join(blocking_tasks.values())}. {exit_key} exits now.")
            await _wait_for_first(asyncio.wait(blocking_tasks), controller.force_exit_event.wait())
    except BaseException:
        view.dialogs.close()
        raise
    finally:
        for task in view.ui.user_tasks:
            task.cancel()
        await controller.session_controller.close()
        view.render_footer = list
        view.render_activity = list
        if controller.session.path and controller.session.path.exists():
            resume_hint = f"Continue with: pi --session {sanitize_text(controller.session.id)}"
            view.transcript.add_notice(resume_hint, "info")


async def _start_conversation(controller: TerminalController, prompts: Prompts) -> None:
    """Run `/login` if no model is usable, then submit `prompts`."""
    session = controller.session
    has_usable_model = session.model and (session.options.model or session.host.models.can_use(session.model))
    if not has_usable_model and "login" in await session.get_commands():
        await session.submit("/login")
    await controller.submit_initial_prompts(prompts)


async def _preload_dependencies(session: Session) -> None:
    """Create the HTTP transport and import the Markdown renderer while the user types the first prompt."""
    await asyncio.sleep(PRELOAD_DELAY_SECONDS)
    with contextlib.suppress(PiError):  # the first request reports the same error
        await asyncio.to_thread(session.host.models.http.get_transport, session.require_model().base_url)
    await asyncio.to_thread(importlib.import_module, "pi.frontends.terminal.rich_rendering")


async def _wait_for_first(*awaitables: Awaitable[object]) -> None:
    """Wait until one of `awaitables` completes, and cancel the others."""
    _, pending_tasks = await asyncio.wait(map(asyncio.ensure_future, awaitables), return_when=asyncio.FIRST_COMPLETED)
    for task in pending_tasks:
        task.cancel()


def _show_captured_line(view: View, line: str) -> None:
    view.transcript.add_item(partial(message_rendering.render_captured_line, line))


def _report_loop_error(view: View, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    error = context.get("exception")
    view.ui.notify(describe_error(error) if isinstance(error, BaseException) else str(context["message"]), "error")
