"""An event listener: count the session's failed tool calls in the footer."""

from dataclasses import dataclass

from pi import Context, hookimpl
from pi.events import Event, ToolExecutionEnd


@dataclass
class Tally:
    failed: int = 0


@hookimpl
def pi_event(event: Event, ctx: Context) -> None:
    if isinstance(event, ToolExecutionEnd) and event.is_error:
        tally = ctx.state(Tally)  # one for each session, where a global would mix them up
        tally.failed += 1
        ctx.ui.status("failures", f"{tally.failed} failed")
