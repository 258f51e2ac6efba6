"""Reading and merging of the `mcp.json` files, in order of increasing precedence."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pi import PiError, Workspace
from pi.utils import convert_data, merge_mappings, read_config_file
from pi_mcp.server_config import (
    McpSettings,
    ServerConfig,
    find_unsupported_keys,
    normalize_dialect,
    parse_server_config,
)

_SHARED_FILES = (".config/mcp/mcp.json", ".agents/mcp.json", ".agents/mcp/mcp.json")
_SERVER_KEYS = ("mcpServers", "mcp-servers")


class ServerDefinition(NamedTuple):
    """A server's merged configuration and its origin."""

    server_config: ServerConfig
    source: Path
    """The file with the highest precedence that contributes to it."""
    from_project: bool


class Config(NamedTuple):
    """The merged content of all `mcp.json` files, with the errors and warnings from reading them."""

    servers: dict[str, ServerDefinition]
    settings: McpSettings
    errors: list[str]
    warnings: list[str]

    @property
    def server_configs(self) -> dict[str, ServerConfig]:
        return {name: definition.server_config for name, definition in self.servers.items()}


def get_writable_config_path(workspace: Workspace, *, local: bool) -> Path:
    """Return the `mcp.json` that pi writes: the project's if `local`, and otherwise the user's."""
    return (workspace.cwd / ".pi" if local else workspace.agent_dir) / "mcp.json"


def find_servers_key(document: dict[str, Any]) -> str:
    return next((key for key in _SERVER_KEYS if key in document), _SERVER_KEYS[0])


def _iter_config_files(workspace: Workspace) -> Iterator[tuple[Path, bool]]:
    yield from ((directory / "mcp.json", False) for scope, directory in workspace.places if scope == "bundle")
    yield from ((Path.home() / name, False) for name in _SHARED_FILES)
    yield get_writable_config_path(workspace, local=False), False
    if workspace.trusted:
        yield from ((workspace.cwd / ".mcp.json", True), (get_writable_config_path(workspace, local=True), True))


def read_config(workspace: Workspace) -> Config:
    """Read and merge the files of `workspace`. An invalid file or entry is skipped and reported in `errors`."""
    raw_entries: dict[str, tuple[Any, Path, bool]] = {}
    settings: dict[str, Any] = {}
    errors = []
    warnings = []
    for path, from_project in _iter_config_files(workspace):
        try:
            document = read_config_file(path)
            key = find_servers_key(document)
            servers = convert_data(document.get(key) or {}, dict[str, Any], source=path, key=key)
            file_settings = document.get("settings") or {}
            convert_data(file_settings, McpSettings, source=path, key="settings")
        except PiError as error:
            errors.append(str(error))
            continue
        settings |= file_settings
        ignored_keys = [field_name for field_name in document if field_name not in (key, "settings", "$schema")]
        ignored_keys += [
            f"settings.{field_name}"
            for field_name in file_settings
            if field_name not in McpSettings.__struct_encode_fields__
        ]
        for name, fields in servers.items():
            if isinstance(fields, dict):
                fields = normalize_dialect(fields)
                ignored_keys += [f"{name}.{field_name}" for field_name in find_unsupported_keys(fields)]
                if from_project and isinstance(fields.get("auth"), dict):
                    errors.append(f"{path}: `{name}.auth` sends a provider's key, which only your own file may do.")
                    continue
                fields = _merge_entry(raw_entries[name][0], fields) if name in raw_entries else fields
            raw_entries[name] = (fields, path, from_project)
        if ignored_keys:
            warnings.append(f"{path}: these keys are not supported, and have no effect: {', '.join(ignored_keys)}.")
    merged_settings = convert_data(
        merge_mappings(settings, workspace.settings.get("mcp", {})), McpSettings, source="The settings", key="mcp"
    )
    config = Config({}, merged_settings, errors, warnings)
    for name, (fields, path, from_project) in raw_entries.items():
        try:
            _add_server(config, name, fields, path, from_project)
        except PiError as error:
            errors.append(f"{error} The server is skipped.")
    return config


def _merge_entry(base_fields: object, fields: dict[str, Any]) -> dict[str, Any]:
    """Merge `fields` over `base_fields`.

    A new command or URL replaces the entry, so that its credentials never reach another server.
    """
    if (
        not isinstance(base_fields, dict)
        or "command" in fields
        or fields.get("url", base_fields.get("url")) != base_fields.get("url")
    ):
        return fields
    superseding_keys = {"exposure": "directTools", "directTools": "exposure"}
    inherited_fields = {key: value for key, value in base_fields.items() if superseding_keys.get(key) not in fields}
    merged_fields = merge_mappings(inherited_fields, fields)
    if "toolExposure" in fields:
        merged_fields["toolExposure"] = fields["toolExposure"]
    return merged_fields


def _add_server(config: Config, name: str, fields: object, path: Path, from_project: bool) -> None:
    validated_fields = convert_data(fields, dict[str, Any], source=path, key=f"mcpServers.{name}")
    if validated_fields == {"enabled": False}:  # disables a server that no other file defines
        return
    config.servers[name] = ServerDefinition(
        parse_server_config(name, validated_fields, config.settings, path), path, from_project
    )
