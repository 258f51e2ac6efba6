"""The `/mcp` command, and one command per server prompt."""

import asyncio
import re
import shlex
from functools import partial

from pi import Command, Context, PiError, Text, replace
from pi_mcp import auth_commands, formatting
from pi_mcp.config import get_writable_config_path, read_config
from pi_mcp.config_writer import Fields, edit_entry
from pi_mcp.metadata import Prompt
from pi_mcp.server import Server
from pi_mcp.server_pool import ServerPool
lazy from pi_mcp.content import convert_block

_ACTIONS = ("tools", "reconnect", "enable", "disable", "login", "logout")
_HINT = f"[{'|'.join(_ACTIONS)}] [server]"


def create_commands(pool: ServerPool | None) -> list[Command]:
    def complete_arguments(prefix: str, ctx: Context) -> list[str]:
        action, space, _ = prefix.partition(" ")
        return [f"{action} {name}" for name in pool.servers] if space and pool else list(_ACTIONS)

    mcp_command = Command(
        "mcp", "Show and manage MCP servers", partial(_run_mcp_command, pool), _HINT, complete=complete_arguments
    )
    servers = [server for server in pool.visible_servers if server.config.exposure != "hidden"] if pool else []
    prompt_commands = [
        _create_prompt_command(server, prompt)
        for server in servers
        if server.metadata
        for prompt in server.metadata.prompts
    ]
    return [mcp_command, *{command.name: command for command in prompt_commands}.values()]


async def _run_mcp_command(pool: ServerPool | None, arguments: str, ctx: Context) -> None:
    if pool is None:
        ctx.ui.show("MCP servers from files are switched off, by --no-mcp or by -builtin:mcp in `extensions`.")
        return
    action, *words = arguments.split() or [""]
    name = " ".join(word for word in words if word not in ("-l", "--local"))
    if action not in ("", *_ACTIONS) or not (name or action in ("", "tools", "reconnect")):
        raise PiError(f"Use /mcp {_HINT}. All but tools and reconnect need a server.")
    servers = [pool.get_server(name, include_hidden=True)] if name else list(pool.servers.values())
    enabled_servers = [server for server in servers if server.config.enabled]
    if action == "tools":
        await pool.discover_metadata(enabled_servers)
        ctx.ui.show(formatting.format_tools(pool, servers, limit=len(pool.bindings)))
    elif action in ("enable", "disable"):
        local = any(word in ("-l", "--local") for word in words)
        ctx.ui.show(await _set_enabled(pool, servers[0], enabled=action == "enable", local=local))
    elif action == "login":
        ctx.ui.show(await auth_commands.log_in(servers[0], ctx.ui))
    elif action == "logout":
        ctx.ui.show(await auth_commands.log_out(servers[0]))
    else:
        if action == "reconnect":
            await asyncio.gather(*(server.reconnect() for server in enabled_servers), return_exceptions=True)
        ctx.ui.show(formatting.format_status(pool, servers))


async def _set_enabled(pool: ServerPool, server: Server, *, enabled: bool, local: bool) -> str:
    def update_fields(old_fields: Fields | None) -> Fields:
        return {key: value for key, value in (old_fields or {}).items() if key != "disabled"} | {"enabled": enabled}

    workspace = server.ctx.workspace
    definition = read_config(workspace).servers.get(server.name)
    local = local or bool(definition and definition.from_project)  # otherwise the project's entry would take precedence
    if local and not workspace.trusted:
        raise PiError("This project is not trusted, so its .pi/mcp.json would not be read. Run pi trust first.")
    save_message = edit_entry(
        get_writable_config_path(workspace, local=local), server.name, update_fields, private=not local
    )
    await server.disconnect()
    server.config = replace(server.config, enabled=enabled)
    server.start_in_background()
    await pool.refresh_sessions()
    return f"{server.name} is {'enabled' if enabled else 'disabled'}. {save_message}"


def _create_prompt_command(server: Server, prompt: Prompt) -> Command:
    name = re.sub(r"\s", "_", f"mcp__{server.name}__{prompt.name}")
    hint = " ".join(
        f"<{argument.name}>" if argument.required else f"[{argument.name}]" for argument in prompt.arguments
    )

    async def render_prompt(arguments_text: str, ctx: Context) -> str:
        args = _parse_prompt_arguments(prompt, arguments_text)
        required_names = [argument.name for argument in prompt.arguments if argument.required]
        if missing_names := [required_name for required_name in required_names if required_name not in args]:
            raise PiError(f"/{name} needs {', '.join(missing_names)}. Use /{name} {hint}.")
        messages = (await server.request(lambda connection: connection.get_prompt(prompt.name, args)))["messages"]
        is_user_only = all(message["role"] == "user" for message in messages)
        parts = []
        for message in messages:
            block = convert_block(ctx, message["content"])
            text = block.text if isinstance(block, Text) else "[An image was left out.]"
            parts.append(text if is_user_only else f"{message['role']}: {text}")
        return "\n\n".join(parts)

    return Command(name, prompt.description or f"A prompt from {server.name}", render_prompt, hint)


def _parse_prompt_arguments(prompt: Prompt, text: str) -> dict[str, str]:
    """Parse `name=value` and positional arguments from `text`. The last positional one takes the remaining words."""
    try:
        words = shlex.split(text)
    except ValueError:  # an unmatched quote, such as an apostrophe
        words = text.split()
    names = [argument.name for argument in prompt.arguments]
    pairs = [word.partition("=") for word in words]
    named_values = {key: value for key, separator, value in pairs if separator and key in names}
    positional_words = ["".join(pair) for pair in pairs if not (pair[1] and pair[0] in names)]
    unassigned_names = [name for name in names if name not in named_values]
    if positional_words and not unassigned_names:
        raise PiError(f"The prompt {prompt.name} has no argument for {' '.join(positional_words)!r}.")
    last_index = len(unassigned_names) - 1
    return named_values | dict(
        zip(
            unassigned_names,
            filter(None, [*positional_words[:last_index], " ".join(positional_words[last_index:])]),
            strict=False,
        )
    )
