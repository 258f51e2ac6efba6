"""Rendering of Markdown, code and plugins' renderables with rich. This module is imported lazily."""

import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.theme import Theme as RichTheme

from pi.frontends.terminal.theme import Theme, sanitize_text

MAX_HIGHLIGHTED_CHARACTERS = 20_000

_MARKDOWN_PARSER = MarkdownIt("js-default")  # this preset disables HTML, so `Vec<T>` is kept as text


class _Heading(markdown.Heading):
    """A left-aligned heading without a border."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Markdown(markdown.Markdown):
    """Markdown in which line breaks and double underscores are preserved."""

    elements: ClassVar = markdown.Markdown.elements | {"heading_open": _Heading}

    def __init__(self, text: str, theme: Theme) -> None:
        super().__init__("", code_theme=theme.syntax_theme, hyperlinks=False)
        self.parsed = _MARKDOWN_PARSER.parse(text)
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":
                    child.type = "hardbreak"
                elif child.markup == "__":  # more often part of a name such as __init__.py than bold markup
                    child.type = "text"
                    child.tag = ""
                    child.nesting = 0
                    child.content = "__"


@cache
def _get_console(theme: Theme) -> Console:
    colors = {role: f"color({value})" if isinstance(value, int) else value for role, value in theme.colors.items()}
    styles = {f"h{level}": f"bold {colors['mdHeading']}" for level in range(1, 7)} | {
        "code": colors["mdCode"],
        "link": colors["mdLink"],
        "link_url": f"underline {colors['mdLink']}",
        "block_quote": colors["muted"],
        "hr": colors["muted"],
        "list": "none",
        "item.bullet": colors["accent"],
        "item.number": colors["accent"],
        "table.border": colors["muted"],
        "table.header": "bold",
    }
    rich_theme = RichTheme({f"markdown.{name}": style for name, style in styles.items()})
    return Console(theme=rich_theme, force_terminal=True, markup=False, emoji=False, highlight=False)


def render_rich(renderable: Any, theme: Theme, width: int) -> list[str]:
    """Return the styled lines of the rich `renderable`, laid out for `width` columns."""
    console = _get_console(theme)
    lines = console.render_lines(renderable, console.options.update_width(width), pad=False)
    return [_render_segments(line, theme) for line in lines]


def _render_segments(line: Iterable[Segment], theme: Theme) -> str:
    """Convert `line` to styled text. Colors and attributes are kept; control codes and hyperlinks are removed."""
    segments = [segment for segment in Segment.simplify(line) if not segment.control]
    while segments and segments[-1].text.isspace() and not (segments[-1].style and segments[-1].style.bgcolor):
        segments.pop()
    parts = []
    for text, style, _ in segments:
        text = sanitize_text(text)
        if style:
            if not theme.is_color_enabled:
                style = style.without_color
            text = style.update_link(None).render(text, color_system=ColorSystem.TRUECOLOR)
        parts.append(text)
    return "".join(parts).rstrip(" ")


def render_markdown(text: str, theme: Theme, width: int) -> list[str]:
    """Return the styled lines of the Markdown `text`. Its indentation is kept if less than half of `width`."""
    indent_width = len(text) - len(text.lstrip(" "))
    if indent_width >= width // 2:
        indent_width = 0
    lines = render_rich(_Markdown(textwrap.dedent(sanitize_text(text)), theme), theme, width - indent_width)
    styled_text = "\n".join(lines).strip("\n")
    return textwrap.indent(styled_text, " " * indent_width).split("\n") if styled_text else []


def render_code(lines: list[str], language: str, theme: Theme) -> list[str]:
    """Highlight `lines` without wrapping or padding them, so that the user can copy the code unchanged."""
    text = sanitize_text("\n".join(lines))
    if len(text) > MAX_HIGHLIGHTED_CHARACTERS:
        return text.split("\n")
    highlighted_text = Syntax(text, language or "text", theme=theme.syntax_theme).highlight(text)
    console = _get_console(theme)
    highlighted_lines = highlighted_text.split("\n", allow_blank=True)
    styled_lines = [_render_segments(line.render(console), theme) for line in highlighted_lines]
    return styled_lines[: len(lines)]
