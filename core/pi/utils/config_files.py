"""Parsing and validating JSON, TOML and YAML front matter, with errors that name the file and the key."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import tomllib

import msgspec
lazy import yaml
lazy from msgspec import inspect

from pi.utils.encoding import BOM, detect_encoding, find_invalid_byte
from pi.utils.errors import PiError, describe_error
from pi.utils.files import read_bytes, read_text

_JSON_STRING = r'("(?:[^"\\\n]|\\.)*")'
_JSON_COMMENT = _JSON_STRING + r"|//[^\n]*|/\*[\s\S]*?\*/"
_JSON_TRAILING_COMMA = _JSON_STRING + r"|,(?=\s*[\]}])"


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the table in `path`: TOML, or JSON with optional comments and trailing commas.

    A missing or blank file gives an empty dictionary.

    Raises:
        PiError: If the file is unreadable, is not Unicode, has a syntax error, or does not hold an object.
    """
    text = read_optional_text(path, strict=True)
    return parse_document(text, path) if text else {}


def read_optional_text(path: Path, *, strict: bool = False) -> str:
    """Like `read_text`, but return an empty string if `path` does not exist.

    Args:
        path: The file.
        strict: Refuse a file that is not valid Unicode, instead of guessing its encoding.

    Raises:
        PiError: If the file exists and cannot be read.
    """
    try:
        return _read_unicode_text(path) if strict else read_text(path)
    except FileNotFoundError, NotADirectoryError:
        return ""
    except OSError as error:
        raise PiError(f"Cannot read {describe_error(error)}.") from None


def _read_unicode_text(path: Path) -> str:
    """Read a Unicode file. A legacy encoding is not guessed, because a wrong character may alter a path or a rule."""
    data = read_bytes(path)
    detected_encoding = detect_encoding(data)
    encoding = detected_encoding.name if detected_encoding.is_wide else "utf-8"
    if (offset := find_invalid_byte(data, encoding)) is not None:
        line_number = data.count(b"\n", 0, offset) + 1
        raise PiError(f"{path} has bytes that are not UTF-8, first on line {line_number}. Save it as UTF-8.")
    return data.decode(encoding).removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def parse_document(text: str, path: Path, *, toml: bool = False) -> dict[str, Any]:
    """Parse `text`, the content of `path`, as TOML if `toml` is set or the suffix is `.toml`, and otherwise as JSON."""
    format_name = "TOML" if toml or path.suffix == ".toml" else "JSON"
    try:
        document = tomllib.loads(text) if format_name == "TOML" else _parse_json(text)
    except (ValueError, RecursionError) as error:
        raise PiError(f"{path} is not valid {format_name}: {error}. Correct it or move it away.") from None
    if not isinstance(document, dict):
        raise PiError(f'{path} must hold one object, such as {{"key": "value"}}.')
    return document


def _parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        for pattern in (_JSON_COMMENT, _JSON_TRAILING_COMMA):  # replaced by spaces, so errors keep their position
            text = re.sub(pattern, lambda match: match[1] or re.sub(r"\S", " ", match[0]), text)
        return json.loads(text) if text.strip() else {}


def convert_data[T](data: object, type: type[T], *, source: object, key: str = "") -> T:
    """Validate parsed data and return it as an instance of `type`.

    Args:
        data: Dictionaries, lists and scalars.
        type: Any type that msgspec supports.
        source: The file that `data` came from, for the error message.
        key: The dotted key of `data` in that file, for the error message.

    Raises:
        PiError: If `data` does not match `type`. The message names the invalid key.
    """
    try:
        return msgspec.convert(data, type)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$")
        key_path = (key + location.rstrip("`")).lstrip(".")
        if problem.startswith("Invalid enum value") and (choices := _list_literal_values(type, location)):
            problem += f"; use one of {', '.join(choices)}"
        subject = f"`{key_path}`" if key_path else "it"
        raise PiError(f"{source}: {subject} is not valid. {problem}.") from None


def _list_literal_values(type: object, location: str) -> list[str]:
    """Return the values of the `Literal` at `location`, a path within `type` from a msgspec error."""
    type_info = inspect.type_info(type)
    for segment in [*re.findall(r"\w+|\[[^\]]*\]", location), None]:
        if isinstance(type_info, inspect.UnionType):
            type_info = type_info.types[0]
        if isinstance(type_info, inspect.StructType):
            type_info = next((field.type for field in type_info.fields if field.encode_name == segment), type_info)
        elif isinstance(type_info, inspect.DictType):
            type_info = type_info.value_type
        elif isinstance(type_info, inspect.CollectionType):
            type_info = type_info.item_type
    if isinstance(type_info, inspect.LiteralType):
        return [str(value) for value in type_info.values]
    return []


def normalize_keys(data: Mapping[str, Any], type: type[msgspec.Struct]) -> dict[str, Any]:
    """Return `data` with its keys spelled as the struct `type` encodes them. Unknown keys are unchanged.

    Case, `_` and `-` are ignored, so both `BaseURL` and `base_url` become `baseUrl`.
    """
    field_names = type.__struct_encode_fields__
    names_by_folded_name = {_fold_key(name): name for name in field_names}
    defaults = dict(zip(reversed(field_names), reversed(type.__struct_defaults__), strict=False))
    normalized = {}
    for key, value in data.items():
        name = names_by_folded_name.get(_fold_key(str(key)), key)
        default = defaults.get(name)
        if isinstance(value, dict) and isinstance(default, msgspec.Struct):
            value = normalize_keys(value, default.__class__)
        normalized[key if name in data else name] = value
    return normalized


def _fold_key(key: str) -> str:
    return key.replace("_", "").replace("-", "").lower()


def merge_mappings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Dictionaries are merged recursively, and other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        base_value = merged.get(key)
        if isinstance(base_value, dict) and isinstance(value, dict):
            value = merge_mappings(base_value, value)
        merged[key] = value
    return merged


def read_front_matter[T](path: Path, type: type[T]) -> tuple[T, str]:
    """Return the YAML front matter of the Markdown file `path` as an instance of `type`, and the file's body.

    Raises:
        OSError: If the file cannot be read.
        PiError: If it is not Unicode, or its front matter is invalid.
    """
    text = _read_unicode_text(path)
    fields: object = None
    if match := re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", text, re.DOTALL | re.MULTILINE):
        padding = "\n" * text.count("\n", 0, match.start(1))  # so that an error has the file's line number
        try:
            fields = yaml.load(padding + match[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
            raise PiError(f"{path}: the front matter is not valid YAML ({cause}). Try quoting the value.") from None
        text = text[match.end() :]
    if isinstance(fields, dict) and issubclass(type, msgspec.Struct):
        fields = normalize_keys({key: value for key, value in fields.items() if value is not None}, type)
    return convert_data(fields or {}, type, source=path), text.strip()
