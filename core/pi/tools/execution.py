"""The pipeline of one tool call: validate, rewrite, validate, freeze, gates, run, mask, result hooks."""

import contextlib
import copy
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pi.events import ToolExecutionEnd, ToolExecutionStart, ToolExecutionUpdate, ToolOutput
from pi.hooks.dispatcher import ErrorReporter, Hooks
from pi.hooks.validation import check_item_types, check_type, is_plugin_failure
from pi.runtime.abort import AbortError, AbortSignal
from pi.runtime.event_bus import EventBus
from pi.runtime.gates import GateEvaluator
from pi.runtime.masking import SecretMasker
from pi.runtime.secrets import SecretCollector
from pi.tools.definition import Tool, to_tool_result
from pi.tools.output import OutputBuffer
from pi.tools.registry import ToolRegistry
from pi.types.messages import Content, Image, Origin, Text, ToolResultMessage, ToolUse, get_blocks
from pi.types.plugins import PluginError, PluginItem
from pi.types.tool_calls import ToolCall, ToolResult
from pi.types.verdicts import Question
from pi.utils.errors import PiError, describe_error, format_suggestion
from pi.utils.jsonio import encode_json
from pi.utils.text import replace_surrogates, truncate_text


class PipelineDependencies(msgspec.Struct, frozen=True, kw_only=True):
    """The services that every `ToolExecution` of a session uses."""

    cwd: Path
    tools: ToolRegistry
    hooks: Hooks
    gates: GateEvaluator
    events: EventBus
    masker: SecretMasker
    secrets: SecretCollector
    report_error: ErrorReporter
    create_output_buffer: Callable[[], OutputBuffer]
    create_context: Callable[[str, Any], object]
    """Takes the name of a plugin and a `ToolExecution`, and returns the `ctx` argument of its tool."""


