"""Per-session state and the session hooks. The run manager and the watchdog are imported on first use."""

from pi import AssistantMessage, Context, Deny, ToolCall
from pi_subagents import entries
from pi_subagents.watchdog.state import WatchdogState, attach_watchdog, is_watchdog_enabled
lazy from pi_subagents.changes import get_work_tree
lazy from pi_subagents.gate import check_mutating_call
lazy from pi_subagents.runs.manager import RunManager
lazy from pi_subagents.watchdog.config import get_main_config


class SessionState:
    """Holds the `RunManager` of a session, once it has one."""

    manager: RunManager | None = None


def get_run_manager(ctx: Context) -> RunManager:
    """Return the session's `RunManager`, creating it if needed."""
    state = ctx.state(SessionState)
    if state.manager is None:
        state.manager = RunManager(ctx.session.get_context(ctx.plugin))
    return state.manager


async def start_session(ctx: Context) -> None:
    """Record the diff baseline, attach the watchdog if it is enabled, and restore any stored runs."""
    if ctx.ui.available:  # A user can edit files at any time. Otherwise the first mutating call records the baseline.
        ctx.spawn(_record_baseline(ctx))
    if is_watchdog_enabled(ctx):
        attach_watchdog(ctx, get_main_config(ctx), enabled=True)
    if entries.read_entries(ctx, entries.RUN_KIND):
        await get_run_manager(ctx).restore_runs()


async def _record_baseline(ctx: Context) -> None:
    await get_work_tree(ctx, ctx.cwd).ensure_baseline()


async def check_tool_call(call: ToolCall, ctx: Context) -> Deny | None:
    """Apply this plugin's gate to `call`. A read-only call does not import the gate."""
    if call.read_only:
        return None
    return await check_mutating_call(call, ctx)


async def get_continuation(message: AssistantMessage, ctx: Context) -> str | None:
    """Return the prompt that continues the run after its last `message`. The watchdog has precedence."""
    watchdog = ctx.state(WatchdogState).watchdog
    if watchdog and (feedback := await watchdog.review_before_settle(message)):
        return feedback
    manager = ctx.state(SessionState).manager
    return await manager.handle_open_questions(message) if manager else None


async def close_session(ctx: Context) -> None:
    if manager := ctx.state(SessionState).manager:
        await manager.close()
