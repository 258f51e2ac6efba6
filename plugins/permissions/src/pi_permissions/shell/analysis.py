"""The state of one analysis, and the interfaces through which its parts recurse into nested commands."""

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol

from tree_sitter import Node

from pi_permissions.shell.arguments import Arguments
from pi_permissions.shell.command_specs import CommandSpecRegistry, load_shell_config
from pi_permissions.shell.errors import AnalysisLimitError
from pi_permissions.shell.model import UNKNOWN_STREAM, AccessKind, Flow, Function, State, Stream, Unit, Word
from pi_permissions.shell.source import Heredoc, Source

MAX_DEPTH = 50
MAX_COMMANDS = 10_000
MAX_WORDS = 50_000
TIMEOUT_SECONDS = 15


class Analysis(ABC):
    """The units found so far and the resource limits. `Walker` implements the traversal of the syntax tree."""

    def __init__(self, command_specs: CommandSpecRegistry) -> None:
        self.command_specs = command_specs
        self.units: list[Unit] = []
        self.inherited_variables = {
            name: os.environ[name] for name in load_shell_config().inherited_variables if os.environ.get(name)
        }
        self.heredocs: list[Heredoc] = []
        self.scanned_entry_count = 0
        self.process_substitution_output = UNKNOWN_STREAM
        """The output of the most recent `<(…)`."""
        self.early_exit_states: list[State] = []
        """The state at each `break`, `continue` and `return` so far."""
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        self._depth = 0
        self._command_count = 0
        self._word_count = 0

    @abstractmethod
    def walk_script(self, text: str, state: State, stdin: Stream) -> Flow:
        """Parse and analyze the script `text`."""

    @abstractmethod
    def walk_node(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        """Analyze the statement `node` of `source`."""

    @abstractmethod
    def walk_substitution(self, source: Source, node: Node, state: State, stdin: Stream) -> Stream:
        """Analyze the command or process substitution `node`, and return its output."""

    @abstractmethod
    def walk_function(self, function: Function, parameters: dict[str, str | None], state: State, stdin: Stream) -> Flow:
        """Analyze a call of `function` with the positional `parameters`."""

    def add_opaque_unit(self, text: str, reason: str) -> None:
        """Record that `text` cannot be analyzed. The unit has no aliases, so no pattern can allow it."""
        self.units.append(Unit(text.partition("\n")[0], groups=["opaque"], note=reason))

    def add_unit(self, text: str, group: str, note: str = "") -> None:
        """Record a unit in `group` that patterns can match by `text`."""
        self.units.append(Unit(text, (text,), [group], note=note))

    def assign_variable(self, state: State, name: str, value: Word) -> State:
        """Return `state` with the variable `name` set, and record a unit if that can change which code runs."""
        config = load_shell_config()
        is_safe = value.is_known and (
            config.is_no_op_program(name, value.text) or config.has_only_safe_options(name, value.text)
        )
        if name in config.execution_variables and not is_safe:
            self.add_unit(f"{name}={value.text}", "opaque", "this variable changes what runs")
        return state.assign_variables({name: value.text if value.is_known else None})

    def count_command(self, word_count: int) -> None:
        """Count one command of `word_count` words. Raises `AnalysisLimitError` past a size limit or the timeout."""
        self._command_count += 1
        self._word_count += word_count
        if self._command_count > MAX_COMMANDS or self._word_count > MAX_WORDS:
            raise AnalysisLimitError(f"it has over {MAX_COMMANDS:,} commands or {MAX_WORDS:,} words")
        if time.monotonic() > self._deadline:  # many listings, each within its own timeout
            raise AnalysisLimitError(f"listing its files takes over {TIMEOUT_SECONDS} seconds")

    @contextlib.contextmanager
    def enter_nesting_level(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise AnalysisLimitError(f"it is nested over {MAX_DEPTH} levels deep")
        try:
            yield
        finally:
            self._depth -= 1


class CommandContext(Protocol):
    """The members of `Invocation` that the handlers for builtins, `find` and `xargs` use."""

    analysis: Analysis
    arguments: Arguments
    state: State
    stdin: Stream
    directory: str | None
    unit: Unit

    def add_access(self, kind: AccessKind, word: Word) -> None:
        """Record an access to the path `word`, relative to `directory`."""

    def analyze_wrapped(self, words: Sequence[Word], *, stdin: Stream | None = None) -> Flow:
        """Analyze the command `words`, which this command starts."""
