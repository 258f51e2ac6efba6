"""A selection list with fuzzy search, used by the pickers and the completion menu."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pi.frontends.terminal.theme import Theme, collapse_whitespace, get_display_width, truncate_line, wrap_text


class Option[T](NamedTuple):
    """One item of a `SelectList`."""

    value: T
    label: str
    description: str = ""
    prefix: str = ""
    """Text that precedes `label` and is not searched."""


def rank_matches[T](query: str, candidates: Sequence[T], get_text: Callable[[T], str]) -> list[T]:
    """Return the `candidates` whose text contains each word of `query` as a subsequence.

    Exact matches come first, then prefix matches, then the others by ascending penalty.
    """
    words = query.lower().split()
    if not words:
        return list(candidates)
    normalized_query = " ".join(words)
    word_patterns = [(word, _compile_subsequence_pattern(word)) for word in words]
    sort_keys = []
    for candidate_index, candidate in enumerate(candidates):
        text = get_text(candidate).lower()
        penalty = 0
        for word, pattern in word_patterns:
            word_index = text.find(word)
            if word_index == 0:
                penalty += 1
            elif word_index > 0:
                penalty += 3 if text[word_index - 1].isalnum() else 2
            elif match := pattern.search(text):
                penalty += 10 + len(match[0]) - len(word)
            else:
                break
        else:
            is_exact = text.partition("\n")[0] == normalized_query
            sort_keys.append((not is_exact, not text.startswith(normalized_query), penalty, candidate_index))
    return [candidates[candidate_index] for *_, candidate_index in sorted(sort_keys)]


def _compile_subsequence_pattern(word: str) -> re.Pattern[str]:
    """Return a pattern that matches the characters of `word` in order, with at most 24 others between two of them."""
    first_character, *other_characters = map(re.escape, word)
    tail_pattern = "".join(f"[^{character}\n]{{0,24}}+{character}" for character in other_characters)
    return re.compile(first_character + tail_pattern)


class SelectList[T]:
    """The filter and selection state of a list of `options`.

    With `wrap_selected`, the label of the selected option is wrapped to several rows instead of truncated.
    """

    def __init__(
        self, options: Sequence[Option[T]], selected_index: int | None = 0, *, wrap_selected: bool = False
    ) -> None:
        self._options = options
        self._wrap_selected = wrap_selected
        self.matching_options = list(options)
        self.selected_index = selected_index
        """An index into `matching_options`, or `None` if nothing is selected."""

    def apply_filter(self, query: str) -> None:
        """Keep the options that match `query`, and select the best match."""
        self.matching_options = rank_matches(
            query, self._options, lambda option: f"{option.label}\n{option.description}"
        )
        self.selected_index = 0

    def move_selection(self, step: int) -> None:
        """Move the selection by `step` options. A step of 1 or -1 wraps around, and a larger one is clamped."""
        option_count = len(self.matching_options)
        if self.selected_index is None or option_count == 0:
            self.selected_index = 0
        elif abs(step) == 1:
            self.selected_index = (self.selected_index + step) % option_count
        else:
            self.selected_index = max(0, min(option_count - 1, self.selected_index + step))

    @property
    def selected_option(self) -> Option[T] | None:
        if self.matching_options and self.selected_index is not None:
            return self.matching_options[self.selected_index]
        return None

    def render_lines(self, theme: Theme, width: int, height: int) -> list[str]:
        """Return at most `height` rows of options, followed by a position indicator if some do not fit."""
        option_count = len(self.matching_options)
        if option_count == 0:
            return [theme.style_text("muted", "  Nothing matches.")]
        selected_option = self.selected_option
        selected_index = self.selected_index or 0
        selected_rows = []
        if self._wrap_selected and selected_option:
            selected_rows = wrap_text(self._render_label(selected_option, theme), width - 2)[:height]
        page_size = height - len(selected_rows[1:])
        start_index = max(0, min(selected_index - page_size // 2, option_count - page_size))
        page = self.matching_options[start_index : start_index + page_size]
        lines = []
        for option, row in zip(page, self._render_columns(page, theme, width), strict=True):
            if option is selected_option:
                first_row, *continuation_rows = selected_rows or [row]
                lines.append(theme.style_text("accent", "→ ") + first_row)
                lines += [f"  {continuation_row}" for continuation_row in continuation_rows]
            else:
                lines.append(f"  {row}")
        if option_count > page_size:
            lines.append(theme.style_text("muted", f"  {selected_index + 1} of {option_count:,}"))
        return lines

    def _render_columns(self, page: list[Option[T]], theme: Theme, width: int) -> list[str]:
        """Return one row for each option of `page`, with the descriptions aligned in a second column."""
        rows = [theme.style_text("muted", option.prefix) + self._render_label(option, theme) for option in page]
        label_widths = [get_display_width(row) for row, option in zip(rows, page, strict=True) if option.description]
        max_label_width = max(width // 2, width - 4 - max(len(option.description) for option in page))
        column_width = min(max(label_widths, default=0), max_label_width)
        for index, option in enumerate(page):
            if option.description:
                label = truncate_line(rows[index], column_width)
                padding = " " * (column_width - get_display_width(label) + 2)
                rows[index] = label + padding + theme.style_text("muted", collapse_whitespace(option.description))
        return rows

    def _render_label(self, option: Option[T], theme: Theme) -> str:
        text = option.label[:2000].replace("\n", " ")
        if option is self.selected_option:
            return theme.style_text("accent", text, bold=True)
        return theme.style_text(None, text)
