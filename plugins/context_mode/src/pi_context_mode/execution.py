"""Code execution. The result is the output or a digest of it, and always reports a failure."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from pi import Context, PiError, ShellResult, ToolResult
from pi.utils import open_regular_file
from pi_context_mode.languages import build_command
from pi_context_mode.parameters import BatchCommand, Language
from pi_context_mode.search import MAX_SEARCH_BYTES, create_measured_result, format_matches
from pi_context_mode.store import compute_checksum, describe_source, index_text, normalize_label, remove_sources

INLINE_BYTES = 50_000
INLINE_BYTES_WITH_INTENT = 5000
MATCH_BYTES = 2500
TAIL_BYTES = 500
MAX_INDEXED_BYTES = 32 * 2**20
ERROR_KEYWORDS = "error exception fatal failed panic traceback"


class _CapturedOutput(NamedTuple):
    """The text of stdout or stderr, up to `MAX_INDEXED_BYTES`, with its total size and last `TAIL_BYTES`."""

    text: str
    byte_count: int
    tail: str
    note: str = ""


def _get_tail(result: ShellResult) -> str:
    return result.output.rstrip().encode()[-TAIL_BYTES:].decode(errors="ignore")


async def _read_full_output(result: ShellResult | None) -> _CapturedOutput:
    if result is None:
        return _CapturedOutput("", 0, "")
    tail = _get_tail(result)
    path = result.full_output_path
    if not path:
        return _CapturedOutput(result.output, len(result.output.encode()), tail, result.notice or "")
    with open_regular_file(path) as file:
        data = await asyncio.to_thread(file.read, MAX_INDEXED_BYTES)
    byte_count = path.stat().st_size
    note = f"The full output is in {path}"
    if byte_count > len(data):
        note = f"Only the first {len(data):,} of {byte_count:,} bytes are indexed. {note}"
    return _CapturedOutput(data.decode(errors="ignore"), byte_count, tail, note)


def _describe_failure(result: ShellResult, timeout_ms: float | None) -> str:
    """Return why the command failed, or an empty string if it succeeded."""
    if result.stopped == "timeout":
        return f"Stopped after {timeout_ms:g} ms."
    if result.stopped:
        return "Stopped: its output exceeded 1 GB."
    if not result.exit_code:
        return ""
    if result.exit_code < 0:
        return f"Killed by signal {-result.exit_code}."
    return f"Exit code {result.exit_code}."


def _resolve_working_directory(ctx: Context, cwd: str | None) -> Path:
    directory = ctx.resolve(cwd or ".")
    if not directory.is_dir():
        raise PiError(f"cwd: {directory} is not a directory.")
    return directory


async def execute_code(
    ctx: Context,
    language: Language,
    code: str,
    *,
    timeout_ms: float | None,
    intent: str | None,
    cwd: str | None = None,
    file: Path | None = None,
) -> ToolResult:
    """Run `code` and return its output, or index the output and return a digest if it exceeds the inline limit."""
    if file:
        open_regular_file(file).close()
    command = build_command(language, code, file)
    directory = _resolve_working_directory(ctx, cwd)

    async def report_progress(partial_result: ShellResult) -> None:
        await ctx.progress(_get_tail(partial_result))

    result = await ctx.shell(
        command, cwd=directory, timeout=timeout_ms and timeout_ms / 1000, on_output=report_progress, split=True
    )
    stdout = await _read_full_output(result)
    stderr = await _read_full_output(result.stderr)
    failure = _describe_failure(result, timeout_ms)
    label = f"{language}:{compute_checksum(f'{directory} {command}')}"
    returned_streams = [stdout, stderr] if failure else [stdout]
    inline_limit = INLINE_BYTES_WITH_INTENT if intent else INLINE_BYTES
    exceeds_limit = sum(stream.byte_count for stream in returned_streams) > inline_limit
    streams = {label: stdout, f"{label}:stderr": stderr}
    await remove_sources(ctx, list(streams))  # otherwise an error from the previous run would still match
    if exceeds_limit or any(stream.note for stream in returned_streams):
        parts = await _build_digest(ctx, streams, intent, has_failed=bool(failure))
    else:
        parts = [stdout.text.rstrip("\n") or "(no output)"]
        streams = {} if failure else {f"{label}:stderr": stderr}
        if stderr.byte_count and failure:
            parts.append(f"stderr:\n{stderr.text.rstrip()}")
        elif stderr.byte_count:  # a script can exit with 0 after one of its commands failed
            source = await index_text(ctx, f"{label}:stderr", stderr.text)
            parts.append(f"[stderr is indexed as {describe_source(source)}.]")
    text = "\n\n".join(filter(None, [*parts, failure]))
    indexed_labels = [name for name, stream in streams.items() if stream.byte_count]
    return create_measured_result(
        text, stdout.byte_count + stderr.byte_count, is_error=bool(failure), sources=indexed_labels
    )


async def _build_digest(
    ctx: Context, streams: dict[str, _CapturedOutput], intent: str | None, *, has_failed: bool
) -> list[str]:
    """Index `streams`, and return their labels, the sections that match `intent`, and their tails."""
    stdout, stderr = streams.values()
    parts = []
    for label, stream in streams.items():
        if stream.byte_count:
            source = await index_text(ctx, label, stream.text)
            parts.append(f"Indexed as {describe_source(source)} for ctx_search. {stream.note}".strip())
    parts.append(await format_matches(ctx, [intent or ERROR_KEYWORDS], list(streams), 3, MATCH_BYTES))
    if stdout.tail:
        parts.append(f"## The end of stdout\n{stdout.tail}")
    if has_failed and stderr.tail:
        parts.append(f"## The end of stderr\n{stderr.tail}")
    return parts


async def execute_batch(
    ctx: Context,
    batch: list[BatchCommand],
    queries: list[str],
    timeout_ms: float | None,
    cwd: str | None,
    concurrency: int,
) -> ToolResult:
    """Run up to `concurrency` commands of `batch` at a time, index their output, and search it for `queries`."""
    directory = _resolve_working_directory(ctx, cwd)
    semaphore = asyncio.Semaphore(concurrency)
    labels = [normalize_label(ctx, f"batch:{batch_command.label}") for batch_command in batch]
    if len(set(labels)) < len(labels):
        raise PiError("No command was run: each command needs a unique label.")
    commands = [build_command("shell", batch_command.command, None) for batch_command in batch]

    async def run_command(command: str) -> ShellResult:
        async with semaphore:
            return await ctx.shell(command, cwd=directory, timeout=timeout_ms and timeout_ms / 1000)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run_command(command)) for command in commands]
    lines = []
    produced_bytes = 0
    failures = [_describe_failure(task.result(), timeout_ms) for task in tasks]
    for label, task, failure in zip(labels, tasks, failures, strict=True):
        stream = await _read_full_output(task.result())
        source = await index_text(ctx, label, stream.text)
        lines.append(f"- {describe_source(source)}: {failure or 'Exit code 0.'} {stream.note}".rstrip())
        if failure and stream.tail:
            lines.append(f"  Its output ends:\n{stream.tail}")
        produced_bytes += stream.byte_count
    text = "\n".join([*lines, "", await format_matches(ctx, queries, labels, 3, MAX_SEARCH_BYTES)]).rstrip()
    return create_measured_result(text, produced_bytes, is_error=any(failures), sources=labels)
