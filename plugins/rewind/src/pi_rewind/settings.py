"""The `[rewind]` settings table."""

from typing import Annotated

from msgspec import Meta, field

from pi import Options

PositiveNumber = Annotated[float, Meta(gt=0, le=10**9)]


class Retention(Options, frozen=True):
    """The limits beyond which snapshots expire."""

    max_snapshots: Annotated[int, Meta(ge=0)] | None = None
    max_age_days: Annotated[float, Meta(ge=0)] | None = None
    pin_labeled_entries: bool = False

    @property
    def has_limits(self) -> bool:
        return self.max_snapshots is not None or self.max_age_days is not None


class RewindSettings(Options, frozen=True):
    """The settings of the rewind plugin."""

    enabled: bool = True
    silent_checkpoints: bool = False
    max_file_mb: PositiveNumber = field(default=10, name="maxFileMB")
    max_checkpoint_mb: PositiveNumber = field(default=500, name="maxCheckpointMB")
    retention: Retention = Retention()
