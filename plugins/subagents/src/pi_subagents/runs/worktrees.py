"""Creation and finalization of a child's Git worktree and branch."""

import shutil
import tempfile
from pathlib import Path

from pi_worktree import Git, Repository

from pi import Context
from pi.utils import FileLock
from pi_subagents.changes import get_work_tree, get_worktrees_directory
from pi_subagents.runs.record import Worktree, generate_id


async def create_worktree(ctx: Context, directory: Path, run_id: str) -> Worktree:
    """Create a worktree with the current files of the repository at `directory`, including uncommitted changes.

    The user's index and branch are not modified.
    """
    repository = await Repository.open(directory)
    name = f"{run_id}-{generate_id()[:6]}"
    head = await repository.resolve("HEAD")
    base = await _commit_files(ctx, repository, head, "Record the files as a subagent found them")
    worktree = Worktree(str(get_worktrees_directory(ctx) / name), f"pi/{name}", base, str(repository.root))
    async with _create_worktrees_lock(ctx):
        await repository.git.run("worktree", "add", "--quiet", "-b", worktree.branch, worktree.path, base)
    await get_work_tree(ctx, Path(worktree.path)).ensure_baseline()
    return worktree


async def finalize_worktree(ctx: Context, worktree: Worktree, run_id: str) -> bool:
    """Commit the changes in `worktree` to its branch. If there are none, remove both and return `False`."""
    repository = await Repository.open(Path(worktree.path))
    git = repository.git
    branch_ref = f"refs/heads/{worktree.branch}"
    branch_tip = await repository.resolve(branch_ref) or worktree.base
    commit = await _commit_files(ctx, repository, branch_tip, f"Record the work of {run_id}")
    if await git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) == branch_ref:
        await git.run("reset", "--quiet", commit)
    else:  # The child has checked out another ref, which may be one of the user's branches.
        await git.run("update-ref", branch_ref, commit)
    head = await repository.resolve("HEAD")
    has_commits = commit != worktree.base or head != worktree.base
    if has_commits or await git.run("status", "--porcelain", "--ignored", "--untracked-files=all"):
        return True
    main_git = Git(Path(worktree.repository))
    async with _create_worktrees_lock(ctx):
        await main_git.run("worktree", "remove", worktree.path)
        await main_git.run("branch", "--quiet", "-D", worktree.branch)
    return False


def _create_worktrees_lock(ctx: Context) -> FileLock:
    """Return the lock that serializes adding and removing worktrees, because Git fails on an incomplete one."""
    return FileLock(get_worktrees_directory(ctx) / "lock", timeout=None)


async def _commit_files(ctx: Context, repository: Repository, parent: str | None, message: str) -> str:
    """Commit the current files on top of `parent`, or return `parent` if they are unchanged.

    Untracked files that the gates do not permit reading are excluded.
    """
    may_read = get_work_tree(ctx, repository.root).may_read
    untracked_paths = await repository.git.fields("ls-files", "-z", "--others", "--exclude-standard")
    readable_paths = [
        path for path in untracked_paths if not path.endswith("/") and await may_read(repository.root / path)
    ]
    with tempfile.TemporaryDirectory(prefix="pi-") as temporary_directory:
        temporary_index = f"{temporary_directory}/index"
        git = repository.git.with_env(GIT_INDEX_FILE=temporary_index)
        index_path = repository.git_dir / "index"
        if index_path.exists():
            shutil.copy2(index_path, temporary_index)
            await git.run("add", "--update")
        await git.fields("update-index", "--add", "-z", "--stdin", paths=readable_paths)
        tree = await git.text("write-tree")
    if parent and tree == await repository.resolve(f"{parent}^{{tree}}"):
        return parent
    parent_arguments = ("-p", parent) if parent else ()
    return await repository.git.text("commit-tree", tree, *parent_arguments, "-m", message)
