"""Completion of slash commands, their arguments, and paths."""

import asyncio
import os
import re
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pi.frontends.terminal.select_list import Option, rank_matches
from pi.hooks.validation import await_if_needed, check_item_types, is_plugin_failure
from pi.host.context import Context
from pi.search.files import walk_files
from pi.types.plugins import PluginError

MAX_INDEXED_PATHS = 50_000
MAX_OPTIONS = 100
PATH_CACHE_SECONDS = 10


class Completion(NamedTuple):
    """The options that can replace the end of `text_before_cursor`."""

    text_before_cursor: str
    start_index: int
    """The index in `text_before_cursor` of the text that an option replaces."""
    options: list[Option[str]]
    enter_accepts_first: bool = True
    """Whether Enter accepts the first option. If false, Enter accepts only an option that the user moved to."""
    enter_submits: bool = True
    """Whether Enter also submits the text after it accepts an option."""


class Completer:
    """Computes the completions for the session of `context`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._session = context.session
        self._paths_future: asyncio.Future[list[str]] | None = None
        self._scan_time = 0.0

    async def complete_text(self, text: str, is_explicit: bool) -> Completion | None:
        """Return the completion for `text`, which ends at the cursor, or `None` if there is no option.

        If `is_explicit` is true, as after Tab, a path without `@` is completed too.
        """
        completion = None
        if mention_match := re.search(r'(?<!\S)@("[^"]*|[^\s"]*)\Z', text[-1000:]):
            paths = await self._search_paths(mention_match[1].lstrip('"'))
            options = [Option(f"@{_quote_path(path)}", path) for path in paths]
            completion = Completion(text, len(text) - len(mention_match[0]), options, enter_submits=False)
        elif re.fullmatch(r"/[^\s/]*", text):
            completion = Completion(text, 0, await self._complete_command_name(text[1:]))
        elif command_match := re.fullmatch(r"/(\S+) +(.*)", text):
            options = await self._complete_arguments(command_match[1], command_match[2])
            completion = Completion(text, command_match.start(2), options, enter_accepts_first=False)
        if is_explicit and not (completion and completion.options):
            prefix = re.split(r"[\s!]", text[-1000:])[-1]
            options = [Option(_quote_path(path), path) for path in self._complete_path_prefix(prefix)]
            completion = Completion(text, len(text) - len(prefix), options, enter_submits=False)
        return completion if completion and completion.options else None

    async def _complete_command_name(self, query: str) -> list[Option[str]]:
        commands = await self._session.get_commands()
        visible_commands = [command for _, command in commands.values() if not command.hidden or command.name == query]
        return [
            Option(f"/{command.name} ", f"/{command.name} {command.argument_hint}".rstrip(), command.description)
            for command in rank_matches(query, visible_commands, lambda command: command.name)
        ]

    async def _complete_arguments(self, command_name: str, query: str) -> list[Option[str]]:
        command = (await self._session.get_commands()).get(command_name)
        if not (command and command.item.complete):
            return []
        try:
            result = await await_if_needed(command.item.complete(query, self._session.get_context(command.plugin)))
            candidates = check_item_types(result, str)
        except BaseException as error:
            if not is_plugin_failure(error):
                raise
            self._session.host.report_error(PluginError(command.plugin, f"completing /{command_name}", error))
            return []
        return [Option(candidate, candidate) for candidate in rank_matches(query, candidates, str)[:MAX_OPTIONS]]

    async def _search_paths(self, query: str) -> list[str]:
        if query.startswith(("/", "~", "./", "../")):
            return self._complete_path_prefix(query)
        if hook_result := await self._context.hooks.first("pi_complete_path", list, query=query):
            return [str(path) for path in hook_result.item[:MAX_OPTIONS]]
        is_expired = time.monotonic() - self._scan_time > PATH_CACHE_SECONDS
        if self._paths_future is None or (self._paths_future.done() and is_expired):
            self._paths_future = asyncio.ensure_future(asyncio.to_thread(_list_project_paths, self._session.cwd))
            self._scan_time = time.monotonic()
        paths = await asyncio.shield(self._paths_future)
        matching_paths = await asyncio.to_thread(rank_matches, query, paths, str)
        return matching_paths[:MAX_OPTIONS]

    def _complete_path_prefix(self, prefix: str) -> list[str]:
        name_prefix = prefix.rpartition("/")[2]
        directory = prefix.removesuffix(name_prefix)
        try:
            with os.scandir(self._session.cwd / os.path.expanduser(directory)) as entries:
                names = [
                    f"{entry.name}/" if entry.is_dir() else entry.name
                    for entry in entries
                    if entry.name.startswith(name_prefix)
                ]
        except OSError, ValueError:
            return []
        return [directory + name for name in sorted(names)[:MAX_OPTIONS]]


def _list_project_paths(root: Path) -> list[str]:
    """Return the paths under `root`, relative to it and sorted by depth, then length. A directory ends with `/`."""
    prefix_length = len(str(root).rstrip("/")) + 1
    paths = []
    for path in islice(walk_files(root), MAX_INDEXED_PATHS):
        relative_path = str(path)[prefix_length:]
        paths.append(f"{relative_path}/" if os.path.isdir(path) else relative_path)
    return sorted(paths, key=lambda path: (path.count("/", 0, -1), len(path), path))


def _quote_path(path: str) -> str:
    """Return the text to insert for `path`. A directory gets no closing quote or space, so completion can continue."""
    if " " in path:
        return f'"{path}' if path.endswith("/") else f'"{path}" '
    return path if path.endswith("/") else f"{path} "
