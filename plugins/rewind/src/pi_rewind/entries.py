"""The hidden session entries that associate snapshots with the conversation."""

from collections.abc import Mapping

from msgspec import Struct, field

from pi import AssistantMessage, Tool

FORMAT_VERSION = 1
CHECKPOINT_ENTRY_KIND = "host-rewind-point"
RESTORE_ENTRY_KIND = "host-rewind-op"


class Checkpoint(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Associates the snapshot `commit` with the session entry `entry_id`."""

    version: int = field(name="v")
    entry_id: str
    commit: str
    head: str | None = None
    """The user's `HEAD` at that time."""


class RestoreRecord(Struct, frozen=True, omit_defaults=True):
    """A completed restore or undo, with the snapshot commits from after (`current`) and before (`undo`) it."""

    version: int = field(name="v")
    current: str
    undo: str | None = None
    head: str | None = None
    notice: str = ""
    """The message that the model receives if the conversation continues from this entry."""


def may_change_files(message: AssistantMessage, tools: Mapping[str, Tool]) -> bool:
    return not message.failed and any(not (call.name in tools and tools[call.name].read_only) for call in message.calls)
