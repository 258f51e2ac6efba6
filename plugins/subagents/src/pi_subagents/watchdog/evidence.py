"""The input of a review. The size limits of its sections total less than 24 KB."""

from collections import deque
from collections.abc import Sequence

from pi import AssistantMessage, Context, ToolResultMessage
from pi.utils import encode_json, read_optional_text
from pi_subagents.changes import get_work_tree
from pi_subagents.settings import get_settings
from pi_subagents.text import format_user_messages, truncate_bytes, truncate_evenly, wrap_in_tag

MAX_GUIDANCE_BYTES = 2500
MAX_USER_MESSAGES_BYTES = 4500
MAX_TASK_BYTES = 2000
MAX_ACTIVITY_BYTES = 7000
MAX_DIFF_BYTES = 6000
MAX_BLOCKERS_BYTES = 1000
MAX_ACTIVITY_LINES = 80


class ActivityLog:
    """The replies, tool calls and tool results of the reviewed agent since the last review."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._lines: deque[str] = deque(maxlen=MAX_ACTIVITY_LINES)
        self._total_line_count = 0

    def add_turn(self, message: AssistantMessage, results: Sequence[ToolResultMessage]) -> None:
        calls_by_id = {call.id: call for call in message.calls}
        lines = [f"says: {message.text}"] if message.text.strip() else []
        for result in results:
            arguments = encode_json(calls_by_id[result.tool_call_id].arguments).decode()
            lines.append(f"calls {result.tool_name}: {arguments}")
            lines.append(f"{'error' if result.is_error else 'result'}: {result.text}")
        self._lines.extend(truncate_bytes(self._ctx.mask(line), MAX_ACTIVITY_BYTES) for line in lines)
        self._total_line_count += len(lines)

    def drain(self) -> str:
        """Return the log, truncated to `MAX_ACTIVITY_BYTES`, and clear it."""
        lines = truncate_evenly(self._lines, MAX_ACTIVITY_BYTES)
        if omitted_count := self._total_line_count - len(lines):
            lines.insert(0, f"[{omitted_count} earlier steps are left out.]")
        self._lines.clear()
        self._total_line_count = 0
        return "\n".join(lines)


async def build_evidence(ctx: Context, activity: str, task: str | None, blockers: Sequence[str]) -> str:
    """Return the review prompt: user messages, `WATCHDOG.md` files, `task`, `activity`, the diff and `blockers`."""
    include_scope = get_settings(ctx).watchdog.scope.enabled
    guidance_paths = filter(ctx.may_load, (directory / "WATCHDOG.md" for directory in reversed(ctx.config_dirs)))
    guidance_texts = [text for path in guidance_paths if (text := read_optional_text(path).strip())]
    texts_by_tag = {
        "guidance": "\n".join(truncate_evenly(guidance_texts, MAX_GUIDANCE_BYTES)),
        "task": truncate_bytes(task, MAX_TASK_BYTES) if include_scope and task else "",
        "activity": activity,
        "diff": truncate_bytes(await get_work_tree(ctx, ctx.cwd).get_diff(MAX_DIFF_BYTES), MAX_DIFF_BYTES),
        "open-blockers": truncate_bytes("\n".join(blockers), MAX_BLOCKERS_BYTES),
    }
    sections = [wrap_in_tag(tag, text.strip()) for tag, text in texts_by_tag.items() if text]
    if include_scope and (user_messages := format_user_messages(ctx, MAX_USER_MESSAGES_BYTES)):
        sections.insert(0, user_messages)
    return "\n\n".join(sections)
