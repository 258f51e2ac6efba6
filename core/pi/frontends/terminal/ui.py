"""The `UI` of the interactive terminal."""

import asyncio
import difflib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pi.frontends.scoped_ui import ElementKind, SessionScopedUI
from pi.frontends.terminal import message_rendering
from pi.frontends.terminal.dialogs import MAX_LIST_ROWS, SEARCH_HINT, Dialog, DialogManager
from pi.frontends.terminal.editor import Editor
from pi.frontends.terminal.screen import Screen
from pi.frontends.terminal.select_list import Option, SelectList
from pi.frontends.terminal.transcript import Transcript
from pi.types.tool_calls import ToolCall
from pi.types.ui import Level, run_approval_dialog
from pi.types.verdicts import Approval, Question
from pi.utils.errors import PiError
from pi.utils.files import read_text


class TerminalUI(SessionScopedUI):
    """Maps the `UI` calls of plugins to the components of the terminal."""

    draws = True

    def __init__(self, screen: Screen, transcript: Transcript, editor: Editor, dialogs: DialogManager) -> None:
        super().__init__()
        self._screen = screen
        self._transcript = transcript
        self._editor = editor
        self._dialogs = dialogs
        self.user_tasks: set[asyncio.Task[Any]] = set()
        """The tasks that handle user input. A dialog that one of them opens counts as user-initiated."""
        self.mask_secrets: Callable[[str], str] = str

    @property
    def available(self) -> bool:  # type: ignore[override]
        return not self._dialogs.is_closed

    async def _run_dialog(self, dialog: Dialog) -> str | None:
        result = await self._dialogs.run_dialog(dialog, is_user_initiated=asyncio.current_task() in self.user_tasks)
        return result.value if result else None

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        placeholder = SEARCH_HINT if len(options) > MAX_LIST_ROWS // 2 else ""
        return await self._run_dialog(Dialog(title, select_list=_create_select_list(options), placeholder=placeholder))

    async def confirm(self, title: str, message: str = "") -> bool:
        return await self.request_consent(f"{title}\n{message}".rstrip(), (), ["Yes", "No"]) == "Yes"

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        text = await self._run_dialog(Dialog(title, placeholder=placeholder, is_secret=secret))
        return text and text.strip()

    async def editor(self, title: str, prefill: str = "") -> str | None:
        return await self._run_dialog(Dialog(title, initial_text=prefill, is_multiline=True))

    async def request_consent(self, title: str, body: Sequence[str], options: Sequence[str]) -> str | None:
        """Like `select`, with the styled lines `body`, in a dialog that type-ahead cannot answer."""
        return await self._run_dialog(Dialog(title, body, _create_select_list(options), is_consent=True))

    async def approve(self, question: Question) -> Approval:
        theme = self._transcript.render_options.theme
        diff = self.mask_secrets("\n".join(_iter_diff_lines(question.call))) if question.call else ""
        body = message_rendering.render_diff(diff, theme) if diff else []
        body += theme.style_text("muted", question.reasons).split("\n")
        return await run_approval_dialog(self, question, partial(self.request_consent, question.title, body))

    def notify(self, message: str, level: Level = "info") -> None:
        self._transcript.add_notice(message, level)

    def show(self, text: str, drawing: object = None) -> None:
        self._transcript.add_item(partial(message_rendering.render_command_output, text, drawing))

    def title(self, text: str) -> None:
        self._screen.set_title(text)

    def draft(self, text: str) -> None:
        self._editor.prepend_text(text)
        self._screen.request_redraw()

    def render_element(self, kind: ElementKind, key: str, lines: list[str] | None) -> None:
        self._screen.request_redraw()

    def get_element_texts(self, kind: ElementKind) -> list[str]:
        """Return the text of each status or of each widget, depending on `kind`."""
        return ["\n".join(lines) for (element_kind, _), lines in self.elements.items() if element_kind == kind]


def _create_select_list(options: Sequence[str]) -> SelectList[str]:
    return SelectList([Option(option, str(option)) for option in options], wrap_selected=True)


def _iter_diff_lines(call: ToolCall) -> Iterator[str]:
    """Yield the unified diff, without file headers, that `call` would apply if its tool is `edit` or `write`."""
    replacements = []
    if call.name == "edit":
        replacements = [(edit["oldText"], edit["newText"]) for edit in call.args.get("edits", ())]
    elif call.name == "write" and call.effects and (path := call.effects[0].path):
        try:
            current_text = read_text(path)
        except OSError, PiError:
            current_text = ""
        replacements = [(current_text, str(call.args.get("content", "")))]
    for old_text, new_text in replacements:
        yield from list(difflib.unified_diff(old_text.splitlines(), new_text.splitlines(), lineterm=""))[2:]
