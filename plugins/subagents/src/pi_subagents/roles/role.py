"""An agent's role: the fields of its file, merged with the overrides from the settings."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from pi import Context, Options, PiError, ThinkingLevel, replace
from pi.utils import format_suggestion
from pi_subagents.roles.files import AgentFile, FieldSource, load_agent_files, parse_field_source
from pi_subagents.settings import SETTINGS_KEY, get_settings
from pi_subagents.tool_schema import CONTACT_TOOL, ContextMode

OVERRIDES_KEY = "agentOverrides"


class Role(Options, frozen=True):
    """The effective configuration of one agent."""

    name: str
    description: str
    timeout_ms: int
    model: str | None = None
    thinking: ThinkingLevel | None = None
    tools: tuple[str, ...] = ("read", "grep", "find", "ls", CONTACT_TOOL)
    exclude_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    inherit_skills: bool = False
    inherit_project_context: bool = True
    inherit_user_requests: bool = True
    default_context: ContextMode = "fresh"
    system_prompt_mode: Literal["replace", "append"] = "replace"
    system_prompt: str = ""
    permission: dict[str, Any] | str | None = None
    disabled: bool = False
    sources: dict[str, str] = field(default_factory=dict)
    """The location that set each non-default field, in ascending precedence."""
    warnings: tuple[str, ...] = ()

    def can_write(self, ctx: Context) -> bool:
        """Return whether any of `tools` is not declared read-only."""
        all_tools = ctx.all_tools
        return any(name in all_tools and not all_tools[name].read_only for name in self.tools)

    @property
    def has_thinking_precedence(self) -> bool:
        """Whether `thinking` overrides a level suffix in `model`, because its source has at least equal precedence."""
        if "thinking" not in self.sources:
            return False
        field_order = list(self.sources)
        return "model" not in field_order or field_order.index("thinking") > field_order.index("model")


class RoleRegistry:
    """The available agents. Their files are read once, in the constructor."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.files = load_agent_files(ctx)
        self._files_by_name = {file.name.lower(): file for file in self.files}
        self.names = sorted((file.name for file in self._files_by_name.values()), key=str.lower)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._files_by_name

    def has_invalid_file(self, name: str) -> bool:
        return bool(self._files_by_name[name.lower()].error)

    def get_role(self, name: str, model: str | None = None) -> Role:
        """Return the role of the agent `name`. `model` is the call's argument, which overrides every other source.

        Raises:
            PiError: If the agent is unknown, or its file or an override is invalid.
        """
        file = self._files_by_name.get(name.strip().lower())
        if file is None:
            hint = format_suggestion(name, self.names)
            if not hint:
                hint = f" Those available: {', '.join(role.name for role in self.iter_enabled_roles())}."
            raise PiError(f"There is no agent named {name!r}.{hint}")
        if file.error:
            raise PiError(f"The agent {file.name} cannot be used. {file.error}")
        values: dict[str, Any] = {"timeout_ms": get_settings(self._ctx).timeout_ms}
        sources: dict[str, str] = {}
        warnings: list[str] = []
        call_source = FieldSource("the call", {"model": model} if model else {})
        for source in (*self._iter_sources(file), call_source):
            values |= source.values
            for key in source.values:  # Reinsertion keeps the order that `has_thinking_precedence` needs.
                sources.pop(key, None)
                sources[key] = source.location
            warnings += source.warnings
        values["name"] = file.name
        role = Role(**values, sources=sources, warnings=tuple(warnings))
        return replace(role, tools=tuple(tool for tool in role.tools if tool not in role.exclude_tools))

    def iter_enabled_roles(self) -> Iterator[Role]:
        """Yield each valid role that is not disabled, and warn about the invalid ones."""
        for name in self.names:
            try:
                role = self.get_role(name)
            except PiError as error:
                self._ctx.warn(str(error))
            else:
                if not role.disabled:
                    yield role

    def _iter_sources(self, file: AgentFile) -> Iterator[FieldSource]:
        """Yield the default settings, `file` and its overrides, in ascending precedence."""
        for key, field_name in (("defaultModel", "model"), ("timeoutMs", "timeout_ms")):
            layer = self._ctx.settings.find_layer((SETTINGS_KEY, key))
            if layer and layer.values[SETTINGS_KEY][key]:
                yield FieldSource(f"{layer.source} ({key})", {field_name: layer.values[SETTINGS_KEY][key]})
        yield file.source
        for location, name, values in self.iter_overrides():
            if name.lower() == file.name.lower():
                yield parse_field_source(values, location, f"{SETTINGS_KEY}.{OVERRIDES_KEY}.{name}")

    def iter_overrides(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yield the settings file, agent name and values of each override, in ascending precedence."""
        for layer in self._ctx.settings.layers:
            table = layer.values.get(SETTINGS_KEY)
            overrides = table.get(OVERRIDES_KEY) if isinstance(table, dict) else None
            if isinstance(overrides, dict):
                for name, values in overrides.items():
                    if isinstance(values, dict):
                        yield layer.source, name, values
