"""The specification of every hook.

An implementation is a `def` or an `async def` marked `@hookimpl`, and declares only the parameters that it needs.
`ctx` is always the plugin's `Context` for the session. Returning `None` means no result. Plugins are called in load
order: built-in, user, project, then `-e`. `@hookimpl(tryfirst=True)` and `trylast=True` move one to the front or the
back.
"""

from typing import Any
lazy from collections.abc import Iterable, Iterator, Mapping, Sequence

from pi.hooks.markers import hookspec
lazy from pi.agent.navigation import Navigation
lazy from pi.agent.summaries import Summary, SummaryJob
lazy from pi.config.resources import Resource
lazy from pi.events import Event
lazy from pi.host.commands import Command
lazy from pi.host.context import Context
lazy from pi.host.host import Host
lazy from pi.model.provider import Provider
lazy from pi.model.request import Api, Request
lazy from pi.runtime.masking import SecretScanner
lazy from pi.tools.definition import Tool
lazy from pi.tools.shell import Shell
lazy from pi.types.declarations import Flag, Input, Renderer
lazy from pi.types.messages import AssistantMessage, Message
lazy from pi.types.tool_calls import ToolCall, ToolResult
lazy from pi.types.verdicts import Verdict

# Collect: every result is used. A plugin that raises or returns the wrong type is skipped and reported once.
# If two items have the same name, the first is kept and the conflict is reported, unless one sets `override=True`.


@hookspec
def pi_tools(ctx: Context) -> Iterable[Tool] | None:
    """Return the plugin's tools. Called when a session opens, and again by `ctx.refresh_tools()`."""


@hookspec
def pi_commands(ctx: Context) -> Iterable[Command] | None:
    """Return the plugin's slash commands. Called on first use in a session, and after `ctx.refresh_commands()`."""


@hookspec
def pi_providers(host: Host) -> Iterable[Provider | Api] | None:
    """Return the plugin's providers and wire formats.

    Called when the host starts, and again if a plugin loads later. The first registration of a name is kept.

    Args:
        host: The host. Use `host.models` only after this call, from a `Service` or an `Api`.
    """


@hookspec
def pi_flags() -> Iterable[Flag] | None:
    """Return the plugin's command-line flags, whose values are in `ctx.flags`. Called when the host starts."""


@hookspec
def pi_resources() -> Iterable[Resource] | None:
    """Return files or directories of skills, prompt templates, themes or a custom kind. Called when the host starts.

    They have lower precedence than the user's and the project's, and are listed by `ctx.resources()`.
    """


@hookspec
def pi_renderers() -> Iterable[Renderer] | None:
    """Return renderers for tool results and plugin messages. Called when the terminal shows a session."""


@hookspec
def pi_secrets(ctx: Context) -> Iterable[str | SecretScanner] | None:
    """Return the values to mask in model requests, events, spill files and session files.

    Called before each prompt and before and after each tool call, so it must be fast. A value that was returned once
    stays masked for the rest of the session and in its children, as do its Base64, URL and JSON encodings.

    For secrets that have a shape but no known value, return a scanner: a synchronous function that takes a text and
    returns the start and end index of each secret in it. Return the same object each time. It may be called from any
    thread, and is not applied to the user's prompts, the system prompt or the model's tool arguments.
    """


@hookspec
def pi_withhold(kind: str, names: Sequence[str], ctx: Context) -> Iterable[str] | None:
    """Return the names to hide from the model. Called when they are collected. Only a gate can deny a call.

    Args:
        kind: `tools`, `skills`, or the kind that a plugin passed to `ctx.offered()`.
        names: The candidates.
    """


@hookspec
def pi_settings() -> Mapping[str, type] | None:
    """Return the `Options` struct of each of the plugin's settings tables, by key. The host validates them at start."""


@hookspec
def pi_hookspecs() -> Iterable[object] | None:
    """Return modules or classes of `@hookspec` functions, which define new hooks. Called when the plugin loads.

    Call those hooks through `ctx.hooks`.
    """


# Chain: each plugin receives the value that the previous one produced. After a failure the previous value is kept,
# except where noted.


