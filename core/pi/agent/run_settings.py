"""The settings of the agent that can change while a session is open."""

from msgspec import Struct

from pi.config.schema import QueueMode


class RunSettings(Struct, kw_only=True):
    """Mutable options of one session. They start from the settings files, and changes are not stored."""

    steering_mode: QueueMode
    """Whether queued steering messages are delivered together or one per turn."""
    follow_up_mode: QueueMode
    """Whether queued follow-up messages are delivered together or one per run."""
    auto_compaction: bool
    """Whether the context is compacted automatically."""
    auto_retry: bool
    """Whether transient model errors are retried."""
