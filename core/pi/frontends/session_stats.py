"""Read-only queries on a session: its statistics, its entry tree and its user messages."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pi.host.session import Session
from pi.sessions.context import get_message
from pi.sessions.index import PLACEHOLDER_TYPE, Node
from pi.sessions.log import SessionLog
from pi.types.messages import AssistantMessage, Message, UserMessage


def compute_statistics(session: Session) -> dict[str, Any]:
    """Return the data of the RPC command `get_session_stats`. Message counts and usage cover all branches."""
    log = session.log
    usage = session.usage
    role_counts = Counter(node.kind for node in log.nodes if node.type == "message")
    replies = (read_message(log, node) for node in log.nodes if node.kind == "assistant")
    statistics: dict[str, Any] = {
        "sessionFile": session.path and str(session.path),
        "sessionId": session.id,
        "userMessages": role_counts["user"],
        "assistantMessages": role_counts["assistant"],
        "toolCalls": sum(len(reply.calls) for reply in replies if isinstance(reply, AssistantMessage)),
        "toolResults": role_counts["toolResult"],
        "totalMessages": role_counts.total(),
        "tokens": {
            "input": usage.input,
            "output": usage.output,
            "cacheRead": usage.cache_read,
            "cacheWrite": usage.cache_write,
            "total": usage.prompt_tokens + usage.output,
        },
        "cost": usage.cost.total,
    }
    if session.model:
        token_count = session.context_tokens
        context_window = session.model.context_window
        statistics["contextUsage"] = {
            "tokens": token_count,
            "contextWindow": context_window,
            "percent": token_count / context_window * 100,
        }
    return statistics


def get_last_reply_text(session: Session) -> str | None:
    """Return the text of the last reply that has any. A reply with only tool calls or an error is skipped."""
    for message in reversed(session.messages):
        if isinstance(message, AssistantMessage) and message.text:
            return message.text
    return None


def read_message(log: SessionLog, node: Node) -> Message | None:
    """Return the message of the entry at `node`, or `None` if the entry is unreadable or has no message."""
    entry = log.read_entry(node)
    return get_message(entry) if entry else None


def iter_user_messages(log: SessionLog) -> Iterator[tuple[str, UserMessage]]:
    """Yield the entry id and the message of each user message on any branch, oldest first."""
    for node in log.nodes:
        if node.kind == "user" and isinstance(message := read_message(log, node), UserMessage):
            yield node.id, message


def group_nodes_by_parent(log: SessionLog) -> dict[str | None, list[Node]]:
    """Return the readable nodes of `log` by parent id, oldest first. The key of the roots is `None`."""
    nodes_by_parent: dict[str | None, list[Node]] = {}
    for node in log.nodes:
        if node.type != PLACEHOLDER_TYPE:
            nodes_by_parent.setdefault(log.get_parent_id(node), []).append(node)
    return nodes_by_parent
