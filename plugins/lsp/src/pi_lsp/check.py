"""Checking one file with one server, and formatting the result."""

import asyncio
from pathlib import Path

from pi import Context, PiError
from pi.utils import format_count, truncate_text
from pi_lsp.client import LspClient
from pi_lsp.positions import decode_position, split_lines
from pi_lsp.rpc import Json
from pi_lsp.server import LanguageServer

MAX_DIAGNOSTICS_AFTER_EDIT = 20
MAX_DIAGNOSTICS_ON_REQUEST = 200
REQUEST_TIMEOUT_SECONDS = 30
TIMEOUT_REASON = "it sent no report in time."
MALFORMED_REPORT_ERRORS = (LookupError, TypeError, AttributeError)
_SEVERITIES = {1: "error", 2: "warning", 3: "note", 4: "hint"}


async def check_file(
    server: LanguageServer, file: Path, deadline: float | None, force: bool = False
) -> list[str] | str:
    """Return one line for each diagnostic of the current text of `file`, or the reason why it was not checked.

    With `deadline` set to `None`, wait for the server to start and use a longer timeout. `force` sends unchanged text.
    """

    async def run_check(client: LspClient) -> list[str]:
        timeout = min(REQUEST_TIMEOUT_SECONDS, server.config.diagnostics_wait_ms / 100)
        check_deadline = deadline or asyncio.get_running_loop().time() + timeout
        async with asyncio.timeout_at(check_deadline):
            await client.documents.sync_external_changes(server.ctx, exclude=file)
        document = client.documents.sync_document(file, force=force or client.documents.needs_recheck(file))
        return format_diagnostics(
            server.ctx, await client.wait_for_diagnostics(document, check_deadline), document.text
        )

    try:
        return await server.run_operation(file, run_check, startup_deadline=deadline)
    except TimeoutError:
        return TIMEOUT_REASON if deadline is None else f"{TIMEOUT_REASON} Ask lsp_diagnostics later."
    except PiError as error:
        return str(error)
    except MALFORMED_REPORT_ERRORS:
        return "it sent a report that does not follow the protocol."


def get_severity(diagnostic: Json) -> int:
    """Return the LSP severity of `diagnostic`. A missing one is 1, an error."""
    return diagnostic.get("severity") or 1


def format_diagnostics(ctx: Context, diagnostics: list[Json], text: str) -> list[str]:
    """Return one line for each distinct diagnostic of `text`, sorted by severity and position."""
    lines = split_lines(text)
    sorted_diagnostics = sorted(
        diagnostics,
        key=lambda diagnostic: (get_severity(diagnostic), decode_position(lines, diagnostic["range"]["start"])),
    )
    return list(dict.fromkeys(_format_diagnostic(ctx, diagnostic, lines) for diagnostic in sorted_diagnostics))


def _format_diagnostic(ctx: Context, diagnostic: Json, lines: list[str]) -> str:
    line, character = decode_position(lines, diagnostic["range"]["start"])
    origin = " ".join(str(diagnostic[key]) for key in ("source", "code") if diagnostic.get(key))
    message = truncate_text(" ".join(ctx.mask(diagnostic["message"]).split()), 500)
    severity = _SEVERITIES.get(get_severity(diagnostic), "note")
    return f"{line}:{character} {severity}: {message}" + (f" ({origin})" if origin else "")


def format_report(label: str, outcome: list[str] | str, max_lines: int) -> str:
    """Format an `outcome` of `check_file` under the heading `label`, with at most `max_lines` diagnostics."""
    if isinstance(outcome, str):
        return f"[lsp {label}] Not checked: {outcome}"
    if not outcome:
        return f"[lsp {label}] No problems."
    lines = [f"[lsp {label}] {format_count(len(outcome), 'problem')}:", *outcome[:max_lines]]
    if len(outcome) > max_lines:
        lines.append(f"… and {len(outcome) - max_lines} more.")
    return "\n".join(lines)
