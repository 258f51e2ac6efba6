"""The handlers of the application's key bindings."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings

from pi.frontends.terminal import external_programs
from pi.frontends.terminal.controller import QueueName, TerminalController
from pi.frontends.terminal.keybindings import Keymap

DOUBLE_PRESS_SECONDS = 0.8


class KeyActions:
    """Translates key presses into calls of `controller`."""

    def __init__(self, controller: TerminalController) -> None:
        self._controller = controller
        self._view = controller.view
        self._last_action = ""
        self._last_press_time = 0.0

    def _submit_editor_text(self, queue_name: QueueName) -> None:
        editor = self._view.editor
        if editor.prepare_submission() and editor.text.strip():
            text = editor.pop_text().strip()
            self._controller.start_user_task(partial(self._controller.submit_input, text, queue_name))

    def _detect_double_press(self, action: str) -> bool:
        """Record a key press for `action`, and return whether it repeats one within `DOUBLE_PRESS_SECONDS`."""
        now = time.monotonic()
        is_double_press = action == self._last_action and now - self._last_press_time < DOUBLE_PRESS_SECONDS
        self._last_action = action
        self._last_press_time = now
        return is_double_press

    async def _handle_interrupt(self) -> None:
        session = self._controller.session
        other_user_tasks = self._view.ui.user_tasks - {asyncio.current_task()}
        if session.is_user_shell_running:
            await session.abort_user_shells()
        elif session.is_abortable:
            await self._dequeue_messages()
            self._controller.session.request_abort()
        elif other_user_tasks:
            for task in other_user_tasks:
                task.cancel()
        elif not self._view.editor.text and self._detect_double_press("interrupt"):
            await self._run_command("tree")

    async def _run_command(self, name: str) -> None:
        await self._controller.submit_input(f"/{name}", "steer")

    async def _dequeue_messages(self) -> None:
        self._controller.restore_queued_messages(await self._controller.session.clear_queue())

    def _handle_clear(self) -> None:
        controller = self._controller
        if self._view.editor.pop_text():
            return
        if self._detect_double_press("clear") or controller.exit_event.is_set():
            controller.request_exit()
        elif controller.ready_event.is_set() and controller.is_busy:
            controller.start_user_task(self._handle_interrupt)
        else:
            clear_key = self._view.dialogs.keymap.get_key_label("app.clear")
            self._view.ui.status("exit", f"{clear_key} again exits")
            asyncio.get_running_loop().call_later(DOUBLE_PRESS_SECONDS, self._view.ui.status, "exit", None)

    async def _open_external_editor(self) -> None:
        editor = self._view.editor
        editor_command = self._controller.settings.external_editor
        editor.text = await external_programs.run_external_editor(self._view.screen, editor.text, editor_command)

    async def _paste_image(self) -> None:
        directory = self._controller.session.get_context("pasted").session_dir()  # the name of the subdirectory
        path = await asyncio.to_thread(external_programs.save_clipboard_image, directory)
        self._view.editor.buffer.insert_text(f'"{path}" ')

    async def _cycle_model(self, step: int) -> None:
        if not await self._controller.session_controller.cycle_model(step):
            self._view.ui.notify("No other model is available.")

    async def _cycle_thinking_level(self) -> None:
        if not await self._controller.session_controller.cycle_thinking_level():
            self._view.ui.notify("This model has no thinking levels.")

    def bind_keys(self, keymap: Keymap) -> None:
        """Replace the key bindings of the editor and the dialogs with those of `keymap`."""
        view = self._view
        bindings = KeyBindings()
        bind_action = partial(keymap.bind_action, bindings)
        bind_action("tui.input.submit", partial(self._submit_editor_text, "steer"))
        bind_action("app.message.followUp", partial(self._submit_editor_text, "follow_up"))
        bind_action("app.clear", self._handle_clear)
        bind_action("app.exit", self._controller.request_exit, Condition(lambda: not view.editor.buffer.text))
        bind_action("app.tools.expand", view.transcript.toggle_tool_output)
        bind_action("app.thinking.toggle", view.transcript.toggle_thinking)
        async_handlers: dict[str, Callable[[], Awaitable[None]]] = {
            "app.interrupt": self._handle_interrupt,
            "app.message.dequeue": self._dequeue_messages,
            "app.suspend": partial(external_programs.suspend_process, view.screen),
            "app.editor.external": self._open_external_editor,
            "app.clipboard.pasteImage": self._paste_image,
            "app.model.select": partial(self._run_command, "model"),
            "app.message.copy": partial(self._run_command, "copy"),
            "app.model.cycleForward": partial(self._cycle_model, 1),
            "app.model.cycleBackward": partial(self._cycle_model, -1),
            "app.thinking.cycle": self._cycle_thinking_level,
            "app.session.new": partial(self._run_command, "new"),
            "app.session.tree": partial(self._run_command, "tree"),
            "app.session.fork": partial(self._run_command, "fork"),
            "app.session.resume": partial(self._run_command, "resume"),
        }
        for action, handler in async_handlers.items():
            bind_action(action, partial(self._controller.start_user_task, handler))
        view.editor.bind_keys(keymap, bindings)
        view.dialogs.bind_keys(keymap)
