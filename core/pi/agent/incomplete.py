"""Classifying replies that the provider reports as finished but that hold no complete answer."""

from collections.abc import Sequence

from pi.model.errors import ModelError
from pi.model.history import estimate_tokens
from pi.model.spec import Model
from pi.sessions.transcript import Transcript
from pi.types.messages import AssistantMessage, CustomMessage, Message, ToolResultMessage, UserMessage

FULL_WINDOW_RATIO = 0.9
"""Lower than 15/16, the point at which `RequestBuilder.build_request` makes a reply stop."""
REMINDER = "Your last reply was empty. Continue the task or, if it is finished, state the result."


def is_empty_reply(message: AssistantMessage) -> bool:
    """Return whether the model ended its turn with no tool call and no text. Thinking does not count as text."""
    return message.stop_reason == "stop" and not message.calls and not message.text.strip()


def is_answer_required(messages: Sequence[Message]) -> bool:
    """Return whether an empty reply would leave a prompt with no outcome.

    It would not in response to a plugin's prompt, or to a notice or continuation that follows an answer.
    """
    for message in reversed(messages):
        if isinstance(message, UserMessage):
            return message.origin != "plugin"
        if isinstance(message, AssistantMessage) and not message.failed and not message.calls:
            return False
    return True


def build_reminders(messages: Sequence[Message]) -> list[Message]:
    """Return the messages to add when an empty reply is retried.

    A model that stops after tool results tends to do so again for an identical request, so it gets one reminder.
    """
    if isinstance(messages[-1], ToolResultMessage):
        return [CustomMessage(REMINDER, "empty-reply", display=False, sender="host")]
    return []


def is_window_filled(model: Model, message: AssistantMessage, prompt_tokens: int) -> bool:
    """Return whether `prompt_tokens` and `message` fill the window before `model.max_tokens` is reached."""
    output_tokens = message.usage.output or estimate_tokens(message)
    if output_tokens >= model.max_tokens:
        return False
    return prompt_tokens + output_tokens >= model.context_window * FULL_WINDOW_RATIO


def detect_full_window(model: Model, message: AssistantMessage, transcript: Transcript) -> ModelError | None:
    """Return an overflow error if the context window, not the model's output limit, truncated `message`.

    Call it before `message` is added to the transcript.
    """
    if message.stop_reason != "length":
        return None
    prompt_tokens = max(message.usage.prompt_tokens, transcript.token_count)
    if message.raw_stop_reason != "model_context_window_exceeded":
        if not is_window_filled(model, message, prompt_tokens):
            return None
        if prompt_tokens < model.context_window / 2:  # The reply itself filled the window, so compaction cannot help.
            return None
    return ModelError(
        f"The reply was cut off: the context window is full after a prompt of {prompt_tokens} tokens.", kind="overflow"
    )
