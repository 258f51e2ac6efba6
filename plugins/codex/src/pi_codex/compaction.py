"""Server-side compaction of a conversation into an encrypted checkpoint that only the same model can read.

The Responses API adapter stores an opaque item in a thinking block's signature and sends it back unchanged. Checkpoints
are received and sent that way.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pi import (
    AssistantMessage,
    CompactionSummary,
    Context,
    Image,
    Message,
    Model,
    ModelError,
    PiError,
    Request,
    Summary,
    SummaryJob,
    SystemMessage,
    SystemState,
    Text,
    Thinking,
    ToolResultMessage,
    UserMessage,
)
from pi.model import estimate_tokens, get_blocks
from pi_codex.api import SENDER

DETAILS_KIND = "openai-codex-native-compaction"
MAX_USER_TOKENS = 64_000
MAX_ATTEMPTS = 3
SUMMARY_TEMPLATE = "The conversation up to here is in a checkpoint that only {} can read."
ResponseItem = dict[str, Any]
_TRIGGER_ITEM: ResponseItem = {"type": "compaction_trigger"}


def insert_checkpoint(messages: list[Message], model: Model, *, block_images: bool = False) -> list[Message]:
    """Replace the summary in `messages`, which is only a display note, with its checkpoint if `model` can read it."""
    for index, message in enumerate(messages):
        if isinstance(message, CompactionSummary):
            details = message.details if isinstance(message.details, dict) else {}
            if (details.get("kind"), details.get("modelKey")) == (DETAILS_KIND, model.key):
                items = details["replacementHistory"]
                if block_images:  # the host cannot see an image inside an encoded item
                    items = list(map(_remove_images, items))
                messages[index] = _wrap_items(items, model)
            break
    return messages


def _remove_images(item: ResponseItem) -> ResponseItem:
    if not isinstance(item.get("content"), list):
        return item
    placeholder = {"type": "input_text", "text": "[An image is omitted.]"}
    return item | {"content": [placeholder if part.get("type") == "input_image" else part for part in item["content"]]}


def _wrap_items(items: Sequence[ResponseItem], model: Model) -> AssistantMessage:
    """Return a message that sends `items` unchanged to `model`, as the signatures of redacted thinking blocks."""
    return AssistantMessage(
        content=[Thinking("", json.dumps(item), redacted=True) for item in items],
        api=model.api,
        provider=model.provider,
        model=model.id,
        origin="plugin",
        sender=SENDER,
    )


def _unwrap_items(message: AssistantMessage) -> list[ResponseItem]:
    return [json.loads(block.thinking_signature or "{}") for block in message.content if isinstance(block, Thinking)]


def is_compaction_request(request: Request) -> bool:
    last_message = request.messages[-1] if request.messages else None
    return (
        isinstance(last_message, AssistantMessage)
        and last_message.content == _wrap_items([_TRIGGER_ITEM], request.model).content
    )


async def compact_history(job: SummaryJob, ctx: Context) -> Summary:
    """Return a summary whose `details` hold the most recent user messages and a checkpoint of the history."""
    model = ctx.session.require_model()
    history = await ctx.history()
    messages = list(history)
    if job.instructions:
        messages.append(UserMessage(f"When you compact this conversation, focus on: {job.instructions}"))
    checkpoint = await _create_checkpoint(messages, ctx)
    user_items = _select_recent_items(_iter_user_items(history), min(MAX_USER_TOKENS, model.context_window // 4))
    details = {
        "kind": DETAILS_KIND,
        "version": 1,
        "modelKey": model.key,
        "replacementHistory": [*user_items, checkpoint],
    }
    return Summary(SUMMARY_TEMPLATE.format(model.ref), details, covers_kept=True)


async def _create_checkpoint(messages: list[Message], ctx: Context) -> ResponseItem:
    """Return a checkpoint of `messages`. On a context overflow, compact the older half first, recursively."""
    messages = [message for message in messages if not isinstance(message, SystemMessage)]
    try:
        return await _request_checkpoint(messages, ctx)
    except ModelError as error:
        split_indexes = [
            index for index in range(2, len(messages)) if not isinstance(messages[index], ToolResultMessage)
        ]
        if error.kind != "overflow" or not split_indexes:
            raise
    split_index = split_indexes[len(split_indexes) // 2]
    older_checkpoint = _wrap_items([await _create_checkpoint(messages[:split_index], ctx)], ctx.session.require_model())
    return await _create_checkpoint([older_checkpoint, *messages[split_index:]], ctx)


async def _request_checkpoint(messages: list[Message], ctx: Context) -> ResponseItem:
    """Request a checkpoint for `messages`. A truncated or empty reply is retried."""
    session = ctx.session
    system = SystemState(session.messages)
    for _ in range(MAX_ATTEMPTS):
        reply = await ctx.complete(
            [*messages, _wrap_items([_TRIGGER_ITEM], session.require_model())],
            system=system.prompt,
            tools=list(system.tools.values()),
            thinking=session.thinking,
        )
        if reply.stop_reason == "length":
            continue
        checkpoints = [
            item for item in _unwrap_items(reply) if item.get("type") == "compaction" and item.get("encrypted_content")
        ]
        if len(checkpoints) == 1:
            return checkpoints[0]
        if checkpoints or reply.text.strip():
            raise PiError(f"expected 1 checkpoint from the server, got {len(checkpoints)}.")
    raise PiError(f"the checkpoint was truncated or empty in {MAX_ATTEMPTS} attempts.")


def _iter_user_items(history: Sequence[Message]) -> Iterator[ResponseItem]:
    """Yield the user messages of `history` as request items, including those that the last checkpoint retained."""
    for message in history:
        if isinstance(message, UserMessage):
            content = [
                {"type": "input_text", "text": block.text}
                if isinstance(block, Text)
                else {"type": "input_image", "detail": "auto", "image_url": block.url}
                for block in get_blocks(message.content)
            ]
            yield {"role": "user", "content": content}
        elif isinstance(message, AssistantMessage) and message.sender == SENDER:
            yield from (item for item in _unwrap_items(message) if item.get("role") == "user")


def _select_recent_items(items: Iterable[ResponseItem], remaining_tokens: int) -> list[ResponseItem]:
    recent_items = []
    for item in reversed(list(items)):
        parts = [{"text": item["content"]}] if isinstance(item["content"], str) else item["content"]
        item_tokens = estimate_tokens(
            UserMessage([Text(part["text"]) if "text" in part else Image("", "") for part in parts])
        )
        remaining_tokens -= item_tokens
        if remaining_tokens < 0:
            break
        recent_items.append(item)
    return recent_items[::-1]
