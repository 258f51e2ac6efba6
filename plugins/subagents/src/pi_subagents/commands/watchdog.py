"""`/subagents-watchdog`: enabling or disabling the watchdog, and showing its configuration and statistics."""

from pi import Context, PiError
from pi.utils import escape_controls, format_table
from pi_subagents import entries
from pi_subagents.roles.role import RoleRegistry
from pi_subagents.runs.job import SetWatchdog
from pi_subagents.session import SessionState
from pi_subagents.watchdog.config import ReviewStats, WatchdogConfig, get_child_config, get_main_config
from pi_subagents.watchdog.state import WatchdogState, attach_watchdog, is_watchdog_enabled
from pi_subagents.watchdog.watchdog import Watchdog


async def run_watchdog_command(arguments: str, ctx: Context) -> None:
    action = arguments.strip().lower() or "status"
    if action not in ("status", "on", "off"):
        raise PiError("Use /subagents-watchdog status, on or off.")
    watchdog = ctx.state(WatchdogState).watchdog
    if watchdog is None:
        watchdog = attach_watchdog(ctx, get_main_config(ctx), enabled=is_watchdog_enabled(ctx))
    enabled = action == "on"
    if action != "status" and enabled != is_watchdog_enabled(ctx):
        await entries.append_entry(ctx, entries.WATCHDOG_KIND, on=enabled)
        watchdog.set_enabled(enabled)
        if manager := ctx.state(SessionState).manager:
            manager.broadcast_message(SetWatchdog(enabled))
    ctx.ui.show(escape_controls(_format_status(ctx, watchdog)))


def _format_status(ctx: Context, watchdog: Watchdog) -> str:
    session_model = ctx.session.model.ref if ctx.session.model else "the session's model"
    config_rows = [("main", _format_config(watchdog.config, session_model))]
    for name in RoleRegistry(ctx).names:
        if config := get_child_config(ctx, name):
            config_rows.append((name, _format_config(config, "its own model")))
    sections = [
        f"The watchdog is {'on' if is_watchdog_enabled(ctx) else 'off'}.\n{format_table(config_rows)}",
        _format_stats("main", watchdog.stats),
    ]
    if manager := ctx.state(SessionState).manager:
        sections += [_format_stats(run.id, run.record.watchdog) for run in manager.runs.values() if run.record.watchdog]
    return "\n\n".join(sections)


def _format_stats(name: str, stats: ReviewStats) -> str:
    usage = stats.usage
    return (
        f"Reviews of {name}: {stats.review_count}, for ${usage.cost.total:.4f} ({usage.total_tokens} tokens)\n"
        f"  Last finding: {stats.last_finding or 'none'}\n"
        f"  Last error: {stats.last_error or 'none'}"
    )


def _format_config(config: WatchdogConfig, default_model: str) -> str:
    thinking = f", thinking {config.thinking}" if config.thinking else ""
    interval = f"every {config.tool_interval} tool results and " if config.tool_interval else ""
    return f"{config.model or default_model}{thinking}; {interval}after a run that changed files"
