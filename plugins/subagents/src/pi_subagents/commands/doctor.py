"""`/subagents-doctor`: the effective configuration of each agent, and all configuration errors. Calls no model."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import inspect
from pi_worktree import WriterLock

from pi import Context, Model, PiError
from pi.utils import encode_json, escape_controls, format_suggestion, format_table
from pi_subagents.roles.role import OVERRIDES_KEY, Role, RoleRegistry
from pi_subagents.roles.validation import find_exact_model, find_skill_errors, find_tool_errors, resolve_role_model
from pi_subagents.settings import SETTINGS_KEY, SubagentSettings, get_settings
from pi_subagents.watchdog.config import get_child_config, get_main_config

MAX_VALUE_CHARACTERS = 60
_HIDDEN_FIELDS = ("name", "sources", "warnings")


async def run_doctor_command(arguments: str, ctx: Context) -> None:
    roles = RoleRegistry(ctx)
    errors = [file.error for file in roles.files if file.error]
    sections = []
    names = [roles.get_role(arguments).name] if arguments else roles.names
    for name in names:
        if roles.has_invalid_file(name):  # Its error is already listed.
            continue
        try:
            role = roles.get_role(name)
        except PiError as error:
            errors.append(str(error))
        else:
            sections.append(await _describe_role(ctx, role, errors))
    errors += _find_unmatched_overrides(ctx, roles)
    errors += _find_unknown_settings(ctx)
    errors += await _find_watchdog_errors(ctx, roles)
    sections.append(_describe_locks(ctx))
    error_lines = [f"- {message}" for message in dict.fromkeys(errors)]
    sections.append("\n".join(["Problems:", *error_lines]) if error_lines else "No problems found.")
    ctx.ui.show(escape_controls("\n\n".join(sections)))


def _describe_locks(ctx: Context) -> str:
    lines = []
    for holder in WriterLock.all_holders(ctx.agent_dir):
        waiting_suffix = ", waiting" if holder.waiting else ""
        lines.append(f"- {holder.name} (process {holder.pid}{waiting_suffix}) holds {holder.root}")
    return "\n".join(["Writer locks:", *lines]) if lines else "No writer lock is held."


async def _describe_role(ctx: Context, role: Role, errors: list[str]) -> str:
    """Return a table of the fields of `role` with their sources. Unless it is disabled, add its errors to `errors`."""
    values = {field: getattr(role, field) for field in Role.__struct_fields__}
    sources = {"model": "the session", "thinking": "the session"} | role.sources
    role_errors = [*role.warnings, *find_tool_errors(ctx, role), *await find_skill_errors(ctx, role)]
    try:
        choice = await resolve_role_model(ctx, role)
    except PiError as error:
        role_errors.append(str(error))
    else:
        values |= {"model": choice.model.ref, "thinking": choice.thinking}
        if not role.has_thinking_precedence:
            _, suffix_level = await find_exact_model(ctx, role.model)
            if suffix_level:
                sources["thinking"] = sources["model"]
        role_errors += _find_login_errors(ctx, choice.model, role.name)
    if role.disabled:
        access = "disabled"
    else:
        access = "writes" if role.can_write(ctx) else "read-only"
        errors += role_errors
    rows = [
        (f"  {key}", _format_value(values[field]), sources.get(field, "default"))
        for field, key in zip(Role.__struct_fields__, Role.__struct_encode_fields__, strict=True)
        if field not in _HIDDEN_FIELDS
    ]
    return f"{role.name} ({access})\n{format_table(rows)}"


def _format_value(value: object) -> str:
    if value in (None, "", ()):
        return "none"
    if isinstance(value, tuple):
        return ", ".join(value)
    text = " ".join(value.split()) if isinstance(value, str) else encode_json(value).decode()
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[: MAX_VALUE_CHARACTERS - 1]}…"


def _find_login_errors(ctx: Context, model: Model, agent_label: str) -> list[str]:
    provider = ctx.models.catalog.providers[model.provider]
    if ctx.models.credentials.has_key(provider):
        return []
    return [f"{agent_label} uses {model.ref}, which has no login or key."]


async def _find_watchdog_errors(ctx: Context, roles: RoleRegistry) -> list[str]:
    child_configs = {f"The watchdog of {name}": get_child_config(ctx, name) for name in roles.names}
    errors = []
    for label, config in ({"The watchdog": get_main_config(ctx)} | child_configs).items():
        if config and config.model:
            try:
                model, _ = await find_exact_model(ctx, config.model)
                errors += _find_login_errors(ctx, model, label)
            except PiError as error:
                errors.append(f"{label}: {error}")
    return errors


def _find_unmatched_overrides(ctx: Context, roles: RoleRegistry) -> Iterator[str]:
    overrides = [(location, OVERRIDES_KEY, name) for location, name, _ in roles.iter_overrides()]
    for name in get_settings(ctx).watchdog.children.overrides:
        layer = ctx.settings.find_layer((SETTINGS_KEY, "watchdog", "children", "overrides", name))
        overrides.append((layer.source if layer else "The settings", "watchdog.children.overrides", name))
    for location, key, name in overrides:
        if name not in roles:
            yield f"{location}: `{SETTINGS_KEY}.{key}.{name}` matches no agent.{format_suggestion(name, roles.names)}"


def _find_unknown_settings(ctx: Context) -> Iterator[str]:
    schema = inspect.type_info(SubagentSettings)
    for layer in ctx.settings.layers:
        for message in _find_unknown_keys(layer.values.get(SETTINGS_KEY), schema, SETTINGS_KEY):
            yield f"{layer.source}: {message}"


def _find_unknown_keys(table: Any, schema: inspect.Type, key_path: str) -> Iterator[str]:
    if not isinstance(table, Mapping):
        return
    if isinstance(schema, inspect.UnionType):
        schema = schema.types[0]
    for key, value in table.items():
        if isinstance(schema, inspect.DictType):
            yield from _find_unknown_keys(value, schema.value_type, f"{key_path}.{key}")
        elif isinstance(schema, inspect.StructType):
            field_types = {field.encode_name: field.type for field in schema.fields}
            if key in field_types:
                yield from _find_unknown_keys(value, field_types[key], f"{key_path}.{key}")
            else:
                yield f"`{key_path}.{key}` is unknown and has no effect.{format_suggestion(key, field_types)}"
