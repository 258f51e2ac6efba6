"""The effect of a command on the state of its shell, and the prediction of its output."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from pi import replace
from pi.utils import find_repository_root
from pi_permissions.data_files import load_data_file
from pi_permissions.file_listing import list_files, list_git_files
from pi_permissions.shell.analysis import CommandContext
from pi_permissions.shell.model import POSITIONAL_PARAMETERS, UNKNOWN_STREAM, Flow, Stream, Word

_STACK_TOP_VARIABLE = "(pushd)"
"""The pseudo-variable for the top of the directory stack. It is not a valid name, so no script can set it."""
_SAFE_LS_FILES_FLAGS = {"-z", "-c", "-o", "-i", "--cached", "--others", "--ignored", "--exclude-standard", "--"}
"""Flags of `git ls-files`. `--modified` is absent, because Git would run the repository's filters for it."""


def resolve_directory(base_directory: str | None, word: Word) -> str | None:
    """Return the normalized path of `word` relative to `base_directory`, or `None` if it is unknown."""
    if not word.is_known or (base_directory is None and not os.path.isabs(word.text)):
        return None
    return os.path.normpath(os.path.join(base_directory or "/", word.text))


def bind_parameters(words: Sequence[Word]) -> dict[str, str | None]:
    """Return the values of `$1` to `$9`, `$@` and `$*` for the arguments `words`."""
    are_all_known = all(word.is_known for word in words)
    values: dict[str, str | None] = {
        str(position): word.text if are_all_known else None for position, word in enumerate(words[:9], 1)
    }
    return values | dict.fromkeys("@*", values.get("1") if len(words) == 1 else None)


def compute_flow(command: CommandContext) -> Flow:
    """Return the shell state after `command`, and its predicted output."""
    state = command.state
    name = command.arguments.spec.name
    operands = command.arguments.operands
    if name in ("cd", "pushd", "popd"):
        return _change_directory(command, name)
    if name == "exit":
        state = replace(state, is_reachable=False)
    elif name in ("break", "continue", "return"):
        command.analysis.early_exit_states.append(state)
    elif name == "shift" or (name == "set" and operands):
        state = state.assign_variables(dict.fromkeys(POSITIONAL_PARAMETERS))
    elif name in ("unset", "let"):
        names = [word.text.partition("=")[0] for word in operands]
        functions = {key: function for key, function in state.functions.items() if key not in names}
        state = replace(state.assign_variables(dict.fromkeys(names)), functions=functions)
    return Flow.from_state(state, _predict_output(command))


def _change_directory(command: CommandContext, name: str) -> Flow:
    state = command.state
    operands = command.arguments.operands
    target = operands[0] if operands else Word("~")
    variable = _STACK_TOP_VARIABLE if name == "popd" else {"-": "OLDPWD", "~": "HOME"}.get(target.text)
    if variable and (name != "pushd" or operands):
        value = state.variables.get(variable, command.analysis.inherited_variables.get(variable))
        target = Word(value or target.text, value is not None)
    elif name == "pushd" and target.text[:1] in ("+", "~"):
        target = Word(target.text, is_known=False)
    command.add_access("metadata", target)
    directory = resolve_directory(state.directory, target)
    if directory and "-P" in command.arguments.flags:
        directory = os.path.realpath(os.path.join(state.directory or "/", target.text))
    assignments = {"OLDPWD": state.directory}
    if name != "cd":
        assignments[_STACK_TOP_VARIABLE] = state.directory if name == "pushd" else None
    can_fail = directory is None or len(operands) > 1 or not os.path.isdir(directory)
    failure_state = state if can_fail else replace(state, is_reachable=False)
    return Flow(replace(state.assign_variables(assignments), directories=(directory,)), failure_state)


def _predict_output(command: CommandContext) -> Stream:
    arguments = command.arguments
    directory = command.directory
    kind = arguments.output_kind
    texts = [word.text for word in arguments.operands]
    if not kind or not all(word.is_known for word in arguments.normalized_words):
        return UNKNOWN_STREAM
    if kind == "input":
        return UNKNOWN_STREAM if command.unit.accesses else Stream(list_paths=command.stdin.list_paths)
    if kind == "arguments":
        is_literal = not any(text.startswith("-") or "\\" in text for text in texts)
        return Stream(text=" ".join(texts)) if is_literal else UNKNOWN_STREAM
    if kind == "temporary":
        temporary_directory = command.state.variables.get("TMPDIR", os.environ.get("TMPDIR") or "/tmp")
        return Stream(text=temporary_directory and f"{temporary_directory}/tmp.XXXXXXXXXX")
    if kind == "format":
        return Stream(text=texts[0][1:]) if len(texts) == 1 and texts[0].startswith("+") else UNKNOWN_STREAM
    if kind in ("operand", "basename", "dirname"):
        if len(texts) != 1 or arguments.flags - {"-d"}:
            return UNKNOWN_STREAM
        parent, name = os.path.split(texts[0].rstrip("/"))
        return Stream(text={"operand": texts[0], "basename": name, "dirname": parent or "."}[kind])
    if directory is None:
        return UNKNOWN_STREAM
    if kind == "matching":
        return _predict_matching_files(command, directory)
    if kind == "tracked":
        if arguments.flags - _SAFE_LS_FILES_FLAGS:
            return UNKNOWN_STREAM
        git_arguments = [*sorted(arguments.flags - {"--"}), "--", *texts]
        return Stream(list_paths=cache(partial(list_git_files, git_arguments, directory)))
    root = find_repository_root(Path(directory)) if kind == "repository" else directory
    return Stream(text=str(root) if root else None)


def _predict_matching_files(command: CommandContext, directory: str) -> Stream:
    """Return the output of a search such as `grep -l`, from a command line that is rebuilt from allowlisted options."""
    arguments = command.arguments
    allowed_options = load_data_file("shell")["searches"].get(arguments.spec.name)
    paths = [os.path.join(directory, access.word.text) for access in command.unit.accesses]
    has_special_file = any(
        os.path.lexists(path) and not (os.path.isfile(path) or os.path.isdir(path)) for path in paths
    )
    words = [*arguments.operands, *(value for _, value in arguments.options if value)]
    reads_stream = any(word.text == "-" or word.text.startswith(("/dev/", "/proc/")) for word in words)
    if not allowed_options or reads_stream or has_special_file:  # a pipe or a device must not be read in advance
        return UNKNOWN_STREAM
    argv = [arguments.spec.name, *allowed_options["required"].split()]
    for option, value in arguments.options:
        if option not in allowed_options["withoutValue" if value is None else "withValue"].split():
            return UNKNOWN_STREAM
        argv.append(option)
        if value is not None:
            argv.append(value.text)
    argv += ["--", *(word.text for word in arguments.operands)]
    return Stream(list_paths=cache(partial(list_files, argv, directory, must_succeed=False)))
