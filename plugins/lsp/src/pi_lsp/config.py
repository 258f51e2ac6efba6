"""Loading server entries from the presets, then from each configuration directory's `lsp.json` and settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from pi import Context, PiError
from pi.utils import convert_data, normalize_keys, read_config_file
from pi_lsp.presets import PRESETS
from pi_lsp.settings import LspSettings, ServerConfig


class _ConfigFile(Struct):
    """The content of `lsp.json`."""

    version: Literal[1] = 1
    servers: list[Any] = []


class LspConfig(NamedTuple):
    """The merged configuration of all language servers."""

    entries: dict[str, ServerConfig]
    """The enabled servers, by id."""
    project_entries: dict[str, dict[str, Any]]
    """The merged fields of each entry that the project's files define or override, by id."""


def _iter_sources(ctx: Context) -> Iterator[tuple[object, bool, list[Any]]]:
    """Yield `(source, is_project_source, entries)` in order of precedence, lowest first."""
    yield "The presets", False, [PRESETS[name] for name in ctx.settings.read("lsp", LspSettings).presets]
    for scope, directory in ctx.workspace.places:
        path = directory / "lsp.json"
        try:
            yield path, scope == "project", _read_entries(ctx, path)
        except PiError as error:
            ctx.warn(f"{error} Its language servers are skipped.")
        for layer in ctx.settings.layers:
            if layer.path and layer.path.parent == directory:
                yield layer.path, scope == "project", layer.values.get("lsp", {}).get("servers", [])


def _read_entries(ctx: Context, path: Path) -> list[Any]:
    document = normalize_keys(read_config_file(path), _ConfigFile)
    _warn_unsupported_keys(ctx, path, document.keys() - {"$schema", *_ConfigFile.__struct_fields__})
    return convert_data(document, _ConfigFile, source=path).servers


def _warn_unsupported_keys(ctx: Context, source: object, keys: set[str]) -> None:
    if keys:
        ctx.warn(f"{source}: these keys are not supported, and have no effect: {', '.join(sorted(keys))}.")


def read_config(ctx: Context) -> LspConfig:
    """Merge all sources. An entry with `bin` replaces an earlier one with its `id`; one without overrides its keys."""
    fields_by_id: dict[str, dict[str, Any]] = {}
    entries: dict[str, ServerConfig] = {}
    project_entries: dict[str, dict[str, Any]] = {}
    for source, is_project_source, items in _iter_sources(ctx):
        for index, item in enumerate(items):
            item_key = f"servers[{index}]"
            try:
                raw_fields = normalize_keys(
                    convert_data(item, dict[str, Any], source=source, key=item_key), ServerConfig
                )
                declared_fields = {key: value for key, value in raw_fields.items() if value is not None}
                fields = declared_fields
                if "bin" not in declared_fields:
                    fields = fields_by_id.get(str(declared_fields.get("id")), {}) | declared_fields
                if "bin" not in fields and fields.get("enabled") is False:  # disables a server that is not defined here
                    continue
                entry = convert_data(fields, ServerConfig, source=source, key=item_key)
            except PiError as error:
                ctx.warn(f"{error} The language server is skipped.")
                continue
            _warn_unsupported_keys(ctx, source, declared_fields.keys() - set(ServerConfig.__struct_encode_fields__))
            fields_by_id[entry.id] = fields
            entries[entry.id] = entry
            if is_project_source:
                project_entries[entry.id] = fields
    return LspConfig({server_id: entry for server_id, entry in entries.items() if entry.enabled}, project_entries)
