"""Parsing of a command's arguments into subcommands, flags and operands, with a role for each value."""

import fnmatch
import os
from collections import deque
from collections.abc import Sequence

from pi_permissions.shell.command_specs import (
    CommandSpec,
    CommandSpecRegistry,
    ConditionalOverride,
    OutputKind,
    Role,
    index_roles_by_option,
)
from pi_permissions.shell.model import Word

_OPTION_TERMINATING_ROLES = ("command", "program", "fed", "joined", "script", "find")
"""After an operand with one of these roles, the remaining words are arguments of another program."""


class Arguments:
    """The parsed `words` of one command, and the fields of its spec after the matching `when` overrides."""

    def __init__(
        self, registry: CommandSpecRegistry, spec: CommandSpec, words: Sequence[Word], directory: str | None
    ) -> None:
        self.spec = spec
        """The spec of the innermost subcommand."""
        self.flags: set[str] = set()
        self.values: dict[str, Word] = {}
        """The last value of each option."""
        self.options: list[tuple[str, Word | None]] = []
        """Each option in order, with its value."""
        self.operands: list[Word] = []
        self.normalized_words: list[Word] = []
        """All words except the options that precede a subcommand."""
        self._directory = directory
        self._words_by_flag: dict[str, str] = {}
        self._items: list[tuple[str | None, Role | None, Word]] = []
        """The option name (`None` for an operand), the initial role and the word of each value."""
        self._parse_words(registry, deque(words))

        entry = self.spec.entry
        self.group = self.spec.group
        self.language = entry.language
        self.output_kind: OutputKind | None = entry.prints
        self.trigger_words = self.spec.trigger_words
        """The words that cause `group`. Empty if the program name alone does."""
        self._implied_role = entry.implies
        self._operand_roles = self.spec.operands
        self._option_roles = self.spec.options
        for override in filter(self._is_applicable, entry.when):
            self._apply_override(override)

    def _apply_override(self, override: ConditionalOverride) -> None:
        if override.group:
            self.group = override.group
            self.trigger_words = self._find_trigger_words(override)
        if override.operands:
            self._operand_roles = override.operands
        self._option_roles = self._option_roles | index_roles_by_option(override.options)
        if override.language is not None:
            self.language = override.language
        if override.implies is not None:
            self._implied_role = override.implies
        if override.prints is not None:
            self.output_kind = override.prints

    def _parse_words(self, registry: CommandSpecRegistry, queue: deque[Word]) -> None:
        are_options_terminated = self.spec.entry.plain
        if self.spec.entry.dashless and queue and queue[0].text.isalpha():
            cluster = queue.popleft()
            self.normalized_words.append(cluster)
            for letter in cluster.text:
                self._parse_option(f"-{letter}", None, queue)
        while queue:
            word = queue.popleft()
            text = word.text
            spec = self.spec
            if text.startswith("-") and text != "-" and not are_options_terminated:
                word_count = len(self.normalized_words)
                option_count = len(self.options)
                self.normalized_words.append(word)
                are_options_terminated = self._parse_option_word(word, queue)
                self._words_by_flag |= {name: text for name, _ in self.options[option_count:]}
                if spec.leading_options and not self.operands:
                    del self.normalized_words[word_count:]
                continue
            self.normalized_words.append(word)
            key, equals, _ = text.partition("=")
            if not self.operands and word.is_known and (subcommand := registry.get_spec(f"{spec.name} {text}")):
                self.spec = subcommand
            elif equals and f"{key}=" in spec.options:
                self._items.append((f"{key}=", None, word.get_suffix(len(key) + 1)))
            elif not (text.startswith("+") and spec.name == "cargo" and not self.operands):  # `cargo +TOOLCHAIN`
                self.operands.append(word)
                self._items.append((None, None, word))
                roles = spec.operands.replace("...", "").split()
                are_options_terminated |= roles[min(len(self.operands), len(roles)) - 1] in _OPTION_TERMINATING_ROLES

    def _parse_option_word(self, word: Word, queue: deque[Word]) -> bool:
        """Parse the option or cluster of options in `word`. Return whether it terminates option parsing."""
        name, equals, _ = word.text.partition("=")
        if name == "--":
            self.flags.add(name)
            return True
        if name.startswith("--") or not self.spec.allows_clusters or (len(name) > 2 and self._get_option_role(name)):
            return self._parse_option(name, word.get_suffix(len(name) + 1) if equals else None, queue)
        for value_start, letter in enumerate(word.text[1:], 2):
            if self._get_option_role(f"-{letter}"):
                value = word.get_suffix(value_start) if word.text[value_start:] else None
                return self._parse_option(f"-{letter}", value, queue)
            if not letter.isalnum():  # the remainder is a value, as in `-I../include` or `-Dfile=x`
                self.options.append((word.text, None))
                self._add_possible_path(word.get_suffix(len(name) + 1 if equals else 2))
                break
            self._parse_option(f"-{letter}", None, queue)
        return False

    def _get_option_role(self, option: str) -> Role | None:
        if not self.operands and option in self.spec.leading_options:
            return self.spec.leading_options[option]
        return self.spec.options.get(option)

    def _parse_option(self, name: str, value: Word | None, queue: deque[Word]) -> bool:
        """Record the option `name`, taking its value from `queue` if needed. Return whether it terminates options."""
        self.flags.add(name)
        role = self._get_option_role(name)
        if role is None and name.startswith("--") and value:  # a long option may be abbreviated
            role = next((role for option, role in self.spec.options.items() if option.startswith(name)), None)
            if role == "text":
                role = None
        if role is None:
            self.options.append((name, value))
            if value:
                self._add_possible_path(value)
            return False
        if role.startswith("named-") and queue:
            self.normalized_words.append(queue.popleft())
            role = "read" if role == "named-read" else "text"
        if value is None and queue and (role != "suffix" or not queue[0].text):
            value = queue.popleft()
            self.normalized_words.append(value)
        self.options.append((name, value))
        if value is not None:
            self.values[name] = value
            self._items.append((name, role, value))
        return role in ("module", "python")

    def _add_possible_path(self, word: Word) -> None:
        if self.spec.operands != "text":
            self._items.append(("", "guess", word))

    def has_flag(self, flags: str) -> bool:
        """Return whether one of the space-separated `flags` is present, possibly abbreviated."""
        return bool(self._find_flags(flags))

    def _find_flags(self, flags: str) -> list[str]:
        names = flags.split()
        return [
            flag
            for flag in self.flags
            if flag in names
            or (len(flag) > 3 and flag.startswith("--") and any(name.startswith(flag) for name in names))
        ]

    def _find_trigger_words(self, override: ConditionalOverride) -> list[str]:
        if override.flags:
            return [self._words_by_flag.get(flag, flag) for flag in self._find_flags(override.flags)]
        return [word.text for word in self.operands if _is_match(word.text, override.operand or "*")]

    def _is_applicable(self, override: ConditionalOverride) -> bool:
        texts = [word.text for word in self.operands]
        values = [self.values[flag].text for flag in (override.flags or "").split() if flag in self.values]
        return (
            (override.flags is None or self.has_flag(override.flags))
            and (override.also is None or self.has_flag(override.also))
            and self.flags.isdisjoint(override.unless.split())
            and len(texts) >= override.fewest
            and (override.most is None or len(texts) <= override.most)
            and (override.value is None or any(_is_match(value, override.value) for value in values))
            and (override.operand is None or any(_is_match(text, override.operand) for text in texts))
            and (override.only is None or (bool(texts) and all(_is_match(text, override.only) for text in texts)))
            and not (override.bare and (texts or self.flags))
            and (not override.known or all(word.is_known for word in self.operands))
            and (not override.files or any(map(self._can_be_file, self.operands)))
        )

    def _can_be_file(self, word: Word) -> bool:
        directory = self._directory
        for _, role, value in self._items:
            if role == "directory":
                directory = os.path.join(directory, value.text) if directory and value.is_known else None
        if directory is None or not word.is_known or word.text.startswith(":") or {"*", "?", "["} & set(word.text):
            return True
        return os.path.lexists(os.path.join(directory, word.text))

    def assign_roles(self) -> list[tuple[Role, Word]]:
        """Return every operand and option value with its role, in order."""
        operand_roles = iter(_expand_roles(self._operand_roles.split(), len(self.operands)))
        assignments = [
            (next(operand_roles) if option is None else self._resolve_option_role(option, role), word)
            for option, role, word in self._items
        ]
        if self._implied_role and all(role != self._implied_role for role, _ in assignments):
            assignments.append((self._implied_role, Word(".")))
        return assignments

    def _resolve_option_role(self, option: str, initial_role: Role | None) -> Role:
        current_role = self._option_roles.get(option)
        if current_role and (initial_role is None or current_role != self.spec.options.get(option)):
            return current_role
        return initial_role or "guess"


def _is_match(text: str, patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(text, pattern.replace("[", "[[]")) for pattern in patterns.split())


def _expand_roles(roles: list[str], operand_count: int) -> list[Role]:
    """Return a role for each of `operand_count` operands. The role that ends in `...`, or else the last, repeats."""
    index = next((index for index, role in enumerate(roles) if role.endswith("...")), len(roles) - 1)
    repeated_roles = [roles[index].removesuffix("...")] * max(operand_count - len(roles) + 1, 1)
    return [*roles[:index], *repeated_roles, *roles[index + 1 :]]  # type: ignore[list-item]
