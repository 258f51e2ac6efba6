"""Rendering context usage as a grid of cells. Each category has both a distinct symbol and a color."""

from rich.console import Group
from rich.text import Text

from pi_context_view.token_usage import ContextUsage
from pi_context_view.views import build_usage_rows, format_estimate_note, format_headline

COLUMN_COUNT = 20
ROW_COUNT = 8
CELL_STYLES = (
    ("■", "blue"),
    ("◆", "cyan"),
    ("▲", "green"),
    ("●", "yellow"),
    ("█", "magenta"),
    ("▒", "red"),
    ("▼", "bright_blue"),
    ("·", "dim"),
)
"""The symbol and color of each `Category` in order, then of free space."""


def render_chart(usage: ContextUsage) -> Group:
    cells = [
        Text(*cell_style)
        for cell_style, count in zip(CELL_STYLES, _allocate_cells(usage), strict=True)
        for _ in range(count)
    ]
    grid = [Text(" ").join(cells[row * COLUMN_COUNT : (row + 1) * COLUMN_COUNT]) for row in range(ROW_COUNT)]
    legend = [
        Text.assemble(cell_style, f" {name:14}{tokens} {percentage}")
        for cell_style, (name, tokens, percentage) in zip(CELL_STYLES, build_usage_rows(usage), strict=True)
    ]
    return Group(
        Text(format_headline(usage), "bold"),
        Text(),
        *grid,
        Text(),
        *legend,
        Text(),
        Text(format_estimate_note(usage), "dim"),
    )


def _allocate_cells(usage: ContextUsage) -> list[int]:
    """Return the cell count of each category: at least one if it has tokens. The largest absorbs rounding errors."""
    total_tokens = max(usage.used_tokens, usage.model.context_window)
    token_counts = [*usage.tokens_by_category.values(), total_tokens - usage.used_tokens]
    counts = [
        max(1, round(COLUMN_COUNT * ROW_COUNT * tokens / total_tokens)) if tokens else 0 for tokens in token_counts
    ]
    counts[counts.index(max(counts))] += COLUMN_COUNT * ROW_COUNT - sum(counts)
    return counts
