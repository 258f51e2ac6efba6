"""The `Check`, `Rule` and `RuleSet` types."""

from collections.abc import Iterator, Mapping
from typing import Literal, get_args

from msgspec import Struct

from pi.utils import format_suggestion
from pi_permissions.policy.patterns import Pattern

Action = Literal["allow", "review", "ask", "deny"]
ACTIONS: tuple[Action, ...] = get_args(Action)
"""In ascending order of strictness."""
_PARENT_SURFACES = {
    f"{surface}_{direction}": surface for surface in ("path", "external_directory") for direction in ("read", "write")
}
_SURFACES_WITHOUT_CATCH_ALL = ("path", "script")


class Check(Struct, frozen=True):
    """One value on one surface, such as a command on `bash` or a file on `path_read`."""

    surface: str
    text: str
    aliases: tuple[str, ...]
    """The strings that patterns are matched against."""
    groups: tuple[str, ...] = ()
    """The groups that select the baseline rule."""
    scope: str | None = None
    """The pattern of a persistent approval. If `None`, an approval applies only to an equal `text` and `context`."""
    context: str = ""
    """Additional data in the digest of an exact approval."""
    note: str = ""
    skips_catch_all: bool = False
    """If true, catch-all rules do not match. Set for pi's files and for a wrapper whose command is checked too."""
    triggers: tuple[tuple[str, str], ...] = ()
    """Pairs of a group and a word that causes it. To override a high-risk rule, a pattern must contain such a word."""


class Rule(Struct, frozen=True):
    """The action for the values on `surface` that match `pattern`, with the layer and file that define it."""

    surface: str
    pattern: Pattern
    action: Action
    reason: str
    layer: str
    source: str

    @property
    def strictness(self) -> int:
        return ACTIONS.index(self.action)

    def __str__(self) -> str:
        if self.layer == "baseline":
            return f"{self.pattern.text} in the {self.source} baseline"
        return f'{self.surface} "{self.pattern.text}" in {self.source}'


class RuleSet:
    """The rules of one file or agent role. With `is_restrict_only`, they apply only where they are stricter."""

    def __init__(self, layer: str, source: str, *, is_restrict_only: bool = False) -> None:
        self.layer = layer
        self.source = source
        self.is_restrict_only = is_restrict_only
        self.rules_by_surface: dict[str, list[Rule]] = {}

    def add_rule(self, surface: str, pattern: Pattern, action: Action, reason: str = "") -> None:
        rule = Rule(surface, pattern, action, reason, self.layer, self.source)
        self.rules_by_surface.setdefault(surface, []).append(rule)

    def load_table(self, table: object) -> list[str]:
        """Add the valid rules of the `rules` setting `table`, and return an error message for each invalid one."""
        surfaces = {"*": table} if _is_action(table) else table
        if not isinstance(surfaces, Mapping):
            return ["the rules must be a table of surfaces"]
        errors = []
        for surface, patterns in surfaces.items():
            entries = patterns if isinstance(patterns, Mapping) and not _is_action(patterns) else {"*": patterns}
            if suggestion := _suggest_surface(str(surface)):
                errors.append(f"there is no surface {surface!r}.{suggestion}")
            for pattern, entry in entries.items():
                fields = entry if _is_action_table(entry) else {"action": entry}
                action_name = str(fields["action"]).strip().lower()
                reason = fields.get("reason", "")
                if action_name in ACTIONS and isinstance(reason, str):
                    self.add_rule(str(surface), Pattern(str(pattern)), action_name, reason)
                else:
                    errors.append(f'{surface} "{pattern}" is {entry!r}; use one of {", ".join(ACTIONS)}')
        return errors

    def get_rules(self, surface: str) -> Iterator[Rule]:
        """Yield the rules that apply to `surface`, in ascending order of precedence."""
        parent_surface = _PARENT_SURFACES.get(surface, surface)
        if parent_surface not in _SURFACES_WITHOUT_CATCH_ALL:
            yield from self.rules_by_surface.get("*", ())
        if parent_surface != surface:
            yield from self.rules_by_surface.get(parent_surface, ())
        yield from self.rules_by_surface.get(surface, ())

    def find_matches(self, check: Check) -> list[Rule]:
        """Return the rules that match `check`, in ascending order of precedence."""
        return [rule for rule in self.get_rules(check.surface) if _is_match(rule.pattern, check)]


def _is_match(pattern: Pattern, check: Check) -> bool:
    if pattern.is_catch_all:
        return not check.skips_catch_all
    return any(map(pattern.is_match, check.aliases))


def _is_action_table(entry: object) -> bool:
    return isinstance(entry, Mapping) and "action" in entry and entry.keys() <= {"action", "reason"}


def _is_action(entry: object) -> bool:
    return isinstance(entry, str) or _is_action_table(entry)


def _suggest_surface(surface: str) -> str:
    """Return a suggestion if `surface` differs from a built-in surface only in case or separators, and otherwise "".

    Any other name is valid, because it may be the name of a tool.
    """
    builtin_surfaces = ("bash", "skill", "url", "mcp", "read", "write", "edit")
    builtin_names = (*builtin_surfaces, *_PARENT_SURFACES, *_PARENT_SURFACES.values())
    normalized_name = surface.lower().replace("_", "").replace("-", "")
    matches = [name for name in builtin_names if name.replace("_", "") == normalized_name]
    if not matches or surface in builtin_names:
        return ""
    return format_suggestion(matches[0], matches)
