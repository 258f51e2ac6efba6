"""The summary of changed paths that precedes a patch."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from pi_worktree.paths import shown
from pi_worktree.snapshot import Change

MAX_COUNTED_DIRECTORIES = 5


def summarize_changes(changes: Sequence[Change], limit: int) -> tuple[str, Sequence[Change]]:
    """Return the summary text and the changes that it lists, which are all `changes` if they fit in `limit` bytes.

    Otherwise the top-level directories with the most changes are only counted, so that a new virtual environment
    does not displace source files.
    """
    summary = "".join(map(_format_line, changes))
    if len(summary.encode()) <= max(limit, 0):
        return summary, changes
    directory_counts = Counter(map(_get_top_directory, changes))
    sorted_changes = sorted(changes, key=lambda change: directory_counts[_get_top_directory(change)])
    cumulative_sizes = accumulate(len(_format_line(change).encode()) for change in sorted_changes)
    included_count = sum(size <= limit // 2 for size in cumulative_sizes)
    included_changes = sorted_changes[:included_count]
    truncated_directory = _get_top_directory(sorted_changes[included_count])
    listed_changes = [change for change in included_changes if _get_top_directory(change) != truncated_directory]
    listed_changes = listed_changes or included_changes
    omitted_counts = directory_counts - Counter(map(_get_top_directory, listed_changes))
    details = ", ".join(
        f"{count} in {shown(directory)}/" for directory, count in omitted_counts.most_common(MAX_COUNTED_DIRECTORIES)
    )
    summary = "".join(map(_format_line, listed_changes))
    return f"{summary}[{omitted_counts.total()} more paths are left out: {details}]\n", listed_changes


def _format_line(change: Change) -> str:
    return f"{change.kind}: {shown(change.path)}\n"


def _get_top_directory(change: Change) -> str:
    return change.path.partition("/")[0] if "/" in change.path else "."
