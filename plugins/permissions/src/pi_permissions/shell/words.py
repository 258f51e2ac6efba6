"""Bash word expansion: quotes, variables, substitutions, braces, the tilde, field splitting and globs."""

import codecs
import fnmatch
import glob
import os
import re
from typing import Literal

from msgspec import Struct
lazy import bracex

from pi.utils import is_credential_name, replace_surrogates
from pi_permissions.file_listing import MAX_MATCHES
from pi_permissions.shell.analysis import Analysis
from pi_permissions.shell.errors import AnalysisLimitError
from pi_permissions.shell.model import LISTING_GLOB, NO_INPUT, UNKNOWN_STREAM, State, Stream, Word
from pi_permissions.shell.source import HEREDOC_PREFIX, Source, Span

MAX_SCANNED_ENTRIES = 200_000
MAX_WORD_CHARACTERS = 2**20
PROCESS_SUBSTITUTION_PATH = "/dev/fd/63"
"""The value of `<(…)` and `>(…)`."""

ARRAY_ITEM_PREFIX = "\0\0"
"""Precedes each item in the value of an array variable."""

_ARRAY_EXPANSION = re.compile(r'"\$\{(\w+)\[@\]\}"')
_LITERAL_WORD = re.compile(r"[\w./=:,+@%^-]+")
_LITERAL_TEXT = re.compile(r"""[^\\'"$`<>]+|.""", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"'([^']*)'|\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])", re.ASCII)
_UNNESTED_PARAMETER = re.compile(r"""\$\{[^{}`'"\\(]*\}""")
_PARAMETER = re.compile(r"\$\{([#!]?)(\w+|[@*#?$!-])(:?[-=]|##?|%%?|)", re.ASCII)
_NUMERIC_PARAMETERS = {"?": "0", "$": "0", "#": "0", "RANDOM": "0", "SECONDS": "0", "!": "$!"}
_FIRST_PLACEHOLDER_CODE_POINT = 0xF0000


class Segment(Struct, frozen=True):
    """A part of a word. `kind` determines which of brace expansion, field splitting and globbing apply to it."""

    kind: Literal["unquoted", "quoted", "expanded", "listing", "unknown"]
    text: str


