"""A gate: ask before any tool changes a lock file."""

from pi import Ask, ToolCall, hookimpl


@hookimpl
def pi_tool_call(call: ToolCall) -> Ask | None:
    for effect in call.effects:  # declared by the tool, so this covers other plugins' tools too
        if effect.kind in ("write", "delete") and effect.path and effect.path.suffix == ".lock":
            return Ask(f"{effect.path.name} is generated.")
    return None
