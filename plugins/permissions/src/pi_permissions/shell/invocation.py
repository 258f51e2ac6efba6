"""Analysis of one command after the expansion of its arguments."""

import os
import re
from collections.abc import Sequence
from typing import cast, get_args

from pi import replace
from pi.utils import is_credential_name
from pi_permissions.shell.analysis import Analysis
from pi_permissions.shell.arguments import Arguments
from pi_permissions.shell.builtins import bind_parameters, compute_flow, resolve_directory
from pi_permissions.shell.command_specs import CommandEntry, CommandSpec, PathRole, Role, load_shell_config
from pi_permissions.shell.filters import classify_filter
from pi_permissions.shell.find_xargs import analyze_find, analyze_xargs
from pi_permissions.shell.git import parse_staging
from pi_permissions.shell.model import Access, AccessKind, Flow, State, Stream, Unit, Word
from pi_permissions.shell.words import PROCESS_SUBSTITUTION_PATH
lazy from pi_permissions.shell.javascript import analyze_javascript
lazy from pi_permissions.shell.python import analyze_python

_KEYWORDS = ("{", "}", "!", "if", "then", "elif", "else", "fi", "do", "done", "while", "until", "esac", "coproc")
_STDIN_PATHS = ("-", "/dev/stdin", "/dev/fd/0")
_PATH_ROLES = get_args(PathRole)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=", re.ASCII)
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*", re.ASCII)


