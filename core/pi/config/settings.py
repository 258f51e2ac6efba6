"""The merged settings of all layers, with the source of each value."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from pi.config.schema import CONCATENATED_KEYS, USER_ONLY_KEYS, HostSettings
from pi.utils.config_files import convert_data, merge_mappings, normalize_keys, read_config_file

Scope = Literal["default", "bundle", "user", "project", "flag", "plugin"]
"""Where a setting, a resource or a plugin is configured. `flag` is the command line or the embedding program."""


class Layer(NamedTuple):
    """The settings of one file, or of the command line."""

    scope: Scope
    """The scope that the layer belongs to."""
    path: Path | None
    """The file, or `None` for the command line."""
    values: Mapping[str, Any]
    """The unvalidated settings, by top-level key."""

    @property
    def source(self) -> str:
        """The path as text, or `the command line`, for use in messages."""
        return str(self.path or "the command line")


def read_layers(scope: Scope, directory: Path) -> list[Layer]:
    """Return the non-empty layers of `directory`: its `settings.json`, then its `settings.toml`."""
    layers = []
    for path in (directory / "settings.json", directory / "settings.toml"):
        non_null_values = {key: value for key, value in read_config_file(path).items() if value is not None}
        values = normalize_keys(non_null_values, HostSettings)
        if scope != "user":
            values = {key: value for key, value in values.items() if key not in USER_ONLY_KEYS}
        if values:
            layers.append(Layer(scope, path, values))
    return layers


class Settings:
    """The merged settings of a workspace. They do not change when their files do.

    Args:
        layers: The layers in ascending precedence.

    Raises:
        PiError: If one of the host's settings is invalid.
    """

    def __init__(self, layers: Iterable[Layer]) -> None:
        self.layers: tuple[Layer, ...] = tuple(layers)
        """The layers in ascending precedence."""
        self.values: Mapping[str, Any] = reduce(_merge_layers, (layer.values for layer in self.layers), {})
        """The merged, unvalidated settings, by top-level key."""
        self._table_cache: dict[tuple[str, type], Any] = {}
        self.host: HostSettings = self.read("", HostSettings)
        """The host's settings, validated."""

    def read[T](self, key: str, type: type[T]) -> T:
        """Return the validated table at `key`. A missing table has the defaults of `type`.

        Args:
            key: A dotted key. The empty string is the top level.
            type: The type to convert the table to, usually a subclass of `Options`.

        Raises:
            PiError: If a value is invalid. The message names its file and key.
        """
        if (key, type) not in self._table_cache:
            self._table_cache[key, type] = self._convert_table(key, type)
        table: T = self._table_cache[key, type]
        return table

    def get(self, key: str, default: Any = None) -> Any:
        """Return the merged, unvalidated value at the dotted `key`, or `default` if no layer sets it."""
        return _get_nested_value(self.values, key, default)

    def find_layer(self, key: str | Sequence[str]) -> Layer | None:
        """Return the highest-precedence layer that sets `key`, a dotted key or its parts, or `None` if none does."""
        for layer in self.layers[::-1]:
            if _get_nested_value(layer.values, key, None) is not None:
                return layer
        return None

    def _convert_table[T](self, key: str, table_type: type[T]) -> T:
        values = self._merge_table(key, table_type)
        try:
            return msgspec.convert(values, table_type)
        except msgspec.ValidationError as error:
            layer = self.find_layer(key + _get_error_path(error)) or self.find_layer(key)
        # This conversion fails too, with a message that names the layer.
        return convert_data(values, table_type, source=layer.source if layer else "The settings", key=key)

    def _merge_table(self, key: str, table_type: object) -> Any:
        """Return the merged value at `key`. For a struct, the keys of each layer are normalized before the merge."""
        values = _get_nested_value(self.values, key, {})
        if isinstance(values, Mapping) and isinstance(table_type, type) and issubclass(table_type, msgspec.Struct):
            tables = (_get_nested_value(layer.values, key, {}) for layer in self.layers)
            normalized_tables = (normalize_keys(table, table_type) for table in tables if isinstance(table, Mapping))
            return reduce(merge_mappings if key else _merge_layers, normalized_tables, dict[str, Any]())
        return values


def _get_error_path(error: msgspec.ValidationError) -> str:
    """Return the location of `error`, such as `.retry.enabled`, up to its first index. msgspec has no attribute."""
    return str(error).partition(" - at `$")[2].rstrip("`").partition("[")[0]


def _get_nested_value(values: Any, key: str | Sequence[str], default: Any) -> Any:
    key_parts = key.split(".") if isinstance(key, str) else key
    for name in filter(None, key_parts):
        if not isinstance(values, Mapping) or name not in values:
            return default
        values = values[name]
    return values


def is_edit_list(names: Iterable[object]) -> bool:
    """Return whether the tool list `names` has only `+name` and `-name` edits to the list that it inherits."""
    return bool(names) and all(isinstance(name, str) and name.startswith(("+", "-")) for name in names)


def _merge_layers(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = merge_mappings(base, override)
    for key in (*CONCATENATED_KEYS, "defaultTools"):
        inherited_items = base.get(key)
        new_items = override.get(key)
        if not (isinstance(inherited_items, list) and isinstance(new_items, list)):
            continue
        if key in CONCATENATED_KEYS:
            merged[key] = [*inherited_items, *new_items]
        elif is_edit_list(new_items):
            # An empty list means no tools. The empty name prevents the edits from applying to the default tools.
            merged[key] = [*(inherited_items or [""]), *new_items]
    return merged
