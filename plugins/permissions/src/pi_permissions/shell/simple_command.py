"""Parsing and expansion of one simple command: its assignments, words and redirects."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from pi import replace
from pi_permissions.shell.analysis import Analysis
from pi_permissions.shell.invocation import Invocation
from pi_permissions.shell.model import UNKNOWN_STREAM, Access, AccessKind, Flow, State, Stream, Unit, Word, merge_states
from pi_permissions.shell.source import HEREDOC_PREFIX, Source, Span
from pi_permissions.shell.words import ARRAY_ITEM_PREFIX, PROCESS_SUBSTITUTION_PATH, Expander

_SIMPLE_NODE_TYPES = {
    "command", "declaration_command", "unset_command", "test_command", "variable_assignment", "variable_assignments",
    "redirected_statement", "file_redirect", "word", "string", "concatenation", "command_name", "command_substitution",
}  # fmt: skip
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]]*\]|\+|)=(\(?)", re.ASCII)
_DECLARATION_BUILTINS = ("export", "declare", "typeset", "local", "readonly")


def is_simple_command(node: Node) -> bool:
    return node.type in _SIMPLE_NODE_TYPES


def _flatten_test_expression(node: Node) -> Iterator[Node]:
    """Yield the words of a test command, which the grammar nests as an expression."""
    for child in node.children:
        if child.type.endswith("_expression") and "brace" not in child.type:
            yield from _flatten_test_expression(child)
        else:
            yield child


class SimpleCommand:
    """The command `node` with additional `redirects`. If `node` is `None`, it consists of the redirects alone."""

    def __init__(self, analysis: Analysis, source: Source, node: Node | None, redirects: Sequence[Node]) -> None:
        self._analysis = analysis
        self._source = source
        self._node_type = node.type if node else ""
        self._redirects: list[tuple[str, str, Span | None]] = []
        """The file descriptor, operator and target of each redirect."""
        self._subshells: list[Node] = []
        self._word_spans: list[Span] = []
        self._is_stdout_redirected = False
        if node is None:
            parts: list[Node] = []
        elif node.type == "test_command":
            parts = list(_flatten_test_expression(node))
        elif node.type.endswith("command") or node.type in ("variable_assignments", "redirected_statement"):
            parts = node.children
        else:
            parts = [node]
        self._classify_parts([*parts, *redirects])

    def _classify_parts(self, parts: Sequence[Node]) -> None:
        word_nodes = []
        for part in parts:
            if part.type.endswith("_redirect"):
                self._add_redirect(part)
            elif part.type == "subshell":
                self._subshells.append(part)
            elif part.type != "comment" and part.end_byte > part.start_byte:
                word_nodes.append(part)
        self._word_spans = sorted([*self._word_spans, *self._source.get_word_spans(word_nodes)])

    def _add_redirect(self, node: Node) -> None:
        source = self._source
        operator_node = next((child for child in node.children if not child.is_named), node)
        spans = source.get_word_spans(child for child in node.children if child.start_byte >= operator_node.end_byte)
        closes_descriptor = operator_node.type.endswith("-")
        descriptor = source.text[node.start_byte : operator_node.start_byte].strip()
        operator = "<<<" if source.text.startswith("<<<", operator_node.start_byte) else operator_node.type
        target = spans.pop(0) if spans and not closes_descriptor else None
        self._redirects.append((descriptor, operator, target))
        self._word_spans += spans  # in `echo a > out b`, the grammar parses `b` as a second target

    def analyze_command(self, state: State, stdin: Stream) -> Flow:
        """Analyze the command once for each possible working directory of `state`."""
        if len(state.directories) == 1:
            return self._analyze_in_directory(state, stdin)
        states = [replace(state, directories=(directory,)) for directory in state.directories]
        flows = [self._analyze_in_directory(directory_state, stdin) for directory_state in states]
        success_state = merge_states(flow.success_state for flow in flows)
        failure_state = merge_states(flow.failure_state for flow in flows)
        return Flow(success_state, failure_state)

    def _analyze_in_directory(self, state: State, stdin: Stream) -> Flow:
        analysis = self._analysis
        expander = Expander(analysis, self._source, state, stdin)
        is_test = self._node_type == "test_command"
        words: list[Word] = []
        command_state = state
        for start, end in self._word_spans:
            match = _ASSIGNMENT.match(self._source.text, start, end)
            if match and not words:
                value = self._expand_assignment(match, end, Expander(analysis, self._source, command_state, stdin))
                command_state = analysis.assign_variable(command_state, match[1], value)
            elif match and words[0].text in _DECLARATION_BUILTINS:
                value = self._expand_assignment(match, end, expander)
                words.append(Word(f"{match[1]}={value.text}", value.is_known))
            elif is_test:
                words.append(expander.expand_text((start, end)))
            else:
                words += expander.expand_fields((start, end))
        analysis.count_command(len(words))
        if is_test and words[0].text == "[" and any(word.text in ("<", ">") for word in words):
            analysis.add_opaque_unit(" ".join(word.text for word in words), "a comparison in `[ ]` is a redirect")
        stdin = self.apply_redirects(state, stdin)
        for subshell in self._subshells:
            analysis.walk_node(self._source, subshell, state, stdin)
        if not words:
            return Flow.from_state(command_state)
        flow = Invocation(analysis, words, command_state, stdin).analyze_command()
        output = UNKNOWN_STREAM if self._is_stdout_redirected else flow.output
        if command_state is state:
            return Flow(flow.success_state, flow.failure_state, output)
        success_state = _revert_assignments(flow.success_state, state, command_state)
        failure_state = _revert_assignments(flow.failure_state, state, command_state)
        return Flow(success_state, failure_state, output)

    def _expand_assignment(self, match: re.Match[str], end: int, expander: Expander) -> Word:
        """Return the value of the assignment `match`. It is unknown for `+=` and for an array element."""
        if match[2].startswith("["):
            expander.expand_text(match.span(2))
        array = self._source.root.descendant_for_byte_range(match.start(3), end) if match[3] else None
        if array and array.type == "array":
            spans = self._source.get_word_spans(child for child in array.named_children if child.type != "comment")
            items = [word for span in spans for word in expander.expand_fields(span)]
            is_known = bool(items) and all(item.is_known and not item.text.startswith("[") for item in items)
            value = Word("".join(ARRAY_ITEM_PREFIX + item.text for item in items), is_known)
        else:
            value = expander.expand_value((match.start(3), end))
        return Word(value.text, is_known=False) if match[2] else value

    def apply_redirects(self, state: State, stdin: Stream) -> Stream:
        """Record the reads and writes of the redirects, and return the resulting stdin."""
        for directory in state.directories:
            expander = Expander(self._analysis, self._source, replace(state, directories=(directory,)), stdin)
            for descriptor, operator, span in self._redirects:
                self._is_stdout_redirected |= ">" in operator and descriptor in ("", "1")
                stream = self._apply_redirect(expander, operator, span, state, directory) if span else None
                if stream and descriptor in ("", "0"):
                    stdin = stream
        return stdin

    def _apply_redirect(
        self, expander: Expander, operator: str, span: Span, state: State, directory: str | None
    ) -> Stream | None:
        """Record one redirect to the target `span`. Return the stream that it reads, or `None` if it reads none."""
        analysis = self._analysis
        target_text = self._source.text[slice(*span)]
        if target_text.startswith(HEREDOC_PREFIX) and target_text[1:].isdigit():
            heredoc = analysis.heredocs[int(target_text[1:])]
            if heredoc.is_quoted:
                return Stream("here", heredoc.body)
            body_expander = Expander(analysis, Source.from_heredoc(heredoc, analysis.heredocs), state)
            body = body_expander.expand_text((0, len(heredoc.body)), is_heredoc=True)
            return Stream("here", body.text if body.is_known else None)
        if operator == "<<<":
            word = expander.expand_value(span)
            return Stream("here", word.text if word.is_known else None)
        if operator.startswith("<<"):
            analysis.add_opaque_unit(f"{operator}{target_text}", "the end of the here-document is unclear")
            return UNKNOWN_STREAM
        if operator in (">&", "<&") and re.fullmatch(r"\d*-?", target_text):
            return UNKNOWN_STREAM if operator == "<&" else None
        kind: AccessKind = "write" if ">" in operator else "read"
        targets = expander.expand_fields(span)
        accesses = [Access(kind, word, directory) for word in targets]
        text = " ".join([operator, *(word.text for word in targets)])
        unit = Unit(text, (text,), directory=directory, accesses=accesses, is_wrapper=True, is_self_contained=True)
        analysis.units.append(unit)
        if kind == "write" or not targets:
            return None
        if targets[0].text == PROCESS_SUBSTITUTION_PATH:
            return replace(analysis.process_substitution_output, kind="pipe")
        return Stream("file", file=targets[0])


def _revert_assignments(final_state: State, initial_state: State, command_state: State) -> State:
    """Return `final_state` without the per-command assignments that turned `initial_state` into `command_state`."""
    variables = dict(final_state.variables)
    for name, value in command_state.variables.items():
        if name not in initial_state.variables:
            variables.pop(name, None)
        elif initial_state.variables[name] != value:
            variables[name] = initial_state.variables[name]
    return replace(final_state, variables=variables)
