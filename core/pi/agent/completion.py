"""One-shot model calls outside the conversation, as `ctx.complete()` makes them."""

import asyncio

from pi.agent.incomplete import is_empty_reply
from pi.agent.retry import RetryPolicy
from pi.agent.usage import UsageTracker
from pi.hooks.dispatcher import Hooks
from pi.model.client import Models
from pi.model.errors import EmptyReplyError
from pi.model.request import Request
from pi.types.messages import AssistantMessage


class CompletionClient:
    """Sends a request through `pi_request`, retries it, and records its usage."""

    def __init__(self, models: Models, hooks: Hooks, retry_policy: RetryPolicy, usage: UsageTracker) -> None:
        self._models = models
        self._hooks = hooks
        self._retry_policy = retry_policy
        self._usage = usage
        self.truncated_text = ""
        """The text of the last reply if it ended with `length`. It must not be stored as a summary."""

    async def complete(self, request: Request, usage_kind: str) -> AssistantMessage:
        """Return the reply to the masked `request`. Raises `ModelError` when retries are exhausted."""
        request = await self._hooks.chain("pi_request", "request", request)
        # A reply that continues an assistant message, such as a provider's compaction trigger, need not add text.
        is_continuation = bool(request.messages) and isinstance(request.messages[-1], AssistantMessage)
        attempt = 0
        while True:
            reply = await self._models.stream(request)
            self._usage.record_usage(usage_kind, reply.message)
            if is_empty_reply(reply.message) and not is_continuation:
                reply.mark_failed(EmptyReplyError())
            if reply.failure is None:
                self.truncated_text = reply.message.text.strip() if reply.message.stop_reason == "length" else ""
                return reply.message
            attempt += 1
            delay = self._retry_policy.get_delay(reply.failure, attempt)
            if delay is None:
                raise reply.failure
            await asyncio.sleep(delay)
