"""Replacing a tool result with a compacted one that lists the omissions and the path of the full output."""

import asyncio
import os
from collections import Counter
from pathlib import Path

from pi import Context, ToolCall, ToolResult, replace
from pi.utils import atomic_write, read_bytes
from pi_rtk.filtering import REPEATED_LINES_RULE, apply_rules, filter_output
from pi_rtk.format_detection import detect_formats
from pi_rtk.settings import CompactionRecord, OutputCompactionSettings, SessionState, get_settings
from pi_rtk.truncation import truncate_output

MAX_OUTPUT_BYTES = 128 * 2**20
MIN_OUTPUT_CHARACTERS = 500
"""Below this, the note would cost more than could be saved."""
MAX_SIZE_RATIO = 0.9
_MIN_SIGNAL_EXIT_CODE = 124  # exit codes from 124 come from `timeout` or from a shell whose child was killed
_DEFINITION_PATTERN = (
    r"[ \t]*+(?:(?:export|pub|public|async) )*+(?:def|class|function|fn|func|interface|struct|impl|##?) .*"
)


async def compact_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    """Return the compacted `result` of a `bash` or `read` call, or `None` to leave it unchanged."""
    settings = get_settings(ctx)
    options = settings.output_compaction
    if not (settings.enabled and options.enabled):
        return None
    is_spilled = "fullOutputPath" in (result.details or {})
    if len(result.text) < MIN_OUTPUT_CHARACTERS and not is_spilled:
        return None
    if call.name == "read":
        program = "read"
        compacted = _compact_read_result(call, result, options, ctx)
    else:
        program, compacted = await _compact_bash_result(call.args["command"], result, options, ctx) or ("", None)
    if compacted and options.track_savings:
        record = CompactionRecord(program, len(result.text.encode()), len(compacted.text.encode()))
        ctx.state(SessionState).savings.append(record)
    return compacted


async def _compact_bash_result(
    command: str, result: ToolResult, options: OutputCompactionSettings, ctx: Context
) -> tuple[str, ToolResult] | None:
    detected = detect_formats(command)
    if not detected:
        return None
    details = result.details or {}
    output = result.text
    status = ""
    if result.is_error:
        output, _, status = result.text.rpartition("\n\n")
    spill_path = details.get("fullOutputPath")
    if spill_path:
        path = Path(spill_path)
        if os.path.getsize(path) > MAX_OUTPUT_BYTES:
            return None
        output = ctx.mask((await asyncio.to_thread(read_bytes, path, MAX_OUTPUT_BYTES)).decode(errors="replace"))
    elif output.rpartition("\n")[2].startswith("[Showing the last "):  # the host could not save the full output
        return None
    else:
        path = ctx.session_dir() / f"{os.urandom(4).hex()}.txt"
    is_finished = not result.is_error or 0 < details.get("exitCode", 0) < _MIN_SIGNAL_EXIT_CODE
    may_have_failed = result.is_error or detected.is_wrapper
    filtered = await asyncio.to_thread(
        filter_output,
        output,
        detected.formats,
        options,
        ctx.output_limit,
        is_finished=is_finished,
        may_have_failed=may_have_failed,
    )
    if not (filtered and filtered.omissions):
        return None
    if may_have_failed and filtered.is_truncated and not spill_path:  # the output fits the limit only without the note
        return None
    note = f"[Left out: {', '.join(filtered.omissions)}. Full output: {path}]"
    text = "\n\n".join(filter(None, [filtered.text, note, status]))
    # The original result of a spilled output holds only its end, so it may lack a failure that `text` has.
    if not (spill_path and may_have_failed) and len(text) > MAX_SIZE_RATIO * (len(output) + len(status)):
        return None
    if not spill_path:
        atomic_write(path, output, private=True)
    return detected.program, ToolResult(text, result.is_error, {**details, "fullOutputPath": str(path)})


def _compact_read_result(
    call: ToolCall, result: ToolResult, options: OutputCompactionSettings, ctx: Context
) -> ToolResult | None:
    """Reduce a long file to its start, end and definitions. Ranges, `SKILL.md` and `AGENTS.md` are not compacted."""
    max_chars = options.truncate.max_chars
    requires_exact_text = call.args.keys() & {"offset", "limit"} or call.args["path"].endswith(
        ("SKILL.md", "AGENTS.md")
    )
    if requires_exact_text or result.is_error or not options.read_compaction.enabled or len(result.text) <= max_chars:
        return None
    removed_counts: Counter[str] = Counter()
    text = apply_rules(f"\n{result.text.rstrip()}\n", [REPEATED_LINES_RULE], removed_counts)
    text, truncation_notes = truncate_output(
        text, max_chars, ctx.output_limit, [_DEFINITION_PATTERN], prioritize_errors=False
    )
    hint = f"For the exact text, read {call.args['path']} with offset and limit"
    text = f"{text.strip(chr(10))}\n\n[Left out: {', '.join([*removed_counts, *truncation_notes])}. {hint}.]"
    return replace(result, content=text) if len(text) < len(result.text) else None
