"""The `subagents` table of the settings."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from pi import Context, Options, ThinkingLevel

SETTINGS_KEY = "subagents"
PositiveInt = Annotated[int, Meta(gt=0)]


class CadenceSettings(Options, frozen=True):
    """The `cadence` table: the number of tool results between two reviews."""

    every_n_tools: Annotated[int, Meta(ge=5)] | None = None


class ReviewerSettings(Options, frozen=True):
    """The model and thinking level of a watchdog."""

    model: str | None = None
    thinking: ThinkingLevel | None = None


class ChildWatchdogSettings(ReviewerSettings, frozen=True):
    """The `watchdog.children.overrides.NAME` table."""

    enabled: bool | None = None
    cadence: CadenceSettings | None = None


class ChildrenWatchdogSettings(ChildWatchdogSettings, frozen=True):
    """The `watchdog.children` table."""

    overrides: dict[str, ChildWatchdogSettings] = field(default_factory=dict)


class ScopeSettings(Options, frozen=True):
    """The `watchdog.scope` table: whether a review receives the user's messages and the child's task."""

    enabled: bool = True


class WatchdogSettings(Options, frozen=True):
    """The `subagents.watchdog` table."""

    enabled: bool = False
    clarification: bool = False
    scope: ScopeSettings = ScopeSettings()
    main: ReviewerSettings = ReviewerSettings()
    cadence: CadenceSettings = CadenceSettings()
    agent_end_timeout_ms: PositiveInt = 30_000
    stalemate_repeats: PositiveInt = 3
    children: ChildrenWatchdogSettings = ChildrenWatchdogSettings()


class SubagentSettings(Options, frozen=True):
    """The `subagents` table."""

    agent_overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Validated when an agent is looked up, so that an invalid override disables only that agent."""
    default_model: str | None = None
    tool_activation: Literal["dynamic", "eager"] = "dynamic"
    max_concurrent: PositiveInt = 4
    timeout_ms: PositiveInt = 1_800_000
    max_turns: PositiveInt = 200
    watchdog: WatchdogSettings = WatchdogSettings()


def get_settings(ctx: Context) -> SubagentSettings:
    return ctx.settings.read(SETTINGS_KEY, SubagentSettings)
