"""The `[goal]` table of the settings, and the keys under which the plugin stores data."""

from typing import Annotated

from msgspec import Meta

from pi import Options, ThinkingLevel

SETTINGS_KEY = "goal"
ENTRY_KIND = "goal"
"""The kind of the session entries that hold the attached goal's id and the draft."""

PositiveInt = Annotated[int, Meta(gt=0)]


class AuditSettings(Options, frozen=True, forbid_unknown_fields=True):
    """The `[goal.audit]` table."""

    enabled: bool = True
    model: str | None = None
    thinking: ThinkingLevel | None = None
    timeout_ms: PositiveInt = 600_000
    max_rejections: PositiveInt = 3


class GoalSettings(Options, frozen=True, forbid_unknown_fields=True):
    """The `[goal]` table."""

    max_autonomous_runs: PositiveInt = 50
    token_budget: Annotated[int, Meta(ge=0)] = 0
    no_progress_runs: PositiveInt = 3
    verify_timeout_ms: PositiveInt = 600_000
    audit: AuditSettings = AuditSettings()
