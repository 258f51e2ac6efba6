"""Model requests, and the wire formats that send them."""

import os
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from pi.model.auth import Auth
from pi.model.http import Http
from pi.model.parts import Part
from pi.model.spec import Model, ThinkingLevel
from pi.types.messages import ToolSchema, WireMessage
from pi.utils.config_files import convert_data

DEFAULT_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
MIN_ANSWER_TOKENS = 1024


class EncodingCache[T, U]:
    """Caches a function's result for each message of a growing conversation, so that each is encoded only once."""

    def __init__(self) -> None:
        self._key: Hashable = None
        self._items: list[T] = []
        self._results: list[U] = []

    def map(self, key: Hashable, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Return `function(item)` for each item, reusing the results of the previous call.

        Args:
            key: Identifies everything else that `function` depends on, such as `Model.key`. A new key clears the cache.
            function: Encodes one item. Its results are shared between calls, so do not mutate them.
            items: The items, typically `Request.messages`.
        """
        items = list(items)
        cached_items = self._items if key == self._key else []
        # Lists compare by identity first, so this runs no Python code per item.
        if cached_items and items[: len(cached_items)] == cached_items:
            results = [*self._results, *map(function, items[len(cached_items) :])]
        else:
            results_by_id = dict(zip(map(id, cached_items), self._results, strict=False))
            results = [results_by_id[id(item)] if id(item) in results_by_id else function(item) for item in items]
        self._key = key
        self._items = items
        self._results = results
        return list(results)


class Request(Struct, frozen=True, kw_only=True):
    """One model call, independent of any wire format."""

    model: Model
    """The model to call."""
    messages: Sequence[WireMessage]
    """The conversation, as `to_wire_messages` returns it for `model`."""
    system: str = ""
    """The system prompt."""
    tools: Sequence[ToolSchema] = ()
    """The tools that the model may call."""
    thinking: ThinkingLevel = "off"
    """The thinking level."""
    thinking_budgets: Mapping[str, int] = {}
    """Token budgets by thinking level, which override the defaults."""
    max_tokens: int | None = None
    """The caller's limit on output tokens, or `None` for the model's limit."""
    temperature: float | None = None
    """The sampling temperature, or `None` for the model's default."""
    tool_choice: Literal["auto", "none", "required"] | ToolSchema = "auto"
    """Whether the model may, must not or must call a tool. A `ToolSchema` forces a call to that tool."""
    session_id: str | None = None
    """The session's id, for use as a prompt cache key. `None` for a request outside the conversation."""
    headers: Mapping[str, str] = {}
    """Additional HTTP headers."""
    extra: Mapping[str, Any] = {}
    """Additional fields, which are merged last into the request body."""
    encoding_cache: EncodingCache[WireMessage, Any] = field(default_factory=EncodingCache)
    """The cache through which a wire format encodes `messages`. The requests of one conversation share it."""

    def parse_compat[T](self, type: type[T]) -> T:
        """Return `model.compat` converted to `type`, the struct of a wire format's options.

        Raises:
            PiError: If a value does not match its field's type.
        """
        return convert_data(self.model.compat, type, source=f"models.json, for {self.model.ref}", key="compat")

    @property
    def overrides(self) -> dict[str, Any]:
        """The fields to merge last into the body: `model.sampling_params`, then `temperature`, then `extra`."""
        temperature = {} if self.temperature is None else {"temperature": self.temperature}
        return {**self.model.sampling_params, **temperature, **self.extra}

    @property
    def uses_long_cache(self) -> bool:
        """Whether `PI_CACHE_RETENTION` is `long` and the model supports the longer prompt cache lifetime."""
        if os.environ.get("PI_CACHE_RETENTION") != "long":
            return False
        return bool(self.model.compat.get("supportsLongCacheRetention", True))

    @property
    def cache_breakpoint(self) -> dict[str, Any]:
        """The `cache_control` field that makes an Anthropic model cache the prompt up to the block that has it."""
        cache_control = {"type": "ephemeral"}
        if self.uses_long_cache:
            cache_control["ttl"] = "1h"
        return {"cache_control": cache_control}

    @property
    def max_output_tokens(self) -> int:
        """The effective limit on output tokens: the smaller of `max_tokens` and `model.max_tokens`."""
        return min(self.max_tokens or self.model.max_tokens, self.model.max_tokens)

    @property
    def reasoning_effort(self) -> str:
        """The API's value for `thinking`, from `model.thinking_level_map`."""
        return self.model.thinking_level_map.get(self.thinking) or self.thinking

    @property
    def thinking_budget(self) -> int:
        """The token budget for `thinking`, capped so that 1,024 of `max_output_tokens` remain for the answer."""
        if self.thinking == "off":
            return 0
        budgets = {**DEFAULT_THINKING_BUDGETS, **self.thinking_budgets}
        budget = budgets.get(self.thinking, budgets["high"])
        return max(0, min(budget, self.max_output_tokens - MIN_ANSWER_TOKENS))


class Api(Struct, frozen=True):
    """A wire format. Return it from `pi_providers`."""

    name: str
    """The name by which `Model.api` and `Provider.api` refer to it."""
    stream: Callable[[Request, Auth, Http], AsyncIterator[Part]]
    """Sends a request and returns an async generator of the reply's parts, which raises `ModelError` on failure."""
    override: bool = False
    """Whether it replaces another plugin's wire format with the same name."""
