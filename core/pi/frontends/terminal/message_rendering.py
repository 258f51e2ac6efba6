"""The functions that render transcript items as styled lines. They run in a thread and read only immutable state."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pi.frontends.terminal.blocks import Block
from pi.frontends.terminal.theme import Theme, get_display_width, sanitize_text, truncate_line, wrap_text, wrap_words
from pi.frontends.tool_summary import summarize_tool_call
from pi.types.declarations import Renderer
from pi.types.messages import CustomMessage, Image, ShellMessage, ToolResultMessage, UserMessage, get_blocks
from pi.types.plugins import PluginError, PluginItem
from pi.types.ui import Level
from pi.utils.text import format_count
lazy from pi.frontends.terminal.rich_rendering import render_code, render_markdown, render_rich

MAX_COLLAPSED_LINES = 5
MAX_COLLAPSED_DIFF_LINES = 40
MAX_COLLAPSED_SHELL_LINES = 40
MAX_COLLAPSED_PROMPT_LINES = 30


class RenderOptions(NamedTuple):
    """The inputs that all render functions share."""

    theme: Theme
    width: int = 80
    expand_tools: bool = False
    expand_thinking: bool = True
    expand_key: str = ""
    """The label of the key that toggles `expand_tools`."""
    renderers: Mapping[str, PluginItem[Renderer]] = {}
    report_error: Callable[[PluginError], object] = repr


type TranscriptItem = Callable[[RenderOptions], list[str]]
"""A function that returns styled lines. The terminal wraps a line that exceeds its width."""


def render_styled_lines(lines: list[str], options: RenderOptions) -> list[str]:
    return ["", *lines]


def render_captured_line(line: str, options: RenderOptions) -> list[str]:
    return [options.theme.style_text("muted", line)]


def render_notice(text: str, level: Level, options: RenderOptions) -> list[str]:
    role = {"info": "muted", "warning": "warning", "error": "error"}[level]
    return ["", *options.theme.style_text(role, wrap_words(text, options.width)).split("\n")]


def render_command_output(text: str, renderable: object, options: RenderOptions) -> list[str]:
    """Render the rich `renderable`, or `text` if `renderable` is `None` or raises an exception."""
    if renderable is not None:
        try:
            return ["", *render_rich(renderable, options.theme, options.width)]
        except (Exception, SystemExit) as error:
            text += f"\n(Rendering failed: {error})"
    return ["", *sanitize_text(text).split("\n")]


def render_user_message(message: UserMessage, options: RenderOptions) -> list[str]:
    theme = options.theme
    lines = (message.original_text or message.text).split("\n")
    lines += ["[image]" for block in get_blocks(message.content) if isinstance(block, Image)]
    visible_lines = lines if options.expand_tools else lines[:MAX_COLLAPSED_PROMPT_LINES]
    rows = []
    for index, row in enumerate(wrap_words("\n".join(visible_lines), options.width - 2).split("\n")):
        prefix = theme.style_text("accent", "› ", bold=True) if index == 0 else "  "
        rows.append(prefix + theme.style_text(None, row, bold=True))
    return ["", *rows, *_render_omission(len(lines) - len(visible_lines), options)]


def render_text_block(block: Block, options: RenderOptions) -> list[str]:
    if block.language is None:
        lines = render_markdown("\n".join(block.lines), options.theme, options.width)
    else:
        lines = render_code(block.lines, block.language, options.theme)[block.context_line_count :]
    return ["", *lines] if lines and block.has_top_margin else lines


def render_thinking_block(block: Block, is_first: bool, options: RenderOptions) -> list[str]:
    if not options.expand_thinking:
        return ["", options.theme.style_text("muted", "Thinking…", italic=True)] if is_first else []
    text = wrap_words("\n".join(block.lines[block.context_line_count :]).strip("\n"), options.width)
    if not text:
        return []
    lines = options.theme.style_text("muted", text, italic=True).split("\n")
    return ["", *lines] if block.has_top_margin else lines


def render_running_call(tool_name: str, args: Mapping[str, Any], output: str, options: RenderOptions) -> list[str]:
    title_lines = _render_call_title(tool_name, args, "warning", options)[:3]
    output_lines = _render_output(output, options._replace(expand_tools=False), show_tail=True)
    return ["", *(truncate_line(line, options.width) for line in title_lines), *output_lines]


def render_tool_result(result: ToolResultMessage, args: Mapping[str, Any], options: RenderOptions) -> list[str]:
    title_lines = _render_call_title(result.tool_name, args, "error" if result.is_error else "success", options)
    body = _run_plugin_renderer(result.tool_name, result, options)
    if body is None:
        body = _render_default_result(result, args, options)
    return ["", *title_lines, *body]


def _render_default_result(result: ToolResultMessage, args: Mapping[str, Any], options: RenderOptions) -> list[str]:
    show_tail = result.tool_name == "bash"
    if result.is_error:
        return _render_output(result.text, options, show_tail=show_tail, role="error")
    if isinstance(result.details, dict) and isinstance(diff := result.details.get("diff"), str):
        return _indent_and_collapse(render_diff(diff, options.theme), MAX_COLLAPSED_DIFF_LINES, options)
    if result.tool_name == "write":
        return _render_output(str(args.get("content", "")), options)
    if result.tool_name == "read" and not options.expand_tools:
        has_image = any(isinstance(block, Image) for block in result.content)
        summary = "an image" if has_image else _format_line_count(len(result.text.splitlines()), "line")
        return [_render_note(summary, options)]
    return _render_output(result.text, options, show_tail=show_tail)


def render_shell_message(message: ShellMessage, options: RenderOptions) -> list[str]:
    notes = []
    if message.cancelled:
        notes.append("Stopped.")
    elif message.exit_code:
        notes.append(f"Exit code {message.exit_code}.")
    if message.full_output_path:
        notes.append(f"Full output: {message.full_output_path}")
    role = "error" if message.cancelled or message.exit_code else "success"
    label = "!!" if message.exclude_from_context else "!"
    title_lines = _render_call_title(label, {"command": message.command}, role, options)
    body = _render_output(message.output, options, show_tail=True, role=None, max_lines=MAX_COLLAPSED_SHELL_LINES)
    return ["", *title_lines, *body, *(_render_note(note, options) for note in notes)]


def render_custom_message(message: CustomMessage, options: RenderOptions) -> list[str]:
    body = _run_plugin_renderer(message.custom_type, message, options)
    return render_section(message.sender or message.custom_type, message.text, options, body)


def render_section(title: str, text: str, options: RenderOptions, body: list[str] | None = None) -> list[str]:
    """Render `title` above the styled lines `body`, or above `text` if `body` is `None`."""
    if body is None:
        body = _render_output(text, options)
    return ["", options.theme.style_text("accent", f"◆ {title}"), *body]


def render_diff(diff: str, theme: Theme) -> list[str]:
    roles = {"+": "toolDiffAdded", "-": "toolDiffRemoved"}
    return [theme.style_text(roles.get(line[:1], "muted"), line) for line in diff.split("\n")]


def _render_call_title(tool_name: str, args: Mapping[str, Any], role: str, options: RenderOptions) -> list[str]:
    theme = options.theme
    label, summary = summarize_tool_call(tool_name, args)
    first_line, *other_lines = sanitize_text(summary).split("\n")
    icon = theme.style_text(role, "✗" if role == "error" else "●")
    title = f"{icon} {theme.style_text(None, label, bold=True)} {first_line}"
    return [title, *_indent_and_collapse(other_lines, MAX_COLLAPSED_LINES, options)]


def _run_plugin_renderer(
    name: str, message: ToolResultMessage | CustomMessage, options: RenderOptions
) -> list[str] | None:
    """Return the lines of the renderer `name` for `message`, or `None` if it is missing, returns `None` or fails."""
    renderer = options.renderers.get(name)
    if renderer is None:
        return None
    try:
        renderable = renderer.item.render(message, options.expand_tools)
        if renderable is None:
            return None
        width = options.width - 2
        if isinstance(renderable, str):
            lines = [row for line in sanitize_text(renderable).splitlines() for row in wrap_text(line, width)]
        else:
            lines = render_rich(renderable, options.theme, width)
    except (Exception, SystemExit) as error:
        options.report_error(PluginError(renderer.plugin, f"the renderer of {name}", error))
        return None
    return [f"  {line}" for line in lines]


def _render_output(
    text: str,
    options: RenderOptions,
    *,
    show_tail: bool = False,
    role: str | None = "muted",
    max_lines: int = MAX_COLLAPSED_LINES,
) -> list[str]:
    """Render `text` indented. If collapsed, keep its first `max_lines` lines, or its last ones with `show_tail`."""
    if not text.strip():
        return []
    theme = options.theme
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.strip("\n").split("\n")]
    if options.expand_tools:
        return [f"  {theme.style_text(role, line)}" for line in lines]
    if len(lines) == max_lines + 1:  # the omission note would occupy as many rows as the omitted line
        max_lines += 1
    visible_lines = lines[-max_lines:] if show_tail else lines[:max_lines]
    rows = []
    for line in visible_lines:
        line = line[: 4 * options.width]
        if role == "error":  # an error message is wrapped, not truncated, so that its cause is visible
            rows += [f"  {row}" for row in theme.style_text(role, wrap_words(line, options.width - 2)).split("\n")]
        else:
            rows.append(truncate_line(f"  {theme.style_text(role, line)}", options.width))
    omitted_count = len(lines) - len(visible_lines)
    if show_tail:
        return [*_render_omission(omitted_count, options, "earlier line"), *rows]
    return [*rows, *_render_omission(omitted_count, options)]


def _indent_and_collapse(lines: list[str], max_lines: int, options: RenderOptions) -> list[str]:
    visible_lines = lines if options.expand_tools else lines[:max_lines]
    return [*(f"  {line}" for line in visible_lines), *_render_omission(len(lines) - len(visible_lines), options)]


def _render_omission(line_count: int, options: RenderOptions, noun: str = "more line") -> list[str]:
    """Return the note for `line_count` omitted lines, or an empty list if `line_count` is 0."""
    if not line_count:
        return []
    hint = f" ({options.expand_key} expands)" if options.expand_key else ""
    return [_render_note(f"… {_format_line_count(line_count, noun)}{hint}", options)]


def _render_note(text: str, options: RenderOptions) -> str:
    return "  " + options.theme.style_text("muted", text)


def _format_line_count(line_count: int, noun: str) -> str:
    """Like `format_count`, with thousands separators."""
    return format_count(line_count, noun).replace(str(line_count), f"{line_count:,}", 1)


def count_rows(lines: list[str], width: int) -> int:
    """Return a lower bound for the number of rows that `lines` occupy in a terminal of `width` columns."""
    row_count = 0
    for line in lines:
        if len(line) * 2 <= width:  # it fits even if every character is double-width
            row_count += 1
        else:
            row_count += max(1, math.ceil(get_display_width(line) / width))
    return row_count
