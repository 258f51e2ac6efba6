"""Approval of a project's language servers.

Trusting a project approves the entries that it has at that time. A new or changed entry requires confirmation.
"""

import asyncio
import json
from typing import Any
lazy import hashlib

from msgspec import Struct

from pi import Context, PiError
from pi.utils import JsonStore

_MAX_PREVIOUS_APPROVALS = 50  # kept so that switching between branches does not prompt each time


class _ApprovalFile(Struct):
    """The content of `approved.json`: fingerprints of approved entries, newest first."""

    version: int = 1
    approved: list[str] = []


class ApprovalStore:
    """Records which of a project's server `entries`, keyed by id, the user has approved."""

    def __init__(self, ctx: Context, entries: dict[str, dict[str, Any]]) -> None:
        self._ctx = ctx
        self._entries = entries
        self._store = JsonStore(ctx.project_dir() / "approved.json", _ApprovalFile)
        self._rejected_ids: set[str] = set()
        self._prompt_lock = asyncio.Lock()
        if not self._store.path.exists():
            self._record_approvals(*entries)

    def _compute_fingerprint(self, server_id: str) -> str:
        return hashlib.sha256(json.dumps(self._entries[server_id], sort_keys=True, default=str).encode()).hexdigest()

    def _record_approvals(self, *server_ids: str) -> None:
        with self._store.update() as file:
            file.approved = [*map(self._compute_fingerprint, server_ids), *file.approved[:_MAX_PREVIOUS_APPROVALS]]

    async def require_approval(self, server_id: str) -> None:
        """Prompt the user if the project's entry for `server_id` is new or changed.

        Raises:
            PiError: If the user rejects the entry, or `approved.json` is invalid or has a newer format version.
        """
        host = self._ctx.host
        if server_id not in self._entries or host.workspace.trust or host.options.yes:
            return
        async with self._prompt_lock:
            if self._compute_fingerprint(server_id) in self._store.read().approved:
                return
            title = f"This project's language server {server_id} is new or changed. Run it?"
            entry_json = json.dumps(self._entries[server_id], indent=2, ensure_ascii=False, default=str)
            if server_id in self._rejected_ids or not await self._ctx.ui.confirm(title, entry_json):
                self._rejected_ids.add(server_id)
                raise PiError(
                    "the project's entry is new or changed, and not approved. Approve it in a terminal, or pass -a."
                )
            self._record_approvals(server_id)
