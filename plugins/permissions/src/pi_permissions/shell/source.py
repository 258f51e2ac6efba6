"""A script and its syntax tree, with workarounds for known defects of the tree-sitter grammar.

The tree provides only the structure. Words are read from the text, because the grammar tokenizes them incorrectly.
"""

import itertools
import re
from collections.abc import Iterable
from functools import cache

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

from pi_permissions.shell.errors import AnalysisLimitError

MAX_SYNTAX_CHARACTERS = 100_000
MAX_HEREDOCS = 50
HEREDOC_PREFIX = "\0"
"""Followed by an index, the file name that represents a here-document. A command cannot contain this character."""

_MISPARSED_TEXT = re.compile(r"\\[^\n'\"]|[^\t\n -~]|\$\$|\$(?=\s|\\\n)")
_HEREDOC_OPERATOR = re.compile(r"""(?<!<)<<(?!<)(-?)[ \t]*((?:[^\s;&|<>()'"\\]|\\.|'[^'\n]*'|"[^"\n]*")+)""")
_LINE_REMAINDER = re.compile(r"""(?:(?<=\s)#[^\n]*|[^\n'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*+""", re.DOTALL)
_EXPANSION_NODE_TYPES = ("command_substitution", "process_substitution", "arithmetic_expansion", "expansion")
_MAX_PARSE_ATTEMPTS = 20

Span = tuple[int, int]


class Heredoc(Struct, frozen=True):
    """The body of a here-document. It is not expanded if the delimiter `is_quoted`."""

    body: str
    is_quoted: bool


@cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse_text(text: str) -> Node:
    """Parse an ASCII copy of `text` of equal length, without the escapes and controls that parse as whitespace."""
    sanitized_text = _MISPARSED_TEXT.sub(lambda match: "_" * len(match[0]), text)
    sanitized_text = sanitized_text.replace("<<<", "<  ")  # the grammar fails on `2>x <<<y`
    return Parser(_load_language()).parse(sanitized_text.encode()).root_node


