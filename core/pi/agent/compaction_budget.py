"""The token budgets of a compaction, and the index at which it splits the context."""

from collections.abc import Sequence
from typing import NamedTuple

from pi.config.schema import CompactionSettings, TokenBudgets
from pi.model.history import estimate_tokens
from pi.model.spec import Model
from pi.types.messages import AssistantMessage, Message, ToolResultMessage

DEFAULT_RESERVE_TOKENS = 16_384
DEFAULT_KEEP_TOKENS = 20_000


class CompactionBudget(NamedTuple):
    reserve_tokens: int
    """Compaction starts when fewer tokens than this remain in the context window."""
    keep_tokens: int
    """The approximate size of the recent messages that are not summarized."""


def compute_budget(model: Model, settings: CompactionSettings) -> CompactionBudget:
    """Return the configured budgets where they fit the window. Each default is at most a quarter of the window."""
    overrides = settings.model_overrides.get(model.ref, TokenBudgets())
    window = model.context_window

    def select_value(override: int | None, configured: int | None, maximum: float, default: int) -> int:
        value = configured if override is None else override
        if value is not None and value <= maximum:
            return value
        return int(min(default, window / 4, maximum))

    default_reserve = DEFAULT_RESERVE_TOKENS
    if threshold_ratio := model.compat.get("compactAt"):  # the provider compacts on its server, at its own threshold
        default_reserve = window - round(window * threshold_ratio)
    reserve_tokens = select_value(overrides.reserve_tokens, settings.reserve_tokens, window * 0.9, default_reserve)
    max_keep_tokens = (window - reserve_tokens) / 2
    keep_tokens = select_value(
        overrides.keep_recent_tokens, settings.keep_recent_tokens, max_keep_tokens, DEFAULT_KEEP_TOKENS
    )
    return CompactionBudget(reserve_tokens, keep_tokens)


def find_split_index(messages: Sequence[Message], keep_tokens: int) -> int:
    """Return the index of the first message to keep: about `keep_tokens` from the end, and never a tool result.

    Input that the model has not answered yet is kept regardless of its size.
    """
    split_index = len(messages)
    token_count = 0
    is_answered = False
    for index in reversed(range(len(messages))):
        message = messages[index]
        token_count += estimate_tokens(message)
        if isinstance(message, ToolResultMessage) or (isinstance(message, AssistantMessage) and not message.failed):
            is_answered = True
        if is_answered and token_count > keep_tokens:
            break
        if not isinstance(message, ToolResultMessage):
            split_index = index
    return split_index
