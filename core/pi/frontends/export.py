"""Export of a session's current branch as one HTML file, without scripts or external resources."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from markdown_it import MarkdownIt

from pi.frontends.session_stats import read_message
from pi.frontends.tool_summary import format_argument, summarize_tool_call
from pi.sessions.log import SessionLog
from pi.types.messages import (
    AssistantMessage,
    BranchSummary,
    CompactionSummary,
    Content,
    CustomMessage,
    Image,
    Message,
    ShellMessage,
    Text,
    Thinking,
    ToolResultMessage,
    ToolUse,
    UserMessage,
    get_blocks,
)
from pi.utils.errors import PiError
from pi.utils.files import atomic_write
from pi.utils.text import escape_controls
from pi.utils.untracked import create_untracked_directory

_MARKDOWN_PARSER = MarkdownIt("js-default", {"breaks": True}).disable("image")

_HTML_HEAD = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width">
<meta name="referrer" content="no-referrer">
<style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
pre, summary, code { font-family: ui-monospace, monospace; font-size: .85rem }
pre, summary { white-space: pre-wrap; overflow-wrap: anywhere }
pre { background: #8881; padding: .6rem; border-radius: .3rem }
summary { cursor: pointer }
img { max-width: 100% }
table { border-collapse: collapse } td, th { border: 1px solid #8885; padding: .2rem .6rem }
.user { border-left: .25rem solid #39c; background: #39c1; padding: .6rem 1rem; margin-top: 2rem;
  white-space: pre-wrap }
.note { color: #888 }
.error > summary, p.error, del { color: #d44; text-decoration: none }
ins { color: #3a5; text-decoration: none }
</style>
"""


def export_html(log: SessionLog, output_path: Path | None, agent_dir: Path) -> Path:
    """Write the page with mode 0600 and return its path. `output_path` defaults to a file in `agent_dir/exports`."""
    if output_path is None:
        output_path = create_untracked_directory(agent_dir / "exports") / f"pi-session-{log.id.replace('/', '-')}.html"
    if output_path.suffix.lower() not in (".html", ".htm") and output_path.exists():
        raise PiError(f"{output_path} exists and is not an HTML file. Specify a path that ends in .html.")
    title = _escape_text(log.name or "pi session")
    timestamp = _escape_text(log.header.timestamp)
    parts = [_HTML_HEAD, f'<title>{title}</title><h1>{title}</h1><p class="note">{timestamp}</p>']
    pending_calls: dict[str, ToolUse] = {}
    for node in reversed(list(log.iter_ancestors())):
        if message := read_message(log, node):
            parts += _render_message(message, pending_calls)
    atomic_write(output_path, "\n".join(parts), private=True)
    return output_path


def _render_message(message: Message, pending_calls: dict[str, ToolUse]) -> Iterator[str]:
    """Yield the HTML elements of `message`. A tool call is kept in `pending_calls` until its result is rendered."""
    match message:
        case UserMessage():
            yield f'<div class="user">{_render_content(message.content)}</div>'
        case AssistantMessage():
            for block in message.content:
                if isinstance(block, Text):
                    yield _render_markdown(block.text)
                elif isinstance(block, Thinking):
                    yield _render_details("Thinking", _render_markdown(block.thinking), "note")
                else:
                    pending_calls[block.id] = block
            if message.error_message:
                yield f'<p class="error">{_escape_text(message.error_message)}</p>'
        case ToolResultMessage():
            call = pending_calls.pop(message.tool_call_id, None)
            args = call.arguments if call else {}
            title = " ".join(summarize_tool_call(message.tool_name, args))
            yield _render_details(title, _render_tool_result(message, args), "error" if message.is_error else "")
        case ShellMessage():
            yield _render_details(f"! {message.command}", f"<pre>{_escape_text(message.output)}</pre>")
        case CustomMessage(display=True):
            yield _render_details(message.custom_type, f"<pre>{_render_content(message.content)}</pre>", "note")
        case CompactionSummary() | BranchSummary():
            yield _render_details("Summary", _render_markdown(message.summary), "note")


def _render_tool_result(result: ToolResultMessage, args: dict[str, object]) -> str:
    if isinstance(result.details, dict) and isinstance(diff := result.details.get("diff"), str):
        return _render_diff(diff)
    file_content = format_argument(args.get("content", "")) if result.tool_name == "write" else ""
    parts = (_escape_text(file_content), _render_content(result.content))
    return "".join(f"<pre>{part}</pre>" for part in parts if part)


def _render_diff(diff: str) -> str:
    elements = []
    for line in diff.split("\n"):
        tag = {"+": "ins", "-": "del"}.get(line[:1], "span")
        elements.append(f"<{tag}>{_escape_text(line)}</{tag}>")
    return "<pre>" + "\n".join(elements) + "</pre>"


def _render_content(content: str | list[Content]) -> str:
    parts = []
    for block in get_blocks(content):
        if isinstance(block, Image):
            parts.append(f'<img alt="" src="data:{escape(block.mime_type)};base64,{escape(block.data)}">')
        else:
            parts.append(_escape_text(block.text))
    return "\n".join(parts)


def _render_markdown(text: str) -> str:
    html: str = _MARKDOWN_PARSER.render(escape_controls(text))
    return html


def _render_details(title: str, body_html: str, css_class: str = "") -> str:
    return f'<details class="{css_class}"><summary>{_escape_text(title)}</summary>{body_html}</details>'


def _escape_text(text: str) -> str:
    return escape(escape_controls(text))
