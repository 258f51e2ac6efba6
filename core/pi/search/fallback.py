"""A replacement for ripgrep that runs as a child process. Its output has the format of `rg --null`."""

import contextlib
import io
import json
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pi.search.files import create_scope_matcher, walk_files
from pi.search.prefilter import create_prefilter
from pi.utils.encoding import BOM, TextEncoding, find_bom_encoding, is_binary

_BLOCK_CHARACTERS = 2**18
_MAX_PREFILTER_BYTES = 2**22
_MAX_LINE_CHARACTERS = 2**24


def _read_blocks(name: str, include_binary: bool) -> Iterator[str]:
    """Yield the text of the file `name` in blocks that end at a line boundary."""
    with open(name, "rb") as file:
        initial_bytes = file.peek()
        encoding = find_bom_encoding(initial_bytes)  # like ripgrep, which does not guess the encoding
        if not include_binary and is_binary(initial_bytes, TextEncoding(encoding or "utf-8")):
            return
        if encoding:
            file.read(len(BOM.encode(encoding)))
        with io.TextIOWrapper(file, encoding or "utf-8", "replace", newline="\n") as reader:
            while (block := reader.read(_BLOCK_CHARACTERS)) and (include_binary or "\0" not in block):
                yield (block + reader.readline(_MAX_LINE_CHARACTERS)).replace("\r\n", "\n")


def _match_lines(blocks: Iterator[str], pattern: re.Pattern[str], context_lines: int) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the separator (`:` for a match, `-` for context) and the text of each output line."""
    preceding_lines: deque[tuple[int, str, str]] = deque(maxlen=context_lines)
    remaining_context_lines = 0
    first_line_number = 1
    for block in blocks:
        # One search per block is much faster than one per line, and differs only for assertions such as `\A`.
        if context_lines or re.search(r"\\[AZz]|\(\?<?!", pattern.pattern) or pattern.search(block):
            for line_number, line in enumerate(block.removesuffix("\n").split("\n"), first_line_number):
                if pattern.search(line):
                    yield from preceding_lines
                    yield line_number, ":", line
                    preceding_lines.clear()
                    remaining_context_lines = context_lines
                elif remaining_context_lines:
                    yield line_number, "-", line
                    remaining_context_lines -= 1
                elif context_lines:
                    preceding_lines.append((line_number, "-", line))
        first_line_number += block.count("\n")


def _compile_pattern(query: dict[str, Any]) -> re.Pattern[str]:
    sources = map(re.escape, query["patterns"]) if query["literal"] else query["patterns"]
    flags = re.MULTILINE
    if query["ignore_case"]:
        flags |= re.IGNORECASE
    try:
        return re.compile("|".join(sources), flags)
    except re.error as error:
        sys.exit(f"regex parse error: {error}")


def _list_files(is_included: Callable[[str], bool], *, include_symlinks: bool) -> Iterator[str]:
    undecodable_count = 0

    def count_undecodable_path() -> None:
        nonlocal undecodable_count
        undecodable_count += 1

    for name in filter(is_included, map(str, walk_files(Path(), on_undecodable_path=count_undecodable_path))):
        with contextlib.suppress(OSError):
            mode = os.lstat(name).st_mode
            if stat.S_ISREG(mode) or (include_symlinks and stat.S_ISLNK(mode)):
                yield name
    if undecodable_count:
        note = f"[Paths that are not UTF-8 were passed over: {undecodable_count}. With ripgrep they are not.]"
        print(note, file=sys.stderr)


def _is_rejected_by_prefilter(name: str, prefilter: Callable[[bytes], bool]) -> bool:
    with open(name, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > _MAX_PREFILTER_BYTES:
            return False
        content = file.readall()
    return not (find_bom_encoding(content) or prefilter(content))


def _generate_records(query: dict[str, Any], explicit_names: list[str]) -> Iterator[bytes]:
    if query["output"] == "names":
        yield from (b"%s\0" % os.fsencode(name) for name in _list_files(bool, include_symlinks=True))
        return
    pattern = _compile_pattern(query)
    prefilter = None if explicit_names else create_prefilter(pattern)
    names = explicit_names or _list_files(create_scope_matcher(query["globs"], query["prefix"]), include_symlinks=False)
    for name in names:
        record_prefix = b"./%s\0" % os.fsencode(name)
        with contextlib.suppress(OSError):
            if prefilter and _is_rejected_by_prefilter(name, prefilter):
                continue
            blocks = _read_blocks(name, include_binary=bool(explicit_names))
            lines = _match_lines(blocks, pattern, query.get("context", 0))
            if query["output"] == "lines":
                for line_number, separator, line in lines:
                    line_bytes = line.encode()[: query["max_line_bytes"]]
                    yield b"%s%d%s%s\n" % (record_prefix, line_number, separator.encode(), line_bytes)
            elif next(lines, None):
                yield record_prefix + b"1\n"


def main(query: dict[str, Any], explicit_names: list[str]) -> None:
    """Print the results of `query` for the files `explicit_names`, or else for the working directory."""
    for record in _generate_records(query, explicit_names):
        sys.stdout.buffer.write(record)
        if record.endswith(b"\n"):  # the search may time out before the next match
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2:])
