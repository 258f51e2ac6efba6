"""Hooks that this plugin defines for other plugins."""

from collections.abc import Mapping

from pi import Context, hookspec


@hookspec
def pi_subagent_tags(ctx: Context) -> Mapping[str, str] | None:
    """Return entries to add to the child's `SessionOptions.tags`.

    Called in the parent session `ctx` when a run is launched or resumed, before it is queued. Mark an implementation
    `@hookimpl(optionalhook=True)` so that it also loads without this plugin.
    """
