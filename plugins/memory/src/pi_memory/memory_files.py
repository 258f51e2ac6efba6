"""The file and size limit of each target."""

from pathlib import Path
from typing import NamedTuple, get_args

from pi import Context
from pi_memory.entries import Entry, format_entries, parse_entries, read_strict_text
from pi_memory.projects import resolve_project_directory
from pi_memory.settings import Target, can_load, get_memory_directory, get_settings, require_loadable

TARGETS: tuple[Target, ...] = get_args(Target)


class MemoryFile(NamedTuple):
    """The Markdown file that stores the entries of one target."""

    target: Target
    path: Path
    max_characters: int
    """The size limit of the file, including metadata and separators, as in Hermes."""

    def read(self) -> list[Entry]:
        return parse_entries(read_strict_text(self.path))

    def format_usage(self, entries: list[Entry]) -> str:
        return f"{len(format_entries(entries))} of {self.max_characters} characters"


async def get_memory_file(ctx: Context, target: Target, *, create: bool = False) -> MemoryFile:
    memory_file = await _locate_memory_file(ctx, target, create=create)
    require_loadable(ctx, memory_file.path)
    return memory_file


async def _locate_memory_file(ctx: Context, target: Target, *, create: bool = False) -> MemoryFile:
    settings = get_settings(ctx)
    directory = get_memory_directory(ctx)
    match target:
        case "memory":
            return MemoryFile(target, directory / "MEMORY.md", settings.memory_char_limit)
        case "user":
            return MemoryFile(target, directory / "USER.md", settings.user_char_limit)
        case "failure":
            return MemoryFile(target, directory / "failures.md", 2 * settings.memory_char_limit)
        case "project":
            return MemoryFile(
                target, await resolve_project_directory(ctx, create=create) / "MEMORY.md", settings.project_char_limit
            )


async def list_memory_files(ctx: Context) -> list[MemoryFile]:
    memory_files = [await _locate_memory_file(ctx, target) for target in TARGETS]
    return [memory_file for memory_file in memory_files if can_load(ctx, memory_file.path)]
