"""The interface through which plugins show output and open dialogs."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Literal

from pi.types.plugins import PluginError
from pi.types.verdicts import Approval, Question

Level = Literal["info", "warning", "error"]
"""The severity of a notification."""


class UI:
    """The user interface of a session. Each front end overrides what it supports.

    This base class is non-interactive: it discards output and cancels every dialog. To close an open dialog, cancel
    the task that awaits it.
    """

    available: bool = False
    """Whether dialogs reach a person. If not, each is cancelled immediately."""
    draws: bool = False
    """Whether `show` displays rich renderables, as a terminal does."""

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        """Ask the user to choose one of `options`. Return that option, or `None` if cancelled."""
        return None

    async def confirm(self, title: str, message: str = "") -> bool:
        """Ask the yes-or-no question `title`, with `message` as its details. Return False if cancelled."""
        return False

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        """Ask for one line of text. Return it, or `None` if cancelled.

        Args:
            title: The question.
            placeholder: A hint that is shown while the field is empty.
            secret: Whether to hide the text as it is typed.
        """
        return None

    async def editor(self, title: str, prefill: str = "") -> str | None:
        """Ask for multi-line text, starting from `prefill`. Return it, or `None` if cancelled."""
        return None

    def notify(self, message: str, level: Level = "info") -> None:
        """Show `message` to the user with the severity `level`. The model does not receive it."""

    def show(self, text: str, drawing: object = None) -> None:
        """Show a command's output: the rich renderable `drawing` if `draws` is true, otherwise `text`."""
        self.notify(text)

    def title(self, text: str) -> None:
        """Set the title of the terminal window to `text`."""

    def draft(self, text: str) -> None:
        """Put `text` in the user's editor without submitting it."""

    def status(self, key: str, text: str | None) -> None:
        """Set the footer item `key` to `text`. `None` removes the item."""

    def widget(self, key: str, lines: Sequence[str] | None) -> None:
        """Set the widget `key`, shown above the editor, to `lines`. `None` removes the widget."""

    def plugin_failed(self, error: PluginError) -> None:
        """Show `error`. The host calls this once for each plugin, hook and kind of failure."""
        self.notify(str(error), "error")

    async def approve(self, question: Question) -> Approval:
        """Ask the user to grant or refuse `question`, and return the answer. By default this uses `select`."""
        return await run_approval_dialog(self, question, partial(self.select, str(question)))


async def run_approval_dialog(
    ui: UI, question: Question, choose: Callable[[list[str]], Awaitable[str | None]]
) -> Approval:
    """Offer the possible answers to `question` through `choose`, and return the chosen one."""
    approvals = {"Allow once": Approval(True)}
    if scopes := ", ".join(question.scopes):
        approvals[f"Allow {scopes} for this session"] = Approval(True, "session")
        approvals[f"Always allow {scopes}"] = Approval(True, "always")
    refuse_with_note = "Refuse and say why"
    choice = await choose([*approvals, "Refuse", refuse_with_note])
    if choice == refuse_with_note:
        return Approval(False, note=await ui.input("What should the agent do instead?") or "")
    return approvals.get(choice or "", Approval(False))


class ChildUI(UI):
    """Forwards the dialogs and notifications of a child session to its parent's UI.

    Args:
        parent: The UI of the parent session.
        name: The child's name, which prefixes every title and message.
    """

    def __init__(self, parent: UI, name: str) -> None:
        self._parent = parent
        self._name = name

    @property
    def available(self) -> bool:  # type: ignore[override]
        return self._parent.available

    def _add_prefix(self, text: str) -> str:
        return f"[{self._name}] {text}"

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        return await self._parent.select(self._add_prefix(title), options)

    async def confirm(self, title: str, message: str = "") -> bool:
        return await self._parent.confirm(self._add_prefix(title), message)

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        return await self._parent.input(self._add_prefix(title), placeholder, secret=secret)

    async def editor(self, title: str, prefill: str = "") -> str | None:
        return await self._parent.editor(self._add_prefix(title), prefill)

    def notify(self, message: str, level: Level = "info") -> None:
        self._parent.notify(self._add_prefix(message), level)

    def status(self, key: str, text: str | None) -> None:
        self._parent.status(self._add_prefix(key), text and self._add_prefix(text))

    def widget(self, key: str, lines: Sequence[str] | None) -> None:
        self._parent.widget(self._add_prefix(key), lines)

    async def approve(self, question: Question) -> Approval:
        return await self._parent.approve(question._replace(title=self._add_prefix(question.title)))
