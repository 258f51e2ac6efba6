"""The schema of the `[permissions]` table."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from pi import Options, ThinkingLevel


class GuardianSettings(Options, frozen=True, forbid_unknown_fields=True):
    """The `[permissions.guardian]` table."""

    enabled: bool | None = None
    """`None` selects the default of the baseline."""
    model: str | None = None
    thinking: ThinkingLevel = "low"
    timeout_ms: Annotated[int, Meta(gt=0)] = 30_000


class SandboxSettings(Options, frozen=True, forbid_unknown_fields=True):
    """The `[permissions.sandbox]` table."""

    enabled: bool = False
    network: bool = False
    writable: tuple[str, ...] = ("~/.cache", "~/.npm", "~/.cargo/registry", "~/.gradle/caches", "~/go/pkg")


class ShellTool(Options, frozen=True):
    """The names of the command and working directory parameters of a tool that does not declare its shell effect."""

    command_argument: str
    workdir_argument: str | None = None


class PermissionSettings(Options, frozen=True):
    """The merged `[permissions]` table without `rules`, which are kept per layer."""

    baseline: Literal["standard", "strict", "none"] = "standard"
    guardian: GuardianSettings = GuardianSettings()
    sandbox: SandboxSettings = SandboxSettings()
    permission_review_log: bool = True
    yolo_mode: bool = False
    shell_tools: dict[str, ShellTool] = field(default_factory=dict)
    pi_infrastructure_read_paths: tuple[str, ...] = ()
    command: tuple[dict[str, Any], ...] = ()
