"""`/settings`."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import inspect

from pi.config.schema import HostSettings
from pi.config.toml_writer import write_setting
from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.select_list import Option
from pi.utils.config_files import convert_data
from pi.utils.errors import PiError
from pi.utils.redaction import is_credential_name, strip_url_credentials

_SCALAR_TYPES = (inspect.BoolType, inspect.IntType, inspect.FloatType, inspect.StrType, inspect.LiteralType)


class _Setting(NamedTuple):
    """A scalar setting with its dotted key and its current value."""

    key: str
    value: Any
    type_info: inspect.Type


async def edit_setting(controller: TerminalController, _: str) -> None:
    """Let the user select a setting and its new value, save it in the user's settings, and reload the host."""
    host = controller.session.host
    dialogs = controller.view.dialogs
    tables = [*reversed(host.setting_tables.items()), ("", HostSettings)]
    options = [
        Option(setting, setting.key, _format_value(setting.value))
        for table_key, struct_type in sorted(tables, key=lambda table: table[0])
        for setting in _iter_scalar_settings(table_key, host.settings.read(table_key, struct_type))
    ]
    setting_result = await dialogs.pick_option("Settings", options)
    if not setting_result:
        return
    setting = setting_result.value
    key = setting.key
    if allowed_values := _get_allowed_values(controller, setting):
        selected_index = allowed_values.index(setting.value) if setting.value in allowed_values else 0
        value_options = [Option(value, _format_value(value)) for value in allowed_values]
        value_result = await dialogs.pick_option(key, value_options, selected_index)
        if not value_result:
            return
        new_value = value_result.value
    else:
        text = await controller.ui.input(f"{key} (empty restores the default)", _format_value(setting.value))
        if text is None:
            return
        new_value = _parse_value(text, setting)
    path = write_setting(host.workspace.agent_dir, key, new_value)
    layer = host.settings.find_layer(key)
    if layer and layer.scope in ("project", "flag"):
        controller.ui.notify(f"{layer.source} also sets {key}, and takes precedence.", "warning")
    controller.ui.notify(f"Saved {key} in {path}.")
    await controller.session_controller.reload_host()


def _iter_scalar_settings(key_prefix: str, struct: msgspec.Struct) -> Iterator[_Setting]:
    """Yield the Boolean, literal, numeric and string fields of `struct` recursively, except credentials."""
    struct_info = inspect.type_info(type(struct))
    if not isinstance(struct_info, inspect.StructType):
        return
    for field in struct_info.fields:
        key = f"{key_prefix}.{field.encode_name}".lstrip(".")
        value = getattr(struct, field.name)
        type_info = field.type
        if isinstance(type_info, inspect.UnionType):
            type_info = type_info.types[0]
        if isinstance(type_info, inspect.Metadata):
            type_info = type_info.type
        is_credential = isinstance(type_info, inspect.StrType) and is_credential_name(field.name)
        if isinstance(value, msgspec.Struct):
            yield from _iter_scalar_settings(key, value)
        elif isinstance(type_info, _SCALAR_TYPES) and not is_credential:
            yield _Setting(key, value, type_info)


def _get_allowed_values(controller: TerminalController, setting: _Setting) -> Sequence[Any]:
    """Return the values that `setting` can have, or an empty sequence if they cannot be enumerated."""
    if setting.key == "theme":
        return list(controller.get_theme_factories())
    if isinstance(setting.type_info, inspect.BoolType):
        return [True, False]
    if isinstance(setting.type_info, inspect.LiteralType):
        return setting.type_info.values
    return []


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return strip_url_credentials(value)
    return "" if value is None else json.dumps(value, default=str)


def _parse_value(text: str, setting: _Setting) -> Any:
    """Convert `text` to the string or numeric type of `setting`. Return `None` if `text` is empty."""
    if not text:
        return None
    if isinstance(setting.type_info, inspect.StrType):
        return text
    number_type = int if isinstance(setting.type_info, inspect.IntType) else float
    bounds = msgspec.Meta(**{name: getattr(setting.type_info, name) for name in ("ge", "gt", "le", "lt")})
    bounded_type: Any = Annotated[number_type, bounds]
    try:
        return convert_data(number_type(text), bounded_type, source="The value", key=setting.key)
    except ValueError:
        expected = "an integer" if number_type is int else "a number"
        raise PiError(f"Invalid value {text!r} for {setting.key}: expected {expected}.") from None
