"""The location of the user's repository and one of its work trees."""

from pathlib import Path

from msgspec import Struct

from pi_worktree.git import Git, GitError


class Repository(Struct, frozen=True):
    """A work tree and its Git directories."""

    root: Path
    git_dir: Path
    """The Git directory of this work tree."""
    common_dir: Path
    """The Git directory that linked work trees share."""
    object_format: str

    @classmethod
    async def open(cls, directory: Path) -> Repository:
        """Return the repository that contains `directory`. Raise `GitError` if there is none or Git fails."""
        git = Git(directory)
        options = ("--show-object-format", "--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        try:
            values = (await git.text("rev-parse", *options)).split("\n")
        except GitError as error:
            if "not a git repository" in error.stderr:  # Git exits with 128 for every fatal error
                raise GitError(f"{directory} is not in a Git repository.") from None
            raise
        if len(values) != len(options):  # a directory name contains a newline
            values = [await git.text("rev-parse", option) for option in options]
        object_format, root, git_dir, common_dir = values
        return cls(Path(root), Path(git_dir), (directory / common_dir).resolve(), object_format)

    @classmethod
    async def find(cls, directory: Path) -> Repository | None:
        """Return the repository that contains `directory`, or `None` where `open` raises `GitError`."""
        try:
            return await cls.open(directory)
        except GitError:
            return None

    @property
    def git(self) -> Git:
        return Git(self.root)

    async def resolve(self, revision: str) -> str | None:
        """Return the object id of `revision`, or `None` if it does not exist."""
        return await self.git.text("rev-parse", "--quiet", "--verify", revision, ok=(0, 1)) or None
