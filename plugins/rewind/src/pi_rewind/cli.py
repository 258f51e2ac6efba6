"""The `pi rewind` subcommand."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import click
from pi_worktree import shown

from pi import Host, PiError, SessionLog, Workspace
from pi.sessions import read_session_header
from pi.subcommand import ConsoleUI, echo, with_workspace
from pi.utils import encode_json, find_repository_root, format_table
from pi_rewind import report
from pi_rewind.checkpoint_log import CheckpointLog, read_inherited_checkpoints
from pi_rewind.entries import Checkpoint
from pi_rewind.internal_files import InternalFiles
from pi_rewind.settings import RewindSettings
from pi_rewind.store import SnapshotStore
from pi_rewind.timeline import RestoreTarget, Timeline, create_entry_appender

_session_option = click.option("--session", metavar="PATH|ID", help="By default, this directory's newest session.")
_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
_number_argument = click.argument("number", type=int)


@click.group()
def rewind() -> None:
    """Restore files from a checkpoint of a session."""


@contextlib.asynccontextmanager
async def _open_timeline(workspace: Workspace, reference: str | None, *, write: bool) -> AsyncIterator[Timeline]:
    """Yield the timeline of the session `reference`. An unsaved session is opened to evaluate the read gates."""
    async with await Host.start(workspace) as host:
        path = host.store.resolve_reference(reference) if reference else next(iter(host.store.list_paths()), None)
        if path is None:
            raise PiError(f"{workspace.cwd} has no session. Name one with --session.")
        header = read_session_header(path)
        cwd = Path(header.cwd) if header and header.cwd and Path(header.cwd).is_dir() else workspace.cwd
        if find_repository_root(cwd.resolve()) != find_repository_root(workspace.cwd.resolve()):
            raise PiError(f"That session belongs to {cwd}. Run this there, where its settings apply.")
        settings = host.settings.read("rewind", RewindSettings)
        gate_context = (await host.open(host.create_log(save=False))).get_context("rewind")
        with contextlib.closing(SessionLog.open(path, lambda warning: echo(warning, err=True), write=write)) as log:
            store = await SnapshotStore.open(workspace.cwd, settings, gate_context.may_read, InternalFiles(host, log))
            checkpoint_log = CheckpointLog(log, read_inherited_checkpoints(log))
            yield Timeline(
                store, checkpoint_log, create_entry_appender(log), settings, workspace.agent_dir, workspace.cwd
            )


def _get_checkpoint(timeline: Timeline, number: int) -> Checkpoint:
    checkpoints = timeline.checkpoint_log.checkpoints
    if not 1 <= number <= len(checkpoints):
        raise PiError(f"There is no checkpoint {number}: the session has {len(checkpoints)}. See `pi rewind list`.")
    return checkpoints[number - 1]


async def _confirm(question: str, yes: bool) -> bool:
    if yes or await ConsoleUI().confirm(question):
        return True
    echo("Nothing was changed. --yes skips the question.", err=True)
    return False


async def _confirm_and_restore(timeline: Timeline, destination: RestoreTarget, question: str, yes: bool) -> int:
    preview = await timeline.build_preview(destination)
    echo(preview.format_text(None))
    if preview.plan.steps or await timeline.has_interrupted_restore():
        if not await _confirm(question, yes):
            return 1
        echo(report.format_result(await timeline.restore(destination), None))
    return 0


@rewind.command("list")
@_session_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@with_workspace
async def list_checkpoints(workspace: Workspace, session: str | None, as_json: bool) -> None:
    """List the checkpoints, oldest first."""
    async with _open_timeline(workspace, session, write=False) as timeline:
        rows = report.build_rows(
            timeline.checkpoint_log.log, timeline.checkpoint_log.checkpoints, await timeline.store.read_snapshots()
        )
    if as_json:
        click.echo(encode_json(rows))
    else:
        cells = [
            (str(row.number), row.local_time, "expired" if row.expired else row.commit[:8], row.description)
            for row in rows
        ]
        echo(format_table(cells) or "This session has no checkpoint.")


@rewind.command("diff")
@_number_argument
@_session_option
@with_workspace
async def show_diff(workspace: Workspace, number: int, session: str | None) -> None:
    """Show what restoring a checkpoint would change."""
    async with _open_timeline(workspace, session, write=False) as timeline:
        preview = await timeline.build_preview(_get_checkpoint(timeline, number))
        echo(preview.format_text(None))
        plan = preview.plan
        # The current snapshot lacks ignored files, so Git would show them as added.
        pathspecs = [f":(literal){path}" for path in plan.steps if path not in plan.uncaptured_paths]
        for start in range(0, len(pathspecs), 200):
            trees = (plan.current.tree, plan.target.tree)
            patch = await timeline.store.shadow.git.run(
                "diff-tree", "-p", *trees, "--", *pathspecs[start : start + 200]
            )
            echo(patch.decode(errors="replace").removesuffix("\n"))
        for path in sorted(plan.uncaptured_paths):
            echo(f"No patch is shown for {shown(path)}, which is ignored.")


@rewind.command("restore")
@_number_argument
@_session_option
@_yes_option
@with_workspace
async def restore_checkpoint(workspace: Workspace, number: int, session: str | None, yes: bool) -> int:
    """Restore the files of a checkpoint without changing the conversation."""
    async with _open_timeline(workspace, session, write=True) as timeline:
        return await _confirm_and_restore(timeline, _get_checkpoint(timeline, number), "Restore the files?", yes)


@rewind.command("undo")
@_session_option
@_yes_option
@with_workspace
async def undo_restore(workspace: Workspace, session: str | None, yes: bool) -> int:
    """Undo the last restore, or roll back an interrupted one."""
    async with _open_timeline(workspace, session, write=True) as timeline:
        if await timeline.has_interrupted_restore():
            if not await _confirm("Roll back the interrupted restore?", yes):
                return 1
            if plan := await timeline.recover(finish=False):
                echo(report.format_result(plan, None))
            return 0
        restore_record = await timeline.find_undoable_restore()
        if restore_record is None:
            raise PiError("This session has no restore to undo.")
        return await _confirm_and_restore(timeline, restore_record, "Undo the last restore?", yes)
