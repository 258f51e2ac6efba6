"""Layered rules that stop credential leaks and irreversible loss."""

from collections.abc import Sequence

from pi import Command, Context, SecretScanner, Shell, ToolCall, ToolResult, Verdict, hookimpl
from pi_permissions.policy import is_configured
lazy from pi_permissions.commands import run_command
lazy from pi_permissions.gate import decide_call, prepare_shell, process_result
lazy from pi_permissions.masking import get_secret_collector
lazy from pi_permissions.policy.decisions import get_policy
lazy from pi_permissions.sandbox import build_sandbox_prompt, probe_sandbox


@hookimpl
async def pi_session(ctx: Context) -> None:
    if is_configured(ctx) and get_policy(ctx).settings.sandbox.enabled:
        await probe_sandbox(ctx)


@hookimpl
def pi_withhold(kind: str, names: Sequence[str], ctx: Context) -> list[str] | None:
    if is_configured(ctx):
        return get_policy(ctx).select_denied_names(kind, names)
    return None


@hookimpl
def pi_system_prompt(sections: dict[str, str], ctx: Context) -> None:
    if is_configured(ctx):
        settings = get_policy(ctx).settings.sandbox
        if settings.enabled:
            sections["sandbox"] = build_sandbox_prompt(settings)


@hookimpl
def pi_secrets(ctx: Context) -> list[str | SecretScanner]:
    return get_secret_collector(ctx).collect_new_secrets()


@hookimpl
async def pi_tool_call(call: ToolCall, ctx: Context) -> Verdict:
    return await decide_call(call, ctx)


@hookimpl(trylast=True)
async def pi_shell(shell: Shell, ctx: Context) -> Shell | None:
    return await prepare_shell(shell, ctx)


@hookimpl(tryfirst=True)
async def pi_tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    return await process_result(call, result, ctx)


@hookimpl
def pi_commands() -> list[Command]:
    async def handle_command(arguments: str, ctx: Context) -> None:
        await run_command(arguments, ctx)  # passing `run_command` itself would import its module at start-up

    command = Command(
        "permissions",
        "Show the permission policy and your approvals",
        handle_command,
        "[explain COMMAND | forget N | log | suggest]",
        complete=lambda *_: ("explain", "forget", "log", "suggest"),
    )
    return [command]
