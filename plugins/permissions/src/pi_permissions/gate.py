"""The tool call gate. It consults, in order: the rules, stored approvals, the guardian and the user."""

import asyncio
import re

from pi import Allow, Approval, Ask, Context, Shell, ToolCall, ToolResult, Verdict, replace
from pi_permissions import sandbox
from pi_permissions.approvals import Grant
from pi_permissions.check_set import CheckSet
from pi_permissions.evaluator import Evaluation, PolicyEvaluator, get_evaluator, join_truncated
from pi_permissions.masking import get_secret_collector
from pi_permissions.review_log import log_decision
lazy from pi_permissions.guardian import review_call
lazy from pi_permissions.output_filter import SearchOutputFilter

_SLOW_COMMAND = re.compile(r"[*?[{`]|\$\(|\b(?:find|xargs|rm|mv|while|add|stage|commit)\b|\A.{1000}", re.DOTALL)
"""Commands whose analysis may search the disk or start Git, and therefore must not block the event loop."""


class _RunningCalls(dict[str, CheckSet]):
    """Maps the id of each allowed call to its checks, until its result is processed."""


async def decide_call(call: ToolCall, ctx: Context) -> Verdict:
    """Return the verdict for `call`. A query is evaluated against the rules and approvals only, and is not logged."""
    if not call.query:
        get_secret_collector(ctx).observe_call(call)
    evaluator = await get_evaluator(ctx)
    if any(effect.kind == "shell" and _SLOW_COMMAND.search(effect.value) for effect in evaluator.get_effects(call)):
        evaluation = await asyncio.to_thread(evaluator.evaluate_call, call)
    else:
        evaluation = evaluator.evaluate_call(call)
    verdict = evaluation.verdict
    verdict = replace(verdict, reason=ctx.mask(verdict.reason))
    if call.query:
        return verdict
    pending_call = _PendingCall(call, evaluation, evaluator, ctx)
    if isinstance(verdict, Ask):
        return await pending_call.request_approval(verdict.reason)
    is_allowed = isinstance(verdict, Allow)
    decider = "rule"
    if is_allowed and any(decision.needs_approval for decision in evaluation.decisions):
        decider = "yoloMode" if evaluator.policy.settings.yolo_mode else "approval"
    pending_call.record_outcome(is_allowed, decider)
    return verdict


class _PendingCall:
    """An evaluated call whose final outcome is not recorded yet."""

    def __init__(self, call: ToolCall, evaluation: Evaluation, evaluator: PolicyEvaluator, ctx: Context) -> None:
        self._call = call
        self._evaluation = evaluation
        self._evaluator = evaluator
        self._ctx = ctx

    async def request_approval(self, reason: str) -> Verdict:
        """Return the guardian's `Allow` or `Deny` if it applies, and otherwise an `Ask` with `reason`."""
        policy = self._evaluator.policy
        is_forced = bool(self._evaluation.forced_ask_reason)
        decisions = self._evaluation.pending_decisions
        if policy.is_guardian_enabled and not is_forced and all(decision.action == "review" for decision in decisions):
            guardian_verdict = await review_call(self._call, decisions, policy.settings.guardian, self._ctx)
            if not isinstance(guardian_verdict, Ask):
                self.record_outcome(isinstance(guardian_verdict, Allow), "guardian")
                return guardian_verdict
            reason += f"\n{guardian_verdict.reason}"
        grants = []
        if not is_forced:
            grants = list(dict.fromkeys(Grant.from_decision(decision, self._ctx) for decision in decisions))

        def handle_approval(approval: Approval) -> None:
            self.record_outcome(approval.granted, approval.by)
            if approval.granted and approval.lasts != "once":
                self._evaluator.approvals.add_grants(grants, approval.lasts)

        return Ask(reason, join_truncated((grant.label for grant in grants), ", ") or None, handle_approval)

    def record_outcome(self, is_allowed: bool, decider: str) -> None:
        """Log the outcome, and retain the checks of an allowed call if `process_result` needs them."""
        check_set = self._evaluation.check_set
        changes = check_set.file_changes
        if is_allowed and (check_set.search_directories or changes.created_paths or changes.move_targets):
            self._ctx.state(_RunningCalls)[self._call.id] = check_set
        if self._evaluator.policy.settings.permission_review_log:
            verdict_name = "allow" if is_allowed else "deny"
            log_decision(self._ctx, self._call.name, self._evaluation.decisions, verdict_name, decider)


async def prepare_shell(shell: Shell, ctx: Context) -> Shell:
    """Find the secrets that the command may print, and return `shell`, wrapped in the sandbox if that applies."""
    collector = get_secret_collector(ctx)
    if collector.is_search_due():
        await asyncio.to_thread(collector.search_project)
    evaluator = await get_evaluator(ctx)
    # Either the user typed the command, or the user approved running it outside the sandbox.
    is_exempt = shell.call is None or sandbox.has_opt_out_prefix(shell.command)
    if is_exempt or not evaluator.is_sandboxed:
        return shell
    return sandbox.wrap_shell(shell, evaluator.policy, evaluator.classifier, evaluator.is_withheld, ctx)


async def process_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    """Record the paths that `call` created, and remove search matches in denied files from `result`."""
    check_set = ctx.state(_RunningCalls).pop(call.id, None)
    if check_set is None:
        return None
    evaluator = await get_evaluator(ctx)
    evaluator.session_changes.merge_changes(check_set.file_changes)
    if not check_set.search_directories:
        return None
    output_filter = SearchOutputFilter(evaluator.is_withheld, check_set.search_directories, ctx)
    return await asyncio.to_thread(output_filter.filter_result, result)
