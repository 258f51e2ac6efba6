"""Turning submitted text into a user message: slash commands, `pi_input`, masking, then a run or a queue."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from pi.agent.model_state import ModelState
from pi.agent.queues import MessageQueues
from pi.agent.scheduler import RunScheduler
from pi.hooks.dispatcher import Hooks
from pi.hooks.validation import check_item_types, check_type
from pi.model.client import Models
from pi.runtime.masking import SecretMasker
from pi.runtime.secrets import SecretCollector
from pi.types.declarations import Input
from pi.types.messages import Content, Image, Origin, Text, UserMessage
from pi.utils.errors import PiError
from pi.utils.text import replace_surrogates

Disposition = Literal["started", "queued", "handled"]
"""What a submitted prompt led to: a new run, a queue, or nothing because a command or plugin handled it."""


class PromptProcessor:
    """Implements `Session.submit`."""

    def __init__(
        self,
        *,
        expand_command: Callable[[str], Awaitable[str | None]],
        hooks: Hooks,
        secrets: SecretCollector,
        masker: SecretMasker,
        models: Models,
        model_state: ModelState,
        queues: MessageQueues,
        scheduler: RunScheduler,
    ) -> None:
        self._expand_command = expand_command
        self._hooks = hooks
        self._secrets = secrets
        self._masker = masker
        self._models = models
        self._model_state = model_state
        self._queues = queues
        self._scheduler = scheduler

    async def submit(
        self,
        typed_text: str,
        images: Sequence[Image],
        *,
        if_busy: Literal["steer", "follow_up"] | None,
        preface: str,
        origin: Origin,
        sender: str | None,
    ) -> Disposition:
        await self._secrets.refresh()
        text = await self._expand_command(typed_text) if origin == "user" else typed_text
        if text is None:
            return "handled"
        parts = (self._masker.mask(preface).rstrip("\n"), text)
        prompt = Input("\n\n".join(part for part in parts if part), images, origin)
        prompt = await self._hooks.chain("pi_input", "input", prompt, check=_check_input)
        if prompt.handled:
            return "handled"
        if not (prompt.text.strip() or prompt.images):
            raise PiError("The prompt is empty.")
        await self._models.resolve_api_and_auth(self._model_state.require_model())
        await self._secrets.refresh()  # resolving the model's credentials may have produced a new key
        content: list[Content] = list(prompt.images)
        if prompt.text:
            content.insert(0, Text(replace_surrogates(prompt.text)))
        typed = None if prompt.text == typed_text else typed_text
        message = UserMessage(content, origin=origin, sender=sender, typed=typed)
        return await self._dispatch_message(self._masker.mask_known(message), if_busy)

    async def _dispatch_message(
        self, message: UserMessage, if_busy: Literal["steer", "follow_up"] | None
    ) -> Disposition:
        if self._scheduler.is_closed:
            raise PiError("The session is closed.")
        if not self._scheduler.is_busy:
            self._scheduler.start_run([message])
            return "started"
        if if_busy is None:
            raise PiError("The agent is working. Send this as steering or as a follow-up, or abort first.")
        await self._queues.add_prompt(message, if_busy)
        return "queued"


def _check_input(value: object, original: Input) -> Input:
    """Validate the result of a `pi_input` hook, and restore the origin, which plugins may not change."""
    prompt: Input = check_type(value, Input)
    return Input(check_type(prompt.text, str), check_item_types(prompt.images, Image), original.origin, prompt.handled)
