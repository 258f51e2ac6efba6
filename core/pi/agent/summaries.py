"""Requesting a summary from the `pi_compact` hook, for compaction and for branch navigation."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from pi.agent.completion import CompletionClient
from pi.events import CompactionReason
from pi.hooks.dispatcher import Hooks
from pi.runtime.abort import AbortSignal
from pi.runtime.masking import SecretMasker
from pi.types.messages import CompactionSummary, Message
from pi.types.plugins import PluginError
from pi.utils.errors import PiError


class SummaryJob(msgspec.Struct, frozen=True):
    """The input of `pi_compact`."""

    reason: CompactionReason | Literal["branch"]
    """Why the summary is needed. `branch` is for the branch that a navigation leaves."""
    messages: Sequence[Message]
    """The messages that the summary replaces."""
    max_tokens: int
    """The maximum length of the summary."""
    previous: CompactionSummary | None = None
    """The summary of everything before `messages`."""
    kept: Sequence[Message] = ()
    """The recent messages that remain in the context."""
    instructions: str = ""
    """The user's instructions for the summary."""


class Summary(msgspec.Struct, frozen=True):
    """The result of `pi_compact`."""

    text: str
    """The text that replaces the summarized messages."""
    details: Any = None
    """JSON data to store. With `{"modelKey": model.key}` in it, the summary is reverted for any other model."""
    covers_kept: bool = False
    """Whether the summary also replaces the job's `kept` messages."""


class Summarizer:
    """Calls `pi_compact`, and validates and masks its result."""

    def __init__(self, hooks: Hooks, masker: SecretMasker, completions: CompletionClient) -> None:
        self._hooks = hooks
        self._masker = masker
        self._completions = completions

    async def summarize(self, job: SummaryJob, abort: AbortSignal, failure_prefix: str) -> tuple[Summary, bool]:
        """Return the summary, and whether a plugin other than the built-in one wrote it.

        Raises:
            AbortError: If `abort` is requested.
            PiError: If there is no complete summary. Its masked message starts with `failure_prefix`.
        """
        self._completions.truncated_text = ""
        try:
            with abort.interruptible():
                answer = await self._hooks.first("pi_compact", Summary, strict=True, job=job)
        except PluginError as error:
            cause = error.cause if _is_builtin(error.plugin) else str(error)
            raise self._create_error(failure_prefix, cause) from None
        if answer is None or not answer.item.text.strip():
            raise self._create_error(failure_prefix, "no plugin wrote a summary.")
        plugin, summary = answer
        truncated_text = self._completions.truncated_text
        if truncated_text and truncated_text in summary.text:
            cause = f"the summary from plugin {plugin!r} was cut off at the output limit."
            raise self._create_error(failure_prefix, cause)
        details = msgspec.to_builtins(summary.details, str_keys=True, enc_hook=str)
        return self._masker.mask(msgspec.structs.replace(summary, details=details)), not _is_builtin(plugin)

    def _create_error(self, prefix: str, cause: str) -> PiError:
        return PiError(self._masker.mask(f"{prefix}, and the history is unchanged: {cause}"))


def _is_builtin(plugin: str) -> bool:
    return plugin.startswith("builtin:")
