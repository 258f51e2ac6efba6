"""The data types of the shell analysis: words, streams, shell states and the resulting units."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from msgspec import Struct, field
from tree_sitter import Node

from pi import replace
from pi_permissions.shell.source import Source

MAX_DIRECTORIES = 8
LISTING_GLOB = "(listed)"
"""The `Word.glob` of a path that a program, such as `find`, selected."""
POSITIONAL_PARAMETERS = "123456789@*"
AccessKind = Literal["read", "search", "copy", "metadata", "guess", "run", "write", "replace", "delete"]


class Word(Struct, frozen=True):
    """One argument after expansion."""

    text: str
    is_known: bool = True
    """If false, `text` contains the source text of each expansion whose value is unknown."""
    glob: str = ""
    """The pattern that produced the word, or `LISTING_GLOB`."""

    def get_suffix(self, start: int) -> Word:
        return Word(self.text[start:], self.is_known)


class Access(Struct, frozen=True):
    """An access to the path `word`.

    `search` and `copy` read it recursively. `guess` reads it if it exists or is a secret. `replace` writes it and
    deletes its previous content.
    """

    kind: AccessKind
    word: Word
    directory: str | None
    """The base of a relative path, or `None` if it is unknown."""


class Staging(Struct, frozen=True):
    """The files that a Git command adds to the index or to a commit."""

    directory: str | None
    """The working directory of the command, or `None` if it is unknown."""
    pathspecs: tuple[str, ...]
    """Empty for the entire work tree."""
    includes_modified: bool = False
    includes_untracked: bool = False
    includes_ignored: bool = False
    includes_index: bool = False
    """Whether the changes that are already staged are committed."""


class Unit(Struct):
    """One simple command, or one construct that cannot be analyzed."""

    text: str
    aliases: tuple[str, ...] = ()
    groups: list[str] = []
    triggers: list[tuple[str, str]] = []
    """Pairs of a group and a word that causes it, such as `--force`."""
    scope: str | None = None
    directory: str | None = None
    note: str = ""
    accesses: list[Access] = []
    urls: list[str] = []
    staging: Staging | None = None
    is_wrapper: bool = False
    is_self_contained: bool = False
    """True if `text` determines the behavior: the command has no input and no unknown word."""

    def add_group(self, group: str, *trigger_words: str) -> None:
        self.groups.append(group)
        self.triggers += [(group, word) for word in trigger_words]


class Stream(Struct, frozen=True):
    """The statically known content of a command's input or output."""

    kind: Literal["none", "pipe", "file", "here"] = "pipe"
    text: str | None = None
    list_paths: Callable[[], list[str] | None] | None = None
    """Returns every path that the stream may contain, one per line, or `None` if the listing fails."""
    file: Word | None = None


NO_INPUT = Stream("none")
UNKNOWN_STREAM = Stream()


class Function(Struct):
    """A shell function, with the state at its definition."""

    source: Source
    body: Node
    state: State
    is_called: bool = False


class State(Struct, frozen=True):
    """The statically known state of the shell at one point in a script."""

    directories: tuple[str | None, ...]
    """The possible working directories. `None` represents an unknown one."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """The variables that the script has set. `None` represents an unknown value."""
    functions: Mapping[str, Function] = field(default_factory=dict)
    is_reachable: bool = True
    """False after `exit`, and on the failure branch of a command that cannot fail."""

    @property
    def directory(self) -> str | None:
        return self.directories[0] if len(self.directories) == 1 else None

    def assign_variables(self, values: Mapping[str, str | None]) -> State:
        """Return a copy in which the variables have `values`."""
        return replace(self, variables={**self.variables, **values}) if values else self


def merge_states(states: Iterable[State]) -> State:
    """Return a state that is valid for each of the alternative `states`, ignoring unreachable ones if possible."""
    all_states = list(states)
    merged_state, *other_states = [state for state in all_states if state.is_reachable] or all_states
    for state in other_states:
        if state is not merged_state:
            merged_state = _merge_pair(merged_state, state)
    return merged_state


def _merge_pair(left: State, right: State) -> State:
    directories = tuple(dict.fromkeys((*left.directories, *right.directories)))
    if len(directories) > MAX_DIRECTORIES:
        directories = (*directories[:MAX_DIRECTORIES], None)
    variables = left.variables
    if variables is not right.variables:
        variables = {
            name: left.variables.get(name) if left.variables.get(name) == right.variables.get(name) else None
            for name in {*left.variables, *right.variables}
        }
    functions = {name: function for name, function in left.functions.items() if right.functions.get(name) is function}
    return State(directories, variables, functions, left.is_reachable)


class Flow(Struct, frozen=True):
    """The result of a command: the state if it succeeds, the state if it fails, and its output."""

    success_state: State
    failure_state: State
    output: Stream = UNKNOWN_STREAM

    @staticmethod
    def from_state(state: State, output: Stream = UNKNOWN_STREAM) -> Flow:
        return Flow(state, state, output)

    @property
    def merged_state(self) -> State:
        if self.success_state is self.failure_state:
            return self.success_state
        return merge_states((self.success_state, self.failure_state))
