"""The connection between the terminal's view and the current session."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from pi import events
from pi.config.workspace import Workspace
from pi.frontends.attachments import load_attachments
from pi.frontends.batch import Prompts
from pi.frontends.session_controller import SessionController
from pi.frontends.terminal import external_programs, footer, message_rendering
from pi.frontends.terminal.completion import Completer
from pi.frontends.terminal.keybindings import Keymap
from pi.frontends.terminal.theme import BUILTIN_THEME_NAMES, TerminalSettings, Theme
from pi.frontends.terminal.view import View
from pi.hooks.validation import is_plugin_failure
from pi.host.context import Context
from pi.host.session import Session
from pi.runtime.directories import create_project_directory
from pi.tools.shell import ShellResult
from pi.types.messages import CompactionSummary, Image, SystemMessage
from pi.utils.errors import PiError, describe_error, format_suggestion

PLUGIN_NAME = "builtin:terminal"
"""The name under which the terminal registers its commands and settings."""
YIELD_INTERVAL_SECONDS = 0.001

type QueueName = Literal["steer", "follow_up"]


class TerminalController:
    """Forwards session events to `view`, and user input to the session."""

    session_controller: SessionController
    """Set by `attach_session`."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.ui = view.ui
        self.on_keymap_loaded: Callable[[Keymap], None] = lambda keymap: None
        """Called with the user's keymap each time a session becomes current."""
        self.ready_event = asyncio.Event()
        """Set when the first session is attached."""
        self.exit_event = asyncio.Event()
        """Set by the first exit request."""
        self.force_exit_event = asyncio.Event()
        """Set by the second exit request, which ends the wait for background tasks."""
        self._activity_indicator = footer.ActivityIndicator()
        self._displayed_session: Session | None = None
        self._last_yield_time = 0.0

    @property
    def session(self) -> Session:
        return self.session_controller.session

    @property
    def context(self) -> Context:
        """The terminal's plugin context for the current session."""
        return self.session.get_context(PLUGIN_NAME)

    @property
    def settings(self) -> TerminalSettings:
        return self.context.settings.read("", TerminalSettings)

    @property
    def is_busy(self) -> bool:
        """Whether the session is busy or a shell command of the user is running."""
        return self.session.busy or self.session.is_user_shell_running

    async def attach_session(self, session: Session) -> None:
        """Take ownership of the first `session`, and unblock the tasks from `start_user_task`."""
        self.session_controller = SessionController(session, self.ui, self._handle_event, self._configure_view)
        await self._configure_view()
        self.view.render_activity = self._render_activity
        self.ready_event.set()

    async def _configure_view(self) -> None:
        """Bind the view to the current session, and apply the settings of its host."""
        session = self.session
        context = self.context
        host = session.host
        view = self.view
        keymap = Keymap()
        keymap.load_file(context.agent_dir / "keybindings.json", host.warn)
        self.on_keymap_loaded(keymap)
        loop = asyncio.get_running_loop()
        view.transcript.render_options = view.transcript.render_options._replace(
            theme=self._load_theme(),
            expand_thinking=not self.settings.hide_thinking_block,
            expand_key=keymap.get_key_label("app.tools.expand"),
            renderers=await host.get_renderers(),
            report_error=lambda error: loop.call_soon_threadsafe(host.report_error, error),
        )
        session_footer = footer.Footer(session)
        view.render_footer = lambda: session_footer.render_lines(
            self.ui.get_element_texts("status"), view.theme, view.screen.columns
        )
        view.editor.completer = Completer(context)
        self.ui.mask_secrets = context.mask
        await context.refresh_secrets()  # the history file is written before a prompt reaches the session
        previous_session = self._displayed_session
        self._displayed_session = session
        if previous_session:
            self.restore_queued_messages(previous_session.queued)
        if not previous_session or previous_session.log is not session.log:  # a reload keeps the displayed log
            history_path = None
            if session.path:
                history_path = create_project_directory(context.agent_dir, session.cwd, "terminal") / "history-v1"
            view.editor.set_history_file(history_path, context.mask)
            self.replay_messages()
        view.screen.request_redraw()

    def replay_messages(self) -> None:
        """Print the messages of the session's current branch."""
        messages = [message for message in self.session.messages if not isinstance(message, SystemMessage)]
        self.view.transcript.replay_messages(messages)

    def get_theme_factories(self) -> dict[str, Callable[[], Theme]]:
        """Return a factory for each theme, by name. A theme file overrides the built-in theme of the same name."""
        factories: dict[str, Callable[[], Theme]] = {name: partial(Theme, name) for name in BUILTIN_THEME_NAMES}
        resources = self.context.resources("themes", lambda directory: sorted(directory.glob("*.json")))
        for resource in reversed(resources):
            factories[resource.path.stem] = partial(Theme.from_file, resource.path)
        return factories

    def _load_theme(self) -> Theme:
        name = self.settings.theme
        factories = self.get_theme_factories()
        create_theme = factories.get(name) or factories.get(name.lower())
        try:
            if create_theme is None:
                raise PiError(f"Unknown theme {name!r}: expected one of {', '.join(factories)}.")
            return create_theme()
        except PiError as error:
            self.context.warn(str(error))
            return Theme()

    def show_banner(self, workspace: Workspace, version: str) -> None:
        """Apply the built-in theme that the settings of `workspace` name, and print the start-up banner."""
        settings = workspace.settings.read("", TerminalSettings)
        transcript = self.view.transcript
        theme = Theme(settings.theme)  # a theme file cannot be located until the host has started
        transcript.render_options = transcript.render_options._replace(theme=theme)
        if settings.quiet_startup is True:
            return
        interrupt_key = self.view.dialogs.keymap.get_key_label("app.interrupt")
        hints = f"{version} · / commands · @ files · ! shell · {interrupt_key} stops · /hotkeys"
        banner = f"{theme.style_text('accent', 'pi', bold=True)} {theme.style_text('muted', hints)}"
        transcript.add_item(partial(message_rendering.render_styled_lines, [banner]))

    # Session events

    def _handle_event(self, event: events.Event) -> Awaitable[None] | None:
        transcript = self.view.transcript
        transcript.handle_event(event)
        self._activity_indicator.handle_event(event)
        if isinstance(event, events.MessageUpdate):
            return self._yield_to_event_loop()
        if isinstance(event, events.CompactionEnd):
            if event.result:
                transcript.add_message(CompactionSummary(event.result.summary, event.result.tokens_before))
            elif event.error_message and event.reason != "manual":
                self.ui.notify(event.error_message, "warning")
        transcript.invalidate()  # this redraws at most at the frame rate, regardless of the event rate
        return None

    def _yield_to_event_loop(self) -> Awaitable[None] | None:
        """Return an awaitable once per `YIELD_INTERVAL_SECONDS`, and otherwise `None`.

        One network read can contain hundreds of deltas, and key presses must not wait for all of them.
        """
        now = time.monotonic()
        if now - self._last_yield_time < YIELD_INTERVAL_SECONDS:
            return None
        self._last_yield_time = now
        return asyncio.sleep(0)

    def _render_activity(self) -> list[str]:
        view = self.view
        is_busy = self.is_busy
        if is_busy and not view.dialogs.is_open:
            view.schedule_spinner_frame()
        interrupt_key = view.dialogs.keymap.get_key_label("app.interrupt")
        dequeue_key = view.dialogs.keymap.get_key_label("app.message.dequeue")
        return [
            *self._activity_indicator.render_lines(is_busy, interrupt_key, view.theme),
            *footer.render_queued_messages(self.session, dequeue_key, view.theme),
        ]

    # User input

    def start_user_task(self, handler: Callable[[], Awaitable[object]]) -> None:
        """Run `handler` in a task after the first session is attached, and show its exception as a notification."""

        async def run_handler() -> None:
            await self.ready_event.wait()
            try:
                await handler()
            except BaseException as error:
                if not is_plugin_failure(error):
                    raise
                if message := describe_error(error):
                    self.ui.notify(self.context.mask(message), "error")
            finally:
                self.view.screen.request_redraw()

        task = asyncio.create_task(run_handler())
        self.ui.user_tasks.add(task)
        task.add_done_callback(self.ui.user_tasks.discard)

    async def submit_initial_prompts(self, prompts: Prompts) -> None:
        """Submit the messages of the command line, with its files attached to the first one."""
        preface, images = await load_attachments(self.session, prompts.file_names)
        messages = prompts.messages
        if preface and not messages:
            messages = [""]
        for message in messages:
            await self.session.submit(message, images, preface=preface, if_busy="follow_up")
            preface = ""
            images = []

    async def submit_input(self, text: str, queue_name: QueueName) -> None:
        """Run `text` as a shell command, slash command or prompt. During a run, a prompt goes to `queue_name`.

        If a text that is not a registered command is rejected, it is restored to the editor.
        """
        if shell_match := re.fullmatch(r"!(!?)\s*(.+)", text, re.DOTALL):
            await self._run_shell_command(shell_match[2], exclude_from_context=bool(shell_match[1]))
            return
        command = None
        if command_match := re.match(r"/([\w:-]+)(\s|\Z)", text):
            name = command_match[1]
            commands = await self.session.get_commands()
            command = commands.get(name)
            if command is None and not self.session.cwd.joinpath(f"/{name}").exists():
                self.view.editor.prepend_text(text)
                suggestion = format_suggestion(f"/{name}", (f"/{command_name}" for command_name in commands))
                raise PiError(f"Unknown command /{name}.{suggestion}")
        try:
            is_plugin_command = command is not None and command.item.source == "extension"
            images = [] if is_plugin_command else await self._load_referenced_images(text)
            await self.session.submit(text, images, if_busy=queue_name)
        except PiError:
            if command is None:
                self.view.editor.prepend_text(text)
            raise

    async def _load_referenced_images(self, text: str) -> list[Image]:
        _, images = await load_attachments(self.session, external_programs.find_image_paths(text, self.session.cwd))
        return images

    async def _run_shell_command(self, command: str, *, exclude_from_context: bool) -> None:
        transcript = self.view.transcript
        call_id = f"shell-{time.monotonic()}"
        label = "!!" if exclude_from_context else "!"
        set_progress = partial(transcript.set_progress, call_id, label, {"command": command})

        async def show_output(partial_result: ShellResult) -> None:
            set_progress(partial_result.output)

        set_progress("")
        try:
            message = await self.session.run_user_shell(
                command, exclude_from_context=exclude_from_context, on_output=show_output
            )
            transcript.add_message(message)
        finally:
            transcript.clear_progress(call_id)

    def restore_queued_messages(self, queued: events.QueueUpdate) -> None:
        """Prepend the steering and follow-up messages of `queued` to the editor's text."""
        if texts := [*queued.steering, *queued.follow_up]:
            self.ui.draft("\n\n".join(texts))

    def request_exit(self) -> None:
        """Set `exit_event`, or `force_exit_event` if that is already set."""
        if self.exit_event.is_set():
            self.force_exit_event.set()
        else:
            self.exit_event.set()

    def handle_terminal_closed(self) -> None:
        """Cancel all dialogs, and exit without waiting for background tasks."""
        self.view.dialogs.close()
        self.exit_event.set()
        self.force_exit_event.set()
