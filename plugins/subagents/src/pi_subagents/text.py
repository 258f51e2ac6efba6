"""Truncating and quoting text for prompts and reports."""

import re
from collections.abc import Iterable, Sequence

from pi import Context, Session

TRUNCATION_MARKER = "\n[The rest is left out.]"
MESSAGE_SEPARATOR = "\n---\n"
_MARKUP_BYTES = 100
"""Reserved for the tags and the omission notice of `format_user_messages`."""


def count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def truncate_bytes(text: str, max_bytes: int) -> str:
    """Return at most `max_bytes` of `text`, ending in `TRUNCATION_MARKER` if it was truncated."""
    if count_bytes(text) <= max_bytes:
        return text
    prefix = text.encode(errors="replace")[: max_bytes - len(TRUNCATION_MARKER)]
    return prefix.decode(errors="ignore") + TRUNCATION_MARKER


def truncate_evenly(texts: Iterable[str], max_bytes: int) -> list[str]:
    """Truncate `texts` so that they total at most `max_bytes` as lines.

    Each text gets an equal quota. The unused quota of short texts is divided among the longer ones.
    """
    parts = list(texts)
    remaining_bytes = max_bytes
    indexes_by_size = sorted(range(len(parts)), key=lambda index: count_bytes(parts[index]))
    for processed_count, index in enumerate(indexes_by_size):
        parts[index] = truncate_bytes(parts[index], remaining_bytes // (len(parts) - processed_count) - 1)
        remaining_bytes -= count_bytes(parts[index]) + 1
    return parts


def wrap_in_tag(tag: str, text: str) -> str:
    """Wrap `text` in `tag`, and escape its closing tags so that it cannot impersonate another sender."""
    body = re.sub(rf"</(?=\s*{tag}\b)", r"<\\/", text, flags=re.IGNORECASE)
    return f"<{tag}>\n{body}\n</{tag}>"


def format_user_messages(ctx: Context, max_bytes: int) -> str:
    """Return the user's first message, followed by as many of the newest as fit in `max_bytes`."""
    texts = [message.original_text for message in ctx.session.root.user_messages if message.original_text.strip()]
    if not texts:
        return ""
    first_text, *later_texts = texts
    available_bytes = max_bytes - _MARKUP_BYTES
    later_bytes = sum(count_bytes(text) + len(MESSAGE_SEPARATOR) for text in later_texts)
    first_text = truncate_bytes(first_text, available_bytes - min(available_bytes // 2, later_bytes))
    newest_texts = _select_newest_texts(later_texts, available_bytes - count_bytes(first_text))
    parts = [first_text]
    if omitted_count := len(later_texts) - len(newest_texts):
        parts.append(f"[{omitted_count} messages are left out.]")
    return wrap_in_tag("user-messages", MESSAGE_SEPARATOR.join([*parts, *newest_texts]))


def _select_newest_texts(texts: Sequence[str], max_bytes: int) -> list[str]:
    """Return the last `texts` that fit in `max_bytes` with separators. The newest is truncated, never dropped."""
    selected_texts: list[str] = []
    remaining_bytes = max_bytes
    for text in reversed(texts):
        if not selected_texts:
            text = truncate_bytes(text, remaining_bytes - len(MESSAGE_SEPARATOR))
        remaining_bytes -= count_bytes(text) + len(MESSAGE_SEPARATOR)
        if remaining_bytes < 0:
            break
        selected_texts.append(text)
    return selected_texts[::-1]


def format_names(names: Sequence[str], max_count: int = 100) -> str:
    """Join the first `max_count` of `names` with commas, and append the number of omitted ones."""
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def get_abort_reason(child: Session) -> str:
    """Return the reasons that plugins passed to `ctx.leave_unfinished()` in `child`, or an empty string."""
    return " ".join(child.unfinished_reasons)
