"""Whether the watchdog is enabled, and each session's instance. The `Watchdog` class is imported on first use."""

from pi import Context
from pi_subagents import entries
from pi_subagents.settings import get_settings
lazy from pi_subagents.watchdog.config import WatchdogConfig
lazy from pi_subagents.watchdog.watchdog import Watchdog


class WatchdogState:
    """Holds the `Watchdog` of a session, once it has one."""

    watchdog: Watchdog | None = None


def is_watchdog_enabled(ctx: Context) -> bool:
    """Return the value that `/subagents-watchdog` last stored in this session, or else `watchdog.enabled`."""
    toggle_entries = entries.read_entries(ctx, entries.WATCHDOG_KIND)
    return bool(toggle_entries[-1]["on"]) if toggle_entries else get_settings(ctx).watchdog.enabled


def attach_watchdog(ctx: Context, config: WatchdogConfig, *, enabled: bool, task: str | None = None) -> Watchdog:
    """Create and return the watchdog of the session `ctx`. `task` is set for a child session."""
    watchdog = Watchdog(ctx, config, task)
    ctx.state(WatchdogState).watchdog = watchdog
    watchdog.set_enabled(enabled)
    return watchdog
