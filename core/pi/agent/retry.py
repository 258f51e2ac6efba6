"""Deciding whether and when a failed model call is retried."""

from pi.agent.run_settings import RunSettings
from pi.config.schema import RetrySettings
from pi.model.errors import ModelError


class RetryPolicy:
    """Exponential backoff for transient errors, which a server's `Retry-After` overrides."""

    def __init__(self, settings: RetrySettings, run_settings: RunSettings) -> None:
        self._settings = settings
        self._run_settings = run_settings

    @property
    def max_retries(self) -> int:
        return self._settings.max_retries

    def get_delay(self, failure: ModelError, attempt: int) -> float | None:
        """Return the seconds to wait before retry number `attempt`, or `None` if there is no such retry."""
        settings = self._settings
        if failure.kind != "transient" or not self._run_settings.auto_retry or attempt > settings.max_retries:
            return None
        if failure.retry_after is None:
            return min(settings.base_delay_ms << min(attempt - 1, 32), settings.max_agent_delay_ms) / 1000
        limit_ms = settings.provider.max_retry_delay_ms
        if limit_ms is None:
            limit_ms = settings.max_delay_ms
        if limit_ms and failure.retry_after * 1000 > limit_ms:
            return None
        return failure.retry_after
