"""The replies of a scripted model, in process or over HTTP."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Reply:
    """One scripted assistant message. Add two to combine them, as in `say("Looking.") + call("ls")`."""

    deltas: list[str] = field(default_factory=list)
    """The text, in the chunks in which it is streamed."""
    calls: list[tuple[str, dict[str, Any] | str]] = field(default_factory=list)
    """The name and arguments of each tool call. A string is sent as the raw argument text."""
    thinking: str = ""
    """The reasoning text."""
    ending: Literal["normal", "length", "cut", "hang"] = "normal"
    """`length` reports the output limit, `cut` drops the stream, and `hang` keeps it open until an abort."""
    status: int = 200
    """The HTTP status. With any other than 200, the request fails with the text as its error message."""
    retry_after: float | None = None
    """The `Retry-After` of a failure, in seconds."""
    input_tokens: int | None = None
    """The reported prompt size. In process it defaults to a quarter of the request's characters."""

    def __add__(self, other: Reply) -> Reply:
        return replace(
            other,
            deltas=self.deltas + other.deltas,
            calls=self.calls + other.calls,
            thinking=self.thinking + other.thinking,
        )


def say(text: str, **options: Any) -> Reply:
    """Return a reply with `text`. `options` are other fields of `Reply`."""
    return Reply([text], **options)


def call(name: str, /, **args: Any) -> Reply:
    """Return a reply that calls the tool `name` with `args`."""
    return Reply(calls=[(name, args)])


def fail(status: int, message: str = "", **options: Any) -> Reply:
    """Return a failure with the HTTP `status` and the error `message`. `options` are other fields of `Reply`."""
    return Reply([message], status=status, **options)
