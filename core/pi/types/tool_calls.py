"""The tool calls, effects and results that hooks receive."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

from msgspec import Struct

from pi.types.messages import Content, Origin, get_text

EffectKind = Literal["read", "write", "delete", "shell", "url", "code", "mcp"]
"""The kinds of resource access that a tool can declare."""
Args = Mapping[str, Any]
"""The JSON arguments of a tool call, by parameter name."""


class Effect(Struct, frozen=True):
    """A resource that a call will access. Gates evaluate effects, so they apply to any tool."""

    kind: EffectKind
    """The kind of access."""
    value: str
    """The path, command, URL or program text as the caller wrote it.

    For `mcp` it is `server:tool`, or one of `mcp_status`, `mcp_list`, `mcp_search`, `mcp_describe`, `mcp_connect`.
    """
    path: Path | None = None
    """The absolute path, or the working directory of a command or program. The host sets it."""


class ToolCall(Struct, frozen=True):
    """A tool call whose arguments are validated and immutable."""

    id: str
    """The id that links the call to its result."""
    name: str
    """The name of the tool."""
    args: Args
    """The arguments. Objects are read-only dictionaries and arrays are tuples."""
    effects: tuple[Effect, ...] = ()
    """The resources that the tool declares for these arguments."""
    read_only: bool = False
    """Whether the tool declares that it modifies nothing."""
    origin: Origin = "agent"
    """`agent` for the model's own call, `plugin` for one made through `ctx.call_tool()`."""
    query: bool = False
    """True for a check by `ctx.may_read()` or `ctx.may_fetch()`, after which no tool runs."""


class ToolResult(Struct, frozen=True):
    """The outcome of a tool call."""

    content: str | Sequence[Content]
    """The text and images that the model receives."""
    is_error: bool = False
    """Whether the call failed."""
    details: Any = None
    """JSON data for front ends and plugins. It is stored, and never sent to the model."""

    @property
    def text(self) -> str:
        """The text of `content`, without its images."""
        return get_text(self.content)


class _ReadOnlyDict(dict[str, Any]):
    """Unlike `frozendict`, this is a `dict`, so plugins can type-check and serialize `ToolCall.args`."""

    def _raise_read_only(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("the arguments of a call are frozen; change them in pi_tool_args")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _raise_read_only

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def freeze(value: Any) -> Any:
    """Return a deeply immutable copy of the JSON data `value`. Lists become tuples."""
    if isinstance(value, dict):
        return _ReadOnlyDict({key: freeze(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple(map(freeze, value))
    return value
