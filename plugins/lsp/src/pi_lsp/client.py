"""The LSP client for one running server: initialization, server requests, and pushed or pulled diagnostics."""

import asyncio
import contextlib
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

from pi import PiError, StdioProcess, __version__, read_text
from pi_lsp.documents import Document, DocumentStore, FileSignature, get_file_signature
from pi_lsp.positions import uri_to_path
from pi_lsp.rpc import Json, RpcConnection, RpcError
from pi_lsp.settings import ServerConfig

DEBOUNCE_SECONDS = 0.1
"""Some servers push a quick report and then a full one."""
_REFRESH_TIMEOUT_SECONDS = 30
_revision_counter = itertools.count(1)
"""Shared by all clients, so that a restarted server repeats no revision."""
_RETRYABLE_ERROR_CODES = (-32801, -32802)  # ContentModified, ServerCancelled
_NO_OP_METHODS = (
    "client/unregisterCapability",
    "window/showMessageRequest",
    "window/workDoneProgress/create",
)
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "diagnostics": {"refreshSupport": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "definition": {"linkSupport": True},
        "references": {},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
    },
}


class Snapshot(NamedTuple):
    """The latest diagnostics of a file, and the text that their positions refer to."""

    diagnostics: list[Json]
    text: str
    is_current: bool
    """False if the diagnostics may describe text other than that on disk."""