class Expander:
    """Expands the words of `source` in `state`. Each substitution is analyzed when it is encountered."""

    def __init__(self, analysis: Analysis, source: Source, state: State, stdin: Stream = NO_INPUT) -> None:
        self._analysis = analysis
        self._source = source
        self._state = state
        self._stdin = stdin

    def expand_fields(self, span: Span) -> list[Word]:
        """Return the arguments that the word at `span` expands to."""
        if match := _LITERAL_WORD.fullmatch(self._source.text, *span):
            return [Word(match[0])]
        if match := _ARRAY_EXPANSION.fullmatch(self._source.text, *span):
            items = self._get_array(match[1])
            if items is not None:
                return [Word(item) for item in items]
        words = []
        for variant in _expand_braces(self._scan_word(span)):
            for field in _split_fields(self._expand_tilde(variant)):
                words += self._expand_glob(field)
        return words

    def expand_value(self, span: Span) -> Word:
        """Expand the word at `span` as the value of an assignment or of `<<<`."""
        return _join_segments(self._expand_tilde(self._scan_word(span, is_unsplit=True)))

    def expand_text(self, span: Span, *, is_heredoc: bool = False) -> Word:
        """Expand `span`, which may contain unquoted whitespace, without field splitting or globbing."""
        return _join_segments(self._expand_tilde(self._scan_segments(*span, is_heredoc=is_heredoc, is_unsplit=True)))

    def _scan_word(self, span: Span, *, is_unsplit: bool = False) -> list[Segment]:
        segments = self._scan_segments(*span, is_unsplit=is_unsplit)
        if any(segment.kind == "unquoted" and re.search(r"[ \t\n;&|]", segment.text) for segment in segments):
            self._analysis.add_opaque_unit(self._source.text[slice(*span)], "the parser misread it")
        return segments

    def _get_array(self, name: str) -> list[str] | None:
        value = self._state.variables.get(name) or ""
        return value.split(ARRAY_ITEM_PREFIX)[1:] if value.startswith(ARRAY_ITEM_PREFIX) else None

    def _scan_segments(
        self, offset: int, end: int, *, is_heredoc: bool = False, is_unsplit: bool = False
    ) -> list[Segment]:
        text = self._source.text
        is_quoted = is_heredoc
        segments = []
        while offset < end:
            char = text[offset]
            next_char = text[offset + 1 : min(offset + 2, end)]
            if char == "\\":
                is_escape = not is_quoted or next_char in "$`\\" or (next_char == '"' and not is_heredoc)
                if next_char != "\n":
                    segments.append(Segment("quoted", next_char if is_escape else char + next_char))
                offset += 2
            elif not is_heredoc and (char == '"' or (char + next_char == '$"' and not is_quoted)):
                segments.append(Segment("quoted", ""))
                is_quoted = not is_quoted
                offset += 1 if char == '"' else 2
            elif not is_quoted and (match := _SINGLE_QUOTED.match(text, offset, end)):
                segments.append(Segment("quoted", match[1] if match[2] is None else _decode_ansi_c(match[2])))
                offset = match.end()
            elif expansion := self._scan_expansion(offset, end, is_quoted, is_quoted or is_unsplit):
                segment, offset = expansion
                segments.append(segment)
            else:
                literal = _LITERAL_TEXT.match(text, offset, end)
                assert literal
                segments.append(Segment("quoted" if is_quoted else "unquoted", literal[0]))
                offset = literal.end()
        return segments

    def _scan_expansion(self, start: int, limit: int, is_quoted: bool, is_unsplit: bool) -> tuple[Segment, int] | None:
        """Return the value and end offset of the expansion at `start`, or `None` if no expansion starts there."""
        text = self._source.text
        analysis = self._analysis
        prefix = text[start : start + 2]
        is_backtick = prefix[0] == "`"
        output = UNKNOWN_STREAM
        if match := _VARIABLE.match(text, start, limit):
            end = match.end()
            output = Stream(text=self._expand_variable(match[1]))
        elif match := _UNNESTED_PARAMETER.match(text, start, limit):
            end = match.end()
            output = Stream(text=self._expand_parameter(start, end))
        elif match := _BACKTICKS.match(text, start, limit):
            end = match.end()
            script = re.sub(r"\\([$`\\])", r"\1", match[1])
            output = analysis.walk_script(script, self._state, self._stdin).output
        elif not (prefix in ("$(", "${", "$[") or is_backtick or (prefix in ("<(", ">(") and not is_quoted)):
            return None
        elif is_backtick or prefix == "$[" or not (expansion := self._source.find_expansion(start)):
            analysis.add_opaque_unit(text[start:limit], "the parser missed a substitution")
            end = start + len(prefix)
        else:
            source, node, end = expansion
            if source is not self._source and not source.is_valid:
                analysis.add_opaque_unit(text[start:end], "the parser cannot read it")
            with analysis.enter_nesting_level():
                if prefix == "${":
                    output = Stream(text=self._expand_parameter(start, end))
                elif node.type == "arithmetic_expansion":
                    self._scan_segments(start + 3, end, is_heredoc=True)
                    output = Stream(text="0")
                else:
                    if text.startswith("$((", start) and text.endswith("))", start, end):
                        self._scan_segments(start + 3, end, is_heredoc=True)  # bash may parse it as arithmetic
                    stdin = UNKNOWN_STREAM if prefix == ">(" else self._stdin
                    output = analysis.walk_substitution(source, node, self._state, stdin)
            if prefix[0] != "$":
                analysis.process_substitution_output = output
                return Segment("quoted", PROCESS_SUBSTITUTION_PATH), end
        strips_newlines = prefix == "$(" or is_backtick
        return self._create_segment(output, text[start:end], is_unsplit, strips_newlines=strips_newlines), end

    def _create_segment(self, output: Stream, source_text: str, is_unsplit: bool, *, strips_newlines: bool) -> Segment:
        if is_unsplit or "IFS" not in self._state.variables:
            if output.text is not None:
                text = output.text.rstrip("\n") if strips_newlines else output.text
                return Segment("quoted" if is_unsplit else "expanded", text)
            if output.list_paths and not is_unsplit:
                paths = output.list_paths()
                if paths is not None:
                    return Segment("listing", "\n".join(paths))
        return Segment("unknown", source_text)

    def _expand_variable(self, name: str) -> str | None:
        if name in self._state.variables:
            return self._state.variables[name] if self._get_array(name) is None else None
        if is_credential_name(name):
            self._analysis.add_unit(f"${name}", "credential")
        if name == "PWD":
            return self._state.directory
        return _NUMERIC_PARAMETERS.get(name) or self._analysis.inherited_variables.get(name)

    def _expand_parameter(self, start: int, end: int) -> str | None:
        """Return the value of the `${…}` between the offsets `start` and `end`, or `None` if it is unknown."""
        match = _PARAMETER.match(self._source.text, start, end)
        operand = self.expand_text((match.end() if match else start + 2, end - 1))
        modifier, name, operator = match.groups() if match else ("", "", "")
        if "=" in operator:
            is_empty_or_unknown = name in self._state.variables and not self._state.variables[name]
            if not modifier and is_empty_or_unknown:
                self._analysis.add_opaque_unit(self._source.text[start:end], "it computes or sets a variable")
            return None
        if not match or modifier == "!" or operand.text == "@P":
            self._analysis.add_opaque_unit(self._source.text[start:end], "it computes or sets a variable")
            return None
        if modifier == "#":
            return "0"
        value = self._expand_variable(name)
        if value is None or not operand.is_known or (operand.text and not operator):
            return None
        if operator.endswith("-"):
            return value if value or operator == "-" else operand.text
        return _remove_affix(value, operator, operand.text) if operator else value

    def _expand_tilde(self, segments: list[Segment]) -> list[Segment]:
        if not segments or segments[0].kind != "unquoted":
            return segments
        match = re.match(r"(\w+=)?~([\w+-]*)(?=/|$)", segments[0].text)
        if not match:
            return segments
        variable = {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(match[2])
        directory = self._expand_variable(variable) if variable else os.path.expanduser(f"~{match[2]}")
        prefix = Segment("unknown", match[0]) if directory is None else Segment("quoted", (match[1] or "") + directory)
        return [prefix, Segment("unquoted", segments[0].text[match.end() :]), *segments[1:]]

    def _expand_glob(self, field: list[Segment]) -> list[Word]:
        word = _join_segments(field)
        has_wildcard = any(segment.kind != "quoted" and re.search(r"[*?]|\[.", segment.text) for segment in field)
        if not word.is_known or not has_wildcard:
            return [word]
        pattern = "".join(glob.escape(segment.text) if segment.kind == "quoted" else segment.text for segment in field)
        directory = "/" if pattern.startswith("/") else self._state.directory
        if directory is None or "[:" in pattern:
            return [Word(word.text, is_known=False)]
        matches = self._find_glob_matches(pattern.replace("[^", "[!"), directory)
        if len(matches) > MAX_MATCHES:
            self._analysis.add_opaque_unit(word.text, f"it matches over {MAX_MATCHES:,} files")
            return [Word(word.text, is_known=False)]
        return [Word(match, glob=word.text) for match in sorted(matches) or [word.text]]

    def _find_glob_matches(self, pattern: str, directory: str) -> list[str]:
        """Match `pattern` one path component at a time, so that `MAX_SCANNED_ENTRIES` can end a large search."""
        paths = [""]
        for level, component in enumerate(pattern.split("/")):
            parents = [path + "/" for path in paths] if level else paths
            if not re.search(r"[*?[]", component):
                paths = [parent + component for parent in parents]
                continue
            paths = []
            for parent in parents:
                names = glob.glob(".*" if component.startswith(".") else "*", root_dir=os.path.join(directory, parent))
                self._analysis.scanned_entry_count += len(names) + 1
                if self._analysis.scanned_entry_count > MAX_SCANNED_ENTRIES:
                    raise AnalysisLimitError(f"its globs search over {MAX_SCANNED_ENTRIES:,} files")
                paths += [parent + name for name in fnmatch.filter(names, component)]
        return [path for path in paths if os.path.lexists(os.path.join(directory, path))]


def _decode_ansi_c(text: str) -> str:
    """Decode the escapes in `text`, which is the content of `$'…'`."""

    def decode_escape(match: re.Match[str]) -> str:
        if match[1]:
            return replace_surrogates(chr(min(int(match[1], 16), 0x10FFFF)))
        return codecs.decode(match[0], "unicode_escape")

    return re.sub(
        r"""\\[xuU]((?<=x)[\da-fA-F]{1,2}|(?<=u)[\da-fA-F]{1,4}|(?<=U)[\da-fA-F]{1,8})|\\[0-3]?[0-7]{1,2}|\\[abfnrtv\\'"]""",
        decode_escape,
        text,
    ).partition("\0")[0]


def _remove_affix(value: str, operator: str, pattern: str) -> str | None:
    """Apply `operator`, which is `#`, `##`, `%` or `%%`, with `pattern`. Return `None` if `value` is too long."""
    if len(value) > 4096:
        return None
    lengths = range(len(value), -1, -1) if len(operator) == 2 else range(len(value) + 1)
    for length in lengths:
        if operator[0] == "#":
            affix = value[:length]
            remainder = value[length:]
        else:
            affix = value[len(value) - length :]
            remainder = value[: len(value) - length]
        if fnmatch.fnmatchcase(affix, pattern):
            return remainder
    return value


def _join_segments(segments: list[Segment]) -> Word:
    kinds = {segment.kind for segment in segments}
    if sum(len(segment.text) for segment in segments) > MAX_WORD_CHARACTERS:
        raise AnalysisLimitError(f"a word is longer than {MAX_WORD_CHARACTERS:,} characters")
    text = "".join(segment.text for segment in segments)
    is_known = "unknown" not in kinds and HEREDOC_PREFIX not in text
    return Word(text, is_known, LISTING_GLOB if "listing" in kinds else "")


def _expand_braces(segments: list[Segment]) -> list[list[Segment]]:
    """Return the brace variants of `segments`. During expansion, private-use characters replace quoted ones."""
    if not any(segment.kind == "unquoted" and "{" in segment.text for segment in segments):
        return [segments]
    placeholders = {
        chr(_FIRST_PLACEHOLDER_CODE_POINT + index): segment for index, segment in enumerate(segments[:0xFFFF])
    }
    template = "".join(
        segment.text if segment.kind == "unquoted" else placeholder for placeholder, segment in placeholders.items()
    )
    if len(template) > 1000:
        raise AnalysisLimitError("a word with braces is longer than 1,000 characters")
    try:
        variants = bracex.expand(template, limit=MAX_MATCHES)
    except bracex.ExpansionLimitException:
        raise AnalysisLimitError(f"its braces expand to over {MAX_MATCHES:,} words") from None
    token_lists = (re.findall("[\U000f0000-\U000fffff]|[^\U000f0000-\U000fffff]+", variant) for variant in variants)
    return [[placeholders.get(token) or Segment("unquoted", token) for token in tokens] for tokens in token_lists]


def _split_fields(segments: list[Segment]) -> list[list[Segment]]:
    fields: list[list[Segment]] = [[]]
    for segment in segments:
        if segment.kind not in ("expanded", "listing"):
            fields[-1].append(segment)
            continue
        for index, part in enumerate(re.split(r"[ \t\n]+", segment.text)):
            if index:
                fields.append([])
            if part:
                fields[-1].append(Segment(segment.kind, part))
    return [field for field in fields if field]
