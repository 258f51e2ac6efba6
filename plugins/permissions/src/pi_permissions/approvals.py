"""Persistent approvals, scoped to one session or to one project."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal
lazy import hashlib

from msgspec import Struct

from pi import Context, PiError
from pi.utils import encode_json, redact_secrets, truncate_text
from pi_permissions.policy.decisions import Decision
from pi_permissions.policy.patterns import Pattern
from pi_permissions.policy.rules import Check
lazy from pi.utils import JsonStore

FILE_NAME = "approvals.json"
Lifetime = Literal["session", "always"]
_LABEL_PREFIXES = {"read": "reading ", "write": "writing "}


class Grant(Struct, frozen=True, omit_defaults=True):
    """One stored approval on `surface`, identified by either `pattern` or `digest`."""

    surface: str
    label: str
    pattern: str | None = None
    digest: str | None = None
    """The SHA-256 of an exact text. The text is not stored, because it may contain a secret."""

    @classmethod
    def from_decision(cls, decision: Decision, ctx: Context) -> Grant:
        check = decision.check
        prefix = _LABEL_PREFIXES.get(check.surface.rpartition("_")[2], "")
        if check.scope and not decision.is_exact:
            if not prefix and check.surface not in ("bash", "url", "mcp"):
                prefix = f"{check.surface} "
            return cls(check.surface, f"{prefix}{check.scope}", pattern=check.scope)
        text = truncate_text(redact_secrets(ctx.mask(check.text)).partition("\n")[0], 80)
        return cls(check.surface, f"{prefix}exactly `{text}`", digest=_compute_digest(check))

    def is_applicable(self, decision: Decision) -> bool:
        """Return whether this grant approves the check of `decision`."""
        check = decision.check
        if check.surface != self.surface:
            return False
        if self.pattern is None:
            return self.digest == _compute_digest(check)
        pattern = Pattern(self.pattern)
        return not decision.is_exact and (pattern.is_catch_all or any(map(pattern.is_match, check.aliases)))


def _compute_digest(check: Check) -> str:
    return hashlib.sha256(encode_json([check.text, check.context])).hexdigest()


class _ApprovalsFile(Struct):
    """The content of `approvals.json`."""

    version: Literal[1] = 1
    approvals: list[Grant] = []


class ApprovalStore:
    """The grants of a root session and its project. They are in files, so that child processes share them."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx.root

    @cached_property
    def _stores(self) -> dict[Lifetime, JsonStore[_ApprovalsFile]]:
        return {
            "session": JsonStore(self._ctx.session_dir() / FILE_NAME, _ApprovalsFile),
            "always": JsonStore(self._ctx.project_dir() / FILE_NAME, _ApprovalsFile),
        }

    def list_grants(self) -> list[tuple[Grant, Lifetime]]:
        """Return each grant with its lifetime. An unreadable file produces a warning and no grants."""
        grants: list[tuple[Grant, Lifetime]] = []
        for lifetime, store in self._stores.items():
            try:
                grants += [(grant, lifetime) for grant in store.read().approvals]
            except PiError as error:
                self._ctx.warn(f"Stored approvals do not apply. {error}")
        return grants

    def add_grants(self, grants: Sequence[Grant], lifetime: Lifetime) -> None:
        with self._stores[lifetime].update() as document:
            document.approvals = list(dict.fromkeys((*document.approvals, *grants)))

    def remove_grants(self, grants: Sequence[Grant]) -> None:
        for store in self._stores.values():
            with store.update() as document:
                document.approvals = [grant for grant in document.approvals if grant not in grants]
