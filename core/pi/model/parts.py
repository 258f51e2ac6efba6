"""The parts of a streamed reply, which a wire format yields."""

from collections.abc import Hashable
from typing import Literal

from msgspec import Struct

from pi.types.messages import Usage


class TextPart(Struct, gc=False):
    """A fragment of the reply's text. Parts of one class with the same `block` form one content block."""

    text: str
    """The text to append to the block."""
    block: Hashable = 0
    """Any key that identifies the block in this stream. Blocks are ordered by their first part."""
    signature: str | None = None
    """Opaque data that is stored with the block and returned only to the same model. The last value is kept."""
    is_complete: bool = False
    """Whether `text` is the block's complete text, which replaces the earlier fragments."""


class ThinkingPart(TextPart, gc=False):
    """A fragment of the model's thinking."""

    redacted: bool = False
    """Whether the provider encrypted the thinking, which is then in `signature`. Read from a block's first part."""


class CallPart(TextPart, gc=False):
    """A fragment of a tool call. `text` is a fragment of the JSON object of its arguments."""

    id: str | None = None
    """The call id. If the block's first part has none, the host generates one."""
    name: str | None = None
    """The tool's name. The first one in the block is kept."""


class Finish(Struct):
    """The end of a reply. A stream without one counts as truncated, and a later one replaces an earlier one."""

    reason: Literal["stop", "length", "toolUse"] = "stop"
    """`length` if the reply reached the output limit. The host derives the other two from the reply's content."""
    usage: Usage = Usage()
    """The token counts. The host applies the model's prices, unless `Prices.price_usage` was already applied."""
    response_id: str | None = None
    """The provider's id of the response."""
    raw_reason: str | None = None
    """The stop reason in the provider's spelling."""


Part = TextPart | Finish | Usage
"""An item of a reply stream. A `Usage` holds cumulative token counts, which are recorded even if the reply fails."""
