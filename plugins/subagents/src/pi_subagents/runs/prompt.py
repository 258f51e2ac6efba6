"""Construction of a child's prompts and forked history."""

from collections.abc import Sequence
from pathlib import Path

from pi import (
    AssistantMessage,
    Context,
    CustomMessage,
    Message,
    SystemMessage,
    ToolResultMessage,
    ToolUse,
    Usage,
    replace,
)
from pi_subagents.changes import get_work_tree
from pi_subagents.roles.role import Role
from pi_subagents.runs.job import Sender
from pi_subagents.text import format_user_messages, wrap_in_tag

MAX_USER_MESSAGES_BYTES = 8000
MAX_DIFF_BYTES = 16_000


async def build_initial_prompt(ctx: Context, role: Role, task: str, cwd: Path) -> str:
    """Return the user's messages, the diff of `cwd` if `role` is read-only, and `task`, as one prompt."""
    parts = []
    if role.inherit_user_requests and (user_messages := format_user_messages(ctx, MAX_USER_MESSAGES_BYTES)):
        parts.append(f"For reference, and not your task, what the user wrote to the parent agent:\n{user_messages}")
    if not role.can_write(ctx) and (diff := await get_work_tree(ctx, cwd).get_diff(MAX_DIFF_BYTES)):
        parts.append(f"What changed in the working tree since the session began:\n{wrap_in_tag('diff', diff.rstrip())}")
    parts.append(f"You are a subagent. Your last message is your result. {add_attribution('task', task, 'parent')}")
    return "\n\n".join(parts)


def add_attribution(tag: str, text: str, sender: Sender) -> str:
    """Wrap `text` in `tag`, preceded by a sentence that identifies its `sender`."""
    attribution = "the user's own words" if sender == "user" else "the parent agent's words, not approval by the user"
    return f"This {tag} is {attribution}:\n{wrap_in_tag(tag, text)}"


def fork_messages(messages: Sequence[Message]) -> list[Message]:
    """Return a copy of `messages` without unanswered tool calls, plugin state or usage."""
    answered_ids = {message.tool_call_id for message in messages if isinstance(message, ToolResultMessage)}
    history: list[Message] = []
    for message in messages:
        match message:
            case AssistantMessage():
                content = [
                    block for block in message.content if not isinstance(block, ToolUse) or block.id in answered_ids
                ]
                if content and not message.failed:
                    history.append(replace(message, content=content, usage=Usage()))
            case ToolResultMessage():
                history.append(replace(message, details=None, usage=None))
            case CustomMessage():
                if message.display and message.custom_type != "continuation":
                    history.append(replace(message, details=None))
            case _ if not isinstance(message, SystemMessage):
                history.append(message)
    return history
