"""The parameter types and parsing that the tool definitions share with their implementations."""

import re
from typing import Literal
lazy from urllib.parse import unquote

Recency = Literal["day", "week", "month", "year"]
FindMode = Literal["case-insensitive", "exact", "fuzzy"]


def parse_local_path(target: str) -> str | None:
    """Return the path if `target` is a path or a `file:///` URL, and None if it is any other URL."""
    if target.lower().startswith("file:///"):
        return unquote(target[len("file://") :])
    return None if re.match(r"[A-Za-z][\w+.-]*://", target) else target
