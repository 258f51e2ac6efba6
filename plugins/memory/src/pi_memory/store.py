"""Adding, replacing and removing entries, within each file's size limit."""

import unicodedata

from pi import Context, PiError
from pi.utils import format_count, truncate_text
from pi_memory.consolidation import consolidate_file
from pi_memory.entries import Entry, add_category_prefix, format_entries, parse_entries, update_file
from pi_memory.memory_files import MemoryFile, get_memory_file
from pi_memory.settings import Category, Target, get_settings
from pi_memory.validation import redact_entry, validate_entry_text


class MemoryLimitError(PiError):
    """The change would make a memory file exceed its size limit."""

    def __init__(self, memory_file: MemoryFile, entries: list[Entry]) -> None:
        setting_prefix = "memory" if memory_file.target == "failure" else memory_file.target
        super().__init__(
            f"Not saved: it does not fit in {memory_file.target}, which holds {memory_file.format_usage(entries)}. "
            "Replace or remove entries. The user can also run /memory-consolidate, "
            f"or raise memory.{setting_prefix}CharLimit."
        )


async def add_entry(ctx: Context, target: Target, content: str, category: Category | None = None) -> str:
    """Save `content` to `target` and return a report. If the file is full, apply `memoryOverflowStrategy`."""
    category = category or ("failure" if target == "failure" else None)
    entry = Entry.create(add_category_prefix(validate_entry_text(ctx, content), category))
    memory_file = await get_memory_file(ctx, target, create=True)
    if len(entry.raw) > memory_file.max_characters:
        raise PiError(
            f"Not saved: {len(entry.raw)} characters exceeds the limit of {target}, {memory_file.max_characters}."
        )
    try:
        return await _append_entry(memory_file, entry)
    except MemoryLimitError as limit_error:
        strategy = get_settings(ctx).memory_overflow_strategy
        if strategy == "fifo-evict":
            return await _append_entry(memory_file, entry, evict=True)
        # A file that already exceeded its limit would lose many entries, so only the user may consolidate it.
        if strategy == "reject" or len(format_entries(memory_file.read())) > memory_file.max_characters:
            raise
        try:
            report = await consolidate_file(ctx, memory_file, required_characters=len(entry.raw) + len("\n§\n"))
        except PiError as error:
            raise PiError(f"{limit_error} {error}") from None
    ctx.ui.notify(report)
    return f"{await _append_entry(memory_file, entry)} {report}"


async def _append_entry(memory_file: MemoryFile, entry: Entry, *, evict: bool = False) -> str:
    report = ""

    def append_to_text(text: str) -> str:
        nonlocal report
        old_entries = parse_entries(text)
        if any(
            _normalize_text(old_entry.text) == _normalize_text(entry.text) and not old_entry.project
            for old_entry in old_entries
        ):
            report = f"That is already in {memory_file.target}."
            return text
        new_entries = [*old_entries, entry]
        evicted_count = 0
        excess_characters = len(format_entries(new_entries)) - memory_file.max_characters
        if excess_characters > 0 and not evict:
            raise MemoryLimitError(memory_file, old_entries)
        while excess_characters > 0:
            excess_characters -= len(new_entries[evicted_count].raw) + len("\n§\n")
            evicted_count += 1
        report = f"Saved to {memory_file.target} ({memory_file.format_usage(new_entries[evicted_count:])})."
        if evicted_count:
            report += f" Evicted the oldest {format_count(evicted_count, 'entry', 'entries')}."
        return format_entries(new_entries[evicted_count:])

    backup_path = await update_file(memory_file.path, append_to_text, backup=evict)
    return f"{report} The previous version is in {backup_path}" if backup_path else report


async def revise_entry(ctx: Context, target: Target, old_text: str, content: str | None) -> str:
    """Replace the entry that contains `old_text` with `content`, or remove it if `content` is None."""
    new_text = None if content is None else validate_entry_text(ctx, content)
    memory_file = await get_memory_file(ctx, target)
    report = ""

    def revise_text(text: str) -> str:
        nonlocal report
        old_entries = parse_entries(text)
        matched_text = _find_unique_match(ctx, old_entries, old_text, target)

        def apply_revision(entry: Entry) -> list[Entry]:
            if entry.text != matched_text:
                return [entry]
            if not new_text:
                return []
            return [Entry.create(add_category_prefix(new_text, entry.category), entry.created, entry.extra_metadata)]

        new_entries = [new_entry for entry in old_entries for new_entry in apply_revision(entry)]
        if len(format_entries(new_entries)) > max(memory_file.max_characters, len(format_entries(old_entries))):
            raise MemoryLimitError(memory_file, old_entries)
        action = "Replaced" if new_text else "Removed"
        usage = memory_file.format_usage(new_entries)
        report = f"{action} this entry of {target} (now {usage}):\n{redact_entry(ctx, matched_text)}"
        return format_entries(new_entries)

    await update_file(memory_file.path, revise_text)
    return report


def _find_unique_match(ctx: Context, entries: list[Entry], old_text: str, target: Target) -> str:
    old_text = _normalize_text(old_text)
    if not old_text:
        raise PiError("old_text is empty.")
    texts = list(dict.fromkeys(entry.text for entry in entries if old_text in _normalize_text(entry.text)))
    texts = [text for text in texts if _normalize_text(text) == old_text] or texts
    if not texts:
        raise PiError(f"No entry of {target} contains that text. Find the entry with memory_search.")
    if len(texts) > 1:
        candidates = "".join(f"\n- {truncate_text(redact_entry(ctx, text), 120)}" for text in texts[:10])
        raise PiError(
            f"{len(texts)} entries of {target} contain that text, so none was changed. Extend old_text:{candidates}"
        )
    return texts[0]


def _normalize_text(text: str) -> str:
    """Return `text` in NFC form with whitespace collapsed, for comparison."""
    return " ".join(unicodedata.normalize("NFC", text).split())
