"""The gate for mutating tool calls. It enforces the writer lock and takes the snapshots for change tracking."""

from pi_worktree import Holder

from pi import Context, Deny, ToolCall
from pi_subagents.changes import ActiveRecorders, get_work_tree, get_written_paths
from pi_subagents.tool_schema import SUBAGENT_TOOL
from pi_subagents.writer_lock import find_lock_holder


async def check_mutating_call(call: ToolCall, ctx: Context) -> Deny | None:
    """Record `call` for change tracking, and deny it if it writes to a tree that another agent has locked."""
    if call.name != SUBAGENT_TOOL:
        await get_work_tree(ctx, ctx.cwd).ensure_baseline()
    for recorder in list(ctx.state(ActiveRecorders)):
        await recorder.record_call(call)
    for path in get_written_paths(call):
        holder = find_lock_holder(ctx, path.parent)
        if holder and not _is_write_allowed(holder, ctx):
            return Deny(
                f"{holder.name} is the one writer in {holder.root} until it ends or asks a question. "
                "Wait for it, steer it or stop it."
            )
    return None


def _is_write_allowed(holder: Holder, ctx: Context) -> bool:
    session = ctx.session
    if session.parent is None:
        return holder.waiting
    return holder.session == session.root.id and holder.name == session.options.agent
