"""Conversion of the configuration of two TypeScript Pi extensions: pi-permission-system and pi-auto-permissions."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from pi import Options, PiError, ThinkingLevel, replace
from pi.utils import convert_data
from pi_permissions.policy.patterns import Pattern, RegexPattern
from pi_permissions.policy.rules import RuleSet
from pi_permissions.policy.settings import GuardianSettings

_SUPPORTED_KEYS = ("permissionReviewLog", "shellTools", "piInfrastructureReadPaths", "yoloMode")
_IGNORED_KEYS = ("$schema", "debugLog", "doublePressToConfirm", "toolInputPreviewMaxLength", "toolTextSummaryMaxLength")
_REGEX_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL}
_MULTI_COMMAND_SYNTAX = re.compile(r"\\\||&&|\\\$|>")


def convert_permission_system(document: Mapping[str, Any], path: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the `[permissions]` table that is equivalent to the pi-permission-system `document`."""
    if unknown_keys := document.keys() - {"permission", *_SUPPORTED_KEYS, *_IGNORED_KEYS}:
        warn(f"{path}: these keys have no effect: {', '.join(sorted(unknown_keys))}.")
    table = {key: document[key] for key in _SUPPORTED_KEYS if key in document}
    table["rules"] = document.get("permission", {})
    return table


class _LegacyRule(Options, frozen=True):
    """One item of `rules` in the pi-auto-permissions file."""

    pattern: str
    flags: str = "i"
    level: Literal["guarded", "convention", "deny"] = "guarded"
    label: str = ""
    message: str = ""


class _ReviewerSettings(Options, frozen=True):
    """The `reviewer` table of the pi-auto-permissions file."""

    provider: str = ""
    model: str = ""
    reasoning_effort: ThinkingLevel = "low"
    timeout_ms: Annotated[int, Meta(gt=0)] = 30_000


class AutoPermissionsConfig(Options, frozen=True):
    """The content of the pi-auto-permissions file."""

    enabled: bool = True
    rules: tuple[Any, ...] = ()
    reviewer: _ReviewerSettings | None = None

    def build_rule_set(self, path: Path, errors: list[str]) -> RuleSet:
        """Return the valid rules as a restrict-only layer, and append a message to `errors` for each invalid one."""
        compiled_rules: list[tuple[_LegacyRule, Pattern]] = []
        for index, entry in enumerate(self.rules):
            if entry == "$defaults":  # the baseline replaces these
                continue
            try:
                rule = convert_data(entry, _LegacyRule, source=path, key=f"rules[{index}]")
                flags = sum(flag for letter, flag in _REGEX_FLAGS.items() if letter in rule.flags)
                compiled_rules.append((rule, RegexPattern(re.sub(r"\(\?<(?=\w)", "(?P<", rule.pattern), flags)))
            except PiError as error:
                errors.append(str(error))
            except re.error as error:
                errors.append(f"{path}: `rules[{index}].pattern` is not a valid regular expression: {error}")
        rule_set = RuleSet("user", str(path), is_restrict_only=True)
        for rule, pattern in sorted(compiled_rules, key=lambda pair: pair[0].level != "guarded"):
            surface = "script" if _MULTI_COMMAND_SYNTAX.search(rule.pattern) else "bash"
            action: Literal["review", "deny"] = "review" if rule.level == "guarded" else "deny"
            rule_set.add_rule(surface, pattern, action, rule.message or rule.label)
        return rule_set

    def apply_guardian_defaults(self, guardian: GuardianSettings) -> GuardianSettings:
        """Return `guardian`, enabled and with the model of `reviewer` unless it sets those fields itself."""
        reviewer = self.reviewer
        if reviewer and guardian.model is None:
            model = "/".join(filter(None, (reviewer.provider, reviewer.model))) or None
            guardian = replace(
                guardian, model=model, thinking=reviewer.reasoning_effort, timeout_ms=reviewer.timeout_ms
            )
        if guardian.enabled is None and self.rules:
            guardian = replace(guardian, enabled=True)
        return guardian
