"""The writer lock. It covers a Git work tree, or a plain directory and all its descendants."""

from pathlib import Path

from pi_worktree import Holder, TreeBusy, WriterLock, shown

from pi import Context, PiError
from pi.utils import find_repository_root
from pi_subagents.changes import find_child_worktree


def acquire_writer_lock(ctx: Context, directory: Path, run_id: str) -> WriterLock:
    """Lock the tree that contains `directory` for the run `run_id`.

    Raises:
        PiError: If another writer holds that tree, an ancestor or a descendant.
    """
    lock = WriterLock(ctx.agent_dir, directory)
    try:
        if holder := find_lock_holder(ctx, lock.root) or _find_descendant_holder(ctx, lock.root):
            raise TreeBusy(holder)
        return lock.acquire(run_id, session=ctx.session.id)
    except TreeBusy as error:
        worktree_hint = ", or give this one a `worktree`" if find_repository_root(lock.root) else ""
        raise PiError(f"{error} A tree has one writer at a time: wait for it or stop it{worktree_hint}.") from None


def find_lock_holder(ctx: Context, directory: Path) -> Holder | None:
    """Return the holder of a writer lock that covers `directory`, or `None`."""
    lock = WriterLock(ctx.agent_dir, directory)
    holder = lock.holder()
    if holder or find_child_worktree(ctx.root, lock.root):
        return holder
    for ancestor in lock.root.parents:
        if not find_repository_root(ancestor):
            holder = WriterLock(ctx.agent_dir, ancestor).holder()
            if holder and _is_conflicting(ctx, holder, lock.root):
                return holder
    return None


def _find_descendant_holder(ctx: Context, root: Path) -> Holder | None:
    if find_repository_root(root):
        return None
    for holder in WriterLock.all_holders(ctx.agent_dir):
        holder_root = Path(holder.root)
        if (
            holder_root.is_relative_to(shown(str(root)))
            and _is_conflicting(ctx, holder, holder_root)
            and not find_child_worktree(ctx, holder_root)
        ):
            return holder
    return None


def _is_conflicting(ctx: Context, holder: Holder, inner_root: Path) -> bool:
    """Return whether `holder` conflicts with a nested lock, where `inner_root` is the deeper of the two roots.

    Across sessions a repository is independent of its ancestors. Otherwise a writer in `~` would block every project.
    """
    return holder.session == ctx.session.root.id or not find_repository_root(inner_root)