@hookspec
def pi_input(input: Input, ctx: Context) -> Input | None:
    """Return a modified prompt. Called after slash commands have run, before the prompt is queued or sent.

    Args:
        input: The prompt. Return a copy with `handled=True` to discard it.
    """


@hookspec
def pi_system_prompt(sections: dict[str, str], ctx: Context) -> dict[str, str] | None:
    """Add, change or remove sections of the system prompt. Called before each run and when the active tools change.

    Produce the same text each time, because any change invalidates the provider's prompt cache.

    Args:
        sections: The text of each section, by name. Modify it in place or return a new dictionary.
    """


@hookspec
def pi_context(messages: list[Message], ctx: Context) -> list[Message] | None:
    """Change the history for one request, without changing the session. Called before each request.

    Args:
        messages: The history. Modify it in place or return a new list.
    """


@hookspec
def pi_request(request: Request, ctx: Context) -> Request | None:
    """Return a modified request. Called last before each request, including those of `ctx.complete()`.

    Args:
        request: The request. Its `extra` and `headers` are sent unchanged. A one-shot call has no `session_id`.
    """


@hookspec
def pi_tool_args(name: str, args: dict[str, Any], ctx: Context) -> dict[str, Any] | None:
    """Rewrite the arguments of a tool call. Called after validation; the result is validated again, then gated.

    Args:
        name: The name of the tool.
        args: The arguments. Modify them in place or return a new dictionary.
    """


@hookspec
def pi_shell(shell: Shell, ctx: Context) -> Shell | None:
    """Wrap an approved shell command, for example in a sandbox. Called before it starts. A failure fails the call.

    Args:
        shell: The command. In the returned copy, `argv` must end with the original and `cwd` must be unchanged.
    """


@hookspec
def pi_tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    """Return a modified result. Called after a tool has run. A failure withholds the result from the model.

    Args:
        call: The call that ran.
        result: Its result, with secrets already masked.
    """


# Gate: the strictest verdict applies, and the user is asked at most once. A failure denies, and names the plugin.


@hookspec
def pi_tool_call(call: ToolCall, ctx: Context) -> Verdict | None:
    """Return `Allow()`, `Ask(reason)` or `Deny(reason)`. Called before each call by the model, a child or a plugin.

    Args:
        call: The validated, immutable call, with its declared `effects`. If `call.query` is set, no tool will run:
            a plugin is checking access to a path or URL, so return quickly and log nothing.
    """


@hookspec
def pi_before_navigate(navigation: Navigation, ctx: Context) -> Verdict | None:
    """Return a verdict on a navigation, or prepare for it. Called before a move in the session tree or a fork.

    `Deny("")` cancels it without a message, for a plugin that has informed the user itself. For a fork, the new
    session opens before the old one closes.

    Args:
        navigation: The kind of move and its target.
    """


# First: the first result is used.


@hookspec
def pi_compact(job: SummaryJob, ctx: Context) -> Summary | None:
    """Return a summary of old messages or of an abandoned branch. After a failure the history is unchanged.

    Args:
        job: The messages to summarize, the reason and the length limit.
    """


@hookspec
def pi_complete_path(query: str, ctx: Context) -> list[str] | None:
    """Return relative paths for completion, best match first. The path of a directory ends with `/`.

    Args:
        query: The text that the user typed after `@`.
    """


@hookspec
def pi_before_settle(message: AssistantMessage, ctx: Context) -> str | None:
    """Return a prompt that starts another run.

    Called when a run ends and no prompt or notice is queued, and never after an abort. After a failure the next
    plugin is called.

    Args:
        message: The last reply, which may have failed.
    """


# Observe: every plugin is called. A failure is reported once.


@hookspec
def pi_event(event: Event, ctx: Context) -> None:
    """Receive each event, in order. The session waits for this call, so use `ctx.spawn()` for slow work.

    Args:
        event: An instance of a class in `pi.events`.
    """


@hookspec
def pi_session(ctx: Context) -> Iterator[None] | None:
    """Set up when a session opens. If the function is a generator, the code after `yield` runs when it closes."""
