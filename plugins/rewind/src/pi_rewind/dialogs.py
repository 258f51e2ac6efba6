"""The dialog that offers to restore files when the user navigates or forks the conversation."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from pi import Context, Deny, Navigation, PiError, Tool
from pi_rewind.entries import Checkpoint, RestoreRecord
from pi_rewind.recorder import CheckpointsDisabledError, Recorder
from pi_rewind.session_controller import SessionController
from pi_rewind.timeline import RestoreTarget

KEEP_FILES_LABELS = {"tree": "Keep files", "fork": "Conversation only"}
RESTORE_FILES_LABELS = {"tree": "Restore files", "fork": "Files and conversation"}
FILES_ONLY_LABEL = "Files only (no new session)"
UNDO_LABEL = "Undo last restore"
CANCEL_LABEL = "Cancel"
CANCEL_NAVIGATION = Deny("")
"""Cancels the navigation without a message."""


async def handle_navigation(navigation: Navigation, ctx: Context) -> Deny | None:
    kind = navigation.kind
    try:
        if ctx.ui.available and navigation.entry_id:
            denial = await _prompt_for_restore(navigation.entry_id, kind, ctx)
            if denial:
                return denial
    except PiError as error:
        return Deny(str(error))
    if controller := ctx.state(Recorder).controller:
        controller.is_forking = kind == "fork"
    return None


class RestoreOptions(NamedTuple):
    """The restore targets to offer for a session entry, and the preview text."""

    checkpoint: Checkpoint | None
    """`None` if the entry has no checkpoint or the files already match it."""
    undo: RestoreRecord | None
    text: str


async def _build_options(entry_id: str, tools: Mapping[str, Tool], controller: SessionController) -> RestoreOptions:
    await controller.offer_recovery()
    timeline = controller.timeline
    text = "This entry has no checkpoint."
    if checkpoint := timeline.checkpoint_log.find_checkpoint(entry_id, tools):
        preview = await timeline.build_preview(checkpoint)
        text = preview.format_text()
        if not preview.plan.steps:
            checkpoint = None
    if undo := await timeline.find_undoable_restore():
        text += f"\nWith undo: {(await timeline.build_preview(undo)).summary}."
    return RestoreOptions(checkpoint, undo, text)


async def _prompt_for_restore(entry_id: str, kind: str, ctx: Context) -> Deny | None:
    recorder = ctx.state(Recorder)
    try:
        checkpoint, undo, text = await recorder.run_job(partial(_build_options, entry_id, ctx.all_tools))
    except PiError as error:  # the navigation can still proceed
        if not isinstance(error, CheckpointsDisabledError):
            ctx.ui.notify(f"Files cannot be restored. {error}", "warning")
        return None
    choices: dict[str, RestoreTarget | None] = {KEEP_FILES_LABELS[kind]: None}
    if checkpoint:
        choices[RESTORE_FILES_LABELS[kind]] = checkpoint
        if kind == "fork":
            choices[FILES_ONLY_LABEL] = checkpoint
    if undo:
        choices[UNDO_LABEL] = undo
    if len(choices) == 1:
        return None
    choice = await ctx.ui.select(f"Restore the files too?\n{text}", [*choices, CANCEL_LABEL])
    if destination := choices.get(choice or CANCEL_LABEL):
        await recorder.run_job(lambda controller: controller.restore(destination))
    if choice in (KEEP_FILES_LABELS[kind], RESTORE_FILES_LABELS[kind]):
        return None
    recorder.send_restore_notices()
    return CANCEL_NAVIGATION
