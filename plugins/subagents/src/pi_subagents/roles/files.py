"""Discovery and parsing of agent files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from pi import Context, Options, PiError, ThinkingLevel, get_shared_directories
from pi.search import walk_files
from pi.utils import convert_data, describe_error, format_suggestion, normalize_keys, read_front_matter
from pi_subagents.settings import PositiveInt
from pi_subagents.tool_schema import ContextMode

BUILTIN_DIRECTORY = Path(__file__).parents[1] / "agents"
_FALSE_VALUES = {"thinking": "off", "model": "inherit", "skills": [], "excludeTools": [], "defaultContext": "fresh"}
"""The value that replaces `false`, by key. YAML parses `off` as false, and pi-subagents uses it to clear a field."""


class AgentFields(Options, frozen=True):
    """The fields of front matter or an override. `None` keeps the value from a source of lower precedence."""

    name: str | int | None = None
    description: str | None = None
    model: str | None = None
    thinking: ThinkingLevel | None = None
    tools: str | list[str] | None = None
    exclude_tools: str | list[str] | None = None
    skills: str | list[str] | None = None
    inherit_skills: bool | None = None
    inherit_project_context: bool | None = None
    inherit_user_requests: bool | None = None
    default_context: ContextMode | None = None
    system_prompt_mode: Literal["replace", "append"] | None = None
    system_prompt: str | None = None
    timeout_ms: PositiveInt | None = None
    permission: dict[str, Any] | str | None = None
    disabled: bool | None = None


class FieldSource(NamedTuple):
    """The field values that one file, override or call sets for an agent."""

    location: str
    values: Mapping[str, Any]
    warnings: tuple[str, ...] = ()


class AgentFile(NamedTuple):
    """A parsed agent file."""

    name: str
    source: FieldSource
    error: str | None = None
    """Set if the file is invalid. It still shadows `name`, so that no agent of lower precedence runs instead."""


def parse_field_source(data: Mapping[str, Any], location: str, key_prefix: str = "") -> FieldSource:
    """Validate `data` as `AgentFields`. `location` and `key_prefix` identify it in errors and warnings."""
    raw_values = normalize_keys({key: value for key, value in data.items() if value not in (None, "")}, AgentFields)
    raw_values |= {key: value for key, value in _FALSE_VALUES.items() if raw_values.get(key) is False}
    valid_keys = AgentFields.__struct_encode_fields__
    valid_values = {key: raw_values[key] for key in valid_keys if key in raw_values}
    fields = convert_data(valid_values, AgentFields, source=location, key=key_prefix)
    values = {name: value for name, value in msgspec.structs.asdict(fields).items() if value is not None}
    for name in values.keys() & {"tools", "exclude_tools", "skills"}:
        items = values[name].split(",") if isinstance(values[name], str) else values[name]
        values[name] = tuple(dict.fromkeys(item.strip() for item in items if item.strip()))
    warnings = []
    for key in raw_values:
        if key not in valid_keys:
            key_path = f"{key_prefix}.{key}".lstrip(".")
            suggestion = format_suggestion(str(key), valid_keys)
            warnings.append(f"{location}: `{key_path}` is unknown and has no effect.{suggestion}")
    return FieldSource(location, values, tuple(warnings))


def load_agent_files(ctx: Context) -> list[AgentFile]:
    """Read every agent file from disk, and return them in ascending precedence."""
    resources = ctx.resources("agents", _walk_agent_files)[::-1]

    def get_scope_paths(*scopes: str) -> list[Path]:
        return [resource.path for resource in resources if resource.scope in scopes]

    project_directories = reversed(get_shared_directories(ctx.workspace.cwd)) if ctx.trusted else ()
    paths = [
        *_list_agent_files(BUILTIN_DIRECTORY),
        *get_scope_paths("plugin", "bundle"),
        *_list_agent_files(Path.home() / ".agents"),
        *get_scope_paths("user"),
        *(path for directory in project_directories for path in _list_agent_files(directory) if ctx.may_load(path)),
        *get_scope_paths("project", "flag"),
    ]
    return [file for path in paths if (file := _read_agent_file(path))]


def _is_agent_file(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(".md") and not name.startswith(".") and name != "skill.md" and not path.is_dir()


def _list_agent_files(directory: Path) -> list[Path]:
    return sorted(filter(_is_agent_file, directory.glob("*")))


def _walk_agent_files(directory: Path) -> Iterator[Path]:
    paths = walk_files(directory, skip=lambda path: path.name == "node_modules", standalone=True)
    return filter(_is_agent_file, sorted(paths, reverse=True))


def _read_agent_file(path: Path) -> AgentFile | None:
    """Parse `path`. Return `None` for a README or context file that has no front matter."""
    name = path.stem
    try:
        front_matter, body = read_front_matter(path, dict)
        if not front_matter and name.lower() in ("readme", "agents", "claude"):
            return None
        name = str(normalize_keys(front_matter, AgentFields).get("name") or name).strip()
        source = parse_field_source(front_matter, "built in" if path.parent == BUILTIN_DIRECTORY else str(path))
        if not source.values.get("description", "").strip():
            raise PiError(f"{path} needs a `description` in its front matter, between two lines of `---`.")
    except (OSError, PiError) as error:
        return AgentFile(name, FieldSource(str(path), {}), describe_error(error))
    if body:
        source = source._replace(values={**source.values, "system_prompt": body})
    return AgentFile(name, source)
