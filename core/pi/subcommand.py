"""Helpers for writing a subcommand `pi NAME`, which is a click command in the entry point group `pi.cli`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import click

from pi.config.workspace import Workspace
from pi.frontends.console import ConsoleUI
from pi.frontends.signals import run_until_signal
from pi.frontends.stdio import StderrUI
from pi.utils.text import escape_controls

__all__ = ["ConsoleUI", "StderrUI", "echo", "with_workspace"]


def with_workspace(function: Callable[..., Any]) -> Callable[..., None]:
    """Decorate a click callback so that it receives the `Workspace` of the current directory.

    Apply it below the click decorators. It adds the options `-a/--approve` and `-na/--no-approve`, which override the
    stored trust decision. If the callback raises `PiError`, `pi` prints the message and exits with code 1.

    Args:
        function: The callback. It takes the `Workspace`, then the command's parameters as keyword arguments, and
            returns the exit code, or `None` for 0. If it is async, SIGINT, SIGTERM and SIGHUP cancel it.

    Returns:
        A synchronous callback for `click.command()`.
    """

    @click.option(
        "-a/-na",
        "--approve/--no-approve",
        default=None,
        help="Treat the project as trusted or untrusted for this run. Default: the stored decision.",
    )
    @functools.wraps(function)
    def run_command(approve: bool | None, **options: Any) -> None:
        result = function(Workspace(trust=approve), **options)
        exit_code = run_until_signal(result) if inspect.iscoroutine(result) else result
        if exit_code:
            raise click.exceptions.Exit(exit_code)

    return run_command


def echo(text: str = "", *, err: bool = False) -> None:
    """Print a line like `click.echo`, with control characters escaped so that the terminal does not interpret them.

    Args:
        text: The text, without the final newline.
        err: Whether to write to stderr instead of stdout.
    """
    click.echo(escape_controls(text), err=err)
