"""Definition and parsing of the flags of `pi` and of its plugins."""

import re
from collections.abc import Sequence
from typing import Any

import click
from msgspec import Struct

from pi.cli.subcommands import get_help_rows
from pi.model.spec import THINKING_LEVELS, ThinkingLevel
from pi.types.declarations import Flag
from pi.utils.text import escape_controls
from pi.utils.version import __version__


class Flags(Struct, kw_only=True):
    """The parsed values of the host's flags. `_create_host_parameters` describes each."""

    positional_arguments: tuple[str, ...]
    print: bool
    mode: str
    yes: bool
    model: str | None
    provider: str | None
    thinking: ThinkingLevel | None
    models: str | None
    list_models: bool
    api_key: str | None
    resume_newest: bool
    resume: bool
    session: str | None
    session_id: str | None
    fork: str | None
    no_session: bool
    session_dir: str | None
    name: str | None
    tools: str | None
    exclude_tools: str | None
    no_tools: bool
    no_builtin_tools: bool
    extension: tuple[str, ...]
    skill: tuple[str, ...]
    prompt_template: tuple[str, ...]
    no_extensions: bool
    no_skills: bool
    no_prompt_templates: bool
    no_context_files: bool
    no_mcp: bool
    system_prompt: str | None
    append_system_prompt: tuple[str, ...]
    approve: bool | None
    agent_dir: str | None
    offline: bool
    export: str | None


def _create_flag(names: str, help: str, **options: Any) -> click.Option:
    return click.Option(names.split(), is_flag=True, help=help, **options)


def _create_option(names: str, metavar: str, help: str, **options: Any) -> click.Option:
    return click.Option(names.split(), metavar=metavar, help=help, **options)


