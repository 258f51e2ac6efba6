"""The `UI` of RPC mode."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from typing import Any

from pi.frontends.rpc.transport import RecordWriter, build_record
from pi.frontends.scoped_ui import ElementKind, SessionScopedUI
from pi.types.plugins import PluginError
from pi.types.ui import Level


class RpcUI(SessionScopedUI):
    """Sends dialogs and notifications to the client as `extension_ui_request` records."""

    available = True

    def __init__(self, writer: RecordWriter) -> None:
        super().__init__()
        self._writer = writer
        self._pending_responses: dict[str, asyncio.Future[Mapping[str, Any]]] = {}
        self.dialog_opened: asyncio.Future[None] | None = None
        """Resolved when the next dialog opens."""

    def _send_request(self, method: str, **fields: object) -> str:
        """Send a request, and return its id."""
        request_id = os.urandom(16).hex()
        self._writer.send_record(build_record(type="extension_ui_request", id=request_id, method=method, **fields))
        return request_id

    async def _run_dialog(self, method: str, response_field: str, **fields: object) -> object:
        """Send a request, and return `response_field` of its response, or `None` if it is cancelled."""
        if not self.available:
            return None
        request_id = self._send_request(method, **fields)
        self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        if self.dialog_opened and not self.dialog_opened.done():
            self.dialog_opened.set_result(None)
        try:
            response = await self._pending_responses[request_id]
        finally:
            del self._pending_responses[request_id]
        return None if response.get("cancelled") else response.get(response_field)

    def handle_response(self, response: Mapping[str, Any]) -> None:
        """Resolve the dialog that has the `id` of `response`. A response to a closed dialog is ignored."""
        future = self._pending_responses.get(str(response.get("id")))
        if future and not future.done():
            future.set_result(response)

    def close(self) -> None:
        """Cancel the open dialogs and all later ones."""
        self.available = False
        for request_id in self._pending_responses:
            self.handle_response({"id": request_id, "cancelled": True})

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        value = await self._run_dialog("select", "value", title=title, options=list(options))
        return next((option for option in options if option == value), None)

    async def confirm(self, title: str, message: str = "") -> bool:
        return await self._run_dialog("confirm", "confirmed", title=title, message=message) is True

    async def input(self, title: str, placeholder: str = "", *, secret: bool = False) -> str | None:
        value = await self._run_dialog("input", "value", title=title, placeholder=placeholder, secret=secret or None)
        return value if isinstance(value, str) else None

    async def editor(self, title: str, prefill: str = "") -> str | None:
        value = await self._run_dialog("editor", "value", title=title, prefill=prefill)
        return value if isinstance(value, str) else None

    def notify(self, message: str, level: Level = "info") -> None:
        self._send_request("notify", message=message, notifyType=level)

    def title(self, text: str) -> None:
        self._send_request("setTitle", title=text)

    def draft(self, text: str) -> None:
        self._send_request("set_editor_text", text=text)

    def render_element(self, kind: ElementKind, key: str, lines: list[str] | None) -> None:
        if kind == "status":
            self._send_request("setStatus", statusKey=key, statusText=lines and lines[0])
        else:
            self._send_request("setWidget", widgetKey=key, widgetLines=lines)

    def plugin_failed(self, error: PluginError) -> None:
        self._writer.send_record(
            {"type": "extension_error", "extensionPath": error.plugin, "event": error.hook, "error": error.cause}
        )
