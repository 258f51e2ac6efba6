"""The per-project index. Text is masked before it is stored, and expired sources are removed on access."""

import time
import zlib
from collections.abc import Callable

from pi_fulltext import Database, Index, IndexDamaged, Passage, Source

from pi import Context
from pi.utils import format_count, redact_secrets, replace_surrogates, truncate_text
from pi_context_mode.sections import split_markdown, split_plain_text
from pi_context_mode.settings import get_settings

MAX_LABEL_CHARACTERS = 300
WEB_STAMP_PREFIX = "web:"
"""The prefix of `Source.stamp` for a fetched page."""


def get_database(ctx: Context) -> Database:
    return Database(ctx.project_dir() / "index.db", substrings=True)


async def run_with_index[T](ctx: Context, operation: Callable[[Index], T]) -> T:
    """Remove expired sources and call `operation`. A corrupt index is replaced with an empty one, with a warning."""
    expiry_cutoff = time.time() - get_settings(ctx).expiry_days * 86_400

    def run_after_expiry(index: Index) -> T:
        for source in index.sources():
            if source.updated_at < expiry_cutoff:
                index.remove(source.name)
        return operation(index)

    try:
        return await get_database(ctx).run(run_after_expiry)
    except IndexDamaged as error:
        ctx.warn(f"{error} Its content has to be indexed again.")
        return await get_database(ctx).run(run_after_expiry)


def normalize_label(ctx: Context, name: str) -> str:
    """Return the stored form of `name`. A truncated or redacted label gets a checksum suffix, to remain unique."""
    normalized_name = " ".join(replace_surrogates(name).split())
    label = truncate_text(redact_secrets(ctx.mask(normalized_name)), MAX_LABEL_CHARACTERS)
    return label if label == normalized_name else f"{label} {compute_checksum(normalized_name)}"


def compute_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


async def index_text(ctx: Context, label: str, text: str, *, is_markdown: bool = False, stamp: str = "") -> Source:
    """Redact `text`, split it into sections, and store them as the source `label`."""

    def store_sections(index: Index) -> Source:
        # Name-based redaction is off, because `token = next(lexer)` is code that must remain searchable.
        redacted_text = redact_secrets(ctx.mask(text), named=False)
        sections = split_markdown(redacted_text) if is_markdown else split_plain_text(redacted_text)
        passages = (
            Passage(section.text, section.title, f"line {section.line_number}", [label]) for section in sections
        )
        return index.put(label, passages, stamp=stamp)

    return await run_with_index(ctx, store_sections)


async def remove_sources(ctx: Context, labels: list[str]) -> None:
    def remove_labels(index: Index) -> None:
        for label in filter(index.source, labels):
            index.remove(label)

    if get_database(ctx).size:
        await run_with_index(ctx, remove_labels)


def describe_source(source: Source) -> str:
    return f'"{source.name}" ({source.byte_count:,} bytes, {format_count(source.passage_count, "section")})'
