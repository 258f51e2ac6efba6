"""Loading of `[permissions]` from every layer. An invalid value is reported, and never makes the policy less strict."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from pi import Context, PiError, Session, replace
from pi.utils import convert_data, format_suggestion, merge_mappings, normalize_keys, read_config_file
from pi_permissions.policy import AUTO_PERMISSIONS_FILE, PERMISSION_SYSTEM_FILE
from pi_permissions.policy.rules import RuleSet
from pi_permissions.policy.settings import GuardianSettings, PermissionSettings, SandboxSettings
lazy from pi_permissions.policy.legacy import AutoPermissionsConfig, convert_permission_system
lazy from pi_permissions.shell.command_specs import validate_entries

_TOGGLE_TABLES: dict[str, type[Struct]] = {"guardian": GuardianSettings, "sandbox": SandboxSettings}
"""Tables for which a boolean is shorthand for `{enabled = VALUE}`."""


class ConfigSource(Struct, frozen=True):
    """An unvalidated `[permissions]` table, with its layer and the name of its file or role."""

    layer: str
    name: str
    values: object
    is_restrict_only: bool = False


class Configuration:
    """The merged settings, the rule layers and the validation errors of one session."""

    def __init__(self, ctx: Context) -> None:
        self.layers: list[RuleSet] = []
        """In ascending order of precedence."""
        self.errors: list[str] = []
        self._ctx = ctx
        self._values: dict[str, Any] = {}
        for source in self._read_sources():
            self._add_source(source)
        self.settings = convert_data(self._values, PermissionSettings, source="The settings", key="permissions")
        self._load_auto_permissions(ctx.agent_dir / AUTO_PERMISSIONS_FILE)
        for error in self.errors:
            ctx.warn(f"{error.rstrip('.')}. Until that is fixed, every call that would be allowed asks.")

    def _read_sources(self) -> Iterator[ConfigSource]:
        ctx = self._ctx
        project_directory = ctx.workspace.cwd / ".pi"
        layer_names = {project_directory: "project", ctx.agent_dir: "user"}
        for directory in ctx.config_dirs:
            yield from self._read_permission_system(layer_names.get(directory, "bundle"), directory)
            for layer in ctx.settings.layers:
                if layer.path and layer.path.parent == directory:
                    yield from _extract_sources(layer.scope, layer.source, layer.values)
        if not ctx.trusted and project_directory != ctx.agent_dir:
            yield from self._read_permission_system("project", project_directory, is_restrict_only=True)
            for path in (project_directory / "settings.json", project_directory / "settings.toml"):
                yield from _extract_sources("project", str(path), self._read_file(path), is_restrict_only=True)
        for layer in ctx.settings.layers:
            if layer.scope == "flag":
                yield from _extract_sources("user", layer.source, layer.values)
        yield from _get_role_sources(ctx)

    def _read_file(self, path: Path) -> dict[str, Any]:
        if not self._ctx.trusted and path.is_relative_to(self._ctx.workspace.cwd) and not self._ctx.may_load(path):
            return {}
        try:
            return read_config_file(path)
        except PiError as error:
            self.errors.append(str(error))
            return {}

    def _read_permission_system(
        self, layer: str, directory: Path, *, is_restrict_only: bool = False
    ) -> Iterator[ConfigSource]:
        path = directory / PERMISSION_SYSTEM_FILE
        if document := self._read_file(path):
            values = convert_permission_system(document, path, self._ctx.warn)
            yield ConfigSource(layer, str(path), values, is_restrict_only)

    def _load_auto_permissions(self, path: Path) -> None:
        """Insert the rules of the pi-auto-permissions file `path` above the bundles, and apply its reviewer."""
        if not os.path.lexists(path):
            return
        try:
            config = convert_data(self._read_file(path), AutoPermissionsConfig, source=path)
        except PiError as error:
            self.errors.append(str(error))
            return
        if config.enabled:
            bundle_count = sum(layer.layer == "bundle" for layer in self.layers)
            self.layers.insert(bundle_count, config.build_rule_set(path, self.errors))
            self.settings = replace(self.settings, guardian=config.apply_guardian_defaults(self.settings.guardian))

    def _add_source(self, source: ConfigSource) -> None:
        if not isinstance(source.values, Mapping):
            self.errors.append(f"{source.name}: `permissions` must be a table")
            return
        rule_set = RuleSet(source.layer, source.name, is_restrict_only=source.is_restrict_only)
        values = normalize_keys(source.values, PermissionSettings)
        rule_table = values.pop("rules", {})
        errors = [] if source.is_restrict_only else self._merge_settings(source, values)
        errors += [f"{source.name}: {error}" for error in rule_set.load_table(rule_table)]
        if errors:
            rule_set.is_restrict_only = True
        self.errors += errors
        self.layers.append(rule_set)

    def _merge_settings(self, source: ConfigSource, values: dict[str, Any]) -> list[str]:
        """Merge those of `values` that are valid and that the layer of `source` may set. Return the errors."""
        errors = []
        valid_values = {}
        for key, value in values.items():
            try:
                valid_values[key] = _validate_setting(key, value, source.name)
            except PiError as error:
                errors.append(str(error))
        for key, value in list(valid_values.items()):
            is_user_only = key in ("yoloMode", "command") or (key == "baseline" and value == "none")
            if is_user_only and source.layer != "user":
                del valid_values[key]
                if value:
                    self._ctx.warn(f"{source.name}: this `{key}` is ignored, as only your own settings may set it.")
        if errors and valid_values.get("baseline") != "strict":
            valid_values.pop("baseline", None)
        self._values = merge_mappings(self._values, valid_values)
        return errors


def _validate_setting(key: str, value: object, source: str) -> object:
    """Return the normalized `value` of the setting `key`. Raises `PiError`, naming `source`, if either is invalid."""
    valid_keys = PermissionSettings.__struct_encode_fields__
    if key not in valid_keys:
        raise PiError(f"{source}: `permissions` has no key {key!r}.{format_suggestion(key, [*valid_keys, 'rules'])}")
    if table_type := _TOGGLE_TABLES.get(key):
        value = normalize_keys(value, table_type) if isinstance(value, Mapping) else {"enabled": value}
    settings = convert_data({key: value}, PermissionSettings, source=source, key="permissions")
    if settings.command:
        validate_entries(settings.command, source)
    return value


def _extract_sources(
    layer: str, name: str, document: Mapping[str, Any], *, is_restrict_only: bool = False
) -> Iterator[ConfigSource]:
    for key, table in document.items():
        if key.lower() == "permissions":
            yield ConfigSource(layer, name, table, is_restrict_only)


def _get_role_sources(ctx: Context) -> list[ConfigSource]:
    """Return the rules in the `permission` tag of the session and its ancestors, root first."""
    sources: list[ConfigSource] = []
    session: Session | None = ctx.session
    while session:
        tags = session.options.tags
        if tags.get("permission"):
            name = str(tags.get("permission_source") or f"the role {session.options.agent}")
            is_untrusted = tags.get("permission_scope") == "project" and not ctx.trusted
            sources.append(ConfigSource("role", name, {"rules": tags["permission"]}, is_untrusted))
        session = session.parent
    return sources[::-1]
