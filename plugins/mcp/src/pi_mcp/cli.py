"""The `pi mcp` subcommand."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Iterable
from typing import Any, get_args

import click

from pi import Host, HostOptions, PiError, Workspace, is_builtin_disabled
from pi.subcommand import ConsoleUI, echo, with_workspace
from pi_mcp import auth_commands, formatting
from pi_mcp.config import Config, get_writable_config_path, read_config
from pi_mcp.config_writer import Fields, edit_entry
from pi_mcp.server import Server
from pi_mcp.server_config import Exposure, McpSettings, parse_server_config
from pi_mcp.server_pool import ServerPool, attach_pool

_local_option = click.option("-l", "--local", is_flag=True, help="Use the project's .pi/mcp.json.")


@click.group()
def mcp() -> None:
    """Add, check and log in to MCP servers."""


def _parse_assignments(option: str, items: Iterable[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if not all(name and separator and " " not in name for name, separator, _ in pairs):
        raise PiError(f"{option} expects NAME=VALUE.")
    return {name: value for name, _, value in pairs}


def _drop_empty_values(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value}


@mcp.command("add")
@click.argument("name")
@click.argument("command", nargs=-1)
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the program. Repeatable.")
@click.option("--cwd", metavar="DIR", help="The working directory of the program.")
@click.option("--url", help="The address of a streamable HTTP server.")
@click.option("--header", multiple=True, metavar="NAME=VALUE", help="A header for each request. Repeatable.")
@click.option("--bearer-token-env-var", metavar="NAME", help="The variable that holds a bearer token.")
@click.option("--oauth-client-id")
@click.option("--oauth-client-secret")
@click.option("--oauth-client-name")
@click.option("--oauth-callback-port", type=int)
@click.option("--exposure", type=click.Choice(get_args(Exposure)), help="How its tools reach the model.")
@click.option("--description", help="A short description of the server for the model.")
@_local_option
@with_workspace
def add_server(workspace: Workspace, name: str, command: tuple[str, ...], local: bool, **options: Any) -> None:
    """Add or replace a server: `add NAME -- COMMAND...` or `add NAME --url URL`."""
    headers = _parse_assignments("--header", options["header"])
    if variable := options["bearer_token_env_var"]:
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    oauth = {
        "clientId": options["oauth_client_id"],
        "clientSecret": options["oauth_client_secret"],
        "clientName": options["oauth_client_name"],
        "callbackPort": options["oauth_callback_port"],
    }
    stdio_fields = {
        "command": command and command[0],
        "args": list(command[1:]),
        "env": _parse_assignments("--env", options["env"]),
    }
    stdio_fields = _drop_empty_values(stdio_fields | {"cwd": options["cwd"]})
    http_fields = _drop_empty_values({"url": options["url"], "headers": headers, "oauth": _drop_empty_values(oauth)})
    if bool(stdio_fields) == bool(http_fields) or not (command or options["url"]):
        raise PiError("Give either a command after --, with --env and --cwd, or --url, with headers and OAuth options.")
    fields = stdio_fields | http_fields | _drop_empty_values({key: options[key] for key in ("exposure", "description")})
    parse_server_config(name, fields, McpSettings(), "The new entry")
    save_message = edit_entry(
        get_writable_config_path(workspace, local=local), name, lambda _: fields, private=not local
    )
    trust_hint = " It is read once you have run pi trust." if local and not workspace.trusted else ""
    echo(f"{save_message}{trust_hint} Check {name} with pi mcp list.")


@mcp.command("remove")
@click.argument("name")
@_local_option
@with_workspace
def remove_server(workspace: Workspace, name: str, local: bool) -> None:
    """Remove a server. Its login is kept."""
    path = get_writable_config_path(workspace, local=local)

    def delete_entry(old_fields: Fields | None) -> None:
        if old_fields is None:
            other_definition = read_config(workspace).servers.get(name)
            hint = f" It is in {other_definition.source}." if other_definition else ""
            raise PiError(f"{path} has no server {name!r}.{hint}")

    echo(edit_entry(path, name, delete_entry, private=not local))


@contextlib.asynccontextmanager
async def _open_pool(workspace: Workspace) -> AsyncIterator[tuple[ServerPool, Config]]:
    """Yield a pool of the configured servers, in a host without plugins. No server starts automatically."""
    config = read_config(workspace)
    for message in (*config.errors, *config.warnings):
        echo(message, err=True)
    async with await Host.start(
        workspace, HostOptions(installed=False, undiscovered=frozenset({"extensions"}))
    ) as host:
        ctx = (await host.open(host.create_log(save=False))).get_context("mcp")
        async with attach_pool(ctx, lambda: ServerPool(ctx, config.server_configs)) as pool:
            yield pool, config


@mcp.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_workspace
async def list_servers(workspace: Workspace, as_json: bool) -> int:
    """Connect to every enabled server, and show its state and tools. Exits with 1 if any fails."""
    async with _open_pool(workspace) as (pool, config):
        enabled_servers = [server for server in pool.servers.values() if server.config.enabled]
        await asyncio.gather(*(server.connect() for server in enabled_servers), return_exceptions=True)
        rows: list[dict[str, Any]] = [
            {
                "name": name,
                "state": server.state,
                "source": str(config.servers[name].source),
                "tools": [binding.name for binding in pool.bindings.values() if binding.server == name],
                "error": server.last_error and str(server.last_error),
            }
            for name, server in pool.servers.items()
        ]
        if as_json:
            echo(json.dumps({"version": 1, "servers": rows, "errors": config.errors}, indent=2))
        else:
            for server, row in zip(pool.servers.values(), rows, strict=True):
                echo("\n  ".join([formatting.format_status(pool, [server]), f"from {row['source']}", *row["tools"]]))
            if not rows:
                echo(formatting.format_status(pool, []))
        if is_builtin_disabled(workspace, "mcp"):
            echo("Sessions use none of these, because `extensions` in the settings has -builtin:mcp.", err=True)
        if not workspace.trusted and any((workspace.cwd / name).exists() for name in (".mcp.json", ".pi/mcp.json")):
            echo("This project's own servers are ignored until you run pi trust.", err=True)
        return int(bool(config.errors) or any(server.state != "connected" for server in enabled_servers))


@mcp.command("login")
@click.argument("name")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=300, help="The total timeout in seconds.")
@_local_option
@with_workspace
async def log_in(workspace: Workspace, name: str, timeout: float, local: bool) -> None:
    """Log in to a server with your browser."""
    async with _open_pool(workspace) as (pool, config):
        server = _select_server(pool, config, name, local)
        try:
            echo(await asyncio.wait_for(auth_commands.log_in(server, ConsoleUI()), timeout))
        except TimeoutError:
            raise PiError(f"The login was not finished in {timeout:g} seconds.") from None


@mcp.command("logout")
@click.argument("name")
@_local_option
@with_workspace
async def log_out(workspace: Workspace, name: str, local: bool) -> None:
    """Delete a server's stored login."""
    async with _open_pool(workspace) as (pool, config):
        echo(await auth_commands.log_out(_select_server(pool, config, name, local)))


def _select_server(pool: ServerPool, config: Config, name: str, local: bool) -> Server:
    server = pool.get_server(name, include_hidden=True)
    if local and not config.servers[name].from_project:
        raise PiError(f"{name} is not a server of this project. It is in {config.servers[name].source}.")
    return server
