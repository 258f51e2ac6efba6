"""Command specifications from `data/commands/` and `[[permissions.command]]`, and the tables of `data/shell.toml`."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, get_args

from msgspec import Struct, field

from pi import Options, PiError
from pi.utils import convert_data, format_suggestion, merge_mappings
from pi_permissions.data_files import DATA_DIRECTORY, load_data_file
from pi_permissions.policy.patterns import PatternSet

PathRole = Literal["read", "search", "copy", "metadata", "guess", "write", "delete"]
Role = Literal[
    PathRole,
    "text", "suffix", "named-text", "named-read", "edit", "move", "target", "directory", "url", "task",
    "script", "code", "shell", "joined", "parameter", "python", "javascript", "module", "command", "program",
    "fed", "find", "sed", "awk", "jq", "perl", "assignment", "variable", "printed", "setting",
]  # fmt: skip
ROLES: tuple[str, ...] = get_args(Role)
OutputKind = Literal[
    "", "input", "arguments", "operand", "format", "basename", "dirname",
    "directory", "repository", "temporary", "tracked", "matching",
]  # fmt: skip


class OverridableFields(Options, frozen=True, forbid_unknown_fields=True):
    """The fields that both an entry and its `when` items can set. `None` keeps the previous value."""

    group: str | None = None
    operands: str | None = None
    options: dict[Role, str] = field(default_factory=dict)
    implies: Role | Literal[""] | None = None
    language: Literal["", "shell", "python", "javascript", "other"] | None = None
    prints: OutputKind | None = None


class ConditionalOverride(OverridableFields, frozen=True):
    """One item of `when`. It applies if all of its conditions are true. The README documents these settings keys."""

    flags: str | None = None
    also: str | None = None
    unless: str = ""
    value: str | None = None
    operand: str | None = None
    only: str | None = None
    fewest: int = 0
    most: int | None = None
    bare: bool = False
    files: bool = False
    known: bool = False


class CommandEntry(OverridableFields, frozen=True):
    """One `[[command]]` table. The README documents these settings keys."""

    names: str = ""
    leading: dict[Role, str] = field(default_factory=dict)
    when: tuple[ConditionalOverride, ...] = ()
    clusters: bool | None = None
    dashless: bool = False
    plain: bool = False
    in_shell: bool = False
    local: bool = False


def index_roles_by_option(options: Mapping[Role, str]) -> dict[str, Role]:
    """Invert `options`, which maps each role to space-separated option names."""
    return {option: role for role, option_names in options.items() for option in option_names.split()}


class CommandSpec:
    """The `entry` of the command `name`, combined with the fields that a subcommand inherits from `parent`."""

    def __init__(self, name: str, entry: CommandEntry, parent: CommandSpec | None) -> None:
        self.name = name
        self.entry = entry
        self.group: str = entry.group or "unlisted"
        self.trigger_words: list[str] = name.split()[1:][-1:]
        """The subcommand that determines `group`, if any."""
        self.operands = entry.operands or "guess"
        self.allows_clusters: bool = entry.clusters is not False
        self.options: dict[str, Role] = index_roles_by_option(entry.options)
        self.leading_options = index_roles_by_option(entry.leading)
        if parent:
            self.options = parent.options | self.options
            if not entry.group:
                self.group = parent.group
                self.trigger_words = parent.trigger_words
            if entry.clusters is None:
                self.allows_clusters = parent.allows_clusters


class CommandSpecRegistry:
    """The built-in command entries with `user_entries` merged over them. Each spec is built on first use."""

    def __init__(self, user_entries: Sequence[Mapping[str, Any]] = ()) -> None:
        self._tables = dict(_load_builtin_tables())
        for entry in user_entries:
            _merge_entry(self._tables, entry)
        self._parent_names = {name.rpartition(" ")[0] for name in self._tables}
        self._specs: dict[str, CommandSpec] = {}

    def get_spec(self, name: str) -> CommandSpec | None:
        if name not in self._specs and name in self._tables:
            entry = convert_data(self._tables[name], CommandEntry, source=f"The entry for {name}")
            self._specs[name] = CommandSpec(name, entry, self.get_spec(name.rpartition(" ")[0]))
        return self._specs.get(name)

    def find_program(self, name: str) -> CommandSpec | None:
        """Return the spec of `name`, which may include a version, as in `python3.12` or `ruff@latest`."""
        unpinned_name = re.sub(r"@[\w^~][\w.-]*$", "", name)  # not `@npm:other` or a URL, which select another package
        return self.get_spec(name) or self.get_spec(unpinned_name.rstrip("0123456789.").rstrip("-"))

    def has_subcommands(self, name: str) -> bool:
        return name in self._parent_names


def _expand_names(names: str) -> Iterator[str]:
    """Yield each command name in a `names` field such as `git log|show, tig`."""
    for name in names.split(","):
        yield from map(" ".join, itertools.product(*(word.split("|") for word in name.split())))


def _merge_entry(tables: dict[str, dict[str, Any]], entry: Mapping[str, Any]) -> None:
    for name in filter(None, _expand_names(entry["names"])):
        tables[name] = merge_mappings(tables[name], entry) if name in tables else dict(entry)
        while name := name.rpartition(" ")[0]:
            tables.setdefault(name, {})


@cache
def _load_builtin_tables() -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    for file_name in sorted(os.listdir(DATA_DIRECTORY / "commands")):
        for entry in load_data_file(f"commands/{file_name.removesuffix('.toml')}")["command"]:
            _merge_entry(tables, entry)
    return tables


def validate_entries(tables: Iterable[Mapping[str, Any]], source: str) -> None:
    """Raise `PiError`, naming `source`, for the first of `tables` that is not a valid command entry."""
    groups = (*load_data_file("groups"), "wrapper")
    for index, table in enumerate(tables):
        key = f"permissions.command[{index}]"
        entry = convert_data(table, CommandEntry, source=source, key=key)
        if not entry.names.strip():
            raise PiError(f"{source}: `{key}` needs `names`.")
        for fields in (entry, *entry.when):
            words = [(role.removesuffix("..."), ROLES) for role in (fields.operands or "").split()]
            words.append((fields.group or "wrapper", groups))
            for word, valid_words in words:
                if word not in valid_words:
                    suggestion = format_suggestion(word, valid_words)
                    raise PiError(f"{source}: `{key}` has the unknown word {word!r}.{suggestion}")


class ShellConfig(Struct, frozen=True):
    """The tables of `data/shell.toml` that are independent of any one command. That file documents each."""

    system_directories: frozenset[str]
    inherited_variables: Sequence[str]
    execution_variables: PatternSet
    pager_editor_keys: PatternSet
    no_op_programs: Sequence[str]
    safe_options: Mapping[str, Sequence[str]]
    git_display_keys: PatternSet
    publishing_tasks: Mapping[str, Sequence[str]]
    database_tasks: Mapping[str, Sequence[str]]

    def classify_task(self, task: str) -> str | None:
        """Return the high-risk group that the words in the task or script name `task` indicate, or `None`."""
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", task)}
        if any(word in words and words.isdisjoint(exemptions) for word, exemptions in self.publishing_tasks.items()):
            return "publish"
        has_noun = not words.isdisjoint(self.database_tasks["nouns"])
        has_verb = not words.isdisjoint(self.database_tasks["verbs"])
        return "infrastructure" if has_noun and has_verb and "test" not in words else None

    def is_no_op_program(self, name: str, value: str) -> bool:
        """Return whether `name` selects a pager or an editor, and `value` is a program without side effects."""
        return name in self.pager_editor_keys and value in self.no_op_programs

    def has_only_safe_options(self, name: str, value: str) -> bool:
        """Return whether every word of `value` is an allowlisted option for the variable `name`."""
        return name in self.safe_options and all(word in PatternSet(self.safe_options[name]) for word in value.split())


@cache
def load_shell_config() -> ShellConfig:
    table = load_data_file("shell")
    return ShellConfig(
        frozenset(table["systemDirectories"]),
        table["inheritedVariables"],
        PatternSet(table["executionVariables"]),
        PatternSet(table["pagerEditorKeys"]),
        table["noOpPrograms"],
        table["safeOptions"],
        PatternSet(table["gitDisplayKeys"]),
        table["publishingTasks"],
        table["databaseTasks"],
    )