class LspClient:
    """Communicates with the server `process` that was started for `config` and `root`."""

    def __init__(self, process: StdioProcess, config: ServerConfig, root: Path) -> None:
        self._config = config
        self._root = root
        self._workspace_folders = [{"uri": root.as_uri(), "name": root.name}]
        self._supports_pull = False
        self._sends_versions = False
        self._refresh_requested = asyncio.Event()
        self._unopened_diagnostics: dict[Path, tuple[list[Json], FileSignature | None]] = {}
        """For each file that is not open: its published diagnostics, and its signature when they arrived."""
        self.revisions: dict[Path, int] = {}
        """For each file, a number that changes whenever diagnostics arrive for it."""
        handlers = dict.fromkeys(_NO_OP_METHODS, lambda _: None) | {
            "client/registerCapability": self._register_capabilities,
            "textDocument/publishDiagnostics": self._handle_publication,
            "workspace/applyEdit": lambda _: {"applied": False},
            "workspace/configuration": lambda params: [
                self._get_setting(item.get("section")) for item in params["items"]
            ],
            "workspace/diagnostic/refresh": lambda _: self._refresh_requested.set(),
            "workspace/workspaceFolders": lambda _: self._workspace_folders,
        }
        self.rpc = RpcConnection(process.output, process.input, handlers)
        self.documents = DocumentStore(self.rpc, config, root)

    async def initialize(self) -> None:
        """Perform the LSP handshake and send the configured `settings`."""
        params = {
            "processId": os.getpid(),
            "clientInfo": {"name": "pi", "version": __version__},
            "rootUri": self._root.as_uri(),
            "rootPath": str(self._root),
            "workspaceFolders": self._workspace_folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._config.initialization_options or {},
        }
        capabilities = (await self.rpc.request("initialize", params) or {}).get("capabilities") or {}
        self._supports_pull |= capabilities.get("diagnosticProvider") not in (None, False)
        sync_capability = capabilities.get("textDocumentSync")
        self.documents.save_capability = isinstance(sync_capability, dict) and sync_capability.get("save")
        self.rpc.notify("initialized", {})
        if self._config.settings is not None:
            self.rpc.notify("workspace/didChangeConfiguration", {"settings": self._config.settings})

    def _get_setting(self, section: str | None) -> Any:
        """Return the configured value of `section`. Settings without that top-level key are treated as its content."""
        value = settings = self._config.settings or {}
        if not section or not isinstance(settings, dict):
            return settings
        if section in settings:
            return settings[section]
        if section.partition(".")[0] not in settings:
            return None if "." in section else settings
        for key in section.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _register_capabilities(self, params: Json) -> None:
        self._supports_pull |= any(
            registration["method"] == "textDocument/diagnostic" for registration in params["registrations"]
        )

    def _handle_publication(self, params: Json) -> None:
        version = params.get("version")
        self._sends_versions |= version is not None
        path = uri_to_path(params["uri"])
        if path is None:
            return
        diagnostics = params["diagnostics"] or []
        document = self.documents.open_documents.get(path)
        if document is None:
            # A version belongs to a document that has been closed, and servers also publish `[]` on `didClose`.
            if version or not (diagnostics or path in self._unopened_diagnostics):
                return
            self._unopened_diagnostics[path] = diagnostics, get_file_signature(path)
        elif version in (None, document.version):
            self._unopened_diagnostics.pop(path, None)
            document.is_ambiguous = document.has_pending_report and document.pushed is None and not self._sends_versions
            document.pushed = diagnostics
            document.publication_event.set()
        else:
            return
        self.revisions[path] = next(_revision_counter)

    def get_snapshot(self, path: Path) -> Snapshot | None:
        """Return the latest diagnostics of `path` without a request, or `None` if there is no usable report."""
        signature = get_file_signature(path)
        document = self.documents.open_documents.get(path)
        if document is not None:
            if (document.pulled if self._supports_pull else document.pushed) is None:
                return None
            is_current = signature == document.signature and not document.is_ambiguous
            return Snapshot(_merge_diagnostics(document), document.text, is_current)
        if path not in self._unopened_diagnostics or signature is None:
            return None
        diagnostics, published_signature = self._unopened_diagnostics[path]
        _, size, _ = signature
        if signature != published_signature or size > self._config.max_file_size_bytes:
            return None
        try:
            return Snapshot(diagnostics, read_text(path), is_current=True)
        except OSError, PiError:
            return None

    def expects_publication(self, path: Path) -> bool:
        """Return whether the server has the text of `path` on disk, and sends diagnostics without a request."""
        document = self.documents.open_documents.get(path)
        return not self._supports_pull and document is not None and document.signature == get_file_signature(path)

    async def pull_on_refresh(self) -> None:
        """Pull the diagnostics of all open documents after each `workspace/diagnostic/refresh`, until cancelled."""
        while True:
            await self._refresh_requested.wait()
            self._refresh_requested.clear()
            for document in reversed(list(self.documents.open_documents.values())):
                with contextlib.suppress(PiError, TimeoutError):
                    await asyncio.wait_for(self._pull_diagnostics(document), _REFRESH_TIMEOUT_SECONDS)

    async def request_with_retry(self, method: str, params: Json) -> Any:
        """Send a request and return its result, retrying after `ContentModified` and `ServerCancelled` errors."""
        while True:
            try:
                return await self.rpc.request(method, params)
            except RpcError as error:
                if error.code not in _RETRYABLE_ERROR_CODES:
                    raise
            await asyncio.sleep(DEBOUNCE_SECONDS)

    async def wait_for_diagnostics(self, document: Document, deadline: float) -> list[Json]:
        """Return the diagnostics of the current text of `document`. Raises `TimeoutError` at `deadline`."""
        if not self._supports_pull:
            return await self._wait_for_pushed_diagnostics(document, deadline)
        async with asyncio.timeout_at(deadline):
            await self._pull_diagnostics(document)
        if document.pulled is None:  # a concurrent call has changed the file
            raise TimeoutError
        return _merge_diagnostics(document)

    async def _pull_diagnostics(self, document: Document) -> None:
        """Request the diagnostics of `document` and store them, unless its text has changed in the meantime."""
        text = document.text
        report = await self.request_with_retry("textDocument/diagnostic", {"textDocument": {"uri": document.uri}})
        if not isinstance(report, dict) or not isinstance(report.get("items"), list):
            raise PiError("it sent an empty response.")
        path = uri_to_path(document.uri)
        if path is not None and document.text == text:
            document.pulled = report["items"]
            self.revisions[path] = next(_revision_counter)

    async def _wait_for_pushed_diagnostics(self, document: Document, deadline: float) -> list[Json]:
        is_first_publication = document.pushed is None
        async with asyncio.timeout_at(deadline):
            while document.pushed is None:
                await _wait_for_publication(document)
            if document.is_ambiguous:
                await _wait_for_publication(document, self._config.diagnostics_wait_ms / 1000)
        while is_first_publication:
            timeout = min(DEBOUNCE_SECONDS, deadline - asyncio.get_running_loop().time())
            if not await _wait_for_publication(document, timeout):
                break
        if document.pushed is None:  # another call has changed the file meanwhile
            raise TimeoutError
        return document.pushed


def _merge_diagnostics(document: Document) -> list[Json]:
    """Return the pulled diagnostics of `document`, followed by the pushed ones that are not among them."""
    pulled = document.pulled or []
    return pulled + [diagnostic for diagnostic in document.pushed or () if diagnostic not in pulled]


async def _wait_for_publication(document: Document, timeout: float | None = None) -> bool:
    """Return whether diagnostics for `document` were published within `timeout` seconds."""
    document.publication_event.clear()
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(document.publication_event.wait(), timeout)
    return False
