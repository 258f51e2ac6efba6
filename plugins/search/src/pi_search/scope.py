"""Conversion of `path`, `glob`, `exclude` and `constraints` to a search root and globs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pi import Context, PiError

_TOKEN_PATTERN = r"(?:\{[^}]*\}|[^\s,])+"


class Scope(NamedTuple):
    """The root and the globs of a search."""

    root: Path
    globs: list[str]
    """A file must match all of these."""


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[{")


def get_static_prefix(path: str) -> str:
    """Return the directory before the first wildcard in `path`, or `path` itself if it has none."""
    wildcard = re.search(r"[*?[{]", path)
    return (os.path.dirname(path[: wildcard.start()]) if wildcard else path) or "."


def resolve_scope(ctx: Context, path: str, globs: Sequence[str], exclude: Sequence[str]) -> Scope:
    root = ctx.resolve(path)
    globs = list(globs)
    if is_glob(path) and not root.exists():  # `app/[id]` may be a directory
        base = get_static_prefix(path)
        root = ctx.resolve(base)
        relative_glob = path.removeprefix(base).lstrip("/") if path.startswith(f"{base.rstrip('/')}/") else path
        anchor = "/" if "/" in path else ""
        globs.append(f"{anchor}{relative_glob.rstrip('/')}{{,/**}}")
    if not root.exists():
        raise PiError(f"{get_static_prefix(path)} does not exist.")
    for item in exclude:
        words = [item] if item.strip() and (root / item).exists() else re.findall(_TOKEN_PATTERN, item)
        globs += [f"!{word.removeprefix('!')}" for word in words]
    return Scope(root, [relativize_glob(root, glob) for glob in globs])


def relativize_glob(root: Path, glob: str) -> str:
    """Return `glob` with an absolute `root` prefix removed, so that it is anchored at `root`."""
    negation = "!" if glob.startswith("!") else ""
    body = glob.removeprefix("!")
    return negation + body.removeprefix(str(root)) if body.startswith(f"{root}/") else glob


def parse_constraints(ctx: Context, constraints: str) -> list[str]:
    """Convert `constraints` to globs that require one of its directories, one of its patterns and no `!` pattern."""
    exclusion_globs = []
    directory_globs = []
    file_globs = []
    for word in (relativize_glob(ctx.cwd, token) for token in re.findall(_TOKEN_PATTERN, constraints)):
        relative_path = word.removeprefix("./").strip("/")
        glob = relative_path if word.startswith(("/", "./")) else f"**/{relative_path}"
        if word.startswith("!"):
            exclusion_globs.append(word)
        elif word.endswith(("/", "/**")) or (ctx.cwd / relative_path).is_dir():
            directory_globs.append(f"{glob.removesuffix('/**')}/**")
        else:
            file_globs.append(glob)
    inclusion_globs = []
    for alternatives in (directory_globs, file_globs):
        if len(alternatives) > 1:
            inclusion_globs.append(f"/{{{','.join(alternatives)}}}")
        elif alternatives:
            inclusion_globs.append(f"/{alternatives[0]}")
    return [*inclusion_globs, *exclusion_globs]
