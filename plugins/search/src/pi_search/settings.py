"""The `[search]` settings table."""

import os
from typing import Annotated, Literal, get_args

from msgspec import Meta

from pi import Context, Options

Mode = Literal["override", "tools-only", "tools-and-ui"]


class SearchSettings(Options, frozen=True):
    """The settings of the search plugin."""

    mode: Mode = "override"
    timeout_seconds: Annotated[float, Meta(gt=0)] = 20


def get_mode(ctx: Context) -> str:
    modes = get_args(Mode)
    for source, value in (("--fff-mode", ctx.flags.get("fff-mode")), ("PI_FFF_MODE", os.environ.get("PI_FFF_MODE"))):
        mode = (value or "").strip().lower()
        if mode in modes:
            return mode
        if mode:
            ctx.warn(f"{source} is {value!r}, which is ignored. Use one of {', '.join(modes)}.")
    return ctx.settings.read("search", SearchSettings).mode


def get_timeout(ctx: Context) -> float:
    return ctx.settings.read("search", SearchSettings).timeout_seconds
