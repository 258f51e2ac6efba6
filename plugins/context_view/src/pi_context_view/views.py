"""Plain-text formatting of the `usage` and `injections` views."""

from pi import PiError
from pi.utils import escape_controls, format_table
from pi_context_view.token_usage import ContextUsage


def format_headline(usage: ContextUsage) -> str:
    window_size = usage.model.context_window
    used_tokens = usage.used_tokens
    return escape_controls(
        f"{usage.model.ref}: about {used_tokens:,} of {window_size:,} tokens used ({used_tokens / window_size:.1%})"
    )


def format_estimate_note(usage: ContextUsage) -> str:
    if usage.reported_tokens is None:
        return "Estimated at four characters a token: the provider has not counted this context yet."
    return (
        f"Estimated, and scaled to the {usage.reported_tokens:,} tokens that the provider counted up to its last reply."
    )


def build_usage_rows(usage: ContextUsage) -> list[tuple[str, str, str]]:
    window_size = usage.model.context_window
    token_counts = [*usage.tokens_by_category.items(), ("Free", max(0, window_size - usage.used_tokens))]
    return [(str(name), f"{tokens:>9,}", f"{tokens / window_size:>6.1%}") for name, tokens in token_counts]


def format_usage(usage: ContextUsage) -> str:
    return "\n".join([format_headline(usage), format_table(build_usage_rows(usage)), format_estimate_note(usage)])


def format_injections(usage: ContextUsage, plugins: list[str]) -> str:
    """Return the text of each part from `plugins` (all if empty). The summary table is last, so it stays on screen."""
    injected_parts = [(part.plugin, part) for part in usage.parts if part.plugin]
    selected_parts = [(plugin, part) for plugin, part in injected_parts if not plugins or plugin.lower() in plugins]
    if plugins and not selected_parts:
        plugin_names = ", ".join(dict.fromkeys(plugin for plugin, _ in injected_parts))
        raise PiError(
            f"No part of the request comes from {' or '.join(plugins)}. Plugins that add parts: {plugin_names}."
        )
    texts = [f"── {plugin}: {part.name} ──\n{escape_controls(part.text)}" for plugin, part in selected_parts]
    rows = [(plugin, part.name, part.tokens, len(part.text)) for plugin, part in selected_parts]
    rows.append(("total", "", sum(row[2] for row in rows), sum(row[3] for row in rows)))
    cells = [
        (plugin, name, f"{tokens:>7,.0f}", f"{character_count:>10,}") for plugin, name, tokens, character_count in rows
    ]
    return "\n\n".join(
        [*texts, format_table([("plugin", "part", " tokens", "characters"), *cells]), format_estimate_note(usage)]
    )
