"""A server's tools, prompts and instructions, cached on disk for use while the server is not running."""

import contextlib
from pathlib import Path
from typing import Any
lazy import hashlib

from msgspec import Struct

from pi import Context, PiError
from pi.utils import JsonDecoder, atomic_write, encode_json, read_bytes
from pi_mcp.server_config import ServerConfig

FORMAT_VERSION = 1


class RemoteTool(Struct, frozen=True, rename="camel"):
    """A tool as `tools/list` describes it."""

    name: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    annotations: dict[str, Any] = {}


class PromptArgument(Struct, frozen=True):
    """A parameter of a `Prompt`."""

    name: str
    required: bool = False


class Prompt(Struct, frozen=True):
    """A prompt template as `prompts/list` describes it."""

    name: str
    description: str = ""
    arguments: list[PromptArgument] = []


class Metadata(Struct, frozen=True, rename="camel"):
    """The capabilities of one server, in the format of its cache file."""

    version: int = FORMAT_VERSION
    tools: list[RemoteTool] = []
    prompts: list[Prompt] = []
    has_resources: bool = False
    instructions: str = ""


def get_cache_path(ctx: Context, name: str, server_config: ServerConfig) -> Path:
    """Return the cache path of a server. A stdio server's tools may depend on `ctx.cwd`, so that is part of the key."""
    identity: list[object]
    if server_config.url:
        identity = [server_config.url, server_config.headers]
    else:
        identity = [server_config.command, server_config.args, server_config.env, server_config.cwd, str(ctx.cwd)]
    return ctx.agent_dir / "cache" / "mcp" / f"{hashlib.sha256(encode_json([name, identity])).hexdigest()[:32]}.json"


def read_metadata(path: Path) -> Metadata | None:
    with contextlib.suppress(OSError, ValueError, PiError):  # the next connection rebuilds the cache
        metadata = JsonDecoder(Metadata).decode(read_bytes(path))
        if metadata.version == FORMAT_VERSION:
            return metadata
    return None


def write_metadata(path: Path, metadata: Metadata) -> None:
    with contextlib.suppress(OSError, PiError):
        atomic_write(path, encode_json(metadata), private=True)
