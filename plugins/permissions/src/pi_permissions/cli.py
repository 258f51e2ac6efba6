"""`pi permissions check|explain|suggest`. None of these subcommands executes a call or sends a model request."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Literal

import click
from msgspec import Struct

from pi import Context, Host, HostOptions, PiError, Workspace
from pi.subcommand import StderrUI, echo, with_workspace
from pi.utils import JsonDecoder, encode_json
from pi_permissions import reports
from pi_permissions.evaluator import PolicyEvaluator, get_evaluator

EXIT_MISMATCH = 1
EXIT_INVALID_INPUT = 2


class CheckRequest(Struct):
    """One input line of `pi permissions check`."""

    tool: str
    args: dict[str, Any] = {}
    expect: Literal["allow", "ask", "deny", "not-allow"] | None = None

    def is_expected(self, verdict_name: str) -> bool:
        if self.expect == "not-allow":
            return verdict_name != "allow"
        return self.expect in (None, verdict_name)


class InvalidInputError(click.ClickException):
    """An input line or `--args` is not a valid tool call."""

    exit_code = EXIT_INVALID_INPUT


@contextlib.asynccontextmanager
async def _open_evaluator(workspace: Workspace) -> AsyncIterator[tuple[PolicyEvaluator, Context]]:
    """Yield the evaluator and context of an unsaved session, which has the tools of every installed plugin."""
    async with await Host.start(workspace, HostOptions(offline=True), StderrUI()) as host:
        session = await host.open(host.create_log(save=False))
        ctx = session.get_context("permissions")
        yield await get_evaluator(ctx), ctx


@click.group()
def permissions() -> None:
    """See what the permission rules decide, and why."""


@permissions.command("check")
@with_workspace
async def check_calls(workspace: Workspace) -> int:
    """Evaluate the {"tool", "args"} lines on stdin.

    Exits with 1 if a verdict differs from the line's "expect", and with 2 on invalid input or an invalid policy.
    """
    decoder = JsonDecoder(CheckRequest)
    exit_code = 0
    async with _open_evaluator(workspace) as (evaluator, ctx):
        for line_number, line in enumerate(click.open_file("-", encoding="utf-8-sig", errors="replace"), 1):
            if not line.strip():
                continue
            try:
                request = decoder.decode(line)
                verdict = evaluator.evaluate_call(reports.build_call(request.tool, request.args, ctx)).verdict
            except (ValueError, PiError) as error:
                raise InvalidInputError(f"Line {line_number}: {error}") from None
            verdict_name = reports.get_verdict_name(verdict)
            click.echo(encode_json({"verdict": verdict_name, "reason": verdict.reason or "No rule objects."}))
            if not request.is_expected(verdict_name):
                echo(f"Line {line_number}: expected {request.expect}, got {verdict_name}.", err=True)
                exit_code = EXIT_MISMATCH
        return EXIT_INVALID_INPUT if evaluator.policy.errors else exit_code


@permissions.command("explain", context_settings={"ignore_unknown_options": True})
@click.argument("command", nargs=-1)
@click.option("--tool", default="bash", help="The tool that is called.")
@click.option("--args", "arguments", help="Its arguments, as a JSON object.")
@with_workspace
async def explain_call(workspace: Workspace, command: tuple[str, ...], tool: str, arguments: str | None) -> int:
    """Show the units and paths of a shell COMMAND or another call, and the rules that decide them."""
    if bool(command) == (arguments is not None) or (command and tool != "bash"):
        raise click.UsageError("Expected either COMMAND, or --tool with --args.")
    async with _open_evaluator(workspace) as (evaluator, ctx):
        try:
            args = JsonDecoder(dict[str, Any]).decode(arguments) if arguments else {"command": " ".join(command)}
            echo(reports.format_explanation(reports.build_call(tool, args, ctx), evaluator, ctx))
        except (ValueError, PiError) as error:
            raise InvalidInputError(f"--args: {error}") from None
        return EXIT_INVALID_INPUT if evaluator.policy.errors else 0


@permissions.command("suggest")
@with_workspace
async def suggest_rules(workspace: Workspace) -> None:
    """Print narrow rules for what you have approved three times or more, and never refused."""
    async with _open_evaluator(workspace) as (evaluator, ctx):
        echo(reports.format_suggested_rules(evaluator, ctx))
