"""The memory sections of the system prompt. They are read once per session, to keep the provider's cache valid."""

import os

from pi import Context, PiError
from pi_memory.settings import get_pins_path, get_settings
lazy from pi_memory.memory_files import list_memory_files
lazy from pi_memory.projects import find_project_root
lazy from pi_memory.standing_instructions import MAX_CHARACTERS, MAX_PINS, is_within_pin_limits, read_pins
lazy from pi_memory.validation import find_violation, redact_entry, wrap_as_data

POLICY = (
    "You have a memory that outlasts this conversation. Call memory_search when the user's preferences, this "
    "project's conventions or an earlier failure may bear on the task, and session_search when the user refers to an "
    "earlier conversation. Save lasting facts and the user's corrections with memory_add."
)


class PromptSnapshot:
    """The cached text of the sections. A section that is None is rebuilt when it is next needed."""

    pins: str | None = None
    entries: str | None = None


async def build_prompt_sections(ctx: Context) -> dict[str, str]:
    snapshot = ctx.state(PromptSnapshot)
    if snapshot.pins is None:
        snapshot.pins = _format_pins(ctx) if os.path.exists(get_pins_path(ctx)) else ""
    if snapshot.entries is None:
        snapshot.entries = await _format_saved_entries(ctx) if get_settings(ctx).memory_mode == "legacy-inject" else ""
    policy = POLICY if "memory_search" in ctx.active_tools else ""
    sections = {"memory": policy, "memory entries": snapshot.entries, "memory pins": snapshot.pins}
    return {name: text for name, text in sections.items() if text}


def _format_pins(ctx: Context) -> str:
    try:
        pins = read_pins(ctx)
    except PiError as error:
        ctx.warn(str(error))
        return ""
    included_pins: list[str] = []
    for pin in pins:
        if is_within_pin_limits([*included_pins, pin]):
            included_pins.append(pin)
    if omitted_count := len(pins) - len(included_pins):
        limits = f"{MAX_PINS} entries or {MAX_CHARACTERS} characters"
        ctx.warn(f"{get_pins_path(ctx)} exceeds {limits}, so the prompt omits {omitted_count} of its pins.")
    if not included_pins:
        return ""
    preamble = "The user pinned these standing instructions. Always follow them."
    return "\n- ".join([preamble, *(redact_entry(ctx, pin) for pin in included_pins)])


async def _format_saved_entries(ctx: Context) -> str:
    items = []
    current_project = find_project_root(ctx.cwd).name
    for memory_file in await list_memory_files(ctx):
        try:
            entries = memory_file.read()
        except PiError as error:
            ctx.warn(str(error))
            continue
        for number, entry in enumerate(entries, 1):
            if reason := find_violation(ctx, entry.text):
                ctx.warn(f"Entry {number} of {memory_file.path} is omitted from the prompt: {reason}.")
            elif entry.project in (None, current_project):
                items.append(f"- ({memory_file.target}) {entry.text}")
    return wrap_as_data("Notes saved in earlier conversations.", items) if items else ""
