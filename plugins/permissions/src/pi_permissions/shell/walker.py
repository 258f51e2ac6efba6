"""Traversal of a script's control flow, which finds each simple command with its working directory and variables."""

import re
from collections.abc import Callable, Sequence

from tree_sitter import Node

from pi import replace
from pi.utils import replace_surrogates
from pi_permissions.shell.analysis import Analysis
from pi_permissions.shell.command_specs import CommandSpecRegistry
from pi_permissions.shell.errors import AnalysisLimitError
from pi_permissions.shell.model import (
    NO_INPUT,
    POSITIONAL_PARAMETERS,
    UNKNOWN_STREAM,
    Flow,
    Function,
    State,
    Stream,
    Unit,
    merge_states,
)
from pi_permissions.shell.simple_command import SimpleCommand, is_simple_command
from pi_permissions.shell.source import Source
from pi_permissions.shell.words import Expander

MAX_CHARACTERS = 2**21
_READ_LOOP = re.compile(r"(?:IFS=\S* +)?read(?: +-r)?(?: +-d +(?:''|\"\"|\$'\\0'))?(?: +-r)? +(\w+)")
_SEQUENCE_NODE_TYPES = ("program", "compound_statement", "do_group", "else_clause")


class Walker(Analysis):
    """An abstract interpreter for bash. Each instance analyzes one command."""

    def __init__(self, command_specs: CommandSpecRegistry) -> None:
        super().__init__(command_specs)
        self._functions: list[Function] = []

    def analyze_command(self, command: str, directory: str) -> list[Unit]:
        """Return the units of `command`, run in `directory`. Exceeding a limit adds an opaque unit."""
        try:
            if len(command) > MAX_CHARACTERS:
                raise AnalysisLimitError(f"it is longer than {MAX_CHARACTERS:,} characters")
            if "\0" in command:
                raise AnalysisLimitError("it contains a NUL character")
            self.walk_script(replace_surrogates(command), State((directory,)), NO_INPUT)
            for function in self._functions:
                if not function.is_called:  # it may be called indirectly, for example by a trap
                    self.walk_function(function, {}, function.state, UNKNOWN_STREAM)
        except AnalysisLimitError as error:
            self.add_opaque_unit(command, str(error))
        except RecursionError:
            self.add_opaque_unit(command, "it is nested too deeply")
        return self.units

    def walk_script(self, text: str, state: State, stdin: Stream) -> Flow:
        source = Source(text, self.heredocs)
        if not source.is_valid:
            self.add_opaque_unit(text, "it is not valid bash, or the parser cannot read it")
        return self.walk_node(source, source.root, state, stdin)

    def walk_substitution(self, source: Source, node: Node, state: State, stdin: Stream) -> Stream:
        return self._walk_sequence(source, node.children[1:-1], state, stdin).output

    def walk_function(self, function: Function, parameters: dict[str, str | None], state: State, stdin: Stream) -> Flow:
        function.is_called = True
        entry_state = state.assign_variables(dict.fromkeys(POSITIONAL_PARAMETERS) | parameters)
        exit_state = self._walk_body(function.source, function.body, entry_state, stdin)
        exit_state = replace(exit_state, is_reachable=state.is_reachable)
        return Flow.from_state(merge_states((state, exit_state)))  # the function's variables may be local

    def walk_node(
        self, source: Source, node: Node, state: State, stdin: Stream, redirects: Sequence[Node] = ()
    ) -> Flow:
        """Analyze `node`. The grammar attached `redirects` to an ancestor, but they apply to the last command."""
        node_type = node.type
        if node_type == "redirected_statement" and (body := node.child_by_field_name("body")):
            node_redirects = [child for child in node.named_children if child != body]
            return self.walk_node(source, body, state, stdin, [*node_redirects, *redirects])
        if is_simple_command(node):
            return SimpleCommand(self, source, node, redirects).analyze_command(state, stdin)
        with self.enter_nesting_level():
            if node_type == "list":
                return self._walk_list(source, node, state, stdin, redirects)
            if node_type == "pipeline":
                return self._walk_pipeline(source, node, state, stdin, redirects)
            if node_type == "negated_command" and node.named_children:
                flow = self.walk_node(source, node.named_children[-1], state, stdin, redirects)
                return Flow(flow.failure_state, flow.success_state)
            if redirects:
                stdin = SimpleCommand(self, source, None, redirects).apply_redirects(state, stdin)
            handlers: dict[str, Callable[[Source, Node, State, Stream], Flow]] = {
                "subshell": self._walk_subshell,
                "if_statement": self._walk_if,
                "while_statement": self._walk_while,
                "for_statement": self._walk_for,
                "c_style_for_statement": self._walk_c_style_for,
                "case_statement": self._walk_case,
                "function_definition": self._define_function,
            }
            flow = handlers.get(node_type, self._walk_block)(source, node, state, stdin)
            return Flow(flow.success_state, flow.failure_state) if redirects else flow

    def _walk_sequence(self, source: Source, nodes: Sequence[Node], state: State, stdin: Stream) -> Flow:
        flow = Flow.from_state(state)
        previous_state = state
        statement_count = 0
        for node in nodes:
            if node.type == "comment":
                if source.text.endswith("\\\n", 0, node.start_byte):
                    self.add_opaque_unit(source.get_text(node), "it may be part of the word before it")
            elif node.type == "&":
                flow = Flow.from_state(previous_state)
            elif node.is_named:
                previous_state = flow.merged_state
                statement_count += 1
                flow = self.walk_node(source, node, previous_state, stdin)
        return flow if statement_count == 1 else Flow(flow.success_state, flow.failure_state)

    def _walk_block(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        if source.text.startswith("((", node.start_byte) and node.type == "compound_statement":
            return Flow.from_state(self._walk_arithmetic(source, node.start_byte, node.end_byte, state))
        if node.type not in _SEQUENCE_NODE_TYPES and node.type != "ERROR":
            self.add_opaque_unit(source.get_text(node), "the parser misread it")
        return self._walk_sequence(source, node.children, state, stdin)

    def _walk_arithmetic(self, source: Source, start: int, end: int, state: State) -> State:
        text = Expander(self, source, state).expand_text((start, end), is_heredoc=True).text
        return state.assign_variables(dict.fromkeys(re.findall(r"[A-Za-z_]\w*", text), "0"))

    def _walk_subshell(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        return Flow.from_state(state, self._walk_sequence(source, node.children, state, stdin).output)

    def _walk_list(self, source: Source, node: Node, state: State, stdin: Stream, redirects: Sequence[Node]) -> Flow:
        right_operands = []
        while node.type == "list":  # iterate, because the grammar adds one nesting level for each operator
            left, *_, right = node.children
            right_operands.append((any(child.type == "&&" for child in node.children), right))
            node = left
        flow = self.walk_node(source, node, state, stdin)
        while right_operands:
            is_conjunction, command = right_operands.pop()
            entry_state = flow.success_state if is_conjunction else flow.failure_state
            result = self.walk_node(source, command, entry_state, stdin, () if right_operands else redirects)
            if is_conjunction:
                flow = Flow(result.success_state, merge_states((flow.failure_state, result.failure_state)))
            else:
                flow = Flow(merge_states((flow.success_state, result.success_state)), result.failure_state)
        return flow

    def _walk_pipeline(
        self, source: Source, node: Node, state: State, stdin: Stream, redirects: Sequence[Node]
    ) -> Flow:
        first_stage, *later_stages = [child for child in node.named_children if child.type != "comment"]
        flow = self.walk_node(source, first_stage, state, stdin)
        # In `cd a && b > c | d`, the grammar parses the entire list as the first stage.
        body = first_stage.child_by_field_name("body") if first_stage.type == "redirected_statement" else None
        parent_flow = flow if body and body.type == "list" else Flow.from_state(state)
        success_state = parent_flow.success_state
        output = flow.output
        for stage in later_stages:
            stage_stdin = Stream("pipe", output.text, output.list_paths)
            stage_redirects = redirects if stage is later_stages[-1] else ()
            output = self.walk_node(source, stage, success_state, stage_stdin, stage_redirects).output
        return Flow(success_state, merge_states((success_state, parent_flow.failure_state)), output)

    def _walk_if(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        branch_states = []
        for clause in (node, *(child for child in node.children if child.type == "elif_clause")):
            parts = [child for child in clause.children if child.type not in ("elif_clause", "else_clause")]
            then_index = next((index for index, part in enumerate(parts) if part.type == "then"), len(parts))
            condition = self._walk_sequence(source, parts[:then_index], state, stdin)
            branch = self._walk_sequence(source, parts[then_index:], condition.success_state, stdin)
            branch_states.append(branch.merged_state)
            state = condition.failure_state
        else_clauses = [child for child in node.children if child.type == "else_clause"]
        branch_states.append(self._walk_sequence(source, else_clauses, state, stdin).merged_state)
        return Flow.from_state(merge_states(branch_states))

    def _walk_case(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        for item in (node, *(child for child in node.children if child.type == "case_item")):
            values = item.children_by_field_name("value")
            for span in source.get_word_spans(values):
                Expander(self, source, state, stdin).expand_text(span)
            if item is not node:  # an item may fall through to the next
                body = [child for child in item.children if child not in values]
                state = merge_states((state, self._walk_sequence(source, body, state, stdin).merged_state))
        return Flow.from_state(state)

    def _walk_body(self, source: Source, node: Node, state: State, stdin: Stream) -> State:
        """Return the state after the loop or function body `node`, merged with the state at each early exit."""
        previous_exit_count = len(self.early_exit_states)
        final_state = self._walk_sequence(source, [node], state, stdin).merged_state
        return merge_states((final_state, *self.early_exit_states[previous_exit_count:]))

    def _walk_to_fixed_point(self, source: Source, nodes: Sequence[Node], state: State, stdin: Stream) -> Flow:
        """Analyze the loop `nodes` repeatedly, until an iteration changes neither directories nor variables."""
        while True:
            next_state = state
            for node in nodes:
                next_state = merge_states((next_state, self._walk_body(source, node, next_state, stdin)))
            if set(next_state.directories) == set(state.directories) and next_state.variables == state.variables:
                return Flow.from_state(next_state)
            state = next_state

    def _unroll_loop(self, source: Source, node: Node, name: str, values: Sequence[str | None], state: State) -> Flow:
        """Analyze the body of the loop `node` with the variable `name` bound to each of `values`."""
        body_nodes = node.children_by_field_name("body")
        if None in values:
            for value in dict.fromkeys(values):
                state = state.assign_variables({name: value})
                state = self._walk_to_fixed_point(source, body_nodes, state, UNKNOWN_STREAM).merged_state
            return Flow.from_state(state.assign_variables({name: None}))
        for value in values or ["none"]:
            state = state.assign_variables({name: value})
            self.count_command(1)
            for body in body_nodes:
                state = merge_states((state, self._walk_body(source, body, state, UNKNOWN_STREAM)))
        return Flow.from_state(state if len(values) == 1 else state.assign_variables({name: None}))

    def _walk_for(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        variable = node.child_by_field_name("variable")
        spans = source.get_word_spans(node.children_by_field_name("value"))
        words = [word for span in spans for word in Expander(self, source, state, stdin).expand_fields(span)]
        values = [word.text if word.is_known else None for word in words]
        if not spans:  # the loop iterates over the positional parameters
            values = [None]
        return self._unroll_loop(source, node, source.get_text(variable) if variable else "", values, state)

    def _walk_while(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        conditions = [child for child in node.children_by_field_name("condition") if child.is_named]
        read_match = _READ_LOOP.fullmatch(source.get_text(conditions[0])) if len(conditions) == 1 else None
        if read_match and stdin.list_paths:
            paths = stdin.list_paths()
            if paths is not None:
                return self._unroll_loop(source, node, read_match[1], paths, state)
        return self._walk_to_fixed_point(source, node.named_children, state, replace(stdin, list_paths=None))

    def _walk_c_style_for(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        body_nodes = node.children_by_field_name("body")
        header_end = body_nodes[0].start_byte if body_nodes else node.end_byte
        state = self._walk_arithmetic(source, node.start_byte + len("for"), header_end, state)
        return self._walk_to_fixed_point(source, body_nodes, state, stdin)

    def _define_function(self, source: Source, node: Node, state: State, stdin: Stream) -> Flow:
        name = node.child_by_field_name("name")
        body = node.child_by_field_name("body")
        if not (name and body):
            return self._walk_sequence(source, node.children, state, stdin)
        SimpleCommand(self, source, None, node.children_by_field_name("redirect")).apply_redirects(state, stdin)
        function = Function(source, body, state)
        self._functions.append(function)
        return Flow.from_state(replace(state, functions={**state.functions, source.get_text(name): function}))
