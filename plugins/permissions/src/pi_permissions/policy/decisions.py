"""Selection of the rule that decides a check."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from pi import Context
from pi.utils import truncate_text
from pi_permissions.policy.baseline import UNANALYZABLE_GROUPS, Baseline, load_baseline
from pi_permissions.policy.configuration import Configuration
from pi_permissions.policy.rules import ACTIONS, Action, Check, Rule


class Decision(Struct, frozen=True):
    """The action for one check, with the rule that selected it."""

    check: Check
    action: Action
    rule: Rule | None
    """`None` if no rule matched."""
    shadowed_rules: Sequence[Rule] = ()
    is_high_risk: bool = False
    is_exact: bool = False
    """If true, only the user can approve the check, and only for its exact text."""

    @property
    def strictness(self) -> int:
        return ACTIONS.index(self.action)

    @property
    def needs_approval(self) -> bool:
        return self.action in ("ask", "review")

    def __str__(self) -> str:
        reasons = []
        if self.rule:
            reasons.append(self.rule.reason)
            if self.rule.layer == "baseline":
                reasons.append(self.check.note)
        reason = f": {'; '.join(filter(None, reasons))}" if any(reasons) else ""
        risk = "high risk; " if self.is_high_risk else ""
        return f"`{truncate_text(self.check.text, 300)}`{reason} [{risk}rule: {self.rule or 'none'}]"


class Policy(Configuration):
    """A session's configuration, combined with its baseline to evaluate checks."""

    @cached_property
    def baseline(self) -> Baseline:
        return load_baseline(self.settings.baseline)

    @property
    def is_guardian_enabled(self) -> bool:
        is_enabled = self.settings.guardian.enabled
        return self.baseline.is_guardian_enabled if is_enabled is None else is_enabled

    def evaluate_check(self, check: Check) -> Decision:
        """Apply the highest layer that matches `check`, unless its rule may not override a protected lower rule."""
        selected_rule = self.baseline.get_strictest_rule(check.groups) if check.groups else None
        group = None
        is_high_risk = False
        if selected_rule and selected_rule.action != "allow":
            group = selected_rule.pattern.text
            is_high_risk = selected_rule.action == "deny" or group in self.baseline.high_risk_groups
        is_exact = is_high_risk or group in UNANALYZABLE_GROUPS
        protected_rule = selected_rule if is_exact else None
        trigger_words = [word for trigger_group, word in check.triggers if trigger_group == group and is_high_risk]
        matched_rules = [selected_rule] if selected_rule else []
        for layer in self.layers:
            matches = layer.find_matches(check)
            if not matches:
                continue
            matched_rules += matches
            rule = matches[-1]
            current_strictness = selected_rule.strictness if selected_rule else 0
            if layer.is_restrict_only and rule.strictness <= current_strictness:
                continue
            if protected_rule and rule.strictness <= protected_rule.strictness:
                if not _can_override(rule, protected_rule, group, trigger_words):
                    selected_rule = protected_rule
                    continue
                protected_rule = rule if group == "secret" else None
            selected_rule = rule
            if rule.action == "deny" and not rule.pattern.is_catch_all:
                protected_rule = rule
        action = selected_rule.action if selected_rule else "allow"
        if action == "review" and (is_exact or self.errors):
            action = "ask"
        is_ask = action == "ask"
        shadowed_rules = [rule for rule in matched_rules if rule is not selected_rule]
        return Decision(check, action, selected_rule, shadowed_rules, is_high_risk and is_ask, is_exact and is_ask)

    def select_denied_names(self, kind: str, names: Sequence[str]) -> list[str]:
        """Return those of `names` that are denied unconditionally. `kind` is `tools` or `skills`."""
        if kind == "skills":
            return [name for name in names if self.evaluate_check(Check("skill", name, (name,))).action == "deny"]
        return list(filter(self._is_surface_denied, names))

    def _is_surface_denied(self, surface: str) -> bool:
        """Return whether every value on `surface` is denied."""
        is_denied = False
        for layer in self.layers:
            last_rule = None
            for rule in layer.get_rules(surface):
                if rule.pattern.is_catch_all or rule.action != "deny":
                    last_rule = rule
            if last_rule and (last_rule.action == "deny" or not layer.is_restrict_only):
                is_denied = last_rule.action == "deny"
        return is_denied


def _can_override(rule: Rule, protected_rule: Rule, group: str | None, trigger_words: Sequence[str]) -> bool:
    """Return whether `rule` may replace `protected_rule`, which is at least as strict, for a check in `group`."""
    if rule.pattern.is_catch_all or (group == "secret" and rule.layer != "user"):
        return False
    if protected_rule.layer == "baseline" and trigger_words and rule.action != "deny":
        return any(map(rule.pattern.has_explicit_word, trigger_words))
    return True


class _PolicyCache:
    """Session state that holds the policy."""

    policy: Policy | None = None


def get_policy(ctx: Context) -> Policy:
    """Return the session's policy. An invalid policy is reloaded on each call, so that a fix takes effect."""
    cache = ctx.state(_PolicyCache)
    if cache.policy is None or cache.policy.errors:
        cache.policy = Policy(ctx)
    return cache.policy
