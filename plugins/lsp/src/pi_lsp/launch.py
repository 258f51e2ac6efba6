"""Finding a file's root directory, and building the command line of the server for that root."""

import glob
import os
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pi import Context, glob_matcher
from pi.utils import resolve_path
from pi_lsp.settings import ServerConfig


class LaunchSpec(NamedTuple):
    """The arguments, working directory and environment of a server process."""

    argv: list[str]
    cwd: Path
    env: dict[str, str]


@cache
def _compile_glob(pattern: str) -> Callable[[str], bool]:
    return glob_matcher(pattern)


def matches_file(config: ServerConfig, *relative_paths: str) -> bool:
    """Return whether `config` applies to the file that has these `relative_paths`."""

    def matches_any(patterns: tuple[str, ...]) -> bool:
        return any(_compile_glob(pattern)(path) for pattern in patterns for path in relative_paths)

    return (not config.include or matches_any(config.include)) and not matches_any(config.exclude)


def _has_marker(directory: Path, markers: tuple[str, ...]) -> bool:
    return any(
        os.path.lexists(directory / marker) or ("*" in marker and glob.glob(marker, root_dir=directory))
        for marker in markers
    )


def find_root(config: ServerConfig, file: Path, workspace: Path) -> Path | None:
    """Return the server's root directory for `file`, or `None` if `config` does not apply to it.

    The root is the nearest ancestor with a root marker. Without one it is `workspace`, or the parent of a file outside.
    """
    is_in_workspace = file.is_relative_to(workspace)
    marked_directories = (directory for directory in file.parents if _has_marker(directory, config.root_markers))
    root = next(marked_directories, workspace if is_in_workspace else file.parent)
    base_directories = {root, workspace} if is_in_workspace else {root}
    if matches_file(config, *(str(file.relative_to(base)) for base in base_directories)):
        return root
    return None


def build_launch_spec(ctx: Context, config: ServerConfig, root: Path, file: Path) -> LaunchSpec:
    """Return the launch parameters of `config` with placeholders expanded. `file` triggered the start."""
    placeholders = {"workspace": ctx.cwd, "root": root, "file": file, "dir": file.parent}
    placeholders |= {"relFile": file.relative_to(root), "relDir": file.parent.relative_to(root)}
    key = os.fsencode(f"{config.id}\0{root}")
    placeholders["data"] = ctx.project_dir() / f"{zlib.crc32(key):08x}"

    def expand_placeholders(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: str(placeholders.get(match[1], match[0])), text)

    if config.config:
        config_path = resolve_path(expand_placeholders(config.config), root)
        placeholders |= {"config": config_path, "configDir": config_path.parent}
    program = expand_placeholders(config.bin)
    argv = [str(resolve_path(program, root)) if "/" in program else program, *map(expand_placeholders, config.args)]
    env = ctx.environment | {name: expand_placeholders(value) for name, value in config.env.items()}
    return LaunchSpec(argv, resolve_path(expand_placeholders(config.cwd), root), env)
