"""The review log: one JSON line for each decision."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from pi import Context, PiError
from pi.utils import (
    FileLock,
    JsonDecoder,
    create_private_directory,
    describe_error,
    encode_json,
    redact_secrets,
    truncate_text,
)
from pi_permissions.policy.decisions import Decision

MAX_BYTES = 5 * 2**20
BACKUP_COUNT = 3
MAX_UNITS = 50
MAX_TEXT_LENGTH = 500


class LoggedUnit(Struct, rename="camel", omit_defaults=True):
    """The redacted record of one check and its decision."""

    surface: str
    text: str
    verdict: str
    rule: str | None = None
    layer: str | None = None
    high_risk: bool = False
    scope: str | None = None
    """Set if the check needed approval and a pattern grant can apply to it."""


class LogEntry(Struct):
    """One line of the log, which records the outcome of one call."""

    version: int
    time: str
    session: str
    role: str | None
    tool: str
    verdict: str
    decider: str
    units: list[LoggedUnit]


@cache
def get_log_path(agent_dir: Path, backup_index: int = 0) -> Path:
    """Return the path of the current log, or of a rotated one if `backup_index` is positive."""
    name = f"review.{backup_index}.jsonl" if backup_index else "review.jsonl"
    return agent_dir / "permissions" / name


def log_decision(ctx: Context, tool: str, decisions: Sequence[Decision], verdict: str, decider: str) -> None:
    """Append an entry with the strictest `MAX_UNITS` of `decisions`. A write error only produces a warning."""
    relevant_decisions = [
        decision
        for decision in decisions
        if decision.action != "allow" or decision.check.surface in ("bash", "url", "mcp", tool)
    ]
    relevant_decisions.sort(key=lambda decision: -decision.strictness)
    timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    units = [_build_unit(decision, ctx) for decision in relevant_decisions[:MAX_UNITS]]
    entry = LogEntry(1, timestamp, ctx.session.id, ctx.session.options.agent, tool, verdict, decider, units)
    try:
        _append_line(ctx.agent_dir, encode_json(entry) + b"\n")
    except (OSError, PiError) as error:
        ctx.warn(f"The permission log cannot be written: {describe_error(error)}")


def _build_unit(decision: Decision, ctx: Context) -> LoggedUnit:
    check = decision.check
    text = check.text
    if "print" in check.groups:  # the arguments may be the content of a file
        text = text.partition(" ")[0]
    first_line = text.partition("\n")[0][: 20 * MAX_TEXT_LENGTH]
    text = truncate_text(redact_secrets(ctx.mask(first_line)), MAX_TEXT_LENGTH)
    unit = LoggedUnit(check.surface, text, decision.action, high_risk=decision.is_high_risk)
    if check.scope and decision.needs_approval and not decision.is_exact:
        unit.scope = redact_secrets(ctx.mask(check.scope))
    if rule := decision.rule:
        unit.rule = str(rule) if rule.layer == "baseline" else redact_secrets(ctx.mask(str(rule)))
        unit.layer = rule.layer
    return unit


def _append_line(agent_dir: Path, line: bytes) -> None:
    path = get_log_path(agent_dir)
    if not os.path.exists(path):
        create_private_directory(path.parent)
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(line)
        size = file.tell()
    if size > MAX_BYTES:
        _rotate_log(agent_dir)


def _rotate_log(agent_dir: Path) -> None:
    path = get_log_path(agent_dir)
    with FileLock(path.with_suffix(".lock")):
        if os.path.exists(path) and path.stat().st_size > MAX_BYTES:  # another process may have rotated it
            for backup_index in reversed(range(BACKUP_COUNT)):
                with contextlib.suppress(FileNotFoundError):
                    get_log_path(agent_dir, backup_index).replace(get_log_path(agent_dir, backup_index + 1))


def read_entries(agent_dir: Path) -> Iterator[LogEntry]:
    """Yield the entries of all log files, oldest first. Truncated lines are skipped."""
    decoder = JsonDecoder(LogEntry)
    for backup_index in reversed(range(BACKUP_COUNT + 1)):
        with contextlib.suppress(FileNotFoundError), open(get_log_path(agent_dir, backup_index), "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):
                    yield decoder.decode(line)
