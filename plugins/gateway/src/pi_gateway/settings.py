"""The `[gateway]` table of the settings."""

from typing import Annotated

from msgspec import Meta

from pi import Options


class GatewaySettings(Options, frozen=True, forbid_unknown_fields=True):
    """The allowed CORS origins and the limit on concurrent requests."""

    allowed_origins: tuple[str, ...] = ()
    max_concurrent: Annotated[int, Meta(gt=0)] = 1000
