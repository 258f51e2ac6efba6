"""Removal of the lines of denied files from the output of a recursive shell search."""

import os
import re
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path

from pi import MASK, Context, Text, ToolResult, replace
from pi.model import get_blocks
from pi.utils import strip_ansi
from pi_permissions.masking import get_secret_collector, read_text_or_empty

_SEPARATOR = re.compile(r"[:\0-]")
_LINE_NUMBER = re.compile(r"^(?:\d+[:-]){1,2}")
_JSON_MATCH = re.compile(r'\{"type":"(?:match|context)","data":\{"path":\{"text":"([^"]*)"')
_MAX_NAME_LENGTH = 1024


class SearchOutputFilter:
    """Masks the output lines that come from a file for which `is_withheld` is true.

    File names in the output are resolved against each of `directories`.
    """

    def __init__(self, is_withheld: Callable[[str], bool], directories: Collection[str], ctx: Context) -> None:
        self._is_withheld = is_withheld
        self._directories = directories
        self._collector = get_secret_collector(ctx)
        self._mask_text = ctx.mask
        self._classify_name = lru_cache(4096)(self._classify_name_uncached)
        self._env_lines: set[str] = set()
        self._is_under_withheld_heading = False

    def filter_result(self, result: ToolResult) -> ToolResult:
        """Return a filtered copy of `result`, and filter its spill file in place."""
        for path in filter(self._is_withheld, self._collector.list_env_files()):
            template_lines = set(self._collector.read_sibling_templates(path).splitlines())
            lines = self._mask_text(read_text_or_empty(path)).splitlines()
            self._env_lines |= {line for line in lines if "=" in line} - template_lines
        if isinstance(result.details, dict) and (spill_path := result.details.get("fullOutputPath")):
            self._filter_file(Path(spill_path))
        blocks = [
            Text("\n".join(map(self._filter_line, block.text.split("\n")))) if isinstance(block, Text) else block
            for block in get_blocks(result.content)
        ]
        return replace(result, content=blocks)

    def _filter_file(self, path: Path) -> None:
        """Rewrite `path` line by line, because it may be too large to load into memory."""
        temporary_path = path.with_suffix(".clean")
        try:
            with (
                open(path, "rb") as source,
                open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as destination,
            ):
                for line in source:
                    destination.write(os.fsencode(self._filter_line(os.fsdecode(line.removesuffix(b"\n"))) + "\n"))
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
            self._is_under_withheld_heading = False

    def _filter_line(self, line: str) -> str:
        text = strip_ansi(line).rstrip("\r")
        if match := _JSON_MATCH.match(text):
            return f"{match[1]}: {MASK}" if self._classify_name(match[1]) else line
        for separator in _SEPARATOR.finditer(text, 1, _MAX_NAME_LENGTH):
            name = text[: separator.start()]
            is_withheld = self._classify_name(name)
            if is_withheld is not None:
                return f"{name}: {MASK}" if is_withheld else line
        # With some flags, a search prints the file name once as a heading above its matches, or omits it.
        is_withheld = self._classify_name(text) if 0 < len(text) < _MAX_NAME_LENGTH else None
        if is_withheld is not None or not text:
            self._is_under_withheld_heading = bool(is_withheld)
            return line
        content = _LINE_NUMBER.sub("", text)
        if (self._is_under_withheld_heading and content != text) or content in self._env_lines:
            return MASK
        return line

    def _classify_name_uncached(self, name: str) -> bool | None:
        """Return whether the file `name` is withheld, or `None` if no such file exists."""
        paths = [os.path.join(directory, name) for directory in self._directories]
        files = list(filter(os.path.isfile, paths))
        return any(map(self._is_withheld, files)) if files else None
