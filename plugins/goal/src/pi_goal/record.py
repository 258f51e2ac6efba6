"""The schema of a goal file."""

from datetime import UTC, datetime
from typing import Literal, Self

from msgspec import Struct, field

from pi import replace
from pi_goal.settings import GoalSettings

FORMAT_VERSION = 1

TaskStatus = Literal["pending", "active", "done", "skipped"]
GoalState = Literal["active", "waiting", "auditing", "paused", "complete", "cleared"]
PauseReason = Literal["user", "blocked", "stalled", "limit", "error", "audit", "restart"]
AuditOutcome = Literal["approved", "rejected", "failed", "not audited"]


def _get_current_time() -> datetime:
    return datetime.now(UTC)


class _CamelCaseStruct(Struct, frozen=True, rename="camel"):
    """The base class of the stored structs."""


class Task(_CamelCaseStruct, frozen=True):
    """One task of a plan."""

    id: str
    title: str
    done_when: str = ""
    status: TaskStatus = "pending"
    note: str = ""
    """The evidence for `done`, or the reason for `skipped`."""

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "active")


class Plan(_CamelCaseStruct, frozen=True):
    """The part of a goal that the user approves."""

    objective: str
    tasks: tuple[Task, ...] = ()
    verify: tuple[str, ...] = ()
    ordered: bool = False


class LimitCounters(_CamelCaseStruct, frozen=True):
    """The counters that the limits apply to. `/goal-resume` resets them."""

    runs: int = 0
    tokens: int = 0
    idle_runs: int = 0
    errors: int = 0
    rejections: int = 0


class UsageTotals(_CamelCaseStruct, frozen=True):
    """The cumulative usage of a goal, which is never reset."""

    runs: int = 0
    tokens: int = 0
    cost: float = 0


class AuditRecord(_CamelCaseStruct, frozen=True):
    """The outcome of one completion claim."""

    outcome: AuditOutcome
    claim: str
    findings: str = ""
    created_at: datetime = field(default_factory=_get_current_time, name="at")


class Goal(Plan, frozen=True, kw_only=True):
    """A plan with its state, limits and usage. The `with_` methods return modified copies."""

    version: int = FORMAT_VERSION
    id: str
    state: GoalState = "active"
    reason: PauseReason | None = None
    detail: str = ""
    """The explanation of `state`, such as the cause of a pause or a wait."""
    settings: GoalSettings
    counters: LimitCounters = LimitCounters()
    usage: UsageTotals = UsageTotals()
    usage_log_offset: int = 0
    """The number of bytes of the goal's `UsageLog` that are included in `counters` and `usage`."""
    session: str | None = None
    """The id of the session that last saved the goal."""
    audits: tuple[AuditRecord, ...] = ()
    baseline: str | None = None
    """The Git tree id of the files when the goal was created."""
    created_at: datetime = field(default_factory=_get_current_time, name="created")

    @property
    def is_running(self) -> bool:
        return self.state in ("active", "waiting", "auditing")

    @property
    def has_ended(self) -> bool:
        return self.state in ("complete", "cleared")

    @property
    def is_over_budget(self) -> bool:
        return 0 < self.settings.token_budget <= self.counters.tokens

    def with_state(self, state: GoalState, detail: str = "") -> Self:
        return replace(self, state=state, reason=None, detail=detail)

    def with_pause(self, reason: PauseReason, detail: str = "") -> Self:
        return replace(self, state="paused", reason=reason, detail=detail)

    def with_counters(self, **counters: int) -> Self:
        return replace(self, counters=replace(self.counters, **counters))

    def with_usage(self, *, runs: int = 0, tokens: int = 0, cost: float = 0) -> Self:
        """Return a copy with `runs`, `tokens` and `cost` added to `usage`, and the first two to `counters`."""
        totals = UsageTotals(self.usage.runs + runs, self.usage.tokens + tokens, self.usage.cost + cost)
        counters = replace(self.counters, runs=self.counters.runs + runs, tokens=self.counters.tokens + tokens)
        return replace(self, usage=totals, counters=counters)