class Source:
    """The parsed script `text`. Its here-documents are moved to `heredocs`, which all sources of a command share."""

    def __init__(self, text: str, heredocs: list[Heredoc], *, root: Node | None = None) -> None:
        self.text = text
        self.heredocs = heredocs
        self.is_valid = True
        self.root = root or self._parse_script()

    @classmethod
    def from_heredoc(cls, heredoc: Heredoc, heredocs: list[Heredoc]) -> Source:
        return cls(heredoc.body, heredocs, root=_parse_text(""))

    def _parse_script(self) -> Node:
        """Rewrite each here-document as a file redirect, because the grammar misparses the text after it, and parse."""
        offset = 0
        for count in itertools.count():
            operator = _HEREDOC_OPERATOR.search(self.text, offset, MAX_SYNTAX_CHARACTERS)
            if not operator:
                break
            if count == MAX_HEREDOCS:
                raise AnalysisLimitError(f"it has `<<` more than {MAX_HEREDOCS} times")
            offset = operator.start() + 2
            if _is_heredoc_operator(self.text, operator.start()):
                self._extract_heredoc(operator)
        if len(self.text) > MAX_SYNTAX_CHARACTERS:
            raise AnalysisLimitError(f"it is longer than {MAX_SYNTAX_CHARACTERS:,} characters")
        root = _parse_text(self.text)
        if root.has_error:
            self.is_valid = False
            separated_text = _separate_subshells(self.text)
            if separated_text != self.text:
                self.text = separated_text
                return self._parse_script()  # within `((`, a here-document operator was parsed as a shift
        return root

    def _extract_heredoc(self, operator: re.Match[str]) -> None:
        text = self.text
        strips_tabs = bool(operator[1])
        delimiter = _remove_quotes(operator[2])
        remainder = _LINE_REMAINDER.match(text, operator.end())
        assert remainder
        line = remainder[0]
        body_start = remainder.end() + 1
        if text[remainder.end() : body_start] != "\n" or line.count("(") > line.count(")") or line.count("`") % 2:
            return
        indent = r"\t*" if strips_tabs else ""
        is_in_substitution = text.rfind("$(", 0, operator.start()) > text.rfind(")", 0, operator.start())
        line_end = r"\n|\Z|(?=\))" if is_in_substitution else r"\n|\Z"
        terminator_pattern = re.compile(rf"^{indent}{re.escape(delimiter)}(?:{line_end})", re.MULTILINE)
        terminator = terminator_pattern.search(text, body_start)
        body = text[body_start : terminator.start() if terminator else None]
        is_quoted = delimiter != operator[2]
        if terminator and not is_quoted and body.endswith("\\\n"):
            return
        if strips_tabs:
            body = re.sub(r"(?m)^\t+", "", body)
        self.heredocs.append(Heredoc(body, is_quoted))
        suffix = text[terminator.end() :] if terminator else ""
        self.text = f"{text[: operator.start()]}<{HEREDOC_PREFIX}{len(self.heredocs) - 1} {line}\n{suffix}"

    def get_text(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte]

    def get_word_spans(self, nodes: Iterable[Node]) -> list[Span]:
        """Return the span of each word. Nodes that are separated only by line continuations form one word."""
        spans: list[Span] = []
        for node in nodes:
            if spans and not self.text[spans[-1][1] : node.start_byte].replace("\\\n", ""):
                spans[-1] = (spans[-1][0], node.end_byte)
            else:
                spans.append((node.start_byte, node.end_byte))
        return spans

    def find_expansion(self, start: int) -> tuple[Source, Node, int] | None:
        """Return the source, node and end offset of the `$(…)`, `$((…))`, `${…}` or `<(…)` at the offset `start`.

        An expansion that is missing from the tree is parsed as a separate source. Return `None` if that fails.
        """
        if node := _find_expansion_node(self.root, start):
            return self, node, node.end_byte
        closing_bracket = "}" if self.text[start + 1] == "{" else ")"
        end = start
        for _ in range(_MAX_PARSE_ATTEMPTS):
            end = self.text.find(closing_bracket, end) + 1
            if not end:
                break
            fragment = Source(f": {self.text[start:end]}", self.heredocs)
            if not fragment.root.has_error and (node := _find_expansion_node(fragment.root, 2)):
                return (fragment, node, end) if node.end_byte == len(fragment.text) else None
        return None


def _separate_subshells(text: str) -> str:
    """Insert a space in each `((` without a matching `))`. Bash runs it as two subshells, which must be analyzed."""
    open_offsets = []
    closing_offsets = {}
    for bracket in re.finditer(r"[()]", text):
        if bracket[0] == "(":
            open_offsets.append(bracket.start())
        elif open_offsets:
            closing_offsets[open_offsets.pop()] = bracket.start()

    def replace_bracket(match: re.Match[str]) -> str:
        is_arithmetic = closing_offsets.get(match.start()) == closing_offsets.get(match.end(), -2) + 1
        return "(" if is_arithmetic else "( "

    return re.sub(r"\((?=\()", replace_bracket, text)


def _remove_quotes(delimiter: str) -> str:
    return re.sub(r"""\\(.)|'([^']*)'|"([^"]*)\"""", r"\1\2\3", delimiter)


def _find_expansion_node(root: Node, start: int) -> Node | None:
    token = root.descendant_for_byte_range(start, start + 1)
    node = token.parent if token else None
    if not (token and node and node.type in _EXPANSION_NODE_TYPES and token == node.child(0)):
        return None
    # Compare the end offset: within quotes, the grammar includes the whitespace before a `$` in the token.
    return node if token.end_byte - start in (2, 3) else None


def _is_heredoc_operator(text: str, offset: int) -> bool:
    """Return whether the `<<` at `offset` starts a here-document, and is not in a string, a comment or arithmetic."""
    token = _parse_text(text[:MAX_SYNTAX_CHARACTERS]).descendant_for_byte_range(offset, offset + 2)
    return bool(token and token.type in ("<<", "<<-") and token.parent and token.parent.type != "binary_expression")
