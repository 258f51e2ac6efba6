"""A UI that answers dialogs from a script and records its output."""

from collections import deque
from collections.abc import Sequence

from pi.types.plugins import PluginError
from pi.types.ui import UI, Level


class ScriptedUI(UI):
    """A `UI` for tests. It is `Harness.ui`. Set `available` to False to simulate print mode."""

    available = True

    def __init__(self) -> None:
        self.answers: deque[str | bool | None] = deque()
        """The remaining answers. Each dialog consumes the first."""
        self.dialogs: list[str] = []
        """The text of each dialog that was shown."""
        self.unanswered: list[str] = []
        """The dialogs for which no matching answer was scripted."""
        self.notices: list[str] = []
        """The message of each `notify` call, and the text of each `show` call."""
        self.statuses: dict[str, str | None] = {}
        """The latest `status` text, by key."""
        self.widgets: dict[str, Sequence[str] | None] = {}
        """The latest `widget` lines, by key."""
        self.failures: list[PluginError] = []
        """The plugin failures that were reported."""

    def answer(self, *answers: str | bool | None) -> None:
        """Append `answers`: the prefix of an option, a text, a `bool` for `confirm`, or `None` to cancel.

        The options of an approval start with `Allow once`, `Always allow`, `Refuse` and `Refuse and say why`.
        """
        self.answers.extend(answers)

    def _take_answer(self, dialog: str) -> str | bool | None:
        if not self.available:
            return None
        self.dialogs.append(dialog)
        if not self.answers:
            self.unanswered.append(dialog)
        return self.answers.popleft() if self.answers else None

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        if (answer := self._take_answer(title)) is None:
            return None
        chosen = next((option for option in options if option.startswith(str(answer))), None)
        if chosen is None:
            self.unanswered.append(f"{title}: {answer!r} starts none of {list(options)}")
        return chosen

    async def confirm(self, title: str, message: str = "") -> bool:
        return bool(self._take_answer(f"{title}\n{message}".rstrip()))

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        return None if (answer := self._take_answer(title)) is None else str(answer)

    async def editor(self, title: str, prefill: str = "") -> str | None:
        return await self.input(title)

    def notify(self, message: str, level: Level = "info") -> None:
        self.notices.append(message)

    def plugin_failed(self, error: PluginError) -> None:
        self.failures.append(error)

    def status(self, key: str, text: str | None) -> None:
        self.statuses[key] = text

    def widget(self, key: str, lines: Sequence[str] | None) -> None:
        self.widgets[key] = lines
