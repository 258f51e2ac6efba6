"""Updates to an `mcp.json` that users and other programs also edit. Comments and unknown keys are preserved."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pi.utils import DirectoryLock, atomic_write, convert_data, read_config_file, read_optional_text
from pi_mcp.config import find_servers_key
from pi_mcp.jsonc import rewrite_json

Fields = dict[str, Any]


def edit_entry(path: Path, name: str, update: Callable[[Fields | None], Fields | None], *, private: bool) -> str:
    """Replace the entry `name` with `update(old_fields)`, where `None` is no entry. Return a message for the user."""
    with DirectoryLock(path):
        text = read_optional_text(path, strict=True)
        document = read_config_file(path)
        key = find_servers_key(document)
        servers = dict(convert_data(document.get(key) or {}, dict[str, Any], source=path, key=key))
        old_fields = servers.get(name)
        new_fields = update(old_fields if isinstance(old_fields, dict) or old_fields is None else {})
        if new_fields is None:
            servers.pop(name, None)
        else:
            servers[name] = new_fields
        atomic_write(path, rewrite_json(text, document, document | {key: servers}), private=private)
    return f"Saved {path}."
