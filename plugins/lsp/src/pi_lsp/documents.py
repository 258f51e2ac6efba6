"""Synchronizing a server's documents with the files on disk."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

from pi import Context, PiError, read_text
from pi.search import FileSearch
from pi.utils import describe_error
from pi_lsp.launch import matches_file
from pi_lsp.presets import LANGUAGES
from pi_lsp.rpc import Json, RpcConnection
from pi_lsp.settings import ServerConfig

MAX_OPEN_DOCUMENTS = 50
SCAN_TIMEOUT_SECONDS = 1
# LSP `FileChangeType` values
_CREATED = 1
_CHANGED = 2
_DELETED = 3
FileSignature = tuple[int, int, int]


@dataclass
class Document:
    """A file that is open in the server, with the diagnostics of its current version."""

    uri: str
    text: str
    version: int
    signature: FileSignature | None
    pushed: list[Json] | None = None
    """The last diagnostics that the server published for this version."""
    pulled: list[Json] | None = None
    """The last response to `textDocument/diagnostic` for this version."""
    has_pending_report: bool = False
    """Whether a report on an earlier version may still arrive."""
    is_ambiguous: bool = False
    """Whether `pushed` may be that pending report, from a server that sends no versions."""
    publication_event: asyncio.Event = field(default_factory=asyncio.Event)


def get_file_signature(path: Path | str) -> FileSignature | None:
    """Return the change time, size and inode of `path`, or `None` if `stat` fails."""
    try:
        file_stat = os.stat(path)
    except OSError:
        return None
    return file_stat.st_ctime_ns, file_stat.st_size, file_stat.st_ino


class DocumentStore:
    """The documents that are open in one server. Sends the notifications that keep them current."""

    def __init__(self, rpc: RpcConnection, config: ServerConfig, root: Path) -> None:
        self._rpc = rpc
        self._config = config
        self._root = root
        self.open_documents: dict[Path, Document] = {}
        """Ordered from least to most recently used."""
        self.save_capability: object = False
        """The server's `save` capability."""
        self._version = 0  # shared by all documents, so that a reopened file never repeats a version
        self._last_change = 0  # a report on a version below this is older than some file that it may depend on
        self._signatures: dict[str, FileSignature | None] | None = None
        self._is_scan_disabled = False

    def sync_document(self, path: Path, *, force: bool = False) -> Document:
        """Open `path` or send its changed text. `force` also sends unchanged text, to trigger another check."""
        signature = get_file_signature(path)
        if signature and signature[1] > self._config.max_file_size_bytes:
            raise PiError(f"the file is over {self._config.max_file_size_bytes} bytes (maxFileSizeBytes).")
        try:
            text = read_text(path)
        except OSError as error:
            raise PiError(describe_error(error)) from None
        document = self.open_documents.pop(path, None)
        if document is None or force or text != document.text:
            if document and text != document.text:
                self._last_change = self._version + 1
            document = self._send_text(path, text, document)
        document.signature = signature
        self.open_documents[path] = document
        if len(self.open_documents) > MAX_OPEN_DOCUMENTS:
            self._close_document(next(iter(self.open_documents)))
        return document

    def needs_recheck(self, path: Path) -> bool:
        """Return whether any file has changed since `path` was sent, or its diagnostics may describe older text."""
        document = self.open_documents.get(path)
        return document is not None and (document.version < self._last_change or document.is_ambiguous)

    def _send_text(self, path: Path, text: str, document: Document | None) -> Document:
        self._version += 1
        identifier = {"uri": path.as_uri(), "version": self._version}
        if document is None:
            document = Document(path.as_uri(), text, self._version, None)
            language_ids = LANGUAGES | self._config.language_id_by_extension
            default_language = path.suffix[1:].lower() or "plaintext"
            language = language_ids.get(path.suffix) or language_ids.get(path.suffix.lower(), default_language)
            self._rpc.notify(
                "textDocument/didOpen", {"textDocument": identifier | {"languageId": language, "text": text}}
            )
        else:
            document.has_pending_report = document.pushed is None
            document.text = text
            document.version = self._version
            document.pushed = None
            document.pulled = None
            document.is_ambiguous = False
            self._rpc.notify("textDocument/didChange", {"textDocument": identifier, "contentChanges": [{"text": text}]})
        if self.save_capability not in (None, False):  # some linters run only on a save
            text_params = (
                {"text": text}
                if isinstance(self.save_capability, dict) and self.save_capability.get("includeText")
                else {}
            )
            self._rpc.notify("textDocument/didSave", {"textDocument": {"uri": document.uri}, **text_params})
        return document

    def _close_document(self, path: Path) -> None:
        self._rpc.notify("textDocument/didClose", {"textDocument": {"uri": self.open_documents.pop(path).uri}})

    async def sync_external_changes(self, ctx: Context, exclude: Path) -> None:
        """Notify the server of changes by shell commands, rewinds or the user. `exclude` is not sent again."""
        changes = await self.scan_for_changes(ctx)
        if changes:
            events = [{"uri": (self._root / name).as_uri(), "type": kind} for name, kind in changes.items()]
            self._rpc.notify("workspace/didChangeWatchedFiles", {"changes": events})
        stale_paths = [
            path
            for path, document in self.open_documents.items()
            if path != exclude and get_file_signature(path) != document.signature
        ]
        for path in stale_paths:
            try:
                self.sync_document(path)
            except PiError:
                self._close_document(path)
        if changes or stale_paths:
            self._last_change = self._version + 1

    async def scan_for_changes(self, ctx: Context) -> dict[str, int]:
        """Return the LSP `FileChangeType` of each matching file, open or not, that differs from the previous scan."""
        if self._is_scan_disabled:
            return {}
        search = FileSearch(ctx, self._root, timeout_seconds=SCAN_TIMEOUT_SECONDS)
        names = await search.list_names()

        def read_signatures() -> dict[str, FileSignature | None]:
            return {
                name: get_file_signature(f"{self._root}/{name}")
                for name in names
                if name.rpartition("/")[2] in self._config.root_markers or matches_file(self._config, name)
            }

        if search.timed_out:
            self._is_scan_disabled = self._signatures is None
            return {}
        current = await asyncio.to_thread(read_signatures)
        previous = current if self._signatures is None else self._signatures
        self._signatures = current
        changes = {}
        for name, signature in current.items():
            if signature != previous.get(name):
                changes[name] = _CHANGED if name in previous else _CREATED
        return changes | dict.fromkeys(previous.keys() - current.keys(), _DELETED)
