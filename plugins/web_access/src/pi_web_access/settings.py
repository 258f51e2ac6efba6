"""The `[web]` settings table."""

from typing import Annotated, Literal

from msgspec import Meta, field

from pi import Context, Options

MB = 2**20

_PositiveFloat = Annotated[float, Meta(gt=0)]
_PositiveInt = Annotated[int, Meta(ge=1)]


class ProviderSettings(Options, frozen=True):
    """The `[web.NAME]` table of the search provider `NAME`."""

    api_key: str = ""
    base_url: str = ""


class WebSettings(Options, frozen=True):
    """Provider selection, size and time limits, and the network policy."""

    provider: str = "auto"
    providers: tuple[str, ...] | None = None
    """The providers that `auto` tries, in order. The default is all of them, with the keyless `ddgs` last."""
    activation: Literal["on-demand", "always"] = "on-demand"
    answer_model: str | None = None
    max_inline_content_chars: _PositiveInt = 30_000
    timeout_seconds: _PositiveFloat = 30
    max_body_mb: _PositiveFloat = field(default=5, name="maxBodyMB")
    pdf_max_mb: _PositiveFloat = field(default=20, name="pdfMaxMB")
    pdf_max_pages: _PositiveInt = 100
    repo_max_mb: _PositiveFloat = field(default=350, name="repoMaxMB")
    clones_max_mb: _PositiveFloat = field(default=1024, name="clonesMaxMB")
    store_max_mb: _PositiveFloat = field(default=128, name="storeMaxMB")
    proxy: str | None = None
    allow_ranges: tuple[str, ...] = ()
    deny_domains: tuple[str, ...] = ()
    searxng: ProviderSettings = ProviderSettings()
    brave: ProviderSettings = ProviderSettings()
    tavily: ProviderSettings = ProviderSettings()
    exa: ProviderSettings = ProviderSettings()


def get_web_settings(ctx: Context) -> WebSettings:
    return ctx.settings.read("web", WebSettings)
