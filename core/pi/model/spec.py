"""Model specifications: limits, prices and thinking levels."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from pi.types.messages import AssistantMessage, Cost, Usage

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How much reasoning a model is asked for."""
THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)
"""Every `ThinkingLevel`, in ascending order."""
PositiveInt = Annotated[int, Meta(gt=0)]
"""An integer that must be greater than 0 when it is decoded."""
Price = Annotated[float, Meta(ge=-1e9, le=1e9)]
"""US dollars per million tokens. The bounds keep NaN and infinity out of session files."""

_OPT_IN_THINKING_LEVELS = ("xhigh", "max")


class Rates(Struct, frozen=True, rename="camel"):
    """The price of each kind of token, in US dollars per million tokens."""

    input: Price = 0
    """The price of uncached prompt tokens."""
    output: Price = 0
    """The price of output tokens, including thinking."""
    cache_read: Price = 0
    """The price of prompt tokens read from the provider's cache."""
    cache_write: Price = 0
    """The price of prompt tokens written to the provider's cache."""


class PriceTier(Rates, frozen=True):
    """The rates for a request with a long prompt."""

    input_tokens_above: int = 0
    """The number of prompt tokens above which this tier applies."""


class Prices(Rates, frozen=True):
    """A model's base rates and its long-prompt tiers."""

    tiers: tuple[PriceTier, ...] = ()
    """The long-prompt tiers, in any order. The highest tier that a prompt reaches applies to the entire request."""

    def price_usage(
        self,
        usage: Usage,
        *,
        multiplier: float = 1,
        long_cache_write_tokens: int = 0,
        billed_total: float | None = None,
    ) -> Usage:
        """Return a copy of `usage` with `total_tokens` and `cost` filled in.

        Args:
            usage: The token counts.
            multiplier: The price factor of a service tier, such as 2 for priority processing.
            long_cache_write_tokens: The share of `usage.cache_write` that is cached for an hour, which costs twice
                the input price.
            billed_total: The total in US dollars that the server reported. The components are scaled to sum to it.
        """
        reached_tiers = [tier for tier in self.tiers if usage.prompt_tokens > tier.input_tokens_above]
        rates: Rates = max(reached_tiers, key=lambda tier: tier.input_tokens_above) if reached_tiers else self
        costs = [getattr(usage, kind) * getattr(rates, kind) / 1e6 for kind in Rates.__struct_fields__]
        costs[-1] += long_cache_write_tokens * (2 * rates.input - rates.cache_write) / 1e6
        if billed_total is not None and any(costs):
            multiplier = billed_total / sum(costs)
        costs = [cost * multiplier for cost in costs]
        costs.append(sum(costs) if billed_total is None else billed_total)
        return replace(usage, total_tokens=usage.prompt_tokens + usage.output, cost=Cost(*costs))


class Model(Struct, frozen=True, rename="camel"):
    """One model, with the fields of a `models.json` entry. The catalog fills empty fields from its provider."""

    id: str
    """The model's id in requests."""
    name: str = ""
    """The display name. Defaults to `id`."""
    provider: str = ""
    """The provider's id, which the catalog sets."""
    api: str = ""
    """The name of the wire format. Defaults to the provider's."""
    base_url: str = ""
    """The URL to which the wire format appends its path. Defaults to the provider's."""
    reasoning: bool = False
    """Whether the model has thinking levels other than `off`."""
    input: tuple[str, ...] = ("text",)
    """The input modalities: `text`, and optionally `image`."""
    context_window: PositiveInt = 128_000
    """The maximum number of prompt and output tokens together."""
    max_tokens: PositiveInt = 16_384
    """The maximum number of output tokens in one reply."""
    cost: Prices = Prices()
    """The prices. All are 0 by default."""
    headers: dict[str, str] = {}
    """HTTP headers that override the provider's. A value is a literal, `$VARIABLE` or `!command`."""
    compat: dict[str, Any] = {}
    """Options for the wire format, with camelCase keys, which override the provider's."""
    sampling_params: dict[str, Any] = {}
    """Fields that are merged into every request body."""
    thinking_level_map: dict[str, str | None] = {}
    """The API's value for each thinking level. `None` disables a level; `xhigh` and `max` exist only if mapped."""

    @property
    def ref(self) -> str:
        """The qualified name, `provider/id`."""
        return f"{self.provider}/{self.id}"

    @property
    def key(self) -> str:
        """`provider:api:id`. A compaction that only this model can read stores it in `details["modelKey"]`."""
        return f"{self.provider}:{self.api}:{self.id}"

    @property
    def thinking_levels(self) -> list[ThinkingLevel]:
        """The supported thinking levels, in ascending order. Never empty."""
        if not self.reasoning:
            return ["off"]
        levels: list[ThinkingLevel] = [
            level
            for level in THINKING_LEVELS
            if self.thinking_level_map.get(level, level not in _OPT_IN_THINKING_LEVELS)
        ]
        return levels or ["off"]

    def is_source_of(self, message: AssistantMessage) -> bool:
        """Return whether this model wrote `message` through the same provider and API."""
        return (message.provider, message.api, message.model) == (self.provider, self.api, self.id)

    def get_nearest_thinking_level(self, level: ThinkingLevel) -> ThinkingLevel:
        """Return `level` if it is supported, else the next higher supported level, else the highest one."""
        supported_levels = self.thinking_levels
        for supported_level in supported_levels:
            if THINKING_LEVELS.index(supported_level) >= THINKING_LEVELS.index(level):
                return supported_level
        return supported_levels[-1]
