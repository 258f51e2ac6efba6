"""Distinguishing a per-minute rate limit from an exhausted quota, for which Google sends the same message."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pi import ModelError


class _Violation(Struct, rename="camel"):
    """One exceeded quota."""

    quota_id: str = ""


class _Detail(Struct, rename="camel"):
    """An item of `details`, with the fields of `QuotaFailure` and `RetryInfo`."""

    violations: list[_Violation] = []
    retry_delay: Annotated[str, Meta(pattern=r"^\d+(\.\d+)?s$")] | None = None


class _Status(Struct):
    """The error object of a Google API response."""

    details: list[_Detail] = []


def to_rate_limit_error(error: ModelError) -> ModelError | None:
    """Return `error` as a transient error if every quota that it names is per minute, else `None`."""
    try:
        details = msgspec.convert(error.details, _Status).details
    except msgspec.ValidationError:
        return None
    quota_ids = [violation.quota_id for detail in details for violation in detail.violations]
    if not (quota_ids and all("PerMinute" in quota_id for quota_id in quota_ids)):
        return None
    delays = (float(detail.retry_delay.removesuffix("s")) for detail in details if detail.retry_delay)
    return ModelError(str(error), status=error.status, kind="transient", retry_after=next(delays, error.retry_after))
