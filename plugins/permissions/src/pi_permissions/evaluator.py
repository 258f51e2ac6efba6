"""Evaluation of a tool call into one decision per check. This module does not prompt, log or store anything."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from pi import MASK, Allow, Ask, Context, Deny, Effect, Session, ToolCall, Verdict, replace
from pi.utils import encode_json, resolve_path
from pi_permissions import sandbox
from pi_permissions.approvals import ApprovalStore
from pi_permissions.check_set import CheckSet, build_mcp_check, build_url_check
from pi_permissions.deletion_policy import DeletionPolicy, FileChanges
from pi_permissions.path_checks import AccessMode, PathCheckBuilder
from pi_permissions.path_classifier import PathClassifier, is_within
from pi_permissions.policy.decisions import Decision, Policy, get_policy
from pi_permissions.policy.rules import Check
lazy from pi_permissions.shell.command_specs import CommandSpecRegistry
lazy from pi_permissions.shell_checks import ShellCheckBuilder

MAX_LISTED_ITEMS = 20
_SURFACES_BY_EFFECT = {"shell": "bash", "mcp": "mcp", "url": "url"}


class Evaluation(Struct, frozen=True):
    """The result of evaluating one call against the policy and the stored approvals."""

    decisions: list[Decision]
    check_set: CheckSet
    pending_decisions: list[Decision]
    """The decisions that need approval, and that neither `yoloMode` nor a stored grant approves."""
    forced_ask_reason: str | None
    """If set, the call needs approval even if every rule allows it."""

    @property
    def verdict(self) -> Verdict:
        """The verdict before the guardian or the user is consulted. Its reason is not masked."""
        if denials := [decision for decision in self.decisions if decision.action == "deny"]:
            return Deny(f"{_format_decisions(denials)}\nDo not work around this rule.")
        if self.pending_decisions or self.forced_ask_reason:
            return Ask("\n".join(filter(None, (self.forced_ask_reason, _format_decisions(self.pending_decisions)))))
        return Allow()


def _format_decisions(decisions: Sequence[Decision]) -> str:
    return join_truncated(map(str, decisions), "\n")


def _is_writing_mask(call: ToolCall, effects: Sequence[Effect]) -> bool:
    """Return whether `call` writes a file and has `MASK` in its arguments.

    The host's `write` and `edit` are exempt: they check this, and can recognize a marker that is already in the file.
    """
    is_write = call.name not in ("write", "edit") and any(effect.kind == "write" for effect in effects)
    return is_write and MASK.encode() in encode_json(call.args)


def join_truncated(items: Iterable[str], separator: str) -> str:
    """Join the first `MAX_LISTED_ITEMS` distinct `items`, followed by the number of omitted ones."""
    distinct_items = list(dict.fromkeys(items))
    parts = distinct_items[:MAX_LISTED_ITEMS]
    if len(distinct_items) > MAX_LISTED_ITEMS:
        parts.append(f"and {len(distinct_items) - MAX_LISTED_ITEMS} more")
    return separator.join(parts)


class _EvaluatorCache:
    """Session state that holds the evaluator."""

    evaluator: PolicyEvaluator | None = None


async def get_evaluator(ctx: Context) -> PolicyEvaluator:
    """Return the session's evaluator, which is rebuilt whenever the policy is reloaded."""
    cache = ctx.state(_EvaluatorCache)
    policy = get_policy(ctx)
    if cache.evaluator is None or cache.evaluator.policy is not policy:
        skill_names = {}
        for command in await ctx.commands():
            if command.source == "skill" and command.path:
                path = command.path.parent if command.path.name == "SKILL.md" else command.path
                skill_names[os.path.realpath(path)] = command.name.removeprefix("skill:")
        cache.evaluator = PolicyEvaluator(ctx, policy, skill_names, await sandbox.probe_sandbox(ctx))
    return cache.evaluator


