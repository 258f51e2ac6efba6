"""Combining the verdicts of all gates into one decision, with at most one approval dialog."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pi.hooks.dispatcher import ErrorReporter, Hooks
from pi.hooks.validation import await_if_needed, check_type
from pi.runtime.masking import SecretMasker
from pi.types.plugins import PluginError, PluginItem
from pi.types.tool_calls import Effect, ToolCall, freeze
from pi.types.ui import UI
from pi.types.verdicts import Approval, Ask, Deny, Question, Verdict


class GateDecision(NamedTuple):
    """The combined verdict of all gates."""

    refusal: str | None
    """The message of a denial, in which case `asks` is empty."""
    asks: list[PluginItem[Ask]]


class GateEvaluator:
    """Calls the gate hooks of a session and asks the user for approval. A gate that fails denies."""

    def __init__(
        self,
        *,
        hooks: Hooks,
        ui: UI,
        masker: SecretMasker,
        report_error: ErrorReporter,
        get_broken_gates: Callable[[], Sequence[PluginError]],
        auto_approve: bool,
    ) -> None:
        self._hooks = hooks
        self._ui = ui
        self._masker = masker
        self._report_error = report_error
        self._get_broken_gates = get_broken_gates
        self._auto_approve = auto_approve

    async def evaluate_hook(self, hook: str, *, allow_silent_denial: bool = False, **arguments: Any) -> GateDecision:
        """Call the gate hook `hook` until one gate denies.

        With `allow_silent_denial`, a `Deny` without a reason gives an empty refusal.
        """
        asks = []
        verdicts = self._hooks.iter_results(hook, lambda answer: check_type(answer, Verdict), strict=True, **arguments)
        try:
            async for plugin, verdict in verdicts:
                if isinstance(verdict, Deny):
                    if allow_silent_denial and not verdict.reason:
                        return GateDecision("", [])
                    return GateDecision(f"Denied by {plugin}: {verdict.reason}", [])
                if isinstance(verdict, Ask):
                    asks.append(PluginItem(plugin, verdict))
        except PluginError as error:
            self._report_error(error)
            return GateDecision(f"Denied, because a gate could not decide. {error}", [])
        finally:
            await verdicts.aclose()
        return GateDecision(None, asks)

    async def evaluate_call(self, call: ToolCall) -> GateDecision:
        """Return the decision on `call`. Every call is denied while a plugin that may be a gate has failed to load."""
        if broken_gates := self._get_broken_gates():
            return GateDecision(f"No tool runs while a plugin that may be a gate is broken. {broken_gates[0]}", [])
        return await self.evaluate_hook("pi_tool_call", call=call)

    async def query_read(self, path: str, resolved_path: Path) -> GateDecision:
        """Return the decision on reading `path`, without running a tool."""
        return await self._query("read", {"path": path}, Effect("read", path, resolved_path))

    async def query_fetch(self, tool_name: str, url: str) -> GateDecision:
        """Return the decision on the tool `tool_name` fetching `url`, without running it."""
        return await self._query(tool_name, {"url": url}, Effect("url", url))

    async def _query(self, tool_name: str, args: dict[str, str], effect: Effect) -> GateDecision:
        call = ToolCall("", tool_name, freeze(args), (effect,), read_only=True, origin="plugin", query=True)
        return await self.evaluate_call(call)

    async def request_approval(self, question: Question) -> str | None:
        """Get an answer to `question` and pass it to the gates. Return the refusal message, or `None` if granted."""
        if self._auto_approve:
            approval = Approval(True, by="flag")
        elif not self._ui.available:
            approval = Approval(False, by="nobody")
        else:
            approval = await self._ui.approve(question._replace(title=self._masker.mask(question.title)))
        await self._notify_gates(question, approval)
        if approval.granted:
            return None
        if approval.by == "nobody":
            warning = f"Refused, because no UI is available for approval (--yes grants it): {question}"
            self._ui.notify(self._masker.mask(warning), "warning")
            return (
                f"This needs approval and nobody can be asked: {question.reasons}\n"
                "The user can run pi again with --yes to grant it. Do not work around it."
            )
        hint = f"The user says: {approval.note}" if approval.note else "Do not work around it."
        return f"The user refused: {question.reasons}\n{hint}"

    async def _notify_gates(self, question: Question, approval: Approval) -> None:
        for plugin, ask in question.asks:
            try:
                if ask.answered:
                    await await_if_needed(ask.answered(approval))
            except Exception as error:
                self._report_error(PluginError(plugin, "Ask.answered", error))