class ToolExecution:
    """One tool call. `authorize` runs the pipeline up to the gates, and `complete` runs the rest."""

    def __init__(self, dependencies: PipelineDependencies, use: ToolUse, origin: Origin, abort: AbortSignal) -> None:
        self._dependencies = dependencies
        self._masker = dependencies.masker
        self._use = use
        self._origin = origin
        self._abort = abort
        self._tool: PluginItem[Tool] | None = None
        self._result: ToolResult | None = None
        self._partial_result: ToolResult | None = None
        self._start_time: float | None = None
        self.call: ToolCall | None = None
        """The call, once the gates have permitted it."""
        self.is_user_approved = False
        """Whether a gate asked for approval and it was granted."""

    async def authorize(self) -> None:
        """Validate the arguments and evaluate the gates. A failure becomes the result of the call."""
        use = self._use
        await self._dependencies.secrets.refresh()
        await self._dependencies.events.emit(
            ToolExecutionStart(use.id, use.name, self._masker.mask_known(use.arguments))
        )
        await self._run_step(self._validate_and_evaluate_gates)

    async def complete(self) -> ToolResultMessage:
        """Run the tool if `authorize` permitted it, and return the masked and truncated result."""
        if self.call and self._tool:
            await self._run_tool(self.call, self._tool)
        assert self._result is not None
        result = self._masker.mask(self._result)
        if not (self._tool and self._tool.item.paged):
            result = self._truncate_result(result)
        content = get_blocks(result.content)
        duration_ms = None
        if self._start_time is not None:
            duration_ms = round((time.monotonic() - self._start_time) * 1000)
        use = self._use
        await self._dependencies.events.emit(
            ToolExecutionEnd(use.id, use.name, ToolOutput(content, result.details), result.is_error, duration_ms)
        )
        return ToolResultMessage(use.id, use.name, content, result.is_error, result.details, duration_ms=duration_ms)

    async def report_progress(self, partial_result: object) -> None:
        """Emit `partial_result`, and keep it as the result for the case of an abort."""
        use = self._use
        result = self._masker.mask(_normalize_result(to_tool_result(partial_result)))
        self._partial_result = result
        output = ToolOutput(get_blocks(result.content), result.details)
        await self._dependencies.events.emit(
            ToolExecutionUpdate(use.id, use.name, self._masker.mask_known(use.arguments), output)
        )

    async def _validate_and_evaluate_gates(self) -> None:
        hooks = self._dependencies.hooks
        gates = self._dependencies.gates
        tool = self._find_tool()
        args = self._validate_arguments(tool, copy.deepcopy(self._use.arguments))
        if hooks.has_implementations("pi_tool_args"):
            args = await hooks.chain("pi_tool_args", "args", args, copy=copy.deepcopy, name=tool.name)
            args = self._validate_arguments(tool, args)
        call = tool.build_call(args, self._dependencies.cwd, self._use.id, self._origin)
        refusal, asks = await gates.evaluate_call(call)
        if asks:
            refusal = await gates.request_approval(Question(_format_approval_title(call), asks, call))
        if refusal:
            raise PiError(refusal)
        self._tool = self._dependencies.tools.registered[tool.name]
        self.call = call
        self.is_user_approved = bool(asks)

    def _find_tool(self) -> Tool:
        tools = self._dependencies.tools
        name = self._use.name
        if name in tools.active or (self._origin != "agent" and tools.is_permitted(name)):
            return tools.registered[name].item
        hint = format_suggestion(name, tools.active) or f" Those available: {', '.join(tools.active) or 'none'}."
        raise PiError(f"The tool {name!r} is not available.{hint}")

    def _validate_arguments(self, tool: Tool, args: dict[str, Any]) -> dict[str, Any]:
        if self._use.malformed:
            raise PiError(f"The call did not run: {self._use.malformed}")
        try:
            return tool.validate(args)
        except ValueError as error:
            raise PiError(f"Invalid arguments for {tool.name}: {error}") from None

    async def _run_tool(self, call: ToolCall, tool: PluginItem[Tool]) -> None:
        async def call_implementation() -> None:
            self._start_time = time.monotonic()
            value = await tool.item.run(call.args, self._dependencies.create_context(tool.plugin, self))
            self._result = _normalize_result(to_tool_result(value))

        await self._run_step(call_implementation)
        if self._start_time is None:  # aborted before it started
            return
        await self._dependencies.secrets.refresh()  # the call may have created secrets
        if self._dependencies.hooks.has_implementations("pi_tool_result"):
            await self._apply_result_hooks(call)

    async def _apply_result_hooks(self, call: ToolCall) -> None:
        try:
            self._result = await self._dependencies.hooks.chain(
                "pi_tool_result",
                "result",
                self._masker.mask(self._result),
                check=lambda new_result, _: _normalize_result(new_result),
                strict=True,
                call=call,
            )
        except PluginError as error:
            self._dependencies.report_error(error)
            self._result = ToolResult(f"The call ran, but its result is withheld. {error}", is_error=True)

    async def _run_step(self, step: Callable[[], Awaitable[None]]) -> None:
        """Run `step`, and convert an abort or an exception into an error result."""
        try:
            with self._abort.interruptible():
                await step()
        except AbortError:
            self._result = self._build_aborted_result()
        except BaseException as error:
            if not is_plugin_failure(error):
                raise
            self._result = ToolResult(describe_error(error), is_error=True)

    def _build_aborted_result(self) -> ToolResult:
        if self._start_time is None:
            return ToolResult("Aborted before it ran.", is_error=True)
        text = "Aborted. It may have done part of its work."
        partial_result = self._partial_result or ToolResult("")
        if partial_result.text:
            text = f"{partial_result.text.rstrip()}\n\n{text}"
        return ToolResult(text, is_error=True, details=partial_result.details)

    def _truncate_result(self, result: ToolResult) -> ToolResult:
        text = result.text
        output = self._dependencies.create_output_buffer()
        head = output.limit.head(text)
        if len(head) == len(text):
            return result
        with contextlib.closing(output):
            output.write(text.encode())
        notice = output.format_truncation_notice(head, "first")
        images = [block for block in get_blocks(result.content) if isinstance(block, Image)]
        return replace(result, content=[Text(f"{head.rstrip()}\n\n{notice}"), *images])


def _format_approval_title(call: ToolCall) -> str:
    effect_values = "\n".join(dict.fromkeys(effect.value for effect in call.effects))
    return f"Allow {call.name}?\n{effect_values or truncate_text(encode_json(call.args).decode(), 2000)}"


def _normalize_result(value: object) -> ToolResult:
    """Return `value` as a result that can be stored as JSON. Raises `PiError` if it has an invalid type."""
    result: ToolResult = check_type(value, ToolResult)
    blocks: list[Content] = []
    for block in check_item_types(get_blocks(result.content), Text | Image):
        if isinstance(block, Text):
            block = Text(replace_surrogates(check_type(block.text, str)))
        blocks.append(block)
    return ToolResult(blocks, bool(result.is_error), msgspec.to_builtins(result.details, str_keys=True, enc_hook=str))
