"""Fast mode: requesting the priority service tier. Child sessions use the mode of their root session."""

from pi import Context, Options, PiError

ENTRY_TYPE = "codex-fast-mode"
ACTIONS = ("on", "off", "status")


class CodexSettings(Options, frozen=True):
    """The `[codex]` table of the settings."""

    fast_mode: bool = False
    """Whether new sessions start in fast mode."""


class _FastModeState:
    """The mode of a root session. `is_enabled` is `None` until it is read from the session log."""

    is_enabled: bool | None = None


def _get_state(ctx: Context) -> _FastModeState:
    state = ctx.root.state(_FastModeState)
    if state.is_enabled is None:
        entries = ctx.root.recall(ENTRY_TYPE, anywhere=True)
        stored_values = [entry["enabled"] for entry in entries if isinstance(entry, dict) and "enabled" in entry]
        if stored_values:
            state.is_enabled = bool(stored_values[-1])
        else:
            state.is_enabled = ctx.settings.read("codex", CodexSettings).fast_mode
    return state


def is_enabled(ctx: Context) -> bool:
    """Return whether the session of `ctx` is in fast mode."""
    return bool(_get_state(ctx).is_enabled)


def show_status(ctx: Context) -> None:
    """Show `fast` in the footer if `ctx` belongs to a root session in fast mode."""
    if ctx.session.parent is None and is_enabled(ctx):
        ctx.ui.status("fast-mode", "fast")


async def run_command(arguments: str, ctx: Context) -> None:
    """Run `/fast-mode`. Raises `PiError` unless `arguments` is empty or one of `ACTIONS`."""
    action = arguments.strip().lower() or "status"
    if action not in ACTIONS:
        raise PiError("Use /fast-mode on, off or status.")
    if action != "status":
        should_enable = action == "on"
        _get_state(ctx).is_enabled = should_enable
        await ctx.remember(ENTRY_TYPE, {"version": 1, "enabled": should_enable})
        ctx.ui.status("fast-mode", "fast" if should_enable else None)
    if is_enabled(ctx):
        ctx.ui.show("Fast mode is on: ChatGPT replies count about twice against the plan.")
    else:
        ctx.ui.show("Fast mode is off.")
