"""Prompt templates: `prompts/NAME.md` becomes `/NAME`."""

import re
from functools import partial
from pathlib import Path

from msgspec import Struct

from pi import Command, Context, PiError, hookimpl
from pi.utils import describe_error, read_front_matter, truncate_text

# A quote counts only at the start of a word and if it is closed, so "doesn't" stays as typed.
_WORD_PATTERN = re.compile(r"""(["'])((?:\\\1|(?!\1).)*+)\1(\S*)|\S+""", re.DOTALL)
_PLACEHOLDER_PATTERN = re.compile(
    r"\$(?:(?P<bare>\d+|@|ARGUMENTS\b)"
    r"|\{(?P<braced>\d+|@|ARGUMENTS)(?::-(?P<default>[^}]*))?\}"
    r"|\{@:(?P<first>\d+)(?::(?P<count>\d+))?\})"
)


class _FrontMatter(Struct, rename="kebab"):
    """The YAML front matter of a prompt template."""

    description: str = ""
    argument_hint: str | list[object] = ""
    """YAML reads an unquoted `[file]` as a list."""


@hookimpl(trylast=True)
def pi_commands(ctx: Context) -> list[Command]:
    commands: dict[str, Command] = {}
    for _, path, _ in ctx.resources("prompts", lambda directory: sorted(directory.glob("*.[mM][dD]"))):
        try:
            command = _load_template(path)
            commands.setdefault(command.name, command)
        except (OSError, PiError) as error:
            ctx.warn(f"A prompt template was skipped: {describe_error(error)}")
    return list(commands.values())


def _load_template(path: Path) -> Command:
    front_matter, body = read_front_matter(path, _FrontMatter)
    hint = front_matter.argument_hint
    return Command(
        "-".join(path.stem.split()),
        front_matter.description.strip() or truncate_text(body.partition("\n")[0], 80),
        partial(_expand_template, body),
        argument_hint=hint if isinstance(hint, str) else f"[{', '.join(map(str, hint))}]",
        source="prompt",
        path=path,
    )


def _unquote_word(match: re.Match[str]) -> str:
    quote, quoted_text, suffix = match.groups()
    if not quote:
        return match[0]
    return f"{quoted_text.replace(f'\\{quote}', quote)}{suffix}"


def _expand_template(body: str, arguments: str, ctx: Context) -> str:
    words = [_unquote_word(match) for match in _WORD_PATTERN.finditer(arguments)]

    def expand_placeholder(match: re.Match[str]) -> str:
        if match["first"]:
            start = max(1, int(match["first"])) - 1
            count = int(match["count"] or len(words))
            return " ".join(words[start : start + count])
        name = match["bare"] or match["braced"]
        selected_words = words[int(name) - 1 : int(name)] if name.isdigit() else words
        return " ".join(selected_words) or match["default"] or ""

    text, placeholder_count = _PLACEHOLDER_PATTERN.subn(expand_placeholder, body)
    if placeholder_count:
        return text
    return f"{text}\n\n{arguments}".rstrip()  # The user's arguments are never dropped.
