"""`pi --list-models`."""

from pi.host.host import Host
from pi.model.spec import Model
from pi.utils.errors import PiError
from pi.utils.text import format_table

_COLUMN_HEADERS = ("provider", "model", "context", "max-out", "thinking", "images", "$/M in", "$/M out")


async def format_model_table(host: Host, query: str) -> str:
    """Run model discovery, and return a table of the usable models that match every word of `query`."""
    for warning in await host.models.discover_all_models(offline=host.offline):
        host.warn(warning)
    catalog = host.models.catalog
    words = query.lower().split()
    models = [
        model
        for model in catalog.get_usable_models()
        if all(word in f"{model.ref} {model.name}".lower() for word in words)
    ]
    if not models:
        condition = f"matches {query!r}" if query else "is configured"
        raise PiError(f"No usable model {condition}. Run `pi auth login`, or add one to {catalog.path}.")
    return format_table([_COLUMN_HEADERS, *sorted(map(_format_row, models))])


def _format_row(model: Model) -> tuple[str, ...]:
    limits = map(_format_token_count, (model.context_window, model.max_tokens))
    capabilities = ("yes" if is_supported else "no" for is_supported in (model.reasoning, "image" in model.input))
    prices = (f"{price:g}" if price else "-" for price in (model.cost.input, model.cost.output))
    return model.provider, model.id, *limits, *capabilities, *prices


def _format_token_count(token_count: int) -> str:
    return f"{round(token_count / 1e6, 1):g}M" if token_count >= 1e6 else f"{round(token_count / 1e3, 1):g}K"
