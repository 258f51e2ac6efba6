"""The `/permissions` command: the active policy, explanations, the log, and revocation of approvals."""

import asyncio

from pi import Context, PiError
from pi.utils import format_table
from pi_permissions import reports
from pi_permissions.approvals import ApprovalStore
from pi_permissions.evaluator import PolicyEvaluator, get_evaluator
from pi_permissions.review_log import get_log_path
from pi_permissions.sandbox import probe_sandbox

USAGE = "Use /permissions, or add one of: explain COMMAND, forget NUMBER, forget all, log, suggest."


async def run_command(arguments: str, ctx: Context) -> None:
    evaluator = await get_evaluator(ctx)
    match arguments.split(maxsplit=1):
        case []:
            text = await _format_overview(evaluator, ctx)
        case ["explain", command]:
            call = reports.build_call("bash", {"command": command}, ctx)
            text = await asyncio.to_thread(reports.format_explanation, call, evaluator, ctx)
        case ["forget", selector]:
            text = _revoke_approvals(selector, evaluator.approvals)
        case ["log"]:
            text = await asyncio.to_thread(reports.format_recent_decisions, ctx)
        case ["suggest"]:
            text = await asyncio.to_thread(reports.format_suggested_rules, evaluator, ctx)
        case _:
            raise PiError(USAGE)
    ctx.ui.show(text)


async def _format_overview(evaluator: PolicyEvaluator, ctx: Context) -> str:
    policy = evaluator.policy
    settings = policy.settings
    baseline_status: str = settings.baseline
    if settings.yolo_mode:
        baseline_status += ", with yoloMode: nothing asks"
    guardian_status = "off"
    if policy.is_guardian_enabled:
        guardian_status = settings.guardian.model or "the session's model"
    sandbox_status = "on" if settings.sandbox.enabled else "off"
    rows = [
        ["Baseline", baseline_status],
        ["Guardian", guardian_status],
        ["Sandbox", await probe_sandbox(ctx) or sandbox_status],
        ["Log", str(get_log_path(ctx.agent_dir)) if settings.permission_review_log else "off"],
    ]
    for layer in policy.layers:
        if rule_count := sum(map(len, layer.rules_by_surface.values())):
            suffix = ", only where stricter" if layer.is_restrict_only else ""
            rows.append(["Rules", f"{rule_count} in {layer.source} ({layer.layer}{suffix})"])
    rows += [["Problem", error] for error in policy.errors]
    for number, (grant, lifetime) in enumerate(evaluator.approvals.list_grants(), 1):
        rows.append([f"Approval {number}", f"{grant.label} ({lifetime})"])
    return format_table(rows)


def _revoke_approvals(selector: str, approvals: ApprovalStore) -> str:
    """Remove the grants that `selector` identifies, which is `all` or a 1-based index, and return a confirmation."""
    grants = [grant for number, (grant, _) in enumerate(approvals.list_grants(), 1) if selector in ("all", str(number))]
    if not grants:
        raise PiError(f"There is no approval {selector!r}. /permissions lists them.")
    approvals.remove_grants(grants)
    return f"Forgotten: {', '.join(grant.label for grant in grants)}"
