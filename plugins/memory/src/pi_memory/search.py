"""Search of saved entries. The index is synchronized with the Markdown files before every search."""

import hashlib
import os
from pathlib import Path

from pi_fulltext import Database, Index, IndexDamaged, Match, Passage, split_text

from pi import Context, PiError
from pi.utils import format_suggestion
from pi_memory.entries import Entry, format_entries
from pi_memory.memory_files import MemoryFile, list_memory_files
from pi_memory.projects import find_project_root, get_projects_directory
from pi_memory.settings import Category, Target, can_load
from pi_memory.validation import redact_entry, wrap_as_data

PASSAGE_CHARACTERS = 2000
ALL_PROJECTS = "*"


def get_index_directory(ctx: Context) -> Path:
    return ctx.agent_dir / "memory-index"


async def search_entries(
    ctx: Context, query: str, target: Target | None, category: Category | None, project: str | None, limit: int
) -> str:
    """Return up to `limit` entries that match `query`, followed by the errors of any unreadable files."""
    current_project = find_project_root(ctx.cwd).name
    project = project or current_project
    entries_by_file = {}
    errors = []
    for memory_file in await _select_memory_files(ctx, None if project == current_project else project):
        try:
            if target in (None, memory_file.target):
                entries_by_file[memory_file] = memory_file.read()
        except PiError as error:
            errors.append(str(error))
    tags = [[f"file:{memory_file.path}" for memory_file in entries_by_file]]
    if category:
        tags.append([f"category:{category}"])
    if project != ALL_PROJECTS:
        tags.append(["project:", f"project:{project}"])

    def sync_and_search(index: Index) -> list[Match]:
        for source in index.sources():
            if not os.path.exists(source.name):
                index.remove(source.name)
        for memory_file, entries in entries_by_file.items():
            _sync_index(ctx, index, memory_file, entries)
        return index.search(query, limit=limit, tags=tags)

    database = Database(get_index_directory(ctx) / "entries.db", substrings=True)
    try:
        matches = await database.run(sync_and_search)
    except IndexDamaged:
        matches = await database.run(sync_and_search)
    if matches:
        result = wrap_as_data("Saved notes.", [f"- ({match.note}) {match.text}" for match in matches])
    else:
        result = "No saved entry matches. Try other words, or session_search."
    return "\n".join([result, *errors])


async def _select_memory_files(ctx: Context, other_project: str | None) -> list[MemoryFile]:
    memory_files = await list_memory_files(ctx)
    if other_project is None:
        return memory_files
    project_paths = {
        path.parent.name: path
        for path in sorted(get_projects_directory(ctx).glob("*/MEMORY.md"))
        if can_load(ctx, path)
    }
    if other_project not in (ALL_PROJECTS, *project_paths):
        raise PiError(
            f"No project named {other_project!r} has memories.{format_suggestion(other_project, project_paths)}"
        )
    project_files = [
        MemoryFile("project", path, 0) for name, path in project_paths.items() if other_project in (ALL_PROJECTS, name)
    ]
    return [*(memory_file for memory_file in memory_files if memory_file.target != "project"), *project_files]


def _sync_index(ctx: Context, index: Index, memory_file: MemoryFile, entries: list[Entry]) -> None:
    name = str(memory_file.path)
    stamp = hashlib.sha256(ctx.mask(format_entries(entries)).encode()).hexdigest()
    source = index.source(name)
    is_stale = source.stamp != stamp if source else bool(entries)
    if is_stale:
        index.put(
            name, (passage for entry in entries for passage in _build_passages(ctx, memory_file, entry)), stamp=stamp
        )


def _build_passages(ctx: Context, memory_file: MemoryFile, entry: Entry) -> list[Passage]:
    scope = f"project {memory_file.path.parent.name}" if memory_file.target == "project" else memory_file.target
    note = ", ".join(filter(None, [scope, entry.project, entry.last_used]))
    tags = [f"file:{memory_file.path}", f"category:{entry.category}", f"project:{entry.project or ''}"]
    return [
        Passage(text, note=note, tags=tags) for text in split_text(redact_entry(ctx, entry.text), PASSAGE_CHARACTERS)
    ]
