"""Builds the model's context from the branch that ends at the leaf."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pi.sessions.entries import (
    BranchSummaryEntry,
    Compaction,
    ContextEdit,
    CustomMessageEntry,
    Entry,
    MessageEntry,
    ModelChange,
)
from pi.sessions.index import Node
from pi.sessions.log import SessionLog
from pi.types.messages import (
    AssistantMessage,
    BranchSummary,
    CompactionSummary,
    CustomMessage,
    Message,
    Text,
    ToolResultMessage,
)

_CONTEXT_ENTRY_TYPES = ("message", "custom_message", "branch_summary", "context_edit")


class BranchContext(NamedTuple):
    """The messages that the current branch contributes to a model request."""

    messages: list[Message]
    entry_ids: list[str]
    """The id of the entry of each message."""
    post_compaction_index: int
    """The index of the first message after the last compaction. Earlier messages report the usage of an old context."""


def build_context(log: SessionLog) -> BranchContext:
    """Return the context of the current branch of `log`, with its last compaction and its context edits applied."""
    compaction, kept_nodes, recent_nodes = _split_at_compaction(log)
    pre_compaction_ids = {node.id for node in kept_nodes}
    nodes = [node for node in kept_nodes if node.kind != "system" or node.type != "message"] + recent_nodes
    entries = [entry for node in nodes if node.type in _CONTEXT_ENTRY_TYPES and (entry := log.read_entry(node))]
    edits = {entry.target_id: entry for entry in entries if isinstance(entry, ContextEdit)}
    messages: list[Message] = []
    entry_ids: list[str] = []
    if compaction:
        pre_compaction_ids.add(compaction.id)
        for message in (compaction.system_message, get_message(compaction)):
            if message:
                messages.append(message)
                entry_ids.append(compaction.id)
    for entry in entries:
        message = get_message(entry)
        if message and entry.id in edits:
            message = _apply_edit(message, edits[entry.id])
        if message:
            messages.append(message)
            entry_ids.append(entry.id)
    return BranchContext(messages, entry_ids, sum(entry_id in pre_compaction_ids for entry_id in entry_ids))


def _split_at_compaction(log: SessionLog) -> tuple[Compaction | None, list[Node], list[Node]]:
    """Return the last compaction on the branch, the nodes that it kept, and the nodes after it, oldest first."""
    ancestors = log.iter_ancestors()
    recent_nodes: list[Node] = []
    for node in ancestors:
        if node.type == "compaction" and isinstance(compaction := log.read_entry(node), Compaction):
            if compaction.first_kept_entry_id != compaction.id:
                kept_nodes = []
                for earlier_node in ancestors:
                    kept_nodes.append(earlier_node)
                    if earlier_node.id == compaction.first_kept_entry_id:
                        return compaction, kept_nodes[::-1], recent_nodes[::-1]
            return compaction, [], recent_nodes[::-1]
        recent_nodes.append(node)
    return None, [], recent_nodes[::-1]


def get_message(entry: Entry) -> Message | None:
    """Return the message that `entry` adds to the model's context, or `None` if it adds none."""
    match entry:
        case MessageEntry():
            return entry.message
        case CustomMessageEntry():
            return CustomMessage(
                entry.content,
                entry.custom_type,
                entry.display,
                entry.details,
                origin="agent" if entry.origin == "agent" else "plugin",
                sender=entry.sender,
                timestamp=_parse_timestamp(entry),
            )
        case Compaction():
            timestamp = _parse_timestamp(entry)
            return CompactionSummary(entry.summary, entry.tokens_before, entry.details, timestamp=timestamp)
        case BranchSummaryEntry():
            return BranchSummary(entry.summary, entry.from_id, timestamp=_parse_timestamp(entry))
    return None


def create_entry(message: Message) -> Entry:
    """Return the entry that stores `message`."""
    if isinstance(message, CustomMessage):
        return CustomMessageEntry(
            message.custom_type, message.content, message.display, message.details, message.origin, message.sender
        )
    return MessageEntry(message)


def _parse_timestamp(entry: Entry) -> int:
    """Return the timestamp of `entry` in epoch milliseconds, or 0 if it is invalid."""
    try:
        return round(datetime.fromisoformat(entry.timestamp).timestamp() * 1000)
    except ValueError:
        return 0


def _apply_edit(message: Message, edit: ContextEdit) -> Message | None:
    if edit.replacement is None:
        return None
    content = edit.replacement.content
    if isinstance(content, str) and isinstance(message, AssistantMessage | ToolResultMessage):
        content = [msgspec.to_builtins(Text(content))]
    try:
        return msgspec.convert(msgspec.to_builtins(message) | {"content": content}, type(message))
    except msgspec.ValidationError:
        return None  # even an invalid edit must hide the original content from the model


def find_last_model(log: SessionLog) -> tuple[str, str] | None:
    """Return the provider and the id of the model that the current branch of `log` used last."""
    for node in log.iter_ancestors():
        if node.type == "model_change" or node.kind == "assistant":
            match log.read_entry(node):
                case ModelChange(provider, model) | MessageEntry(AssistantMessage(provider=provider, model=model)):
                    return provider, model
    return None