class Invocation:
    """Builds the unit of the command `words`. `wrapper_texts` are the texts of the commands that wrap it."""

    def __init__(
        self,
        analysis: Analysis,
        words: Sequence[Word],
        state: State,
        stdin: Stream,
        wrapper_texts: tuple[str, ...] = (),
    ) -> None:
        self.analysis = analysis
        self.state = state
        self.stdin = stdin
        self.directory = state.directory
        self.words = words
        self.unit = Unit(" ".join(word.text for word in words), directory=self.directory)
        self.unit.is_self_contained = stdin.kind == "none" and all(word.is_known for word in words)
        self._wrapper_texts = wrapper_texts
        self._program = ""

    def analyze_command(self, *, is_module: bool = False) -> Flow:
        """Record the command's units and return its flow. With `is_module`, its name is a Python module."""
        name, *arguments = self.words
        if not name.is_known:
            self.analysis.add_opaque_unit(self.unit.text, "its name is computed")
            return self._apply_spec(self._create_fallback_spec(name.text), arguments)
        if name.text in _KEYWORDS:
            self.analysis.add_opaque_unit(self.unit.text, "the parser misread it")
            return self.analyze_wrapped(arguments)
        function = self.state.functions.get(name.text)
        spec = self._resolve_spec(name, is_module)
        if function is None:
            return self._apply_spec(spec or self._create_fallback_spec(self._program), arguments)
        if spec:  # the function definition may not have been executed
            self._apply_spec(spec, arguments)
        return self.analysis.walk_function(function, bind_parameters(arguments), self.state, self.stdin)

    def _create_fallback_spec(self, name: str) -> CommandSpec:
        return CommandSpec(name, CommandEntry(group="script" if self.unit.accesses else None), None)

    def _resolve_spec(self, command_word: Word, is_module: bool) -> CommandSpec | None:
        """Return the spec of the program `command_word`, or `None`. A script is recorded as an access."""
        directory, name = os.path.split(command_word.text)
        spec = self.analysis.command_specs.find_program(name)
        self._program = name if directory in load_shell_config().system_directories else command_word.text
        if self._program != name and not (spec and (directory.endswith("bin") or spec.entry.local)):
            self._add_script(command_word)
            return None
        if spec is None and (source_file := self._find_source_file(name, is_module)):
            self._add_script(Word(source_file))
        return spec

    def _find_source_file(self, name: str, is_module: bool) -> str | None:
        """Return the project file that `python -m NAME` or `uv run NAME.py` executes, or `None`."""
        if not (self.directory and self._wrapper_texts):
            return None
        candidates = []
        if is_module:
            stem = name.replace(".", "/")
            candidates += [f"{prefix}{stem}{suffix}" for prefix in ("", "src/") for suffix in (".py", "")]
        if name.endswith(".py"):
            candidates.append(name)
        return next((path for path in candidates if os.path.exists(os.path.join(self.directory, path))), None)

    def _apply_spec(self, spec: CommandSpec, words: Sequence[Word]) -> Flow:
        arguments = Arguments(self.analysis.command_specs, spec, words, self.directory)
        self.arguments = arguments
        group = arguments.group
        is_help_request = not arguments.operands and arguments.flags in ({"--version"}, {"--help"})
        if is_help_request and not self.unit.accesses:
            group = "harmless"
        self._populate_unit(spec, group)
        self.analysis.units.append(self.unit)
        if is_help_request:
            return Flow.from_state(self.state)
        words_by_role: dict[Role, list[Word]] = {}
        for role, word in arguments.assign_roles():
            words_by_role.setdefault(role, []).append(word)
            self._apply_role(role, word)
        self._add_target_accesses(words_by_role)
        self.unit.staging = parse_staging(arguments, self.directory)
        return self._analyze_nested_code(words_by_role) or compute_flow(self)

    def _populate_unit(self, spec: CommandSpec, group: str) -> None:
        """Set the text, aliases, group and approval scope of `unit`."""
        unit = self.unit
        arguments = self.arguments
        registry = self.analysis.command_specs
        argument_texts = [word.text for word in arguments.normalized_words]
        unit.text = " ".join([self._program or self.words[0].text, *argument_texts])
        unit.aliases = (unit.text,)
        if self._program != spec.name and registry.get_spec(spec.name):
            unit.aliases += (" ".join([spec.name, *argument_texts]),)
        if group == "unlisted":  # so that `uv run *` can allow the command that it wraps
            unit.aliases += self._wrapper_texts
        unit.is_wrapper = group == "wrapper"
        if not unit.is_wrapper:
            unit.add_group(group, *arguments.trigger_words)
        prefix = [self._program, *arguments.spec.name.split()[1:]]
        has_subcommands = registry.has_subcommands(arguments.spec.name)
        first_operand = arguments.operands[0].text if arguments.operands else ""
        if (has_subcommands or group == "unlisted") and _SUBCOMMAND.fullmatch(first_operand):
            unit.scope = " ".join([*prefix, first_operand, "*"])
        elif self._program and not has_subcommands:
            unit.scope = " ".join([*prefix, "*"])

    def add_access(self, kind: AccessKind, word: Word) -> None:
        if word.text and word.text != "-":
            self.unit.accesses.append(Access(kind, word, self.directory))

    def _apply_role(self, role: Role, word: Word) -> None:
        """Record the effects of `word` that do not depend on the other operands."""
        unit = self.unit
        if role in _PATH_ROLES:
            self.add_access(cast(AccessKind, role), word)
        elif role in ("edit", "move"):
            self.add_access("read", word)
            self.add_access("write", word)
            if backup_suffix := self.arguments.values.get("-i") or self.arguments.values.get("--in-place"):
                self.add_access("write", Word(word.text + backup_suffix.text, word.is_known and backup_suffix.is_known))
        elif role == "directory":
            self.add_access("metadata", word)
            self.directory = resolve_directory(self.directory, word)
        elif role == "url" and "://" in word.text and not word.text.startswith("file:"):
            unit.urls.append(word.text)
        elif role in ("url", "task", "program", "parameter"):
            self.add_access("guess", word)
            if role in ("task", "program") and not re.search(r"[/=]", word.text):
                self._add_task_group(word)
        elif role in ("sed", "awk", "jq", "perl"):
            group = classify_filter(role, word.text) if word.is_known else "inline-code"
            if group:
                unit.add_group(group)
        elif role == "code":
            unit.add_group("inline-code" if self.arguments.language else "opaque")
        elif role in ("python", "javascript"):
            self._analyze_inline_code(role, word.text if word.is_known else None)
        elif role == "printed" and (not word.is_known or is_credential_name(word.text)):
            unit.add_group("credential")
        elif role == "setting":
            config = load_shell_config()
            key, _, value = word.text.lower().partition("=")
            if key not in config.git_display_keys and not config.is_no_op_program(key, value):
                self.analysis.add_opaque_unit(f"git -c {word.text}", "this setting may change what runs")
        elif role == "variable" or (role == "assignment" and (not word.is_known or "=" in word.text)):
            name = word.text.partition("=")[0]
            if not name.isidentifier():
                self.analysis.add_opaque_unit(unit.text, "it sets a variable whose name is computed")
            assigned_value = Word(word.text[len(name) + 1 :], word.is_known and role == "assignment")
            self.state = self.analysis.assign_variable(self.state, name, assigned_value)

    def _add_target_accesses(self, words_by_role: dict[Role, list[Word]]) -> None:
        """Record the writes of `cp` and `mv`: the target itself, or one path in it for each source."""
        moved_sources = words_by_role.get("move", [])
        sources = [*words_by_role.get("copy", ()), *moved_sources]
        kind: AccessKind = "replace" if moved_sources else "write"
        for target in words_by_role.get("target", ()):
            target_path = resolve_directory(self.directory, target)
            is_directory = (
                target.text.endswith("/")
                or len(sources) > 1
                or (target_path is not None and os.path.isdir(target_path))
            )
            copies_into_target = is_directory and not self.arguments.has_flag("-T --no-target-directory")
            for source in sources if copies_into_target else [Word("")]:
                path = os.path.join(target.text, os.path.basename(source.text.rstrip("/"))).rstrip("/") or "/"
                self.add_access(kind, Word(path, target.is_known and source.is_known))

    def _add_script(self, word: Word) -> None:
        self.add_access("run", word)
        self._add_task_group(word)

    def _add_task_group(self, word: Word) -> None:
        if group := load_shell_config().classify_task(os.path.basename(word.text)):
            self.unit.add_group(group, word.text)

    def _analyze_inline_code(self, language: str, code: str | None) -> None:
        accesses: list[tuple[AccessKind, str]] = []
        if code is None:
            violation = "it is computed"
        elif language == "python":
            violation, accesses = analyze_python(code, self.directory)
        else:
            violation, accesses = analyze_javascript(code)
        for kind, path in accesses:
            self.add_access(kind, Word(path))
        if violation:
            self.unit.add_group("inline-code")
            self.unit.note = violation

    def _analyze_nested_code(self, words_by_role: dict[Role, list[Word]]) -> Flow | None:
        """Analyze the commands and code that this command runs. Return their flow if it is also this command's."""
        is_same_shell = self.arguments.spec.entry.in_shell
        if "find" in words_by_role or self.arguments.spec.operands == "find":
            return Flow.from_state(self.state, analyze_find(self, words_by_role.get("find", [])))
        if "fed" in words_by_role:
            analyze_xargs(self, words_by_role["fed"])
        elif "module" in words_by_role:
            return self.analyze_wrapped([*words_by_role["module"], *self.arguments.operands], is_module=True)
        elif "command" in words_by_role:
            flow = self.analyze_wrapped(words_by_role["command"])
            return flow if is_same_shell else Flow.from_state(self.state, flow.output)
        elif "program" in words_by_role:  # a task, unless a program with that name has a spec
            if self.analysis.command_specs.find_program(words_by_role["program"][0].text):
                self.analyze_wrapped(words_by_role["program"])
        elif "joined" in words_by_role:
            return self._analyze_shell_code(words_by_role["joined"], [], is_same_shell)
        elif "shell" in words_by_role:
            parameters = words_by_role.get("parameter", [])[1:]
            flows = [self._analyze_shell_code([word], parameters, is_same_shell) for word in words_by_role["shell"]]
            return flows[-1]
        elif scripts := words_by_role.get("script"):
            self._analyze_script(scripts[0], self.arguments.operands[1:])
        elif self.arguments.language and not words_by_role.keys() & {"python", "javascript", "perl", "code"}:
            self._analyze_script(Word("-"), [])
        return None

    def analyze_wrapped(self, words: Sequence[Word], *, stdin: Stream | None = None, is_module: bool = False) -> Flow:
        """Analyze the command `words`, which this command starts, including its leading assignments."""
        state = replace(self.state, directories=(self.directory,))
        index = 0
        while index < len(words) and (match := _ASSIGNMENT.match(words[index].text)):
            state = self.analysis.assign_variable(state, match[1], words[index].get_suffix(match.end()))
            index += 1
        if index == len(words):
            return Flow.from_state(state)
        self.analysis.count_command(len(words))
        with self.analysis.enter_nesting_level():
            wrapper_texts = (*self._wrapper_texts, self.unit.text)
            invocation = Invocation(self.analysis, words[index:], state, stdin or self.stdin, wrapper_texts)
            return invocation.analyze_command(is_module=is_module)

    def _analyze_shell_code(self, words: Sequence[Word], parameters: Sequence[Word], is_same_shell: bool) -> Flow:
        script = " ".join(word.text for word in words)
        if not all(word.is_known for word in words):
            self.analysis.add_opaque_unit(self.unit.text, "the command that it runs is computed")
        state = self.state
        if not is_same_shell:  # exports are not tracked, so every variable becomes unknown
            variables = dict.fromkeys(state.variables) | bind_parameters(parameters)
            state = State((self.directory,), variables, state.functions, state.is_reachable)
        flow = self.analysis.walk_script(script, state, self.stdin)
        return flow if is_same_shell else Flow.from_state(self.state, flow.output)

    def _analyze_script(self, script: Word, parameters: Sequence[Word]) -> None:
        """Analyze an interpreter that executes the file `script`, or its stdin if `script` is `-`."""
        stdin = self.stdin
        language = self.arguments.language
        if script.text in _STDIN_PATHS and stdin.file:
            script = stdin.file
        if script.text in (PROCESS_SUBSTITUTION_PATH, "-") or script.text.startswith("/dev/"):
            code = stdin.text if stdin.kind == "here" and script.text in _STDIN_PATHS else None
            if code is not None and language == "shell":
                self.stdin = Stream()
                self._analyze_shell_code([Word(code)], parameters, is_same_shell=False)
            elif code is not None and language in ("python", "javascript"):
                self._analyze_inline_code(language, code)
            elif stdin.kind == "here":
                self.unit.add_group("inline-code")
            elif stdin.kind != "none" or script.text not in _STDIN_PATHS:
                self.analysis.add_opaque_unit(self.unit.text, "it runs code from a pipe")
            return
        self._add_script(script)
        spec = self.analysis.command_specs.get_spec(os.path.basename(script.text))
        if spec and spec.entry.local:
            self.analyze_wrapped([Word(spec.name), *parameters])
