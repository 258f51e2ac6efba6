"""`pi` without a subcommand: selects a front end from the flags and the standard streams, and runs the agent."""

import gc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import click
from msgspec.structs import replace

from pi.cli.flags import Flags, parse_all_flags, parse_host_flags
from pi.cli.startup import build_host_options, locate_session, open_initial_session, validate_flag_combination
from pi.config.workspace import Workspace
from pi.frontends.batch import Prompts, run_json_mode, run_print_mode
from pi.frontends.signals import run_until_signal
from pi.frontends.stdin import read_stdin
from pi.frontends.stdio import StderrUI, print_diagnostic, reserve_stdout, write_all
from pi.host.host import Host
from pi.host.session import Session
from pi.sessions.log import SessionLog
from pi.types.ui import UI
lazy from pi.cli.list_models import format_model_table
lazy from pi.frontends.export import export_html
lazy from pi.frontends.rpc.server import run_rpc_mode
lazy from pi.frontends.terminal.main import run_terminal_mode
lazy from pi.frontends.terminal.screen import save_terminal_state


def run_agent(arguments: list[str]) -> int:
    """Run the mode that the command-line `arguments` select, and return the exit code."""
    launcher = Launcher(arguments)
    flags = launcher.flags
    is_interactive = flags.mode == "text" and not flags.print and os.isatty(0) and os.isatty(1)
    output = reserve_stdout()
    if flags.export:
        return _export_session(flags, output)
    if flags.list_models:
        return run_until_signal(_list_models(launcher, output))
    if is_interactive:
        return run_until_signal(run_terminal_mode(launcher, output), save_terminal_state(output))
    if flags.resume:
        raise click.UsageError("--resume needs the interactive terminal. Use --continue or --session ID.")
    if flags.mode == "rpc":
        return run_until_signal(run_rpc_mode(launcher.start_session, output))
    return run_until_signal(_run_batch_mode(launcher, output))


class Launcher:
    """Opens a session from the command-line `arguments`, in steps between which the terminal may open a dialog."""

    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments
        self.flags = parse_host_flags(arguments)
        validate_flag_combination(self.flags)

    @property
    def should_pick_session(self) -> bool:
        return self.flags.resume

    @property
    def prompts(self) -> Prompts:
        """The file names and messages among the positional arguments. `stdin_text` is empty."""
        file_names = []
        messages = []
        for argument in self.flags.positional_arguments:
            if _is_file_reference(argument):
                file_names.append(argument.removeprefix("@"))
            elif argument != "-":
                messages.append(argument)
        return Prompts("", file_names, messages)

    def locate_session(self, ui: UI, selected_path: str | None = None) -> tuple[Workspace, Path | None]:
        """Return the workspace and the session file for the flags. `selected_path` overrides `--session`."""
        return locate_session(replace(self.flags, session=selected_path) if selected_path else self.flags, ui)

    def get_session_directory(self, workspace: Workspace) -> Path | None:
        return workspace.get_session_directory(build_host_options(self.flags).session_dir)

    async def start_host(self, workspace: Workspace, ui: UI, plugins: Mapping[str, object] = {}) -> Host:
        """Start a host that also registers the front end's `plugins`, by name."""
        return await Host.start(workspace, replace(build_host_options(self.flags), plugins=plugins), ui)

    async def open_session(self, host: Host, path: Path | None) -> Session:
        """Open the session file `path`, or a new session if it is `None`. On failure, close `host`."""
        try:
            self.parse_plugin_flags(host)
            session = await open_initial_session(host, self.flags, path)
        except BaseException:
            await host.close()
            raise
        if self.flags.no_extensions:
            host.ui.notify("Permissions are off: -ne loads only the built-in plugins and those of -e.")
        gc.freeze()
        gc.enable()
        return session

    def parse_plugin_flags(self, host: Host) -> None:
        """Parse the arguments again with the flags that the plugins of `host` declare, and set `host.flags`."""
        if any(argument.startswith("-") for argument in self.flags.positional_arguments):
            self.flags, plugin_values = parse_all_flags(self._arguments, [flag for _, flag in host.declared_flags])
            host.flags |= plugin_values

    async def start_session(self, ui: UI) -> Session:
        """Run all steps in sequence, and return the session."""
        workspace, path = self.locate_session(ui)
        return await self.open_session(await self.start_host(workspace, ui), path)


async def _run_batch_mode(launcher: Launcher, output: BinaryIO) -> int:
    is_json_mode = launcher.flags.mode == "json"
    session = await launcher.start_session(StderrUI(None if is_json_mode else output))
    async with session.host:
        prompts = launcher.prompts
        has_prompt_arguments = bool(prompts.file_names or prompts.messages)
        is_stdin_required = "-" in launcher.flags.positional_arguments or not has_prompt_arguments
        stdin_text = await read_stdin(is_required=is_stdin_required)
        if not (stdin_text.strip() or has_prompt_arguments):
            raise click.UsageError('The arguments and stdin contain no prompt. Example: pi -p "Fix the failing test".')
        run_mode = run_json_mode if is_json_mode else run_print_mode
        return await run_mode(session, prompts._replace(stdin_text=stdin_text), output)


async def _list_models(launcher: Launcher, output: BinaryIO) -> None:
    ui = StderrUI()
    workspace, _ = launcher.locate_session(ui)
    async with await launcher.start_host(workspace, ui) as host:
        launcher.parse_plugin_flags(host)
        table = await format_model_table(host, " ".join(launcher.flags.positional_arguments))
        write_all(output, f"{table}\n".encode())


def _export_session(flags: Flags, output: BinaryIO) -> int:
    workspace, session_path = locate_session(replace(flags, session=flags.export), UI())
    assert session_path is not None
    requested_path = Path(flags.positional_arguments[0]).expanduser() if flags.positional_arguments else None
    log = SessionLog.open(session_path, print_diagnostic, write=False)
    output_path = export_html(log, requested_path, workspace.agent_dir)
    write_all(output, os.fsencode(output_path) + b"\n")
    return 0


def _is_file_reference(argument: str) -> bool:
    """Return whether `argument` is `@FILE`, and not a message such as "@property is misused here"."""
    if len(argument) < 2 or not argument.startswith("@"):
        return False
    return len(argument.split()) == 1 or os.path.exists(os.path.expanduser(argument[1:]))
