"""Pinned instructions: one per line in STANDING.md, written only by the user and always in the system prompt."""

import re
from pathlib import Path

from pi import Context, PiError
from pi_memory.entries import Entry, read_strict_text, update_file
from pi_memory.settings import can_load, get_pins_path, require_loadable
from pi_memory.validation import validate_entry_text

MAX_PINS = 20
MAX_CHARACTERS = 2000


def _parse_pin(line: str) -> str:
    """Return the instruction in `line`, or an empty string for a blank line, a heading or a separator."""
    text = " ".join(Entry.parse(re.sub(r"^[-*]\s+", "", line.strip())).text.split())
    return "" if text == "§" or text.startswith("#") else text


def _parse_pins(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_parse_pin, text.split("\n")))))


def read_pins(ctx: Context) -> list[str]:
    path = get_pins_path(ctx)
    if not can_load(ctx, path):
        return []
    return _parse_pins(read_strict_text(path))


def is_within_pin_limits(pins: list[str]) -> bool:
    return len(pins) <= MAX_PINS and len("\n".join(pins)) <= MAX_CHARACTERS


async def add_pin(ctx: Context, instruction: str) -> None:
    new_pin = _parse_pin(validate_entry_text(ctx, instruction))
    if not new_pin:
        raise PiError("Not pinned: a line that starts with # is a comment.")

    def append_pin(text: str) -> str:
        pins = _parse_pins(text)
        if new_pin in pins:
            return text
        if not is_within_pin_limits([*pins, new_pin]):
            limits = f"{MAX_PINS} entries and {MAX_CHARACTERS} characters"
            raise PiError(f"Not pinned: pins are limited to {limits}. Remove one with /memory-pin remove NUMBER.")
        return f"{text.rstrip()}\n{new_pin}\n".lstrip("\n")

    await update_file(require_loadable(ctx, get_pins_path(ctx)), append_pin)


async def remove_pins(ctx: Context, number: int | None) -> Path | None:
    """Remove the pin `number`. If `number` is None, remove all pins and return the path of the backup."""

    def remove_lines(text: str) -> str:
        pins = _parse_pins(text)
        if number is not None and not 1 <= number <= len(pins):
            raise PiError(f"There is no pin {number}. /memory-pin lists them.")
        removed_pins = pins if number is None else [pins[number - 1]]
        return "\n".join(line for line in text.split("\n") if _parse_pin(line) not in removed_pins)

    return await update_file(require_loadable(ctx, get_pins_path(ctx)), remove_lines, backup=number is None)
