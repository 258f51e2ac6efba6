"""Migration of older session formats to version 3."""

from collections.abc import Iterable, Iterator

from pi.sessions.entries import FORMAT_VERSION
from pi.utils.jsonio import decode_object, encode_json


def migrate_lines(lines: Iterable[bytes], version: int) -> Iterator[bytes]:
    """Yield `lines`, which have the format `version`, in the current format. Corrupt lines are yielded unchanged."""
    entry_index = 0  # version 1 refers to an entry by its index among the valid lines, including the header
    for line in lines:
        try:
            entry = decode_object(line)
        except ValueError:
            yield line
            continue
        if entry.get("type") == "session":
            entry["version"] = FORMAT_VERSION
        elif version < 2:
            entry["id"] = f"{entry_index:08x}"
            entry["parentId"] = f"{entry_index - 1:08x}" if entry_index > 1 else None
            first_kept_index = entry.pop("firstKeptEntryIndex", None)
            if isinstance(first_kept_index, int):
                entry["firstKeptEntryId"] = f"{first_kept_index:08x}"
        message = entry.get("message")
        if isinstance(message, dict) and message.get("role") == "hookMessage":
            message["role"] = "custom"
        entry_index += 1
        yield encode_json(entry) + b"\n"
