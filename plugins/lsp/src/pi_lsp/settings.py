"""One server's entry in `lsp.json`, and the `[lsp]` table."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from pi import Options

Milliseconds = Annotated[float, Meta(ge=0)]


class ServerConfig(Options, frozen=True):
    """One entry of `servers`. The README describes each key."""

    id: Annotated[str, Meta(min_length=1)]
    bin: Annotated[str, Meta(min_length=1)]
    enabled: bool = True
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    root_markers: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = "{root}"
    config: str = ""
    language_id_by_extension: dict[str, str] = field(default_factory=dict)
    startup_timeout_ms: Milliseconds = 45_000
    diagnostics_wait_ms: Milliseconds = 2000
    max_file_size_bytes: Annotated[int, Meta(gt=0)] = 2 * 2**20
    initialization_options: Any = None
    settings: Any = None


class LspSettings(Options, frozen=True):
    """The `[lsp]` table of the settings."""

    presets: tuple[Literal["kotlin", "java"], ...] = ()
    servers: tuple[dict[str, Any], ...] = ()
