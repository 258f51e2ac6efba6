"""Formatting of the output of `pi permissions` and `/permissions`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from pi import MASK, Ask, Context, Deny, PiError, ToolCall, Verdict
from pi.utils import encode_json, format_count, format_suggestion, format_table, truncate_text
from pi_permissions.evaluator import PolicyEvaluator
from pi_permissions.review_log import read_entries

MIN_APPROVALS = 3


def build_call(name: str, args: Mapping[str, Any], ctx: Context) -> ToolCall:
    """Return the `ToolCall` that the gate would receive. It has no effects if the tool `name` is not installed."""
    tool = ctx.all_tools.get(name)
    if tool is None:
        suggestion = format_suggestion(name, ctx.all_tools)
        ctx.warn(f"No tool named {name!r} is installed, so only its `path` is evaluated.{suggestion}")
        return ToolCall("", name, args)
    try:
        validated_args = tool.validate(dict(args))
    except ValueError as error:
        raise PiError(f"Invalid arguments for {name}: {error}") from None
    return tool.build_call(validated_args, ctx.cwd)


def get_verdict_name(verdict: Verdict) -> str:
    if isinstance(verdict, Deny):
        return "deny"
    if isinstance(verdict, Ask):
        return "ask"
    return "allow"


def format_explanation(call: ToolCall, evaluator: PolicyEvaluator, ctx: Context) -> str:
    """Return the verdict of `call`, then each check with its deciding rule and the rules that it shadows."""
    evaluation = evaluator.evaluate_call(call)
    pending_checks = {decision.check for decision in evaluation.pending_decisions}
    lines = [f"Verdict: {get_verdict_name(evaluation.verdict)}"]
    if evaluation.forced_ask_reason:
        lines.append(evaluation.forced_ask_reason)
    for decision in evaluation.decisions:
        check = decision.check
        rule = decision.rule
        if check.surface == "script" and rule is None:
            continue
        line = f"{decision.action:7}{check.surface}: {truncate_text(check.text, 300)}"
        if decision.is_high_risk:
            line += " (high risk)"
        if decision.needs_approval and check not in pending_checks:
            line += " (already approved)"
        lines.append(line)
        if rule:
            reason = "; ".join(filter(None, (rule.reason, check.note)))
            suffix = f" ({reason})" if reason else ""
            lines.append(f"         rule: {rule}{suffix}")
        for shadowed_rule in reversed(decision.shadowed_rules):
            lines.append(f"         shadows: {shadowed_rule.action} by {shadowed_rule}")
    return ctx.mask("\n".join(lines))


def format_suggested_rules(evaluator: PolicyEvaluator, ctx: Context) -> str:
    """Return TOML rules for each scope that the user approved at least `MIN_APPROVALS` times and never refused."""
    approved_texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    approval_counts: Counter[tuple[str, str]] = Counter()
    refused_scopes: set[tuple[str, str]] = set()
    for entry in read_entries(ctx.agent_dir):
        if entry.decider != "user":
            continue
        texts_by_scope = {(unit.surface, unit.scope): unit.text for unit in entry.units if unit.scope}
        if entry.verdict == "deny":
            refused_scopes.update(texts_by_scope)
        else:
            approval_counts.update(texts_by_scope.keys())
            for key, text in texts_by_scope.items():
                approved_texts[key].append(text)
    rules_by_surface: dict[str, list[str]] = defaultdict(list)
    for (surface, scope), approval_count in approval_counts.most_common():
        if approval_count >= MIN_APPROVALS and (surface, scope) not in refused_scopes:
            for pattern, count in _select_patterns(surface, scope, approved_texts[surface, scope], evaluator):
                rule = f'{_quote_string(pattern)} = "allow"  # approved {format_count(count, "time")}'
                rules_by_surface[surface].append(rule)
    tables = [
        f"[permissions.rules.{_format_key(surface)}]\n" + "\n".join(rules)
        for surface, rules in rules_by_surface.items()
    ]
    return "\n\n".join(tables) or f"# Nothing has been approved {MIN_APPROVALS} times and never refused."


def _select_patterns(
    surface: str, scope: str, texts: list[str], evaluator: PolicyEvaluator
) -> Iterator[tuple[str, int]]:
    """Yield patterns with their approval counts: `scope`, or the exact `texts` if `scope` includes high-risk uses.

    Unlike a grant, a rule also applies to high-risk uses.
    """
    if not _has_high_risk_use(surface, scope, evaluator):
        yield scope, len(texts)
        return
    for text, count in Counter(texts).most_common():
        if not any(marker in text for marker in ("*", "?", "…", "[redacted]", MASK)):
            yield text, count


def _has_high_risk_use(surface: str, scope: str, evaluator: PolicyEvaluator) -> bool:
    if surface != "bash":
        return surface.startswith("path_")  # a directory may contain secrets
    words = scope.split()[:-1]
    names = (" ".join(words[:word_count]) for word_count in range(len(words), 0, -1))
    spec = next(filter(None, map(evaluator.command_specs.get_spec, names)), None)
    if spec is None:
        return False
    high_risk_groups = evaluator.policy.baseline.high_risk_groups
    return "delete" in spec.operands or any(override.group in high_risk_groups for override in spec.entry.when)


def _quote_string(text: str) -> str:
    return encode_json(text).decode()


def _format_key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _quote_string(name)


def format_recent_decisions(ctx: Context, count: int = 20) -> str:
    """Return a table of the last `count` log entries of the session."""
    entries = [entry for entry in read_entries(ctx.agent_dir) if entry.session == ctx.session.id]
    rows = []
    for entry in entries[-count:]:
        text = truncate_text(entry.units[0].text, 80) if entry.units else ""
        rows.append([entry.verdict, entry.decider, entry.tool, text])
    return format_table(rows) if rows else "Nothing has been decided in this session."
