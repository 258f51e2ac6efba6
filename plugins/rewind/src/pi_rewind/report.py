"""Text formatting of previews, restore results and checkpoint lists."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from pi_worktree import OmissionReason, shown

from pi import AssistantMessage, MessageEntry, SessionLog, ToolUse, UserMessage
from pi.model import get_text
from pi.utils import escape_controls, format_count
from pi_rewind.entries import Checkpoint
from pi_rewind.plan import OMISSION_DESCRIPTIONS, Plan

MAX_DIALOG_PATHS = 10
MAX_NOTICE_PATHS = 50
_EXTERNAL_CHANGE_LABEL = "changed outside this session"
_VERBS = {"added": "add", "changed": "change", "deleted": "delete"}


def _indent_and_truncate(lines: Sequence[str], limit: int | None) -> list[str]:
    visible_lines = list(lines[:limit])
    if limit is not None and len(lines) > limit:
        visible_lines.append(f"… and {len(lines) - limit} more")
    return [f"  {line}" for line in visible_lines]


def _format_reasons(title: str, reasons: Mapping[str, str], limit: int | None) -> list[str]:
    lines = [shown(f"{path} ({reason})") for path, reason in sorted(reasons.items())]
    return [title, *_indent_and_truncate(lines, limit)] if lines else []


class Preview(Struct, frozen=True):
    """A restore plan with the warnings to show before it is confirmed."""

    plan: Plan
    external_changes: set[str]
    """The paths that changed outside this session's turns."""
    head_moved: bool

    @property
    def summary(self) -> str:
        steps = self.plan.steps
        if not steps:
            return "no file has to change"
        counts = Counter[str](step.kind for step in steps.values())
        totals = ", ".join(f"{counts[kind]} to {verb}" for kind, verb in _VERBS.items() if counts[kind])
        summary = f"{format_count(len(steps), 'file')} ({totals})"
        if external_count := len(self.external_changes & steps.keys()):
            summary += f"; {external_count} {_EXTERNAL_CHANGE_LABEL}"
        return summary

    def format_text(self, limit: int | None = MAX_DIALOG_PATHS) -> str:
        """Return the preview with at most `limit` paths, externally changed ones first."""
        rows = []
        for step in sorted(self.plan.steps.values(), key=lambda step: step.path not in self.external_changes):
            suffix = f"  ({_EXTERNAL_CHANGE_LABEL})" if step.path in self.external_changes else ""
            rows.append(f"{_VERBS[step.kind]:6} {shown(step.path)}{suffix}")
        lines = [f"{self.summary}:" if rows else "The files already match.", *_indent_and_truncate(rows, limit)]
        lines += _format_reasons("Skipped:", self.plan.skipped, limit and limit // 3)
        if self.head_moved:
            lines.append("HEAD has moved since then. Commits, branches and the index stay as they are.")
        return "\n".join(lines)


def format_result(plan: Plan, limit: int | None = MAX_DIALOG_PATHS) -> str:
    counts = Counter[str](step.kind for step in plan.steps.values())
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in _VERBS if counts[kind])
    summary = f"Restored {format_count(len(plan.steps), 'file')}: {totals}." if plan.steps else "No file had to change."
    return "\n".join([summary, *_format_reasons("Skipped:", plan.skipped, limit)])


def format_model_notice(plan: Plan) -> str:
    rows = [f"{step.kind}: {shown(path)}" for path, step in plan.steps.items()]
    title = "The user restored files from a checkpoint. What you saw of these is out of date (paths from the Git root):"
    return "\n".join([title, *_indent_and_truncate(rows, MAX_NOTICE_PATHS)]) if rows else ""


def format_omissions(
    title: str, paths: Mapping[str, OmissionReason], limit: int | None = MAX_DIALOG_PATHS
) -> list[str]:
    return _format_reasons(title, {path: OMISSION_DESCRIPTIONS[reason] for path, reason in paths.items()}, limit)


class CheckpointRow(Struct, frozen=True, rename="camel"):
    """A checkpoint as `pi rewind list --json` prints it."""

    number: int
    entry_id: str
    commit: str
    timestamp: str
    kind: str
    text: str
    label: str | None
    expired: bool

    @property
    def local_time(self) -> str:
        try:
            return datetime.fromisoformat(self.timestamp).astimezone().strftime("%b %d %H:%M:%S")
        except ValueError:
            return ""

    @property
    def description(self) -> str:
        preposition = {"prompt": "before", "turn": "after"}.get(self.kind, "at")
        label_prefix = f"[{self.label}] " if self.label else ""
        return escape_controls(f"{label_prefix}{preposition}: {self.text}")


def build_rows(
    log: SessionLog, checkpoints: Sequence[Checkpoint], stored_snapshots: Mapping[str, str]
) -> list[CheckpointRow]:
    """Return a row for each of `checkpoints`. One whose commit is not in `stored_snapshots` is marked as expired."""
    labels = log.labels
    rows = []
    for number, checkpoint in enumerate(checkpoints, 1):
        node = log.get_node(checkpoint.entry_id)
        entry = log.read_entry(node)
        message = entry.message if isinstance(entry, MessageEntry) else None
        if isinstance(message, UserMessage):
            kind = "prompt"
            text = message.typed or get_text(message.content)
        elif isinstance(message, AssistantMessage):
            kind = "turn"
            text = ", ".join(map(_summarize_call, message.calls))
        else:
            kind = "prompt" if node.type == "custom_message" else "summary"
            text = node.kind or node.type.replace("_", " ")
        text = " ".join(text[:200].split())
        if len(text) > 60:
            text = f"{text[:59]}…"
        timestamp = entry.timestamp if entry else ""
        is_expired = checkpoint.commit not in stored_snapshots
        rows.append(
            CheckpointRow(number, node.id, checkpoint.commit, timestamp, kind, text, labels.get(node.id), is_expired)
        )
    return rows


def _summarize_call(call: ToolUse) -> str:
    return f"{call.name} {call.arguments.get('path') or call.arguments.get('command') or ''}".strip()
