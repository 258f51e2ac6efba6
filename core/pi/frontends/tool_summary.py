"""One-line summaries of tool calls."""

from collections.abc import Mapping
from typing import Any

from pi.utils.jsonio import encode_json
from pi.utils.text import truncate_text

MAX_SUMMARY_CHARACTERS = 400
_FILE_CONTENT_PARAMETERS = ("content", "edits", "oldText", "newText")


def summarize_tool_call(tool_name: str, args: Mapping[str, Any]) -> tuple[str, str]:
    """Return a label for `tool_name` and a summary of `args`, which are unvalidated and may have any type."""
    if tool_name in ("bash", "!", "!!"):  # `!` and `!!` are the user's shell commands
        label = "$" if tool_name == "bash" else tool_name
        return label, str(args.get("command", ""))
    omitted_keys = _FILE_CONTENT_PARAMETERS if tool_name in ("write", "edit") else ()
    visible_args = {key: value for key, value in args.items() if key not in omitted_keys}
    parts = []
    first_string_key = next((key for key, value in visible_args.items() if isinstance(value, str)), None)
    if first_string_key:
        parts.append(visible_args.pop(first_string_key))
    parts += [f"{key}={format_argument(value)}" for key, value in visible_args.items()]
    summary = " ".join(" ".join(parts).split())
    return tool_name, truncate_text(summary, MAX_SUMMARY_CHARACTERS)


def format_argument(value: object) -> str:
    """Return `value` unchanged if it is a string, and otherwise as JSON."""
    return value if isinstance(value, str) else encode_json(value).decode()
