"""The index of past sessions: incremental updates, bulk import and search."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pi_fulltext import Database, Index, IndexDamaged, Match, excerpt

from pi import Context, PiError
from pi.utils import atomic_write, describe_error
from pi_memory.projects import find_project_root
from pi_memory.search import ALL_PROJECTS, get_index_directory
from pi_memory.transcripts import index_session, is_up_to_date
from pi_memory.validation import redact_conversation, wrap_as_data

BATCH_BYTES = 8 * 2**20
EXCERPT_CHARACTERS = 600
BAR_CELLS = 20


class _ImportState:
    """Whether this session is running an import."""

    is_running = False


def get_sessions_database(ctx: Context) -> Database:
    return Database(get_index_directory(ctx) / "sessions.db")


def _get_import_marker_path(ctx: Context) -> Path:
    """Return the path of the marker file for an unfinished import, which any later process resumes."""
    return get_index_directory(ctx) / "importing"


async def run_with_session_index[T](ctx: Context, operation: Callable[[Index], T]) -> T | None:
    """Return the result of `operation`, or None if the index was corrupt.

    A corrupt index is rebuilt by a background task that does not delay exit.
    """
    result = None
    try:
        result = await get_sessions_database(ctx).run(operation)
    except IndexDamaged:
        _mark_import_pending(ctx)
    if _get_import_marker_path(ctx).exists():
        start_import(ctx, background=None)
    return result


async def index_current_session(ctx: Context, path: Path) -> None:
    await run_with_session_index(ctx, partial(index_session, path=path, redact=partial(redact_conversation, ctx)))


def _mark_import_pending(ctx: Context) -> None:
    atomic_write(_get_import_marker_path(ctx), "", private=True)


def start_import(ctx: Context, *, background: str | None) -> bool:
    """Start importing all sessions as a task labelled `background`. Return False if an import is already running."""
    state = ctx.state(_ImportState)
    if state.is_running:
        return False

    async def run_import() -> None:
        try:
            _mark_import_pending(ctx)
            try:
                report = await _import_sessions(ctx)
            except IndexDamaged:
                report = await _import_sessions(ctx)
            _get_import_marker_path(ctx).unlink(missing_ok=True)
            ctx.ui.notify(report)
        finally:
            state.is_running = False
            ctx.ui.status("memory", None)

    state.is_running = True
    ctx.spawn(run_import(), background=background)
    return True


async def _import_sessions(ctx: Context) -> str:
    database = get_sessions_database(ctx)
    errors: list[str] = []

    def find_changed_sessions(index: Index) -> tuple[dict[Path, int], int]:
        """Return the sizes of the changed session files, oldest first, and the number of unchanged files."""
        indexed_sources = {source.name: source for source in index.sources()}
        for name in indexed_sources:
            if not os.path.exists(name):
                index.remove(name)
        changed_sizes = {}
        paths = list(ctx.host.store.list_paths(all_projects=True))
        for path in reversed(paths):
            with contextlib.suppress(FileNotFoundError):
                file_stat = path.stat()
                if not is_up_to_date(indexed_sources.get(str(path)), file_stat):
                    changed_sizes[path] = file_stat.st_size
        return changed_sizes, len(paths) - len(changed_sizes)

    def index_batch(paths: list[Path], index: Index) -> int:
        passage_count = 0
        for path in paths:
            try:
                passage_count += index_session(index, path, partial(redact_conversation, ctx))
            except (OSError, PiError) as error:
                errors.append(describe_error(error))
        return passage_count

    changed_sizes, unchanged_count = await database.run(find_changed_sessions)
    processed_count = passage_count = 0
    for batch in _split_batches(changed_sizes):
        filled_cells = BAR_CELLS * processed_count // len(changed_sizes)
        progress_bar = "█" * filled_cells + "░" * (BAR_CELLS - filled_cells)
        ctx.ui.status("memory", f"Indexing {progress_bar} {processed_count}/{len(changed_sizes)}")
        passage_count += await database.run(partial(index_batch, batch))
        processed_count += len(batch)
    indexed_count = processed_count - len(errors)
    lines = [f"Indexed {indexed_count} sessions ({passage_count} new passages); {unchanged_count} were up to date."]
    if errors:
        lines += [f"{len(errors)} could not be read:", *errors[:10]]
    return "\n".join(lines)


def _split_batches(sizes: dict[Path, int]) -> Iterator[list[Path]]:
    """Yield batches of paths. A batch is one step of the progress bar, and bounds the delay of a cancellation."""
    batch: list[Path] = []
    batch_bytes = 0
    for path, size in sizes.items():
        batch.append(path)
        batch_bytes += size
        if batch_bytes >= BATCH_BYTES or len(batch) * BAR_CELLS >= len(sizes):
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch


async def search_sessions(ctx: Context, query: str, project: str | None, role: str | None, limit: int) -> str:
    """Return excerpts of up to `limit` messages that match `query`. `project` defaults to the current one."""
    root = find_project_root(ctx.cwd)
    tags = [[f"role:{role}"]] if role else []
    if project != ALL_PROJECTS:
        tags.append([f"name:{project}" if project and project != root.name else f"root:{root}"])

    def search_existing_sessions(index: Index) -> list[Match]:
        while True:
            matches = index.search(query, limit=3 * limit, tags=tags)
            deleted_paths = {match.source for match in matches if not os.path.exists(match.source)}
            if not deleted_paths:
                return matches
            for name in deleted_paths:
                index.remove(name)

    matches = await run_with_session_index(ctx, search_existing_sessions) or []
    unique_matches = list({match.text: match for match in matches}.values())[:limit]  # a fork repeats its parent
    items = [
        f"- ({match.note}, session {Path(match.source).stem.rpartition('_')[2]})\n"
        f"{excerpt(ctx.mask(match.text), query, EXCERPT_CHARACTERS)}"
        for match in unique_matches
    ]
    if items:
        result = wrap_as_data("Excerpts of earlier conversations.", items)
    else:
        hint = "" if project == ALL_PROJECTS else f" Use project={ALL_PROJECTS!r} to search every project."
        result = f"Nothing matches.{hint} Sessions from before this plugin need the user's /memory-index-sessions."
    if _get_import_marker_path(ctx).exists():
        result += "\nThe index is still being built, so there may be more."
    return result
