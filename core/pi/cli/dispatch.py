"""Dispatch to a subcommand or to the agent, and the mapping of exceptions to messages and exit codes."""

import gc
import signal

import click

from pi.cli.subcommands import find_subcommand
from pi.frontends.stdio import print_diagnostic
from pi.utils.errors import PiError, describe_error
lazy from pi.cli.agent import run_agent


def run_command_line(arguments: list[str]) -> int:
    """Run `pi` with `arguments`, and return the exit code. An expected error is printed without a traceback."""
    try:
        if invocation := find_subcommand(arguments):
            gc.enable()
            result = invocation.command.main(
                invocation.arguments, f"pi {invocation.name}", standalone_mode=False, help_option_names=["-h", "--help"]
            )
            return result if isinstance(result, int) else 0
        return run_agent(arguments)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else "pi"
        print_diagnostic(f"{error.format_message()} See `{command_path} --help`.")
    except click.ClickException as error:
        print_diagnostic(error.format_message())
        return error.exit_code
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (PiError, OSError) as error:
        print_diagnostic(describe_error(error))
    except KeyboardInterrupt, click.Abort:
        return 128 + signal.SIGINT
    return 1
