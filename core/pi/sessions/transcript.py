"""The model's context in memory, kept consistent with the session log."""

import contextlib
from itertools import takewhile

from msgspec import Struct

from pi.model.history import SystemState, estimate_tokens
from pi.sessions.context import build_context, create_entry
from pi.sessions.index import PLACEHOLDER_TYPE
from pi.sessions.log import SessionLog
from pi.types.messages import AssistantMessage, Message, SystemMessage, Usage
from pi.utils.jsonio import JsonDecoder


class _UsageFields(Struct):
    """The usage in an entry or in its message."""

    usage: Usage | None = None
    message: _UsageFields | None = None


class Transcript:
    """The messages of the current branch of `log`, with their entry ids and token counts."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._total_usage = Usage()
        self._summed_node_count = 0
        self.rebuild()

    def rebuild(self) -> None:
        """Rebuild the context from the log. Call this after appending an entry that affects earlier messages."""
        self.messages, self.entry_ids, self._post_compaction_index = build_context(self._log)
        self.system = SystemState(self.messages)

    def append_message(self, message: Message) -> str:
        """Append `message` to the log and to the context, and return the id of its entry."""
        entry_id = self._log.append(create_entry(message)).id
        self.messages.append(message)
        self.entry_ids.append(entry_id)
        if isinstance(message, SystemMessage):
            self.system.apply_message(message)
        return entry_id

    @property
    def last_reply(self) -> AssistantMessage | None:
        return next((message for message in reversed(self.messages) if isinstance(message, AssistantMessage)), None)

    @property
    def measured_reply(self) -> AssistantMessage | None:
        """The last reply whose reported usage describes the current context."""
        for index in reversed(range(self._post_compaction_index, len(self.messages))):
            message = self.messages[index]
            if isinstance(message, AssistantMessage) and not message.failed and message.usage.prompt_tokens:
                return message
        return None

    @property
    def token_count(self) -> int:
        """The size of the context: the last size that the provider reported, plus an estimate for later messages."""
        reply = self.measured_reply
        later_messages = takewhile(lambda message: message is not reply, reversed(self.messages))
        reported_tokens = reply.usage.prompt_tokens + reply.usage.output if reply else 0
        return reported_tokens + sum(map(estimate_tokens, later_messages))

    @property
    def usage(self) -> Usage:
        """The total usage of the session: on every branch, in one-shot requests and in child sessions."""
        if new_nodes := self._log.nodes[self._summed_node_count :]:
            decoder = JsonDecoder(_UsageFields)
            for node in new_nodes:
                if node.kind != "user" and node.type != PLACEHOLDER_TYPE:
                    with contextlib.suppress(ValueError):
                        entry = decoder.decode(self._log.read_line(node))
                        if usage := (entry.message or entry).usage:
                            self._total_usage += usage
            self._summed_node_count += len(new_nodes)
        return self._total_usage
