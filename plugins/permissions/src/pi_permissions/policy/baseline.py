"""The lowest layer: an action for each group of commands, paths and calls."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from pi_permissions.data_files import load_data_file
from pi_permissions.policy.patterns import Pattern
from pi_permissions.policy.rules import Action, Rule

UNANALYZABLE_GROUPS = frozenset({"opaque", "inline-code"})
_ACTIONS_BY_KEY: dict[str, Action] = {
    "allow": "allow",
    "review": "review",
    "ask": "ask",
    "highRisk": "ask",
    "deny": "deny",
}


class Baseline:
    """The rules of `data/baselines/NAME.toml`, one for each group."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_guardian_enabled = False
        self.high_risk_groups: set[str] = set()
        self.sandbox_allowed_groups: set[str] = set()
        self._actions: dict[str, Action] = {}
        self._reasons: dict[str, str] = dict(load_data_file("groups"))
        self._apply_table(load_data_file(f"baselines/{name}"))
        self._rules = {
            group: Rule("", Pattern(group), self._actions.get(group, "allow"), reason, "baseline", name)
            for group, reason in self._reasons.items()
        }

    def _apply_table(self, table: dict[str, Any]) -> None:
        if "extends" in table:
            self._apply_table(load_data_file(f"baselines/{table['extends']}"))
        self._actions |= {group: action for key, action in _ACTIONS_BY_KEY.items() for group in table.get(key, ())}
        self._reasons |= table.get("reasons", {})
        self.high_risk_groups.update(table.get("highRisk", ()))
        self.sandbox_allowed_groups.update(table.get("allowInSandbox", ()))
        self.is_guardian_enabled = table.get("guardian", self.is_guardian_enabled)

    def get_strictest_rule(self, groups: Iterable[str]) -> Rule:
        """Return the rule of the strictest of `groups`. A tie goes to the group that is hardest to override."""
        return self._rules[max(groups, key=self._get_sort_key)]

    def _get_sort_key(self, group: str) -> tuple[int, bool, bool, bool]:
        strictness = self._rules[group].strictness
        return strictness, group == "secret", group in self.high_risk_groups, group in UNANALYZABLE_GROUPS


load_baseline = cache(Baseline)
