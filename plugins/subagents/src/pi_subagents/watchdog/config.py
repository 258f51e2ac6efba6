"""The effective watchdog configuration of a session, and its review statistics."""

from typing import NamedTuple

from msgspec import Struct, field

from pi import Context, ThinkingLevel, Usage
from pi_subagents.settings import ChildWatchdogSettings, get_settings


class WatchdogConfig(NamedTuple):
    """The settings of one session's watchdog. `None` for `model` or `thinking` selects the reviewed session's."""

    model: str | None
    thinking: ThinkingLevel | None
    tool_interval: int | None
    """The number of tool results between periodic reviews, or `None` to disable them."""
    clarification: bool = False


class ReviewStats(Struct, rename="camel"):
    """The cumulative statistics of one session's watchdog."""

    review_count: int = field(default=0, name="reviews")
    usage: Usage = Usage()
    last_finding: str | None = None
    last_error: str | None = None


def get_main_config(ctx: Context) -> WatchdogConfig:
    settings = get_settings(ctx).watchdog
    return WatchdogConfig(
        settings.main.model, settings.main.thinking, settings.cadence.every_n_tools, settings.clarification
    )


def get_child_config(ctx: Context, agent: str) -> WatchdogConfig | None:
    """Return the configuration for runs of `agent`, or `None` if they are not reviewed."""
    settings = get_settings(ctx).watchdog
    defaults = settings.children
    overrides_by_name = {name.lower(): override for name, override in defaults.overrides.items()}
    override = overrides_by_name.get(agent.lower(), ChildWatchdogSettings())
    is_enabled = defaults.enabled if override.enabled is None else override.enabled
    if not is_enabled:
        return None
    cadence = override.cadence or defaults.cadence or settings.cadence
    return WatchdogConfig(
        override.model or defaults.model, override.thinking or defaults.thinking, cadence.every_n_tools
    )
