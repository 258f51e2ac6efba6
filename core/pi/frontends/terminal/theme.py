"""Colors by role, and the sanitization and layout of terminal text.

Everything on the screen is styled text: the output of `sanitize_text`, with ANSI style sequences that pi generated.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import click
import wcwidth
from msgspec import Struct

from pi.config.schema import Options
from pi.utils.config_files import convert_data, read_config_file
from pi.utils.text import escape_controls

type Color = int | str
"""An index into the 256-color palette, or `#rrggbb`."""

# The role names are those of the TypeScript Pi's themes. `system` uses the terminal's palette.
_ROLES = "accent muted success warning error toolDiffAdded toolDiffRemoved mdHeading mdCode mdLink"
_PALETTES = {
    name: dict(zip(_ROLES.split(), colors, strict=True))
    for name, colors in {
        "system": (6, 244, 2, 3, 1, 2, 1, 6, 6, 4),
        "dark": (80, 245, 114, 221, 203, 114, 203, 215, 152, 111),
        "light": (31, 242, 28, 130, 160, 28, 160, 94, 24, 26),
    }.items()
}
BUILTIN_THEME_NAMES = list(_PALETTES)
_ANSI_COLOR_NAMES = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


class TerminalSettings(Options, frozen=True):
    """The top-level settings that the terminal reads."""

    theme: str = "system"
    hide_thinking_block: bool = False
    quiet_startup: bool | Literal["header"] = False
    external_editor: str | None = None


class _ThemeFile(Struct):
    """The schema of `themes/*.json`. A value in `colors` is a color or a key of `vars`."""

    colors: dict[str, Any]
    vars: dict[str, Any] = {}


class Theme:
    """The color of each role: the built-in palette `name`, or else `system`, overridden by `colors`."""

    def __init__(self, name: str = "system", colors: Mapping[str, Color] | None = None) -> None:
        self.is_color_enabled = not os.environ.get("NO_COLOR")
        self.colors: Mapping[str, Color] = {**_PALETTES.get(name, _PALETTES["system"]), **(colors or {})}
        self.syntax_theme = "ansi_light" if name == "light" else "ansi_dark"

    @classmethod
    def from_file(cls, path: Path) -> Theme:
        """Load the theme file `path`. A role that is missing or has an unsupported value keeps its default color."""
        theme_file = convert_data(read_config_file(path), _ThemeFile, source=path)
        values = {role: theme_file.vars.get(str(value), value) for role, value in theme_file.colors.items()}
        return cls(path.stem, {role: value for role, value in values.items() if _is_color(value)})

    def style_text(self, role: str | None, text: str, **attributes: bool) -> str:
        """Sanitize `text`, and apply the color of `role` and `attributes` such as `bold`.

        Each line gets its own ANSI sequences, so that the lines can be printed independently.
        """
        text = sanitize_text(text)
        color: Any = self.colors[role] if role and self.is_color_enabled else None
        if color is None and not attributes:
            return text
        if isinstance(color, str):
            color = tuple(bytes.fromhex(color[1:]))
        elif isinstance(color, int) and color < len(_ANSI_COLOR_NAMES):
            color = _ANSI_COLOR_NAMES[color]
        return "\n".join(line and click.style(line, color, **attributes) for line in text.split("\n"))


def _is_color(value: object) -> bool:
    if isinstance(value, int):
        return 0 <= value < 256
    return bool(re.fullmatch(r"#[0-9a-fA-F]{6}", str(value)))


def sanitize_text(text: str) -> str:
    """Return `text` with tabs expanded, and with control characters and bidirectional controls escaped."""
    text = escape_controls(text).expandtabs(4)
    if text.isascii():
        return text
    return re.sub("[\u202a-\u202e\u2066-\u2069]", lambda match: ascii(match[0])[1:-1], text)


def collapse_whitespace(text: str) -> str:
    """Return the first 2000 characters of `text` as one line, with a single space between words."""
    return " ".join(text[:2000].split())


def get_display_width(styled_text: str) -> int:
    """Return the number of terminal columns that `styled_text` occupies."""
    return wcwidth.width(styled_text)


def truncate_line(styled_line: str, width: int) -> str:
    """Truncate `styled_line` with an ellipsis if it exceeds `width` columns."""
    if get_display_width(styled_line) <= width:
        return styled_line
    return wcwidth.clip(styled_line, 0, max(0, width - 1)) + "…"


def wrap_text(styled_text: str, width: int, *, break_long_words: bool = True) -> list[str]:
    """Split `styled_text` into rows of at most `width` columns, dropping only the whitespace at each break.

    If `break_long_words` is false, a row that consists of one word may exceed `width`.
    """
    rows = []
    for line in styled_text.split("\n"):
        if get_display_width(line) <= width:
            rows.append(line)
        else:
            rows += wcwidth.wrap(line, max(2, width), break_on_hyphens=False, break_long_words=break_long_words)
    return rows


def wrap_words(text: str, width: int) -> str:
    """Sanitize `text`, and wrap it to `width` between words only, so that a path or URL can be copied or clicked."""
    return "\n".join(wrap_text(sanitize_text(text), width, break_long_words=False))
