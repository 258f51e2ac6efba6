"""File listing in a child process that can be killed: ripgrep, or `fallback.py` if ripgrep is not installed."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from pi.host.context import Context
from pi.search.files import SEARCH_TIMEOUT_SECONDS, create_scope_matcher, is_in_repository, walk_files
from pi.utils.errors import PiError
from pi.utils.files import open_regular_file
from pi.utils.jsonio import encode_json
from pi.utils.text import format_count, truncate_text

# The file name globs that ripgrep interprets exactly as `glob_matcher` does.
_SIMPLE_GLOB_PATTERN = r"(?!.*\*\*)(?:[\w.*?-]|\{[\w.*-]+(?:,[\w.*-]+)*\})+"
_CHUNK_BYTES = 2**20


class InvalidRegexError(PiError):
    """The search engine rejected a pattern as a regular expression."""


class FileSearch:
    """A search for the files below a directory that no ignore file excludes.

    Each result is a name: a path relative to the searched directory.

    Args:
        ctx: Supplies the working directory and the gates, and owns the child process.
        root: The directory to search. If it is a file, that file is the only result, whatever `globs` is.
        globs: Patterns that a result must all match. A trailing `/` matches everything in such a directory, and a
            leading `!` excludes the matches.
        timeout_seconds: The timeout of each child process, in seconds. After it, the results are partial.

    Raises:
        OSError: If `root` does not exist or cannot be opened.
        PiError: If `root` is neither a directory nor a regular file.
    """

    def __init__(
        self, ctx: Context, root: Path, *, globs: Sequence[str] = (), timeout_seconds: float = SEARCH_TIMEOUT_SECONDS
    ) -> None:
        self._ctx = ctx
        self._root_file_name = None if root.is_dir() else root.name
        if self._root_file_name:
            open_regular_file(root).close()
        self.directory: Path = root.parent if self._root_file_name else root
        """The directory that the names are relative to: `root`, or its parent if `root` is a file."""
        self.timed_out: bool = False
        """Whether a child process reached the timeout, so that the results are partial."""
        self._globs = () if self._root_file_name else globs
        self._cwd_prefix = f"{self.directory.relative_to(ctx.cwd)}/" if ctx.cwd in self.directory.parents else ""
        self._timeout_seconds = timeout_seconds
        self._ripgrep_path = shutil.which("rg")
        self._denied_names: set[str] = set()
        self._fallback_note = ""

    @property
    def notes(self) -> list[str]:
        """The lines that tell the model why the results so far are incomplete: denied files, a timeout or bad paths."""
        notes = []
        if self._denied_names:
            denied_files = format_count(len(self._denied_names), "file")
            notes.append(f"[Matches in {denied_files} that may not be read are withheld.]")
        if self.timed_out:
            notes.append(f"[Incomplete: the search was stopped after {self._timeout_seconds:g} seconds. Narrow it.]")
        if self._fallback_note:
            notes.append(self._fallback_note)
        return notes

    async def list_names(
        self, *, include_directories: bool = False, filter_names: Callable[[list[str]], list[str]] = list
    ) -> list[str]:
        """Return the names of the files, in arbitrary order. They have not been checked against the gates.

        Args:
            include_directories: Whether to add the directories that contain files, each with a trailing `/`.
            filter_names: Takes the names and returns those to keep. It runs in a thread, before the symlink checks.

        Raises:
            PiError: If the child process fails.
        """
        if self._root_file_name:
            return filter_names([self._root_file_name])
        symlink_names = []
        if self._ripgrep_path:  # it lists a symlink only if it follows symlinks, and a linked directory may be huge
            symlink_names = self._find_directory_symlinks()
            exclusions = [f"--glob=!/{name}" for name in symlink_names if re.fullmatch(r"[\w.-]+", name)]
            command = self._build_ripgrep_command(
                "--files", "--follow", *exclusions, filter_by_name=not include_directories
            )
        else:
            command = self._build_fallback_command(output="names")
        file_names = os.fsdecode(await self._read_output(command)).split("\0")[:-1]

        def select_names() -> list[str]:
            directory_names = _list_parent_directories(file_names) if include_directories else []
            names = filter_names(self._filter_by_globs([*file_names, *symlink_names, *directory_names]))
            return self._collapse_symlinks(names)

        return await asyncio.to_thread(select_names)

    async def can_read(self, name: str) -> bool:
        """Return whether the gates allow the result `name` to be read. A denied name is counted in `notes`."""
        if name not in self._denied_names and await self._ctx.may_read(self.directory / name):
            return True
        self._denied_names.add(name)
        return False

    def create_matcher(self, globs: Sequence[str]) -> Callable[[str], bool]:
        """Return a predicate for whether a name matches all `globs`, which have the same syntax as the search's."""
        return create_scope_matcher(globs, self._cwd_prefix)

    def format_path(self, name: str) -> str:
        """Return the result `name` as a path for other tools: relative to `ctx.cwd` if inside it, else absolute."""
        path = self.directory / name
        if path.is_relative_to(self._ctx.cwd):
            path = path.relative_to(self._ctx.cwd)
        return f"{path}/" if name.endswith("/") else str(path)

    def _find_directory_symlinks(self) -> list[str]:
        """Return the names of the top-level symlinks to directories that are not ignored."""
        names = {entry.name for entry in os.scandir(self.directory) if entry.is_symlink() and os.path.isdir(entry)}
        if not names:
            return []
        return [path.name for path in walk_files(self.directory, max_depth=1) if path.name in names]

    def _collapse_symlinks(self, names: list[str]) -> list[str]:
        """Return `names` without those inside a symlinked directory. The outermost symlink is listed as a file."""
        symlink_prefixes = tuple(
            name for name in _list_parent_directories(names) if os.path.islink(f"{self.directory}/{name[:-1]}")
        )
        if not symlink_prefixes:
            return names
        outermost_symlinks = {
            name[:-1] for name in names if name in symlink_prefixes and not name[:-1].startswith(symlink_prefixes)
        }
        return list(outermost_symlinks.union(name for name in names if not name.startswith(symlink_prefixes)))

    def _filter_by_globs(self, names: list[str]) -> list[str]:
        return list(filter(self._glob_predicate, names)) if self._globs else names

    @cached_property
    def _glob_predicate(self) -> Callable[[str], bool]:
        return self.create_matcher(self._globs)

    def _build_ripgrep_command(
        self, *options: str, names: Sequence[str] = (), filter_by_name: bool = True
    ) -> list[str]:
        assert self._ripgrep_path
        command = [self._ripgrep_path, "--no-config", "--no-messages", "--hidden", "--glob=!.git", "--null"]
        if not is_in_repository(self.directory):
            command.append("--no-require-git")
        command += [*self._get_filter_options(filter_by_name), *options, "--"]
        if names:
            command += [f"./{name}" for name in names]
        elif "--files" not in options:
            # Without a path, ripgrep lists names without `./`, but a content search might read stdin.
            command.append(".")
        return command

    def _get_filter_options(self, filter_by_name: bool) -> Iterator[str]:
        """Yield options with which ripgrep skips some of the files that `_filter_by_globs` would remove."""
        for glob in self._globs:
            if re.fullmatch(f"!{_SIMPLE_GLOB_PATTERN}/?", glob):
                yield f"--glob={glob}"
            elif filter_by_name and (match := re.fullmatch(rf"(?:[^!{{}}]*/)?({_SIMPLE_GLOB_PATTERN})", glob)):
                # `--glob` would override the ignore files, whereas a file type only restricts the search.
                yield f"--type-add=included:{match[1]}"
                yield "--type=included"

    def _build_fallback_command(self, names: Sequence[str] = (), **query: object) -> list[str]:
        query_json = encode_json(query | {"globs": self._globs, "prefix": self._cwd_prefix})
        return [sys.executable, "-P", "-m", "pi.search.fallback", query_json.decode(), *names]

    async def _read_output(self, command: list[str]) -> bytes:
        return b"".join([chunk async for chunk in self._stream_output(command)])

    async def _stream_output(self, command: list[str]) -> AsyncGenerator[bytes]:
        """Run `command` and yield chunks of its stdout until it exits or times out."""
        process = await self._ctx.spawn_process(
            command, cwd=self.directory, limit=_CHUNK_BYTES, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        assert process.stdout is not None
        assert process.stderr is not None
        stderr_task = asyncio.ensure_future(process.stderr.read())
        deadline = asyncio.get_running_loop().time() + self._timeout_seconds
        has_output = False
        try:
            while True:
                async with asyncio.timeout_at(deadline):
                    chunk = await process.stdout.read(_CHUNK_BYTES)
                    if not chunk:
                        exit_code = await process.wait()
                        stderr = (await stderr_task).decode(errors="replace").strip()
                        break
                has_output = True
                yield chunk
        except TimeoutError:
            self.timed_out = True
        else:
            if exit_code < 0 or (exit_code and stderr and not has_output):
                # ripgrep exits with 2 for every error, so only stderr identifies an invalid pattern.
                error_type = InvalidRegexError if "regex" in stderr else PiError
                cause = truncate_text(stderr, 1000) or f"it was ended by signal {-exit_code}."
                raise error_type(f"The search failed: {cause}")
            if not self._ripgrep_path and stderr.endswith("]"):  # the fallback's note about skipped paths
                self._fallback_note = stderr.rpartition("\n")[2]
        finally:
            if process.returncode is None or not process.stdout.at_eof():
                drain_task = asyncio.ensure_future(process.stdout.read())
                await self._ctx.end_process(process)
                await asyncio.wait([stderr_task, drain_task], timeout=1)


def _list_parent_directories(names: list[str]) -> list[str]:
    """Return every ancestor directory of `names`, each with a trailing `/`."""
    directories: set[str] = set()
    while names := list({name.rpartition("/")[0] for name in names} - directories - {""}):
        directories.update(names)
    return [f"{directory}/" for directory in directories]
