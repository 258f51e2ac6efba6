"""The verdicts that gates return, and the approval dialog that an `Ask` leads to."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from pi.types.plugins import PluginItem
from pi.types.tool_calls import ToolCall


class Approval(Struct, frozen=True):
    """The answer to a `Question`."""

    granted: bool
    """Whether the action may proceed."""
    lasts: Literal["once", "session", "always"] = "once"
    """How long the gate should apply the approval to its `Ask.scope`."""
    note: str = ""
    """The user's message to the model about a refusal."""
    by: Literal["user", "flag", "nobody"] = "user"
    """Who decided. `flag` is `--yes`, and `nobody` means that no UI was available."""


class Allow(Struct, frozen=True):
    """This gate permits the action. Another gate can still ask or deny."""

    reason: str = ""
    """An optional explanation."""


class Deny(Struct, frozen=True):
    """This gate forbids the action. Neither the user nor `--yes` can override it."""

    reason: str
    """The explanation that the model receives."""


class Ask(Struct, frozen=True):
    """This gate requires the user's approval."""

    reason: str
    """The explanation that the dialog shows."""
    scope: str | None = None
    """What a lasting approval would cover, such as `git push *`. Without it, only "once" is offered."""
    answered: Callable[[Approval], object] | None = None
    """Called with the outcome. The gate is responsible for storing a lasting approval."""


Verdict = Allow | Ask | Deny
"""The return value of a gate. The strictest verdict of all gates applies."""


class Question(NamedTuple):
    """One approval request that combines the `Ask` verdicts of all gates."""

    title: str
    """A description of the action."""
    asks: list[PluginItem[Ask]]
    """Each `Ask`, with the plugin that returned it."""
    call: ToolCall | None = None
    """The tool call to approve, or `None` for another action."""

    @property
    def scopes(self) -> list[str]:
        """The distinct scopes that a lasting approval would cover."""
        return list(dict.fromkeys(ask.scope for _, ask in self.asks if ask.scope))

    @property
    def reasons(self) -> str:
        """One line per `Ask`, with its reason and its plugin."""
        return "\n".join(f"{ask.reason} ({plugin})" for plugin, ask in self.asks)

    def __str__(self) -> str:
        return f"{self.title}\n{self.reasons}"
