"""The dialog that suggests a model with tool calling that fits the machine's memory."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from pi import UI


class Suggestion(NamedTuple):
    """A suggested model, with its download size and memory requirement."""

    id: str
    download_gb: float
    memory_gb: int
    """Includes a context window of 32,768 tokens and a reserve for the user's other programs."""


SUGGESTIONS = (
    Suggestion("unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M", 19, 32),
    Suggestion("ggml-org/gpt-oss-20b-GGUF", 12, 24),
    Suggestion("unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M", 2.5, 12),
)
"""Ordered from most to least capable. Each was trained to call tools, in a format that llama.cpp reads."""
_CUSTOM_MODEL_OPTION = "Another: a GGUF file, or a Hugging Face repository"


async def select_model(ui: UI, downloaded_ids: Sequence[str]) -> str | None:
    """Return the selected model id, or `None` if cancelled. The first option is the most capable model that fits."""
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    recommended = next((suggestion for suggestion in SUGGESTIONS if suggestion.memory_gb <= memory_gb), SUGGESTIONS[-1])
    options = {}
    for suggestion in sorted(SUGGESTIONS, key=lambda suggestion: suggestion is not recommended):
        requirements = f"{suggestion.download_gb:g} GB download, for {suggestion.memory_gb} GB of memory"
        if suggestion is recommended:
            requirements = f"recommended, {requirements}"
        options[f"{suggestion.id} ({requirements})"] = suggestion.id
    options |= {f"{model_id} (downloaded)": model_id for model_id in downloaded_ids}
    choice = await ui.select("Which model?", [*options, _CUSTOM_MODEL_OPTION])
    if choice == _CUSTOM_MODEL_OPTION:
        return (await ui.input("The model", "FILE.gguf or OWNER/REPO[:QUANT]") or "").strip() or None
    return options.get(choice or "")
