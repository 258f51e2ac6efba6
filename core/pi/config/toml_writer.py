"""Edits to TOML files that preserve the user's comments and key order."""

from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import Any

lazy import tomlkit

from pi.config.settings import Layer, Settings
from pi.utils.config_files import parse_document, read_optional_text
from pi.utils.errors import PiError
from pi.utils.files import atomic_write
from pi.utils.locks import DirectoryLock


def set_toml_value(text: str, key_parts: Sequence[str], value: object) -> str:
    """Return the TOML `text` with the key at `key_parts` set to `value`, or removed if `value` is `None`."""
    document = tomlkit.parse(text)
    *table_keys, value_key = key_parts
    table: Any = document
    for depth, key in enumerate(table_keys, 1):
        if key not in table:
            if value is None:
                return text
            table[key] = tomlkit.table(is_super_table=depth < len(table_keys))
        table = table[key]
        if not isinstance(table, MutableMapping):
            raise PiError(f"`{'.'.join(key_parts[:depth])}` is a value, not a table.")
    try:
        if value is None:
            table.pop(value_key, None)
        elif isinstance(value, dict):
            table[value_key] = inline_table = tomlkit.inline_table()
            inline_table.update(value)
        else:
            table[value_key] = value
    except tomlkit.exceptions.ConvertError:
        raise PiError(f"`{'.'.join(key_parts)}` has a value that TOML cannot represent, such as null.") from None
    return tomlkit.dumps(document)


def write_setting(directory: Path, key: str | Sequence[str], value: object) -> Path:
    """Set or remove one key in `settings.toml`. `settings.json` belongs to the TypeScript Pi and is never written.

    Args:
        directory: The agent directory, or a project's `.pi` directory.
        key: A dotted key, or its parts.
        value: The new value. `None` removes the key.

    Returns:
        The path of `settings.toml`.

    Raises:
        PiError: If the file is not valid TOML, or the result has an invalid host setting. The file is then unchanged.
    """
    path = directory / "settings.toml"
    key_parts = key.split(".") if isinstance(key, str) else key
    with DirectoryLock(path):
        old_text = read_optional_text(path, strict=True)
        parse_document(old_text, path)  # raises `PiError` for a syntax error, unlike tomlkit
        new_text = set_toml_value(old_text, key_parts, value)
        Settings([Layer("user", path, parse_document(new_text, path))])  # validates the host's settings
        atomic_write(path, new_text)
    return path
