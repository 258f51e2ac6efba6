"""Usage accounting for background runs. The host already accounts for foreground runs."""

from pi import AssistantMessage, Context, Usage, UsageEntry
from pi_subagents.runs.record import RunRecord


class UsageForwarder:
    """Adds the usage of background runs to the parent session."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._recorded_usage: dict[str, Usage] | None = None
        """The total of the parent's usage entries, by kind. Loaded on first use."""

    def forward_usage(self, record: RunRecord) -> None:
        """Record the part of `record.usage` that neither this process nor an earlier one has recorded."""
        if not record.background:
            return
        if self._recorded_usage is None:
            self._recorded_usage = {}
            for entry in self._ctx.session.log.find_entries(UsageEntry, anywhere=True):
                self._recorded_usage[entry.kind] = self._recorded_usage.get(entry.kind, Usage()) + entry.usage
        kind = f"subagent:{record.attempt_id}"
        attempt_usage = record.usage - record.usage_before
        new_usage = attempt_usage - self._recorded_usage.get(kind, Usage())
        if new_usage.total_tokens > 0:
            self._recorded_usage[kind] = attempt_usage
            provider, _, model = record.model.rpartition(":")[0].partition("/")
            reply = AssistantMessage(content=[], api="", provider=provider, model=model, usage=new_usage)
            self._ctx.record_usage(kind, reply)
