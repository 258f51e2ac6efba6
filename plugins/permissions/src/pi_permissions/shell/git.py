"""Parsing of the file selection of `git add` and `git commit`."""

from pi_permissions.shell.arguments import Arguments
from pi_permissions.shell.model import Staging


def parse_staging(arguments: Arguments, directory: str | None) -> Staging | None:
    """Return the selection of a Git command that runs in `directory`, or `None` if it stages and commits nothing."""
    name = arguments.spec.name
    if name not in ("git add", "git stage", "git commit") or arguments.has_flag("--dry-run"):
        return None
    has_paths = bool(arguments.operands) or arguments.has_flag("--pathspec-from-file")
    is_interactive = arguments.has_flag("--interactive")
    pathspecs: tuple[str, ...] = ()
    if all(word.is_known for word in arguments.operands):
        pathspecs = tuple(word.text for word in arguments.operands)

    if name == "git commit":
        return Staging(
            directory,
            pathspecs,
            includes_modified=has_paths or is_interactive or arguments.has_flag("-a --all -p --patch"),
            includes_untracked=is_interactive,
            includes_index=not has_paths or arguments.has_flag("-i --include -p --patch --interactive"),
        )
    is_tracked_only = arguments.has_flag("-u --update -p --patch -e --edit --renormalize")
    if arguments.has_flag("-n") or not (
        has_paths or is_tracked_only or arguments.has_flag("-A --all --no-ignore-removal -i --interactive")
    ):
        return None
    return Staging(
        directory,
        pathspecs,
        includes_modified=True,
        includes_untracked=not is_tracked_only,
        includes_ignored=arguments.has_flag("-f --force"),
    )
