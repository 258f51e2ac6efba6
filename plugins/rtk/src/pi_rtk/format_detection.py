"""Detecting the possible output formats of a command line. Other output, such as a printed build log, is unchanged."""

import os
import re
import shlex
from typing import NamedTuple

from pi_rtk.formats import OutputFormat, builds, git, linters, tests

_WRAPPER_WORD = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|env|time|timeout|nice|npx|bunx|uvx|uv|poetry|pdm|pipenv|hatch|coverage|run|python[\d.]*"
)
_OPTIONS_WITH_VALUE = {
    "-C",
    "-c",
    "-u",
    "-W",
    "-X",
    "--with",
    "--python",
    "--group",
    "--extra",
    "--project",
    "--directory",
}
_EXACT_OUTPUT_OPTION = re.compile(
    r"(?:-h|--(?:help|version|json|porcelain|stat|numstat|shortstat|name-only|name-status|raw|list|co|collect-only"
    r"|diff|dry-run|just-print|message-format|output-format|format|pretty|word-diff|color-words))(?:=.*)?"
)
_CARGO_FORMATS = (builds.CARGO, tests.LIBTEST)
_JAVASCRIPT_TEST_FORMATS = (tests.CHECK_MARKS, tests.TAP)
_SCRIPT_FORMATS = (
    *(tests.PYTEST, tests.UNITTEST, *_JAVASCRIPT_TEST_FORMATS, *_CARGO_FORMATS),
    *(builds.MAVEN, builds.MAKE, builds.NPM, builds.COMPILER, linters.RUFF, linters.ONE_LINE_FINDINGS),
)
_PROGRAM_GROUPS = {
    "pytest py.test": (tests.PYTEST,),
    "unittest": (tests.UNITTEST,),
    "jest vitest mocha": _JAVASCRIPT_TEST_FORMATS,
    "cargo": _CARGO_FORMATS,
    "mvn mvnw": (builds.MAVEN,),
    "cc gcc g++ c++ clang clang++ javac tsc": (builds.COMPILER,),
    "ruff": (linters.RUFF, linters.ONE_LINE_FINDINGS),
    "mypy flake8 pylint": (linters.ONE_LINE_FINDINGS,),
    "make gmake just tox nox npm pnpm yarn": _SCRIPT_FORMATS,
}
_FORMATS_BY_PROGRAM = {name: formats for names, formats in _PROGRAM_GROUPS.items() for name in names.split()}
_FORMATS_BY_GIT_COMMAND = {
    **dict.fromkeys(("diff", "show"), (git.DIFF,)),
    **dict.fromkeys(("clone", "fetch", "pull", "push", "commit", "merge", "rebase", "cherry-pick"), (git.PROGRESS,)),
    "log": (git.DIFF, git.LOG),
}


class DetectedCommand(NamedTuple):
    """A command's program name and the formats that its output can have."""

    program: str
    formats: tuple[OutputFormat, ...]

    @property
    def is_wrapper(self) -> bool:
        """Whether it runs scripts, build steps or Git hooks, which can fail although it exits with code 0."""
        return any(
            output_format in self.formats for output_format in (builds.MAKE, builds.CARGO, builds.MAVEN, git.PROGRESS)
        )


def detect_formats(command: str) -> DetectedCommand | None:
    """Return the program and candidate formats of `command`, or `None` if its output must not be filtered."""
    words = _strip_wrappers(_split_simple_command(command))
    if not words or any(map(_EXACT_OUTPUT_OPTION.fullmatch, words)):
        return None
    program, *arguments = words
    program = os.path.basename(program)
    formats = _get_git_formats(arguments) if program == "git" else _FORMATS_BY_PROGRAM.get(program, ())
    if not formats or _is_data_query(program, arguments):
        return None
    return DetectedCommand(program, formats)


def _split_simple_command(command: str) -> list[str]:
    """Return the words of `command`, or `[]` if it is compound. A leading `cd DIR &&` prints nothing and is skipped."""
    command = re.sub(r"\s2>&1$", "", command.replace("\\\n", " ").strip())
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    if words[:1] == ["cd"] and words[2:3] == ["&&"]:
        words = words[3:]
    has_operator = any(word and not word.strip(lexer.punctuation_chars) for word in words)
    return [] if has_operator or re.search(r"[\n`]|\$\(", command) else words


def _strip_wrappers(words: list[str]) -> list[str]:
    index = 0
    while index < len(words) and (
        _WRAPPER_WORD.fullmatch(words[index]) or _WRAPPER_WORD.fullmatch(os.path.basename(words[index]))
    ):
        index += 2 if words[index] in _OPTIONS_WITH_VALUE else 1
    return words[index:]


def _get_git_formats(arguments: list[str]) -> tuple[OutputFormat, ...]:
    command, *command_arguments = _strip_wrappers(arguments) or [""]
    if command == "show" and any(":" in word for word in command_arguments):  # a file's content
        return ()
    if command == "log" and any(
        word.startswith(("--grep", "-S", "-G", "-L")) for word in command_arguments
    ):  # a search
        return ()
    return _FORMATS_BY_GIT_COMMAND.get(command, ())


def _is_data_query(program: str, arguments: list[str]) -> bool:
    """Return whether `arguments` make `program` print requested data instead of a progress report."""
    match program:
        case "cargo":
            return not {"build", "check", "clippy", "test", "doc", "install", "b", "c", "t"} & set(arguments[:2])
        case "mvn" | "mvnw":
            return any(word.startswith(("dependency:", "help:", "exec:", "versions:")) for word in arguments)
        case "git":
            return any(re.fullmatch(git.LOCK_FILE, os.path.basename(word)) for word in arguments)
        case "make" | "gmake":
            return any(re.fullmatch(r"-[a-zA-Z]?[np][a-zA-Z]?", word) for word in arguments)
    return False
