"""AGENTS.md and CLAUDE.md: the user's, then each directory's from the root down to the working directory."""

import os
from pathlib import Path
lazy from html import escape

from pi import Context, PiError, hookimpl, read_text
from pi.utils import describe_error, read_bytes, select_encoding

FILE_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


class _InstructionCache:
    """The instructions, read once per session so that editing a file does not invalidate the prompt cache."""

    text: str | None = None


@hookimpl
def pi_system_prompt(sections: dict[str, str], ctx: Context) -> None:
    if ctx.session.options.context_files:
        cache = ctx.state(_InstructionCache)
        if cache.text is None:
            cache.text = _read_instructions(ctx)
        sections["instructions"] = cache.text


def _read_instructions(ctx: Context) -> str:
    paths_by_target: dict[str, Path] = {}
    for directory in (ctx.agent_dir, *reversed(ctx.cwd.parents), ctx.cwd):
        candidates = (directory / name for name in FILE_NAMES if os.path.isfile(directory / name))
        if path := next(filter(ctx.may_load, candidates), None):
            paths_by_target.setdefault(os.path.realpath(path), path)
    parts = []
    for path in paths_by_target.values():
        try:
            if text := read_text(path).strip():
                parts.append(f'<instructions path="{escape(str(path))}">\n{text}\n</instructions>')
            if not text.isascii() and (encoding := select_encoding(read_bytes(path), None)).is_guess:
                ctx.warn(f"{path} is not UTF-8 and was read as {encoding.name}. Save it as UTF-8.")
            if (model := ctx.session.model) and len(text) // 4 > model.context_window // 2:
                ctx.warn(f"{path} takes over half of the model's context window. Shorten it, or pass -nc.")
        except (OSError, PiError) as error:
            ctx.warn(f"Instructions were skipped: {describe_error(error)}")
    return "\n".join(["Follow these standing instructions. Later ones take precedence.", *parts]) if parts else ""
