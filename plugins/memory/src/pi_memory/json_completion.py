"""A model call whose reply is decoded as JSON."""

import asyncio

from pi import Context, PiError
from pi.utils import JsonDecoder
from pi_memory.settings import get_settings

TIMEOUT_SECONDS = 120


async def complete_json[T](ctx: Context, system: str, prompt: str, result_type: type[T]) -> tuple[T, str]:
    """Return the model's reply as `result_type`, and a description of its cost. Raises `PiError` on failure."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reply = await ctx.complete(prompt, system=system, model=get_settings(ctx).llm_model_override or None)
    except TimeoutError:
        raise PiError(f"the model did not answer in {TIMEOUT_SECONDS} seconds.") from None
    text = reply.text
    cost = f"{reply.usage.total_tokens:,} tokens, ${reply.usage.cost.total:.4f}"
    try:
        return JsonDecoder(result_type).decode(text[text.find("{") : text.rfind("}") + 1]), cost
    except ValueError:
        raise PiError(f"the model's reply does not match the expected JSON schema ({cost}).") from None
