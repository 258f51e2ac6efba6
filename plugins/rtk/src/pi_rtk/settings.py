"""The `[rtk]` settings table and the plugin's per-session state."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from pi import Context, Layer, Options, Settings
from pi.utils import read_config_file

LEGACY_FILE = "extensions/pi-rtk-optimizer/config.json"


class TruncateSettings(Options, frozen=True):
    """`rtk.outputCompaction.truncate`: the size limit for the output of a successful command."""

    enabled: bool = True
    max_chars: Annotated[int, Meta(ge=1000)] = 12_000


class ReadCompactionSettings(Options, frozen=True):
    """`rtk.outputCompaction.readCompaction`: lossy compaction of `read` results."""

    enabled: bool = False


class OutputCompactionSettings(Options, frozen=True):
    """`rtk.outputCompaction`: which filters are enabled."""

    enabled: bool = True
    strip_ansi: bool = True
    aggregate_test_output: bool = True
    filter_build_output: bool = True
    compact_git_output: bool = True
    aggregate_linter_output: bool = True
    track_savings: bool = True
    truncate: TruncateSettings = TruncateSettings()
    read_compaction: ReadCompactionSettings = ReadCompactionSettings()


class RtkSettings(Options, frozen=True):
    """The `[rtk]` table."""

    enabled: bool = True
    command_rewriting_enabled: bool = False
    output_compaction: OutputCompactionSettings = OutputCompactionSettings()


class CompactionRecord(NamedTuple):
    """The size of one result before and after compaction."""

    program: str
    original_bytes: int
    compacted_bytes: int


class SessionState:
    """The cached settings and the compaction statistics of one session."""

    def __init__(self) -> None:
        self.settings: RtkSettings | None = None
        self.savings: list[CompactionRecord] = []


def read_settings(ctx: Context, settings: Settings) -> RtkSettings:
    """Return `[rtk]` from `settings`, with `LEGACY_FILE` as the layer of lowest precedence."""
    path = ctx.agent_dir / LEGACY_FILE
    return Settings([Layer("user", path, {"rtk": read_config_file(path)}), *settings.layers]).read("rtk", RtkSettings)


def get_settings(ctx: Context) -> RtkSettings:
    state = ctx.state(SessionState)
    state.settings = state.settings or read_settings(ctx, ctx.settings)
    return state.settings
