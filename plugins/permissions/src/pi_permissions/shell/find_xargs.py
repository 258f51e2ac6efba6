"""Analysis of `find` and `xargs`, which pass paths to other commands."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache

from pi_permissions.data_files import load_data_file
from pi_permissions.file_listing import list_files
from pi_permissions.shell.analysis import CommandContext
from pi_permissions.shell.model import LISTING_GLOB, NO_INPUT, UNKNOWN_STREAM, Stream, Word

_EXEC_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_WRITE_ACTION_ARITIES = {"-fprint": 1, "-fprint0": 1, "-fls": 1, "-fprintf": 2}
_OUTPUT_ACTION_ARITIES = _WRITE_ACTION_ARITIES | {"-print": 0, "-print0": 0, "-ls": 0, "-printf": 1}


class _FindExpression:
    """The arguments of `find`, split into the tests that select files and the actions that are applied to them."""

    def __init__(self, command: CommandContext, words: Sequence[Word]) -> None:
        self.options = list(itertools.takewhile(lambda word: word.text in ("-H", "-L", "-P", "-E"), words))
        arguments = words[len(self.options) :]
        roots = list(itertools.takewhile(lambda word: not word.text.startswith(("-", "(", "!")), arguments))
        self.roots = roots or [Word(".")]
        self.tests: list[Word] = []
        """The expression, with `-print0` substituted for each action."""
        self.actions: list[str] = []
        self.exec_commands: list[tuple[str, list[Word], bool]] = []
        """For each exec action: its name, its command, and whether it receives all matches in one batch."""
        self.is_reproducible = all(word.is_known for word in roots)
        self._command = command
        remaining_words = iter(arguments[len(roots) :])
        for word in remaining_words:
            self._parse_primary(word, remaining_words)

    def _parse_primary(self, word: Word, remaining_words: Iterator[Word]) -> None:
        name = word.text
        allowed_tests = load_data_file("shell")["find"]
        if name in allowed_tests["withoutValue"] or name in allowed_tests["withValue"]:
            test = [word]
            if name in allowed_tests["withValue"]:
                test += itertools.islice(remaining_words, 1)
            self.tests += test
            depends_on_exit_status = bool(self.exec_commands) and name in ("-o", "-or", ",", "-quit")
            if depends_on_exit_status or not all(test_word.is_known for test_word in test):
                self.is_reproducible = False
            return
        if name in _EXEC_ACTIONS:
            exec_words: list[Word] = []
            last_word = None
            for last_word in remaining_words:
                if last_word.text == ";" or (last_word.text == "+" and exec_words[-1:] == [Word("{}")]):
                    break
                exec_words.append(last_word)
            self.exec_commands.append((name, exec_words, last_word == Word("+")))
        elif name in _OUTPUT_ACTION_ARITIES:
            values = list(itertools.islice(remaining_words, _OUTPUT_ACTION_ARITIES[name]))
            if name in _WRITE_ACTION_ARITIES and values:
                self._command.add_access("write", values[0])
        elif name != "-delete":
            self.is_reproducible = False
            if not word.is_known or name == "-files0-from":
                self._command.analysis.add_opaque_unit(self._command.unit.text, "its expression is computed")
            return
        self.actions.append(name)
        self.tests.append(Word("-print0"))

    def list_matches(self) -> list[str] | None:
        """Run `find` with only the tests, and return the distinct matches, or `None` if they are unknown."""
        directory = self._command.directory
        if not self.is_reproducible or directory is None:
            return None
        argv = ["find", *(word.text for word in (*self.options, *self.roots))]
        if "-delete" in self.actions:
            argv.append("-depth")
        tests = [word.text for word in self.tests]
        if self.actions:
            argv += tests
        elif tests:
            argv += ["(", *tests, ")", "-print0"]
        else:
            argv.append("-print0")
        paths = list_files(argv, directory, must_succeed=False)
        return paths and list(dict.fromkeys(paths))


def _convert_to_words(paths: Sequence[str] | None, placeholder: str) -> list[Word]:
    """Return a word for each of `paths`, or the unknown word `placeholder` if `paths` is `None`."""
    if paths is None:
        return [Word(placeholder, is_known=False)]
    return [Word(path, glob=LISTING_GLOB) for path in paths]


def _substitute_placeholder(words: Sequence[Word], placeholder: str, value: Word) -> list[Word]:
    return [
        Word(word.text.replace(placeholder, value.text), word.is_known and value.is_known, value.glob)
        if placeholder in word.text
        else word
        for word in words
    ]


def analyze_find(command: CommandContext, words: Sequence[Word]) -> Stream:
    """Record the accesses and nested commands of `find` with the arguments `words`, and return its output."""
    expression = _FindExpression(command, words)
    list_matches = cache(expression.list_matches)
    for root in expression.roots:
        command.add_access("metadata", root)
    if "-delete" in expression.actions:
        command.unit.add_group("file-change")
        command.unit.triggers.append(("deletion", "-delete"))
        has_no_tests = len(expression.tests) == len(expression.actions)
        targets = expression.roots if has_no_tests else _convert_to_words(list_matches(), "{}")
        for word in targets:
            command.add_access("delete", word)
    initial_directory = command.directory
    for action, exec_words, is_batched in expression.exec_commands:
        matches = _convert_to_words(list_matches(), "{}")
        if is_batched and not action.endswith("dir"):
            command.analyze_wrapped([*exec_words[:-1], *matches])
            continue
        for word in matches or [Word("/dev/null")]:
            if action.endswith("dir") and word.text != "/dev/null":
                parent, name = os.path.split(word.text)
                command.directory = None
                if initial_directory and word.is_known:
                    command.directory = os.path.join(initial_directory, parent)
                word = Word(f"./{name}", word.is_known, word.glob)
            command.analyze_wrapped(_substitute_placeholder(exec_words, "{}", word))
    command.directory = initial_directory
    return Stream(list_paths=list_matches) if set(expression.actions) <= {"-print", "-print0"} else UNKNOWN_STREAM


def analyze_xargs(command: CommandContext, words: Sequence[Word]) -> None:
    """Analyze the command `words` with the arguments that `xargs` reads from its input."""
    arguments = command.arguments
    stdin = command.stdin
    lines = stdin.list_paths() if stdin.list_paths else None
    if stdin.text is not None and not re.search(r"""['"\\]""", stdin.text):
        lines = stdin.text.splitlines()
    if arguments.has_flag("-a --arg-file") or (arguments.has_flag("-d --delimiter") and stdin.list_paths is None):
        lines = None
    if arguments.has_flag("-I -i --replace"):
        value = next((arguments.values[flag] for flag in ("-I", "-i", "--replace") if flag in arguments.values), None)
        placeholder = value.text if value and value.text else "{}"
        for word in _convert_to_words(lines, placeholder) or [Word("/dev/null")]:
            command.analyze_wrapped(_substitute_placeholder(words, placeholder, word), stdin=NO_INPUT)
        return
    if lines and not arguments.has_flag("-0 --null -d --delimiter"):
        lines = [part for line in lines for part in line.split()]
    if lines is None:  # the input may be empty
        command.analyze_wrapped(words, stdin=NO_INPUT)
    command.analyze_wrapped([*words, *_convert_to_words(lines, "…")], stdin=NO_INPUT)
