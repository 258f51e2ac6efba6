"""Collecting the values and scanners of the `pi_secrets` hook."""

from collections.abc import Callable
from functools import partial

from pi.hooks.dispatcher import ErrorReporter, Hooks
from pi.runtime.masking import SecretMasker
from pi.types.plugins import PluginError


class SecretCollector:
    """Keeps a `SecretMasker` up to date with the secrets that plugins report."""

    def __init__(self, hooks: Hooks, masker: SecretMasker, report_error: ErrorReporter) -> None:
        self._hooks = hooks
        self._masker = masker
        self._report_error = report_error

    async def refresh(self) -> None:
        """Call `pi_secrets` and add its results to the masker."""
        values = []
        for plugin, item in await self._hooks.collect("pi_secrets", str | Callable):  # type: ignore[arg-type]
            if isinstance(item, str):
                values.append(item)
            else:
                self._masker.add_scanner(item, partial(self._report_scanner_error, plugin))
        self._masker.add(values)

    def _report_scanner_error(self, plugin: str, error: Exception) -> None:
        self._report_error(PluginError(plugin, "its secret scanner", error))
