"""Search in the contents of files."""

import contextlib
import os
import re
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import NamedTuple

from pi.host.context import Context
from pi.search.file_search import FileSearch
from pi.search.files import SEARCH_TIMEOUT_SECONDS
from pi.utils.errors import PiError
from pi.utils.text import truncate_text

_MAX_LINE_CHARACTERS = 500
_MAX_LINE_BYTES = 8192
# ripgrep may print a line about a binary file before the name.
_LINE_RECORD = re.compile(rb"(?:[^\0]*\n)??\./([^\0]+)\0(\d+)([:-])([^\n]*?)\r?\n")
_COUNT_RECORD = re.compile(r"^\./([^\0]+)\0\d+\r?\n", re.MULTILINE)


class SearchMatch(NamedTuple):
    """One line in the results of a `TextSearch`."""

    name: str
    """The path of the file, relative to the searched directory."""
    line: int
    """The line number, starting at 1."""
    text: str
    """The line, with secrets masked, truncated to 500 characters."""
    is_match: bool
    """True for a matching line, and false for a context line."""


class TextSearch(FileSearch):
    """A search for the lines that match any of several patterns, in the files of a `FileSearch`.

    Args:
        ctx: Supplies the working directory and the gates, and owns the child process.
        patterns: Regular expressions, each of which matches within one line.
        root: The directory or the single file to search.
        globs: Patterns that select the files, as for `FileSearch`.
        ignore_case: Whether matching is case-insensitive.
        literal: Whether `patterns` are literal strings instead of regular expressions.
        context: The number of context lines before and after each match.
        timeout_seconds: The timeout of each child process, in seconds. After it, the results are partial.

    Raises:
        OSError: If `root` does not exist or cannot be opened.
        PiError: If a pattern contains a newline or a NUL, or `root` is neither a directory nor a regular file.
    """

    def __init__(
        self,
        ctx: Context,
        patterns: Sequence[str],
        root: Path,
        *,
        globs: Sequence[str] = (),
        ignore_case: bool = False,
        literal: bool = False,
        context: int = 0,
        timeout_seconds: float = SEARCH_TIMEOUT_SECONDS,
    ) -> None:
        super().__init__(ctx, root, globs=globs, timeout_seconds=timeout_seconds)
        if any("\n" in pattern or "\0" in pattern for pattern in patterns):
            raise PiError("A pattern matches within one line, so it cannot hold a line break or a NUL.")
        self._context_lines = context
        self._fallback_query = {"patterns": patterns, "ignore_case": ignore_case, "literal": literal}
        self._ripgrep_options = ["--crlf", "--with-filename", "--fixed-strings" if literal else "--engine=auto"]
        if ignore_case:
            self._ripgrep_options.append("--ignore-case")
        self._ripgrep_options += [f"--regexp={pattern}" for pattern in patterns]

    async def list_matching_names(self) -> list[str]:
        """Return the names of the files with a match, in arbitrary order. They have not been checked against the gates.

        Raises:
            InvalidRegexError: If a pattern is invalid.
            PiError: If the child process fails.
        """
        names = [self._root_file_name] if self._root_file_name else []
        if self._ripgrep_path:
            # `--files-with-matches` prints no newline, so its buffered output would be lost on a timeout.
            options = [*self._ripgrep_options, "--count", "--max-count=1"]
            if names:
                options.append("--text")
            command = self._build_ripgrep_command(*options, names=names)
        else:
            command = self._build_fallback_command(names, output="counts", **self._fallback_query)
        output = os.fsdecode(await self._read_output(command))
        return self._filter_by_globs(_COUNT_RECORD.findall(output))

    async def iter_matches(self, names: Sequence[str] = ()) -> AsyncGenerator[SearchMatch]:
        """Yield the matching lines and their context lines, from the files that the gates allow to be read.

        Iterate inside `contextlib.aclosing`, so that an early exit terminates the child process.

        Args:
            names: The files to search, in this order. By default all files are searched, in arbitrary order.

        Raises:
            InvalidRegexError: If a pattern is invalid.
            PiError: If the child process fails.
        """
        if self._root_file_name:
            names = [self._root_file_name]
        buffer = b""
        current_name = ""
        is_allowed = False
        async with contextlib.aclosing(self._stream_output(self._build_lines_command(names))) as chunks:
            async for chunk in chunks:
                buffer += chunk
                offset = 0
                while record := _LINE_RECORD.match(buffer, offset):
                    offset = record.end()
                    name = os.fsdecode(record[1])
                    if name != current_name:
                        current_name = name
                        is_allowed = bool(names or self._filter_by_globs([name])) and await self.can_read(name)
                    if is_allowed:
                        text = truncate_text(self._ctx.mask(record[4].decode(errors="replace")), _MAX_LINE_CHARACTERS)
                        yield SearchMatch(name, int(record[2]), text, is_match=record[3] == b":")
                buffer = buffer[offset:]

    def _build_lines_command(self, names: Sequence[str]) -> list[str]:
        if not self._ripgrep_path:
            return self._build_fallback_command(
                names,
                output="lines",
                context=self._context_lines,
                max_line_bytes=_MAX_LINE_BYTES,
                **self._fallback_query,
            )
        options = ["--line-number", "--no-heading", "--no-context-separator", f"--context={self._context_lines}"]
        options += [f"--max-columns={_MAX_LINE_BYTES}", "--max-columns-preview"]
        if names:
            options += ["--threads=1", "--text", "--line-buffered"]
        return self._build_ripgrep_command(*self._ripgrep_options, *options, names=names)
