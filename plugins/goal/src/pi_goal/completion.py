"""Verification of a completion claim: open tasks, then the verify commands, then the audit."""

import asyncio

from pi import Context, PiError, ToolResult, replace
from pi.utils import describe_error, truncate_text
from pi_goal.audit import CommandResult, run_audit
from pi_goal.controller import GoalController
from pi_goal.display import describe_state
from pi_goal.record import AuditRecord, Goal

MAX_STORED_AUDITS = 20
MAX_FINDINGS_LENGTH = 8000
MAX_OUTPUT_LENGTH = 4000


async def claim_completion(controller: GoalController, goal: Goal, claim: str, ctx: Context) -> ToolResult:
    """Verify `claim`, store the outcome in `goal`, and return the result of the `update_goal` call."""
    open_tasks = [f"{task.id} ({task.title})" for task in goal.tasks if task.is_open]
    if open_tasks:
        raise PiError(f"Refused, as these tasks are open: {truncate_text('; '.join(open_tasks), 2000)}")
    controller.save_goal(goal.with_state("auditing"))
    try:
        audit = await _verify_claim(controller, goal, claim, ctx)
    except asyncio.CancelledError:
        controller.pause_after_abort("audit", "The check of completion was interrupted.")
        raise
    except Exception as error:  # Fail closed: no exception counts as approval.
        audit = AuditRecord("failed", claim, describe_error(error))
    if not controller.goal:
        raise PiError("The goal was paused before the check ended, so it is not complete.")
    return _apply_audit(controller, controller.goal, replace(audit, findings=ctx.mask(audit.findings)))


async def _verify_claim(controller: GoalController, goal: Goal, claim: str, ctx: Context) -> AuditRecord:
    results = []
    for command in goal.verify:
        await ctx.progress(f"Verifying: {command}")
        tool_result = await ctx.call_tool("bash", command=command, timeout=goal.settings.verify_timeout_ms / 1000)
        output = tool_result.text
        if len(output) > MAX_OUTPUT_LENGTH:
            output = f"[…]{output[-MAX_OUTPUT_LENGTH:]}"
        results.append(CommandResult(command, not tool_result.is_error, output))
    failures = [f"$ {result.command}\n{result.output}" for result in results if not result.passed]
    if failures:
        return AuditRecord("rejected", claim, "\n\n".join(["These verify commands did not pass.", *failures]))
    if not goal.settings.audit.enabled:
        return AuditRecord("not audited", claim)
    await ctx.progress("Auditing")
    assert controller.progress
    verdict = await run_audit(ctx, goal, claim, results, controller.progress.file_tracker)
    return AuditRecord("approved" if verdict.approved else "rejected", claim, verdict.findings)


def _apply_audit(controller: GoalController, goal: Goal, audit: AuditRecord) -> ToolResult:
    stored_audit = replace(audit, findings=truncate_text(audit.findings, MAX_FINDINGS_LENGTH))
    goal = replace(goal, audits=(*goal.audits, stored_audit)[-MAX_STORED_AUDITS:])
    if audit.outcome in ("approved", "not audited"):
        detail = "The audit approved it." if audit.outcome == "approved" else "It was not audited."
        goal = goal.with_state("complete", detail)
        controller.save_goal(goal)
        controller.ctx.ui.notify(describe_state(goal))
        return ToolResult(f"The goal is complete. {detail} Tell the user briefly what was done.")
    rejection_count = goal.counters.rejections
    if audit.outcome == "rejected":
        rejection_count += 1
    controller.save_goal(goal.with_state("active").with_counters(rejections=rejection_count))
    if audit.outcome == "failed":
        detail = f"The audit failed: {stored_audit.findings}"
    elif rejection_count >= goal.settings.audit.max_rejections:
        detail = f"Completion was rejected {rejection_count} times in a row (goal.audit.maxRejections)."
    else:
        return ToolResult(f"Rejected. Put this right, then claim completion again.\n\n{audit.findings}", is_error=True)
    controller.pause_goal("audit", detail)
    controller.ctx.end_run()
    findings = f"\n\n{audit.findings}" if audit.outcome == "rejected" else ""
    return ToolResult(f"The goal is not complete, and is paused. {detail}{findings}", is_error=True)
