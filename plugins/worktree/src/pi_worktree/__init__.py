"""Git work tree helpers for plugins. Each name is imported on first use."""

lazy from pi_worktree.file_filter import Limits, OmissionReason, OmittedPaths, ReadPredicate, TooMuchData
lazy from pi_worktree.git import Git, GitError, gather_pair
lazy from pi_worktree.paths import iter_parents, shown
lazy from pi_worktree.repository import Repository
lazy from pi_worktree.shadow import Shadow
lazy from pi_worktree.snapshot import Blob, Change, Notes, Snapshot
lazy from pi_worktree.tracker import Tracker
lazy from pi_worktree.writer_lock import Holder, TreeBusy, WriterLock

__all__ = [
    "Blob",
    "Change",
    "Git",
    "GitError",
    "Holder",
    "Limits",
    "Notes",
    "OmissionReason",
    "OmittedPaths",
    "ReadPredicate",
    "Repository",
    "Shadow",
    "Snapshot",
    "TooMuchData",
    "Tracker",
    "TreeBusy",
    "WriterLock",
    "gather_pair",
    "iter_parents",
    "shown",
]
