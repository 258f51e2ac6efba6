"""The `edit` tool."""

import contextlib
import json
from typing import Any

from msgspec import Struct

from pi import Context, PiError, ToolResult, tool
from pi.utils import format_count, read_bytes
lazy from pi.builtin.tools.diffs import describe_changes
lazy from pi.builtin.tools.matching import apply_changes, plan_changes
lazy from pi.builtin.tools.textfile import TextFile
lazy from pi.builtin.tools.updates import lock_for_update, replace_version
lazy from pi.builtin.tools.versions import build_seen_details, describe_unseen_content, read_current_version


class Edit(Struct, rename="camel"):
    # No docstring: it would be added to the schema in every request.
    old_text: str
    new_text: str


def _normalize_edits(args: dict[str, Any]) -> dict[str, Any]:
    """Return `args` with `edits` as a list. Models also send a top-level edit, a single object or a JSON string."""
    edits = args.get("edits") or []
    if isinstance(edits, str):
        with contextlib.suppress(ValueError):
            edits = json.loads(edits, strict=False)
    if isinstance(edits, dict):
        edits = [edits]
    if isinstance(edits, list) and args.get("oldText") is not None:
        top_level_edit = {"oldText": args["oldText"], "newText": args.get("newText")}
        edits = edits if top_level_edit in edits else [*edits, top_level_edit]
    return args | {"edits": edits}


@tool(
    writes="path",
    prepare=_normalize_edits,
    guidance="Change existing files with edit. Keep each oldText short, and put all edits to a file in one call.",
)
def edit(ctx: Context, path: str, edits: list[Edit], encoding: str | None = None) -> ToolResult:
    """Replace text in a file. Each oldText must occur exactly once in the file as it is now; edits may not overlap."""
    target = ctx.resolve(path)
    with lock_for_update(ctx, target):
        version = read_current_version(target)
        data = read_bytes(target)
        try:
            file = TextFile(data, encoding)
            changes = plan_changes(file.text, [(edit.old_text, edit.new_text) for edit in edits])
            new_data = file.encode(apply_changes(file.text, changes))
        except PiError as error:
            raise PiError(f"{path} was not changed: {error}") from None
        replace_version(target, version, new_data)
        new_version = read_current_version(target)
    details = describe_changes(path, file.text, changes, ctx.mask)
    if describe_unseen_content(ctx, target, version) is None:
        details |= build_seen_details(target, new_version)
    return ToolResult(f"Made {format_count(len(edits), 'edit')} in {path}.", details=details)
