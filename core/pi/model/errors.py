"""Model call errors, classified by the recovery that they need: retry, compaction or none."""

import re
from typing import Any, Literal

from pi.utils.errors import PiError

FailureKind = Literal["transient", "overflow", "quota", "auth", "fatal"]
"""The class of a `ModelError`, which determines the recovery.

A `transient` error is retried with backoff, and an `overflow` of the context window is retried after a compaction.
An exhausted `quota`, rejected `auth` credentials and any other, `fatal`, error end the run.
"""

_RATE_LIMIT_PATTERN = r"rate.?limit|too many requests|tokens per min"
_OVERFLOW_PATTERN = (
    r"prompt (is )?too long|request_too_large|exceeds the context window|maximum context length"
    r"|context.length.exceeded|exceeds the available context size|exceed_context_size|input token count.*exceeds"
    r"|maximum prompt length|reduce the length of the messages|greater than the context length|context length of only"
    r"|exceed context limit|input is too long|prompt exceeds max length|context.window.exceed|decoded body exceeds"
    r"|maximum allowed input length|longer than the model'?s context length|exceeded model token limit"
    r"|prompt token count.*exceeds|configured context size|range of input length|string too long"
)
_QUOTA_PATTERN = (
    r"insufficient_quota|quota exceeded|billing|usage.limit|usage_not_included|insufficient (balance|credits)"
)
_INVALID_KEY_PATTERN = r"api key not valid|incorrect api key"
_TRANSIENT_PATTERN = r"overloaded|server.error|api_error|service.unavailable|timed? ?out|try again"
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504, 520, 524, 525, 529}


class ModelError(PiError):
    """A failed model call, raised by a wire format or a `Service`.

    Args:
        message: The message for the user.
        status: The HTTP status code.
        kind: The class of the failure. By default it is inferred from `status` and `message`.
        retry_after: The delay in seconds that the server requested before a retry.
        details: The server's error object.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        kind: FailureKind | None = None,
        retry_after: float | None = None,
        details: Any = None,
    ) -> None:
        super().__init__(message)
        self.status: int | None = status
        """The HTTP status code, if there was one."""
        self.kind: FailureKind = kind or _classify_failure(message, status)
        """The class of the failure, which determines the recovery."""
        self.retry_after: float | None = retry_after
        """The delay in seconds that the server requested before a retry, if any."""
        self.details: Any = details
        """The server's error object, if it sent one."""


class EmptyReplyError(ModelError):
    """The model ended its turn with no text and no tool call."""

    def __init__(self, message: str = "The model sent an empty reply.") -> None:
        super().__init__(message, kind="transient")


def is_image_rejection(error: ModelError) -> bool:
    """Return whether the provider refused the request because of an image's size, dimensions or format."""
    if error.kind != "fatal" or error.status not in (400, 415, 422):
        return False
    return re.search(r"(?<![a-z-])image(?!-)", str(error), re.IGNORECASE) is not None


def _classify_failure(message: str, status: int | None) -> FailureKind:
    def has_match(pattern: str) -> bool:
        return re.search(pattern, message, re.IGNORECASE) is not None

    if (status == 413 or has_match(_OVERFLOW_PATTERN)) and not has_match(_RATE_LIMIT_PATTERN):
        return "overflow"
    # A rate-limit message often ends with a link to the billing page.
    if status == 402 or re.search(_QUOTA_PATTERN, re.sub(r"https?://\S+", "", message), re.IGNORECASE):
        return "quota"
    if status in (401, 403) or has_match(_INVALID_KEY_PATTERN):
        return "auth"
    if status in _TRANSIENT_STATUSES:
        return "transient"
    if status is None and (has_match(_TRANSIENT_PATTERN) or has_match(_RATE_LIMIT_PATTERN)):
        return "transient"
    return "fatal"
