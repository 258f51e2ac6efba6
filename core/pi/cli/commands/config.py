"""`pi config`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import msgspec

from pi.config.schema import USER_ONLY_KEYS, HostSettings
from pi.config.settings import Settings, read_layers
from pi.config.toml_writer import write_setting
from pi.config.workspace import Workspace, get_default_agent_dir
from pi.subcommand import echo, with_workspace
from pi.utils.config_files import merge_mappings, normalize_keys
from pi.utils.errors import PiError, format_suggestion
from pi.utils.files import create_private_directory
from pi.utils.redaction import is_credential_name, redact_secrets
from pi.utils.text import format_table

_local_option = click.option(
    "-l", "--local", is_flag=True, help="Change the project's .pi/settings.toml instead of the user's settings.toml."
)
_ignored_approve_option = click.option("-a", "--approve", is_flag=True, hidden=True, expose_value=False)


@click.group("config", invoke_without_command=True)
@click.pass_context
def config_group(context: click.Context) -> None:
    """Show and change settings.

    Without a command, run `show`. Changes are written to settings.toml, never to settings.json.
    """
    if context.invoked_subcommand is None:
        context.invoke(show_settings, approve=None)


def _merge_with_defaults(settings: Settings) -> dict[str, Any]:
    return merge_mappings(msgspec.to_builtins(HostSettings()), settings.values)


def _flatten_table(table: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and value of each leaf in `table`. An empty table is a leaf."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten_table(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def _parse_key(key: str) -> list[str]:
    """Split the dotted `key`, whose parts may be double-quoted, and normalize the spelling of host settings."""
    parts = [quoted_part or bare_part for quoted_part, bare_part in re.findall(r'"([^"]*)"|([^."]+)', key)]
    if not parts:
        raise PiError("The key is empty.")
    table: dict[str, Any] = {}
    for part in reversed(parts):
        table = {part: table}
    key_path, _ = next(_flatten_table(normalize_keys(table, HostSettings)))
    return list(key_path)


def _describe_misspelling(key_path: list[str]) -> str | None:
    """Return a warning if `key_path` is not a host setting but resembles one, and otherwise `None`."""
    defaults = msgspec.to_builtins(HostSettings())
    for part in key_path:
        if not isinstance(defaults, dict):
            break
        if part not in defaults:
            suggestion = format_suggestion(part, defaults)
            return f"{part} is not a built-in setting.{suggestion}" if suggestion else None
        defaults = defaults[part]
    return None


def _encode_redacted_value(name: str, value: object) -> str:
    """Return the `value` of the setting `name` as JSON with secrets redacted. `$VARIABLE` and `!command` are kept."""
    if isinstance(value, str) and is_credential_name(name) and not value.startswith(("$", "!")):
        return '"[redacted]"'
    return redact_secrets(json.dumps(value, ensure_ascii=False, default=str), named=False)


@config_group.command("show")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object that maps each key to its value and source.")
@with_workspace
def show_settings(workspace: Workspace, as_json: bool) -> None:
    """Print every setting with its value and source file.

    API keys and tokens are redacted.
    """
    rows = []
    for key_path, value in _flatten_table(_merge_with_defaults(workspace.settings)):
        layer = workspace.settings.find_layer(key_path)
        key = ".".join(part if re.fullmatch(r"[\w-]+", part) else json.dumps(part) for part in key_path)
        rows.append((key, _encode_redacted_value(key_path[-1], value), layer.source if layer else "default"))
    if as_json:
        records = {key: {"value": json.loads(value), "source": source} for key, value, source in rows}
        click.echo(json.dumps(records, indent=2))
    else:
        echo(format_table([(f"{key} = {value}"[:200], f"# {source}") for key, value, source in rows]))


@config_group.command("get")
@click.argument("key")
@with_workspace
def print_setting(workspace: Workspace, key: str) -> None:
    """Print the effective value of a setting.

    KEY is a dotted path such as retry.maxRetries. A string is printed as it is, and any other value as JSON. The exit
    code is 1 if KEY is not set.
    """
    value: Any = _merge_with_defaults(workspace.settings)
    for part in _parse_key(key):
        if not isinstance(value, dict) or value.get(part) is None:
            sibling_keys = value.keys() - {part} if isinstance(value, dict) else ()
            raise PiError(f"{key} is not set.{format_suggestion(part, sibling_keys)}")
        value = value[part]
    echo(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def _get_settings_directory(local: bool) -> Path:
    return Path.cwd() / ".pi" if local else create_private_directory(get_default_agent_dir())


@config_group.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
@_local_option
@_ignored_approve_option
def set_setting(key: str, value: str, local: bool) -> None:
    """Write a setting to settings.toml.

    KEY is a dotted path such as retry.maxRetries; put a part that contains a dot in double quotes. VALUE is parsed as
    JSON if it is valid JSON, and is otherwise a string. The value null removes KEY.
    """
    key_path = _parse_key(key)
    if local and key_path[0] in USER_ONLY_KEYS:
        raise PiError(f"{key_path[0]} is allowed only in the user's settings. Omit -l.")
    try:
        parsed_value = json.loads(value.lower() if value.lower() in ("true", "false") else value)
    except ValueError:
        parsed_value = value
    path = write_setting(_get_settings_directory(local), key_path, parsed_value)
    echo(f"{'Removed' if parsed_value is None else 'Set'} {key} in {path}")
    if warning := _describe_misspelling(key_path):
        echo(f"pi: {warning}", err=True)


@config_group.command("edit")
@_local_option
@_ignored_approve_option
def edit_settings(local: bool) -> None:
    """Open settings.toml in $VISUAL or $EDITOR, then validate it."""
    directory = _get_settings_directory(local)
    directory.mkdir(exist_ok=True)
    path = directory / "settings.toml"
    path.touch()
    click.edit(filename=str(path))
    Settings(read_layers("project" if local else "user", directory))