class PolicyEvaluator:
    """Derives the checks of a tool call from its effects, and evaluates each against `policy`."""

    def __init__(self, ctx: Context, policy: Policy, skill_names: Mapping[str, str], sandbox_error: str | None) -> None:
        self.policy = policy
        self.classifier = PathClassifier(ctx.cwd, ctx.agent_dir)
        self.session_changes = ctx.root.state(FileChanges)
        self.approvals = ApprovalStore(ctx)
        self.is_sandboxed = policy.settings.sandbox.enabled and not sandbox_error
        self._path_builder = PathCheckBuilder(
            self.classifier, skill_names, self._list_data_directories, policy.settings.pi_infrastructure_read_paths
        )
        self._ctx = ctx
        self._sandbox_error = sandbox_error

    @cached_property
    def command_specs(self) -> CommandSpecRegistry:
        return CommandSpecRegistry(self.policy.settings.command)

    def _list_data_directories(self) -> list[str]:
        session: Session | None = self._ctx.session
        directories = []
        while session:
            directories.append(os.path.realpath(session.data_dir))
            session = session.parent
        return directories

    def get_effects(self, call: ToolCall) -> list[Effect]:
        """Return the effects that the tool or `shellTools` declares, or else a read and a write of its `path`."""
        effects = list(call.effects)
        cwd = self._ctx.cwd
        shell_tool = self.policy.settings.shell_tools.get(call.name)
        if shell_tool and (command := call.args.get(shell_tool.command_argument)):
            if isinstance(command, list | tuple):
                command = shlex.join(map(str, command))
            directory = str(call.args.get(shell_tool.workdir_argument or "") or ".")
            effects.append(Effect("shell", str(command), resolve_path(directory, cwd)))
        if not effects and call.name == "mcp":
            effects.append(Effect("mcp", "mcp_call"))
        if not effects and (path_argument := call.args.get("path")):
            paths = path_argument if isinstance(path_argument, list | tuple) else [path_argument]
            for path in map(str, paths):
                effects += [Effect(kind, path, resolve_path(path, cwd)) for kind in ("read", "write")]
        return effects

    def evaluate_call(self, call: ToolCall) -> Evaluation:
        check_set = CheckSet()
        effects = self.get_effects(call)
        has_effect_on_tool_surface = any(_SURFACES_BY_EFFECT.get(effect.kind) == call.name for effect in effects)
        has_file_effect = any(effect.kind in ("read", "write", "delete") for effect in effects)
        if not (has_effect_on_tool_surface or has_file_effect):
            aliases = tuple(effect.value for effect in effects)
            context = encode_json(call.args).decode()
            check_set.add_checks(Check(call.name, call.name, aliases, scope="*", context=context))
        for effect in effects:
            if effect.kind == "shell":
                self._add_shell_checks(check_set, call, effect)
            else:
                check_set.add_checks(*self._build_effect_checks(check_set, call.name, effect))
        if _is_writing_mask(call, effects):
            check_set.add_checks(Check(call.name, call.name, (), ("masked-write",)))
        decisions = list(map(self.policy.evaluate_check, check_set.checks))
        return Evaluation(decisions, check_set, self._select_pending(decisions), self._get_forced_ask_reason(effects))

    def _get_forced_ask_reason(self, effects: Sequence[Effect]) -> str | None:
        if self._sandbox_error and any(effect.kind == "shell" for effect in effects):
            return self._sandbox_error
        if self.policy.errors:
            return f"The policy is not valid: {self.policy.errors[0]}"
        return None

    def _select_pending(self, decisions: list[Decision]) -> list[Decision]:
        candidates = [decision for decision in decisions if decision.needs_approval]
        if not candidates or (self.policy.settings.yolo_mode and not self.policy.errors):
            return []
        grants = self.approvals.list_grants()
        return [decision for decision in candidates if not any(grant.is_applicable(decision) for grant, _ in grants)]

    def _build_effect_checks(self, check_set: CheckSet, tool: str, effect: Effect) -> Iterable[Check]:
        if effect.kind == "url":
            return [build_url_check(effect.value)]
        if effect.kind == "mcp":
            return [build_mcp_check(effect.value)]
        if effect.kind == "code" or "\0" in effect.value:
            context = f"{effect.path}\n{effect.value}"
            return [Check(tool, f"the code given to {tool}", (), ("inline-code",), context=context)]
        return self._build_file_checks(check_set, tool, effect)

    def _build_file_checks(self, check_set: CheckSet, tool: str, effect: Effect) -> Iterator[Check]:
        classifier = self.classifier
        path = str(effect.path)
        real_path = os.path.realpath(path)
        mode: AccessMode = "read" if effect.kind == "read" else "write"
        for check in self._path_builder.build_checks(mode, path, real_path):
            yield check
            if check.surface.startswith("path_"):
                yield from self._build_tool_checks(replace(check, surface=tool, groups=(), note=""), mode)
        if effect.kind == "write":
            check_set.record_write(real_path)
        elif effect.kind == "delete":
            deletion_policy = DeletionPolicy(classifier, self.session_changes)
            if not deletion_policy.can_delete([(real_path, True)]):
                group = "wipe" if is_within(classifier.home, real_path) else "deletion"
                aliases = classifier.get_aliases(real_path)
                yield Check(tool, classifier.format_path(real_path), aliases, (group,), context=real_path)

    def _build_tool_checks(self, check: Check, mode: AccessMode) -> Iterator[Check]:
        """Yield `check` and, for a tool other than `read` and `write`, a copy on the surface `mode`.

        A matching rule for the tool itself disables the catch-all rules for the copy.
        """
        yield check
        if check.surface not in ("read", "write"):
            layers = (layer for layer in self.policy.layers if not layer.is_restrict_only)
            has_tool_rule = any(rule.surface == check.surface for layer in layers for rule in layer.find_matches(check))
            yield replace(check, surface=mode, skips_catch_all=has_tool_rule)

    def _add_shell_checks(self, check_set: CheckSet, call: ToolCall, effect: Effect) -> None:
        command = effect.value
        exempt_groups: set[str] = set()
        if self.is_sandboxed:
            if sandbox.has_opt_out_prefix(command):
                check_set.add_checks(Check("bash", command.partition("\n")[0], (), ("unsandboxed",), context=command))
            elif call.name == "bash":  # another tool may start its commands without the `pi_shell` hook
                exempt_groups = self.policy.baseline.sandbox_allowed_groups
        directory = os.path.realpath(effect.path or self._ctx.cwd)
        builder = ShellCheckBuilder(check_set, self._path_builder, self.session_changes, exempt_groups)
        builder.add_command(command, directory, self.command_specs)

    def is_withheld(self, path: Path | str) -> bool:
        """Return whether the content of `path` must be removed from the output of a recursive search."""
        checks = self._path_builder.build_checks("read", str(path), os.path.realpath(path))
        decisions = map(self.policy.evaluate_check, checks)
        return any(decision.action == "deny" or decision.is_high_risk for decision in decisions)
