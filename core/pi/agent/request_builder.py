"""Building a session's requests so that each one extends the previous one, which keeps provider caches valid."""

from collections.abc import Mapping
from typing import Any

from pi.agent.model_state import ModelState
from pi.hooks.dispatcher import ChainObserver, Hooks
from pi.hooks.validation import check_item_types, check_type
from pi.model.history import HistoryConverter, SystemState
from pi.model.request import EncodingCache, Request
from pi.runtime.masking import SecretMasker
from pi.sessions.transcript import Transcript
from pi.tools.registry import ToolRegistry
from pi.types.messages import Message, SystemMessage, WireMessage

MIN_OUTPUT_TOKENS = 256


class RequestBuilder:
    """Applies the `pi_system_prompt`, `pi_context` and `pi_request` hooks to the transcript."""

    def __init__(
        self,
        *,
        session_id: str,
        thinking_budgets: Mapping[Any, int],
        hooks: Hooks,
        masker: SecretMasker,
        transcript: Transcript,
        tools: ToolRegistry,
        model_state: ModelState,
    ) -> None:
        self._session_id = session_id
        self._thinking_budgets = thinking_budgets
        self._hooks = hooks
        self._masker = masker
        self._transcript = transcript
        self._tools = tools
        self._model_state = model_state
        self._history = HistoryConverter()
        self._encoding_cache: EncodingCache[WireMessage, Any] = EncodingCache()

    async def build_system_patch(self, observer: ChainObserver[dict[str, str]] | None = None) -> SystemMessage | None:
        """Return the message that updates the stored system prompt and tools, or `None` if they are current."""
        sections: dict[str, str] = {}
        sections = await self._hooks.chain(
            "pi_system_prompt", "sections", sections, check=_check_sections, copy=dict, observer=observer
        )
        schemas = [tool.schema for tool in self._tools.active.values()]
        return self._transcript.system.build_patch(self._masker.mask_known(sections), schemas)

    async def apply_context_hooks(
        self, messages: list[Message], observer: ChainObserver[list[Message]] | None = None
    ) -> list[Message]:
        return await self._hooks.chain(
            "pi_context", "messages", messages, check=_check_messages, copy=list, observer=observer
        )

    async def build_next_request(self) -> Request:
        system = self._transcript.system
        return await self.build_request(system, await self.apply_context_hooks(self._transcript.messages))

    async def build_request(
        self, system: SystemState, messages: list[Message], observer: ChainObserver[Request] | None = None
    ) -> Request:
        model = self._model_state.require_model()
        # The token count is partly an estimate, and some servers reject an output limit that exceeds the window.
        margin_tokens = min(4096, model.context_window // 16)
        remaining_tokens = model.context_window - self._transcript.token_count - margin_tokens
        request = Request(
            model=model,
            system=system.prompt,
            tools=list(system.tools.values()),
            messages=self._history.convert_messages(messages, model),
            thinking=self._model_state.thinking,
            thinking_budgets=self._thinking_budgets,
            max_tokens=max(MIN_OUTPUT_TOKENS, remaining_tokens),
            session_id=self._session_id,
            encoding_cache=self._encoding_cache,
        )
        return await self._hooks.chain("pi_request", "request", request, observer=observer)


def _check_messages(messages: object, _: object) -> list[Message]:
    return check_item_types(messages, Message)


def _check_sections(value: object, _: object) -> dict[str, str]:
    """Return the non-empty sections of `value`. Raises `PiError` unless it maps strings to strings."""
    sections: dict[str, str] = check_type(value, dict)
    return {check_type(name, str): text for name, text in sections.items() if check_type(text, str)}
