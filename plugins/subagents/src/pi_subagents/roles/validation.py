"""Validation of the model, tools and skills that a role names. There is no fallback for a missing one."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from pi import Context, Model, PiError, ThinkingLevel
from pi.model import split_thinking_level
from pi.utils import format_suggestion
from pi_subagents.roles.role import Role
from pi_subagents.tool_schema import CONTACT_TOOL, ENABLE_TOOL, SUBAGENT_TOOL


class ModelChoice(NamedTuple):
    """The model and thinking level of a run."""

    model: Model
    thinking: ThinkingLevel

    def __str__(self) -> str:
        return f"{self.model.ref}:{self.thinking}"


async def find_exact_model(ctx: Context, name: str | None) -> tuple[Model, ThinkingLevel | None]:
    """Return the model `name` and the level in its suffix. For `None` or `inherit`, return the session's model.

    Raises:
        PiError: If `name` is not the exact name of a listed model or of the session's model.
    """
    session_model = ctx.session.model
    if name is None or name.lower() == "inherit":
        return ctx.session.require_model(), None
    model, level, is_listed = await ctx.find_model(name)
    requested_name = split_thinking_level(name)[0] if level else name
    if session_model and requested_name.lower() == session_model.ref.lower():  # The user may choose an unlisted model.
        return session_model, level
    if is_listed and requested_name.lower() in (model.ref.lower(), model.id.lower()):
        return model, level
    if is_listed:
        hint = f" Did you mean {model.ref}?"
    else:
        hint = format_suggestion(requested_name, (candidate.ref for candidate in ctx.models.catalog.models))
    raise PiError(f"No model is named {requested_name!r}.{hint or ' See `pi --list-models`.'}")


async def resolve_role_model(ctx: Context, role: Role) -> ModelChoice:
    """Return the effective model and thinking level of `role`. Both default to the session's."""
    try:
        model, suffix_level = await find_exact_model(ctx, role.model)
    except PiError as error:
        raise PiError(f"The model of {role.name}, from {role.sources.get('model', 'the session')}: {error}") from None
    level = role.thinking if role.has_thinking_precedence else suffix_level or role.thinking
    return ModelChoice(model, model.get_nearest_thinking_level(level or ctx.session.thinking))


def find_tool_errors(ctx: Context, role: Role) -> Iterator[str]:
    tool_names = [*ctx.all_tools, CONTACT_TOOL]
    for name in role.tools:
        prefix = f"{role.sources.get('tools', 'The default')} gives {role.name} the tool {name!r}"
        if name in (SUBAGENT_TOOL, ENABLE_TOOL):
            yield f"{prefix}, but children cannot delegate."
        elif name not in tool_names:
            yield f"{prefix}, which does not exist.{format_suggestion(name, tool_names)}"
        elif any(fnmatchcase(name, pattern) for pattern in ctx.session.options.exclude_tools):
            yield f"{prefix}, which the user excluded from this session."


async def find_skill_errors(ctx: Context, role: Role) -> list[str]:
    if not role.skills:
        return []
    skill_names = [command.name.removeprefix("skill:") for command in await ctx.commands() if command.source == "skill"]
    return [
        f"{role.sources['skills']} gives {role.name} the skill {name!r}, which does not exist."
        + format_suggestion(name, skill_names)
        for name in role.skills
        if name not in skill_names
    ]
