"""The status lines around the editor: the activity indicator, the queued messages and the footer."""

import contextlib
import math
import time
from pathlib import Path

from pi import events
from pi.frontends.terminal.theme import Theme, collapse_whitespace, get_display_width, truncate_line
from pi.host.session import Session
from pi.utils.errors import PiError
from pi.utils.files import read_text
from pi.utils.paths import find_repository_root

SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPINNER_INTERVAL_SECONDS = 0.1


class ActivityIndicator:
    """The line with the spinner, the current activity and the elapsed time."""

    def __init__(self) -> None:
        self._start_time: float | None = None
        self._label = "Working"
        self._retry_time = 0.0

    def handle_event(self, event: events.Event) -> None:
        match event:
            case events.MessageUpdate(assistant_message_event=update):
                if update.type.endswith("_start"):
                    self._label = f"Calling {update.tool_name}" if update.tool_name else "Working"
            case events.CompactionStart():
                self._label = "Compacting"
            case events.AutoRetryStart(attempt, max_attempts, delay_ms):
                self._label = f"Retry {attempt} of {max_attempts}"
                self._retry_time = time.monotonic() + delay_ms / 1000
            case events.CompactionEnd() | events.TurnStart() | events.MessageEnd() | events.AutoRetryEnd():
                self._label = "Working"
                self._retry_time = 0

    def render_lines(self, is_busy: bool, interrupt_key: str, theme: Theme) -> list[str]:
        if not is_busy:
            self._start_time = None
            return []
        now = time.monotonic()
        if self._start_time is None:
            self._start_time = now
        minutes, seconds = divmod(int(now - self._start_time), 60)
        if self._retry_time > now:
            duration = f"in {math.ceil(self._retry_time - now)}s"
        elif minutes:
            duration = f"{minutes}m {seconds}s"
        else:
            duration = f"{seconds}s"
        spinner_frame = SPINNER_FRAMES[int(now / SPINNER_INTERVAL_SECONDS) % len(SPINNER_FRAMES)]
        text = f"{collapse_whitespace(self._label)} {duration} · {interrupt_key} stops"
        return ["", f"{theme.style_text('accent', spinner_frame)} {theme.style_text('muted', text)}"]


def render_queued_messages(session: Session, dequeue_key: str, theme: Theme) -> list[str]:
    queued = session.queued
    lines = [collapse_whitespace(f"Steering: {text}") for text in queued.steering]
    lines += [collapse_whitespace(f"Follow-up: {text}") for text in queued.follow_up]
    if lines:
        lines.append(f"{dequeue_key} restores them to the editor")
    return [theme.style_text("muted", f"  {line}") for line in lines]


class Footer:
    """The lines below the editor: working directory, model, context usage, cost and plugin statuses."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._cache_key: object = None
        self._location = ""
        self._context_tokens = 0

    def render_lines(self, statuses: list[str], theme: Theme, width: int) -> list[str]:
        session = self._session
        cache_key = (len(session.log.nodes), session.log.leaf_id, session.busy)
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            self._context_tokens = session.context_tokens
            self._location = _format_location(session)
        separator = theme.style_text("muted", " · ")
        left_text = theme.style_text("muted", self._location)
        right_text = separator.join(self._render_model_fields(theme))
        padding_width = width - 1 - get_display_width(left_text) - get_display_width(right_text)
        if padding_width >= 2:
            lines = [left_text + " " * padding_width + right_text]
        else:
            lines = [theme.style_text("muted", _truncate_start(self._location, width)), right_text]
        if statuses:
            status_line = separator.join(theme.style_text("muted", collapse_whitespace(status)) for status in statuses)
            lines.append(truncate_line(status_line, width))
        return lines

    def _render_model_fields(self, theme: Theme) -> list[str]:
        session = self._session
        if model := session.model:
            fields = [theme.style_text(None, collapse_whitespace(model.id))]
            if model.reasoning:
                fields.append(theme.style_text("muted", session.thinking))
            usage_ratio = self._context_tokens / model.context_window
            usage_text = f"{usage_ratio:.0%} of {_format_token_count(model.context_window)}"
            fields.append(theme.style_text(_get_usage_role(usage_ratio), usage_text))
        else:
            fields = [theme.style_text("warning", "no model: /login")]
        if cost := session.usage.cost.total:
            precision = 2 if cost >= 1 else 3
            fields.append(theme.style_text("muted", f"${cost:.{precision}f}"))
        return fields


def _get_usage_role(usage_ratio: float) -> str:
    if usage_ratio > 0.9:
        return "error"
    if usage_ratio > 0.7:
        return "warning"
    return "muted"


def _format_location(session: Session) -> str:
    """Return the working directory, the Git branch and the name of `session` as one line."""
    cwd = session.cwd
    home = Path.home()
    location = str("~" / cwd.relative_to(home) if cwd.is_relative_to(home) else cwd)
    if branch := _read_git_branch(cwd):
        location += f" ({branch})"
    if name := session.log.name:
        location += f" · {name}"
    return collapse_whitespace(location)


def _read_git_branch(cwd: Path) -> str:
    """Return the branch name or abbreviated commit id in `HEAD`. This runs after every message, so it avoids `git`."""
    with contextlib.suppress(OSError, PiError):
        if root := find_repository_root(cwd):
            git_directory = root / ".git"
            if not git_directory.is_dir():
                git_directory = root / read_text(git_directory).removeprefix("gitdir:").strip()
            head = read_text(git_directory / "HEAD").strip()
            if head.startswith("ref:"):
                return head.removeprefix("ref: refs/heads/").removesuffix(".invalid")
            return head[:7]
    return ""


def _truncate_start(text: str, width: int) -> str:
    return text if len(text) < width else f"…{text[2 - width :]}"


def _format_token_count(token_count: int) -> str:
    return f"{token_count / 1e6:.3g}M" if token_count >= 1e6 else f"{token_count / 1e3:.0f}k"
