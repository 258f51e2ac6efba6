"""Directory traversal that honors ignore files, and glob matching."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

lazy import rignore
lazy from wcmatch import glob as wcmatch_glob

from pi.utils.paths import find_repository_root

SEARCH_TIMEOUT_SECONDS = 20
"""The default timeout of a `FileSearch` or a `TextSearch`."""


def is_in_repository(directory: Path) -> bool:
    """Return whether `directory` is in a Git work tree.

    If it is, no `.gitignore` above the work tree applies. One with `*` in the home directory would hide every file.
    """
    return find_repository_root(directory.resolve()) is not None


def walk_files(
    root: Path,
    *,
    skip: Callable[[Path], bool] | None = None,
    standalone: bool = False,
    max_depth: int | None = None,
    on_undecodable_path: Callable[[], object] = lambda: None,
) -> Iterator[Path]:
    """Yield every file and directory below `root`, in arbitrary order.

    Hidden files are included. `.git`, ignored paths and unreadable paths are not.

    Args:
        root: The directory to walk.
        skip: Takes a path and returns whether to omit it, with everything below it.
        standalone: Whether to follow symlinks and apply only the ignore files inside `root`, as for a skill directory.
        max_depth: The number of levels to descend. 1 yields only the children of `root`.
        on_undecodable_path: Called for each path that is omitted because it is not valid UTF-8.
    """
    walker = rignore.walk(
        root,
        ignore_hidden=False,
        require_git=not standalone and is_in_repository(root),
        follow_links=standalone,
        read_parents_ignores=not standalone,
        read_global_git_ignore=not standalone,
        overrides=["!.git"],
        max_depth=max_depth,
        should_exclude_entry=skip,
    )
    while True:
        try:
            path = next(walker, None)
        except ValueError:
            on_undecodable_path()
            continue
        except OSError:
            continue
        if path is None:
            return
        if path != root:
            yield path


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """Return a predicate for whether a relative path matches a glob.

    Args:
        pattern: A glob, which may use `**`, `{a,b}` and a leading `!` for negation. It matches at any depth, unless
            it starts with `/` or `./`.
    """
    is_negated = pattern.startswith("!")
    glob = pattern.removeprefix("!")
    is_anchored = glob.startswith(("/", "./"))
    glob = glob.removeprefix("./").strip("/") or "*"
    match_path = _compile_glob(glob if is_anchored else f"**/{glob}").match
    # Most paths fail on their last component, which is much faster to test.
    name_glob = glob.rpartition("/")[2]
    match_name = _compile_glob(name_glob if re.fullmatch(r"(?:[^{}]|\{[^{}]*\})+", name_glob) else "*").match
    literal_suffix = re.split(r"[^\w.]", glob)[-1]

    def is_match(path: str) -> bool:
        stripped_path = path.rstrip("/")
        if stripped_path.endswith(literal_suffix) and match_name(stripped_path.rpartition("/")[2]) and match_path(path):
            return not is_negated
        return is_negated

    return is_match


def _compile_glob(glob: str) -> re.Pattern[str]:
    regexes, _ = wcmatch_glob.translate(glob, flags=wcmatch_glob.GLOBSTAR | wcmatch_glob.BRACE | wcmatch_glob.DOTGLOB)
    return re.compile("|".join(regexes) or "(?!)")


def create_scope_matcher(globs: Iterable[str], prefix: str) -> Callable[[str], bool]:
    """Return a predicate for whether a path satisfies all `globs`, each with or without `prefix` before the path.

    A glob with a trailing `/` matches everything in such directories. A glob with a leading `!` excludes the matching
    files and everything in the matching directories.
    """
    predicates = [_create_glob_predicate(glob, prefix) for glob in globs]
    if len(predicates) == 1:
        return predicates[0]
    return lambda path: all(predicate(path) for predicate in predicates)


def _create_glob_predicate(glob: str, prefix: str) -> Callable[[str], bool]:
    is_match = glob_matcher(glob.removeprefix("!"))

    def is_matching_path(path: str) -> bool:
        return is_match(path) or bool(prefix and is_match(prefix + path))

    @cache
    def is_in_matching_tree(directory: str) -> bool:
        return bool(directory) and (is_match(directory) or is_in_matching_tree(directory.rpartition("/")[0]))

    def has_matching_ancestor(path: str) -> bool:
        directory = path.rpartition("/")[0]
        return is_in_matching_tree(directory) or bool(prefix and is_in_matching_tree((prefix + directory).rstrip("/")))

    if not glob.startswith("!"):
        return has_matching_ancestor if glob.endswith("/") else is_matching_path
    if glob.endswith("/"):
        return lambda path: not has_matching_ancestor(path)
    return lambda path: not (has_matching_ancestor(path) or is_matching_path(path))
