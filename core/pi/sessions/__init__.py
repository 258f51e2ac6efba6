"""The session file format: its entry types, and helpers for reading stored sessions."""

lazy from pi.sessions.context import get_message
lazy from pi.sessions.entries import (
    BaseEntry,
    BranchSummaryEntry,
    Compaction,
    ContextEdit,
    CustomMessageEntry,
    Entry,
    Header,
    Label,
    ModelChange,
    Replacement,
    SessionInfo,
    ThinkingChange,
)
lazy from pi.sessions.index import Node
lazy from pi.sessions.store import read_session_header

__all__ = [
    "BaseEntry",
    "BranchSummaryEntry",
    "Compaction",
    "ContextEdit",
    "CustomMessageEntry",
    "Entry",
    "Header",
    "Label",
    "ModelChange",
    "Node",
    "Replacement",
    "SessionInfo",
    "ThinkingChange",
    "get_message",
    "read_session_header",
]
