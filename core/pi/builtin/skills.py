"""Skills: instructions that the model reads on demand, and `/skill:name`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
lazy from html import escape

from msgspec import Struct

from pi import Command, Context, PiError, hookimpl
from pi.utils import describe_error, read_front_matter
lazy from pi.search import walk_files

MAX_DESCRIPTION_LENGTH = 1024


class _FrontMatter(Struct, rename="kebab"):
    """The YAML front matter of a skill file."""

    name: str | int = ""
    description: str = ""
    disable_model_invocation: bool = False


class Skill(NamedTuple):
    """A loaded skill. Its body is read from `path` on use."""

    name: str
    description: str
    path: Path
    is_model_invocable: bool


class _SkillCache:
    """A session's skills by name, loaded on first use."""

    skills: dict[str, Skill] | None = None


def _is_skill_manifest(path: Path) -> bool:
    return path.name.lower() == "skill.md"


def find_skill_files(root: Path) -> Iterator[Path]:
    """Yield each `SKILL.md` under `root` that is not nested in another skill, and the Markdown files in `root`."""

    @cache
    def is_skill_directory(directory: Path) -> bool:
        return any(directory.glob("[sS][kK][iI][lL][lL].[mM][dD]"))

    def is_excluded(path: Path) -> bool:
        is_inside_skill = not _is_skill_manifest(path) and is_skill_directory(path.parent)
        return path.name.startswith(".") or path.name == "node_modules" or is_inside_skill

    for path in sorted(walk_files(root, skip=is_excluded, standalone=True)):
        if (_is_skill_manifest(path) or (path.suffix.lower() == ".md" and path.parent == root)) and path.is_file():
            yield path


def _get_skills(ctx: Context) -> dict[str, Skill]:
    skill_cache = ctx.state(_SkillCache)
    if skill_cache.skills is None:
        skill_cache.skills = {}
        for resource in ctx.resources("skills", find_skill_files):
            try:
                if skill := _load_skill(resource.path, ctx):
                    skill_cache.skills.setdefault(skill.name, skill)
            except (OSError, PiError) as error:
                ctx.warn(f"A skill was skipped: {describe_error(error)}")
    return skill_cache.skills


def _load_skill(path: Path, ctx: Context) -> Skill | None:
    front_matter, _ = read_front_matter(path, _FrontMatter)
    is_manifest = _is_skill_manifest(path)
    description = " ".join(front_matter.description.split())
    if not description:
        if is_manifest or path in ctx.session.host.options.paths.get("skills", ()):
            raise PiError(f"{path} needs a `description` in its front matter.")
        return None  # Another Markdown file, such as a README.
    name = str(front_matter.name).strip() or (path.parent.name if is_manifest else path.stem)
    if not re.fullmatch(r"[a-z0-9-]{1,64}", name):
        invalid_name = name
        name = re.sub(r"\s+", "-", name.lower())[:64]
        ctx.warn(f"{path}: the name {invalid_name!r} should be up to 64 of a-z, 0-9 and -. It is offered as {name!r}.")
    if len(description) > MAX_DESCRIPTION_LENGTH:
        ctx.warn(f"{path}: the description is truncated to {MAX_DESCRIPTION_LENGTH} characters.")
    return Skill(name, description[:MAX_DESCRIPTION_LENGTH], path, not front_matter.disable_model_invocation)


@hookimpl
async def pi_system_prompt(sections: dict[str, str], ctx: Context) -> None:
    skills = _get_skills(ctx)
    selected_names = ctx.session.options.skills
    allowed_names = await ctx.offered(
        "skills", (name for name in skills if selected_names is None or name in selected_names)
    )
    skill_elements = [
        f'<skill name="{escape(skill.name)}" path="{escape(str(skill.path))}">'
        f"{escape(skill.description, quote=False)}</skill>"
        for skill in skills.values()
        if skill.is_model_invocable and skill.name in allowed_names
    ]
    if skill_elements and ctx.active_tools.keys() & {"read", "bash"}:
        introduction = (
            "When a task fits one of these skills, read its file first. Paths in it are relative to its directory."
        )
        sections["skills"] = "\n".join([introduction, *skill_elements])


@hookimpl
def pi_commands(ctx: Context) -> list[Command]:
    is_hidden = not ctx.settings.host.enable_skill_commands
    return [
        Command(
            f"skill:{name}",
            skill.description,
            partial(_expand_skill, skill),
            source="skill",
            path=skill.path,
            hidden=is_hidden,
        )
        for name, skill in _get_skills(ctx).items()
    ]


def _expand_skill(skill: Skill, arguments: str, ctx: Context) -> str:
    _, body = read_front_matter(skill.path, _FrontMatter)
    opening_tag = f'<skill name="{escape(skill.name)}" location="{escape(str(skill.path))}">'
    return f"{opening_tag}\nPaths are relative to {skill.path.parent}.\n\n{body}\n</skill>\n\n{arguments}".rstrip()
