"""The implementation of `get_search_content`."""

from typing import NamedTuple

from pi import Context, PiError, ToolResult
from pi.utils import format_count, truncate_text
from pi_web_access import store
from pi_web_access.calls.formatting import OutputBudget, build_result, format_continuation_hint
from pi_web_access.document import untrusted
from pi_web_access.parameters import FindMode
from pi_web_access.store import StoredItem
from pi_web_access.text.phrase_search import find_occurrences

CONTEXT_CHARACTERS = 400
MAX_EXCERPT_CHARACTERS = 20_000
MAX_OFFSETS = 20
_INDEX_PARAMETERS = {"query": "queryIndex", "page": "urlIndex"}


class Selector(NamedTuple):
    """The arguments that select one item of a stored result."""

    query: str | None
    query_index: int | None
    url: str | None
    url_index: int | None

    def select_items(self, items: dict[str, StoredItem]) -> dict[str, StoredItem]:
        """Return the selected item, or all `items` if no argument is set. An argument for an absent kind is ignored."""
        criteria = [
            (kind, key, index)
            for kind, key, index in (("page", self.url, self.url_index), ("query", self.query, self.query_index))
            if key is not None or index is not None
        ]
        if not criteria:
            return items
        kinds = {item.kind for item in items.values()}
        kind, key, index = next((criterion for criterion in criteria if criterion[0] in kinds), criteria[0])
        for name, item in items.items():
            if key:
                is_match = _normalize_key(key) in (_normalize_key(item.key), _normalize_key(item.url))
            else:
                is_match = name.endswith(f"={index}")
            if item.kind == kind and is_match:
                return {name: item}
        raise PiError(f"The result has no such item. It has:\n{_format_selectors(items)}")


def read_page(response_id: str, selector: Selector, offset: int, limit: int | None, ctx: Context) -> ToolResult:
    """Return up to `limit` characters of the selected item, starting at `offset`."""
    items = selector.select_items(_load_items(response_id, ctx))
    name, item = next(iter(items.items()))
    if len(items) > 1 and item.kind != "check":
        raise PiError(f"The result has several items. Select one:\n{_format_selectors(items)}")
    if item.error:
        raise PiError(f"{truncate_text(item.key, 200)} was not fetched. {item.error}")
    text = ctx.mask(item.text)
    budget = OutputBudget.from_context(ctx)
    if offset > len(text):
        raise PiError(f"The offset is past the end: the text has {len(text)} characters.")
    visible_text = budget.truncate(text[offset : offset + (limit or budget.characters)])
    end = offset + len(visible_text)
    has_selector = any(argument is not None for argument in selector)
    hint = format_continuation_hint(offset, end, len(text), name if has_selector else "")
    summary = f"Characters {offset:,}-{end:,} of {len(text):,}"
    next_offset = end if end < len(text) else None
    body = untrusted(visible_text, "the web") + hint
    return build_result([body], response_id, summary, total=len(text), nextOffset=next_offset)


def find_in_result(
    response_id: str, selector: Selector, needles: list[str], mode: FindMode, ctx: Context
) -> ToolResult:
    """Return the count, offsets and surrounding text of the matches of each of `needles` in the selected items."""
    items = selector.select_items(_load_items(response_id, ctx))
    texts = {name: ctx.mask(item.text) for name, item in items.items()}
    prefixes = {name: f"{name or 'report'}, " if len(items) > 1 else "" for name in items}
    summary_lines = []
    excerpts = []
    match_count = 0
    for needle in needles:
        spans_by_item = {name: spans for name, text in texts.items() if (spans := find_occurrences(text, needle, mode))}
        locations = [f"{prefixes[name]}offset {start}" for name, spans in spans_by_item.items() for start, _ in spans]
        match_count += len(locations)
        line = f"{truncate_text(needle, 80)!r}: {format_count(len(locations), 'match', 'matches')}"
        if len(locations) > MAX_OFFSETS:
            locations[MAX_OFFSETS:] = ["…"]
        if locations:
            line += f" ({'; '.join(locations)})"
        summary_lines.append(line)
        excerpts.append(
            "\n\n".join(_format_excerpts(texts[name], spans, prefixes[name]) for name, spans in spans_by_item.items())
        )
    summary = "\n".join(summary_lines)
    budget = OutputBudget.from_context(ctx, summary)
    max_characters = max(0, min(budget.characters, MAX_EXCERPT_CHARACTERS - len(summary) - 400))
    visible_excerpts = budget._replace(characters=max_characters).truncate_all(excerpts)
    parts = [summary]
    if match_count:
        parts.append(untrusted("\n\n".join(filter(None, visible_excerpts)), "the web"))
    if visible_excerpts != excerpts:
        parts.append("[Not every match is shown. Use a longer text, or page from an offset.]")
    return build_result(parts, response_id, summary, matches=match_count)


def _format_excerpts(text: str, spans: list[tuple[int, int]], prefix: str) -> str:
    """Return the text around `spans`, merging overlaps. Stop once the total exceeds `MAX_EXCERPT_CHARACTERS`."""
    ranges: list[list[int]] = []
    total_length = 0
    for start, end in spans:
        range_start = max(0, start - CONTEXT_CHARACTERS // 2)
        range_end = min(len(text), end + CONTEXT_CHARACTERS // 2)
        if not ranges or range_start > ranges[-1][1]:
            ranges.append([range_start, range_start])
        total_length += range_end - ranges[-1][1]
        ranges[-1][1] = range_end
        if total_length > MAX_EXCERPT_CHARACTERS:
            break
    return "\n\n".join(
        f"[{prefix}characters {range_start}-{range_end}]\n{text[range_start:range_end]}"
        for range_start, range_end in ranges
    )


def _load_items(response_id: str, ctx: Context) -> dict[str, StoredItem]:
    """Return the stored items, keyed by the selector of each. The key of a `source_check` report is empty."""
    items = store.load_result(response_id.strip(), ctx)
    items_by_selector = {"": items[0]} if items[0].kind == "check" else {}
    for kind, selector in _INDEX_PARAMETERS.items():
        items_of_kind = [item for item in items if item.kind == kind]
        items_by_selector |= {f"{selector}={index}": item for index, item in enumerate(items_of_kind)}
    return items_by_selector


def _normalize_key(key: str) -> str:
    return key.strip().rstrip("/")


def _format_selectors(items: dict[str, StoredItem]) -> str:
    return "\n".join(f"{name or 'no selector'}: {truncate_text(item.key, 150)}" for name, item in items.items())