def _print_version(ctx: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        click.echo(__version__)
        ctx.exit()


def _create_host_parameters() -> list[click.Parameter]:
    return [
        click.Argument(["positional_arguments"], nargs=-1, metavar="[@FILE]... [MESSAGE]..."),
        _create_flag(
            "-p --print",
            "Run the prompts, print the last reply and exit. Implied if stdin or stdout is not a terminal.",
        ),
        _create_option(
            "--mode",
            "MODE",
            "text (default); json, which prints each event as a JSON line; or rpc, which reads commands from stdin.",
            type=click.Choice(["text", "json", "rpc"], case_sensitive=False),
            default="text",
        ),
        _create_flag("--yes", "Approve every tool call for which a gate would prompt. Denials still apply."),
        _create_option(
            "--model",
            "[PROVIDER/]ID[:LEVEL]",
            "Select the model by id or by a substring of its name. LEVEL is the thinking level.",
        ),
        _create_option("--provider", "ID", "Search only this provider for the model. Requires --model."),
        _create_option(
            "--thinking",
            "LEVEL",
            f"Set the thinking level: {', '.join(THINKING_LEVELS)}.",
            type=click.Choice(THINKING_LEVELS, case_sensitive=False),
        ),
        _create_option("--models", "A,B*", "Override the enabledModels setting with these names or glob patterns."),
        _create_flag("--list-models", "List the usable models whose id or name contains each MESSAGE, and exit."),
        _create_option(
            "--api-key", "KEY", "Use this API key without storing it. Requires --model, or --models of one provider."
        ),
        _create_flag("-c --continue resume_newest", "Resume the most recent session of the current directory."),
        _create_flag("-r --resume", "Select a session to resume from a list. Requires the interactive terminal."),
        _create_option("--session", "PATH|ID", "Resume the session with this file path, id or id prefix."),
        _create_option("--session-id", "ID", "Resume the session with this exact id, or create it."),
        _create_option("--fork", "PATH|ID", "Copy this session into the current project, and resume the copy."),
        _create_flag("--no-session", "Do not write a session file."),
        _create_option("--session-dir", "DIR", "Store and look up session files in this directory."),
        _create_option("-n --name", "TEXT", "Set the display name of the session."),
        _create_option(
            "-t --tools",
            "A,B*",
            "Activate only these tools, by name or glob pattern. +A,-B adds to and removes from the defaults.",
        ),
        _create_option("-xt --exclude-tools", "A,B*", "Exclude these tools, by name or glob pattern."),
        _create_flag("-nt --no-tools", "Activate no tools, except those of --tools."),
        _create_flag("-nbt --no-builtin-tools", "Activate the tools of plugins, but not the built-in tools."),
        _create_option("-e --extension", "PATH", "Load a plugin from a file or directory. Repeatable.", multiple=True),
        _create_option("--skill", "PATH", "Load skills from a file or directory. Repeatable.", multiple=True),
        _create_option(
            "--prompt-template", "PATH", "Load prompt templates from a file or directory. Repeatable.", multiple=True
        ),
        _create_flag(
            "-ne --no-extensions", "Load only the built-in plugins and those of -e. Installed gates do not run."
        ),
        _create_flag("-ns --no-skills", "Load only the skills of --skill."),
        _create_flag("-np --no-prompt-templates", "Load only the prompt templates of --prompt-template."),
        _create_flag("-nc --no-context-files", "Do not read AGENTS.md or CLAUDE.md."),
        _create_flag("--no-mcp", "Do not start the MCP servers in configuration files."),
        _create_option("--system-prompt", "TEXT|FILE", "Replace the system prompt with this text or file content."),
        _create_option(
            "--append-system-prompt",
            "TEXT|FILE",
            "Append this text or file content to the system prompt. Repeatable.",
            multiple=True,
        ),
        _create_flag(
            "-a/-na --approve/--no-approve",
            "Treat the project as trusted or untrusted for this run. Default: the stored decision.",
            default=None,
        ),
        _create_option(
            "--agent-dir",
            "DIR",
            "Set the user's configuration directory. Default: $PI_CODING_AGENT_DIR, or ~/.pi/agent.",
        ),
        _create_flag("--offline", "Use the network only for model requests."),
        _create_option(
            "--export",
            "SESSION",
            "Write the session with this path or id as one HTML file, and exit. MESSAGE is the optional output path.",
        ),
        _create_flag(
            "-v --version", "Print the version and exit.", callback=_print_version, is_eager=True, expose_value=False
        ),
    ]


_DESCRIPTION = """A coding agent for the terminal.

Each MESSAGE is submitted as one prompt, in order. Piped stdin and the content of each @FILE precede the first
MESSAGE. In print and JSON modes, the argument - waits for stdin without a timeout."""
_EPILOG = """\b
Configure a model with `pi auth login`, or export a key such as ANTHROPIC_API_KEY.
Define other servers in ~/.pi/agent/models.json:
  {"providers": {"mine": {"api": "openai-completions",
    "baseUrl": "http://127.0.0.1:8080/v1", "models": [{"id": "my-model"}]}}}
For a server that needs a key, add "apiKey": "$VARIABLE" next to "baseUrl"."""


class _RootCommand(click.Command):
    """The `pi` command, whose help also lists the plugins' flags and the subcommands."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        command_rows, flag_rows = get_help_rows()
        for title, rows in (("Options of plugins", flag_rows), ("Commands, each with its own --help", command_rows)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl([(escape_controls(name), escape_controls(text)) for name, text in rows])
        super().format_epilog(ctx, formatter)


def _parse_arguments(
    arguments: Sequence[str], plugin_options: list[click.Parameter], *, strict: bool
) -> dict[str, Any]:
    """Return the value of each parameter, by name. With `strict`, an unknown flag is a usage error."""
    context_settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    parameters = [*_create_host_parameters(), *plugin_options]
    command = _RootCommand("pi", context_settings, params=parameters, help=_DESCRIPTION, epilog=_EPILOG)
    return command.make_context("pi", _reorder_arguments(arguments, parameters, strict=strict)).params


def _reorder_arguments(arguments: Sequence[str], parameters: list[click.Parameter], *, strict: bool) -> list[str]:
    """Return the flags in `arguments`, then `--`, then the positional arguments.

    Without this, click would parse `-a` out of "- add docs" and out of `-fast`.
    """
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    takes_value = {name: not option.is_flag for option in options for name in (*option.opts, *option.secondary_opts)}
    takes_value |= {"-h": False, "--help": False}
    flag_arguments: list[str] = []
    positional_arguments: list[str] = []
    iterator = iter(arguments)
    for argument in iterator:
        name = argument.partition("=")[0]
        if argument == "--":
            positional_arguments += iterator
        elif takes_value.get(argument):
            value = next(iterator, None)
            if value is None:
                raise click.UsageError(f"{argument} needs a value.")
            flag_arguments += [argument, value]
        elif not re.fullmatch(r"-\S+", name):
            positional_arguments.append(argument)
        elif name in takes_value or all(takes_value.get(f"-{letter}") is False for letter in argument[1:]):
            flag_arguments.append(argument)
        elif strict:
            raise click.NoSuchOption(name, possibilities=list(takes_value))
        else:
            positional_arguments.append(argument)
    return [*flag_arguments, "--", *positional_arguments]


def parse_host_flags(arguments: Sequence[str]) -> Flags:
    """Parse `arguments` before the plugins have loaded. Unknown flags are kept in `positional_arguments`."""
    return Flags(**_parse_arguments(arguments, [], strict=False))


def parse_all_flags(arguments: Sequence[str], plugin_flags: Sequence[Flag]) -> tuple[Flags, dict[str, Any]]:
    """Parse `arguments` strictly, and return the host's flags and the values of `plugin_flags` by name."""
    reserved_names = {name for option in _create_host_parameters() for name in (*option.opts, *option.secondary_opts)}
    keys = {flag.name: f"plugin_{index}" for index, flag in enumerate(plugin_flags)}
    plugin_options: list[click.Parameter] = [
        click.Option([f"--{flag.name}", keys[flag.name]], is_flag=isinstance(flag.default, bool), default=flag.default)
        for flag in plugin_flags
        if f"--{flag.name}" not in reserved_names
    ]
    values = _parse_arguments(arguments, plugin_options, strict=True)
    plugin_values = {name: values.pop(key) for name, key in keys.items() if key in values}
    return Flags(**values), plugin_values
