"""Defining a tool, from a JSON schema or from a Python function."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

from msgspec.structs import replace

from pi.hooks.validation import check_item_types
from pi.tools.signature import Signature
from pi.types.messages import Image, Origin, Text, ToolSchema
from pi.types.tool_calls import Args, Effect, EffectKind, ToolCall, ToolResult, freeze
from pi.utils.errors import PiError
from pi.utils.jsonio import encode_json
from pi.utils.paths import resolve_path


class Traits(TypedDict, total=False):
    """The keyword options of both `Tool` and `@tool`."""

    read_only: bool
    """The tool modifies nothing, so its calls run concurrently with adjacent read-only calls."""
    parallel: bool
    """Its calls may run concurrently with adjacent ones although it is not read-only."""
    active: bool
    """False registers the tool without offering it to the model, until `ctx.activate()` or the user enables it."""
    override: bool
    """Whether it replaces another plugin's tool of the same name."""
    paged: bool
    """Whether it keeps its own output within `ctx.output_limit`, so the host does not truncate it."""
    guidance: str
    """A line that is added to the system prompt while the tool is active."""
    effects: Callable[[Args], Iterable[Effect]]
    """Takes the arguments of a call and returns the resources that it will access."""


class Tool:
    """A tool with an explicit JSON schema. For a Python function, use `@tool`.

    Args:
        name: 1 to 64 letters, digits, `_` or `-`.
        description: The description that the model receives.
        parameters: The JSON schema of the arguments, or a function that returns it on first use.
        run: An async function that takes the arguments and the `Context`. It returns a `ToolResult`, text, content
            blocks or JSON data.
        validate: Takes the raw arguments and returns those to use, or raises `ValueError`.
        **traits: See `Traits`. Each is also an attribute of the tool.

    Raises:
        PiError: If `name` is invalid.
        TypeError: If a key of `traits` is unknown.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameters: dict[str, Any] | Callable[[], dict[str, Any]],
        run: Callable[[Args, Any], Awaitable[object]],
        validate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
        **traits: Unpack[Traits],
    ) -> None:
        if unknown_options := traits.keys() - Traits.__optional_keys__:
            raise TypeError(f"tool {name!r} has the unknown option {unknown_options.pop()!r}")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise PiError(f"Invalid tool name {name!r}: expected 1 to 64 letters, digits, '_' or '-'.")
        self.name = name
        """The name by which the model calls the tool."""
        self.description = description
        """The description that the model receives."""
        self.run = run
        """The implementation. Calling it directly bypasses the gates; use `ctx.call_tool()`."""
        self.validate = validate
        """Returns the arguments to use, or raises `ValueError`."""
        self._parameters = parameters
        self.read_only: bool = traits.get("read_only", False)
        """See `Traits.read_only`."""
        self.parallel: bool = traits.get("parallel", self.read_only)
        """See `Traits.parallel`. Defaults to `read_only`."""
        self.active: bool = traits.get("active", True)
        """See `Traits.active`."""
        self.override: bool = traits.get("override", False)
        """See `Traits.override`."""
        self.paged: bool = traits.get("paged", False)
        """See `Traits.paged`."""
        self.guidance: str = traits.get("guidance", "")
        """See `Traits.guidance`."""
        self.effects: Callable[[Args], Iterable[Effect]] = traits.get("effects", lambda args: ())
        """See `Traits.effects`."""

    @cached_property
    def schema(self) -> ToolSchema:
        """The name, description and parameters as they are sent to the model."""
        parameters = self._parameters() if callable(self._parameters) else self._parameters
        return ToolSchema(self.name, self.description, parameters)

    def build_call(self, args: dict[str, Any], cwd: Path, id: str = "", origin: Origin = "agent") -> ToolCall:
        """Return the `ToolCall` that gates would receive, without running the tool.

        Args:
            args: Arguments that passed `validate`.
            cwd: The directory against which relative paths are resolved.
            id: The id of the call.
            origin: Who makes the call.
        """
        frozen_args = freeze(args)
        effects = check_item_types(self.effects(frozen_args), Effect)
        resolved_effects = tuple(_resolve_effect_path(effect, cwd) for effect in effects)
        return ToolCall(id, self.name, frozen_args, resolved_effects, self.read_only, origin)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def _resolve_effect_path(effect: Effect, cwd: Path) -> Effect:
    if effect.kind in ("url", "mcp"):
        return effect
    if effect.kind in ("shell", "code"):
        return replace(effect, path=resolve_path(effect.path or ".", cwd))
    return replace(effect, path=resolve_path(effect.value, cwd))


def to_tool_result(value: object) -> ToolResult:
    """Convert the return value of a tool, which is a `ToolResult`, text, content blocks or JSON data."""
    if isinstance(value, ToolResult):
        return value
    if value is None:
        return ToolResult("Done.")
    if isinstance(value, str):
        return ToolResult(value)
    blocks: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if blocks and all(isinstance(block, Text | Image) for block in blocks):
        return ToolResult(list(blocks))
    return ToolResult(encode_json(value).decode())


class ToolOptions(Traits, total=False):
    """The keyword options of `@tool`, in addition to those of `Traits`."""

    name: str
    """The name of the tool. Defaults to that of the function."""
    reads: str
    """The parameter that holds the path, or list of paths, that the tool reads."""
    writes: str
    """The parameter that holds the path, or list of paths, that the tool writes."""
    deletes: str
    """The parameter that holds the path, or list of paths, that the tool deletes."""
    runs: str
    """The parameter that holds the shell command, or list of commands, that the tool runs."""
    fetches: str
    """The parameter that holds the URL, or list of URLs, that the tool fetches."""
    camel_case: bool
    """Whether the schema spells parameter names in camelCase."""
    prepare: Callable[[dict[str, Any]], dict[str, Any]]
    """Transforms the raw arguments before they are validated."""


_EFFECT_OPTIONS: dict[str, EffectKind] = {
    "reads": "read",
    "writes": "write",
    "deletes": "delete",
    "runs": "shell",
    "fetches": "url",
}


@overload
def tool(function: Callable[..., object], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., object]], Tool]: ...
def tool(function: Callable[..., object] | None = None, /, **options: Any) -> Any:
    """Create a `Tool` from a function, as `@tool` or `@tool(**options)`.

    The docstring is the description and the annotations are the schema. `Annotated[str, "text"]` describes a
    parameter, and a parameter named `ctx` receives the `Context`. A plain `def` runs in a thread. The function
    returns a `ToolResult`, text, content blocks or JSON data, or raises `PiError` to give the model an error.

    Args:
        function: The implementation.
        **options: See `ToolOptions` and `Traits`.

    Raises:
        PiError: If `function` has variadic or positional-only parameters, or an option names a missing parameter.
    """
    if function is None:
        return lambda function: tool(function, **options)
    name = options.pop("name", function.__name__)
    signature = Signature(function, options.pop("camel_case", False))
    prepare = options.pop("prepare", dict)
    compute_effects = options.pop("effects", lambda args: ())
    effect_keys = {}
    for option, kind in _EFFECT_OPTIONS.items():
        if option in options:
            effect_keys[kind] = signature.get_argument_key(options.pop(option))

    def list_effects(args: Args) -> Iterable[Effect]:
        for kind, key in effect_keys.items():
            values = args.get(key, ())
            if isinstance(values, str):
                values = [values]
            for value in values:
                yield Effect(kind, value)
        yield from compute_effects(args)

    async def run(args: Args, ctx: object) -> object:
        arguments = signature.bind(args, ctx)
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        return await asyncio.to_thread(function, **arguments)

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        return signature.validate(prepare(args))

    description = inspect.getdoc(function) or ""
    return Tool(name, description, signature.build_schema, run, validate, effects=list_effects, **options)
