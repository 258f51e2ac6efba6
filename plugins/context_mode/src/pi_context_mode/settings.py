"""The `[contextMode]` settings table."""

from typing import Annotated

from msgspec import Meta

from pi import Context, Options


class ContextModeSettings(Options, frozen=True):
    """Index expiry, page cache lifetime, and whether the resume summary is sent."""

    expiry_days: Annotated[float, Meta(gt=0)] = 14
    fetch_cache_hours: Annotated[float, Meta(ge=0)] = 24
    continuity: bool = True


def get_settings(ctx: Context) -> ContextModeSettings:
    return ctx.settings.read("contextMode", ContextModeSettings)
