"""The host's settings. Any other key belongs to a plugin."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pi.model.spec import ThinkingLevel

NonNegativeInt = Annotated[int, Meta(ge=0)]
"""An integer setting that must be 0 or greater."""
QueueMode = Literal["one-at-a-time", "all"]
"""Whether queued messages are delivered one per turn or all together."""


class Options(Struct, frozen=True, rename="camel"):
    """The base class of a settings table. Its `snake_case` fields are `camelCase` keys in the files."""


class TokenBudgets(Options, frozen=True):
    """The token budgets of compaction. `None` selects the default."""

    reserve_tokens: NonNegativeInt | None = None
    """Compaction starts when fewer tokens than this remain in the context window."""
    keep_recent_tokens: NonNegativeInt | None = None
    """The number of most recent tokens that are kept instead of summarized."""


class CompactionSettings(TokenBudgets, frozen=True):
    """The `compaction` table."""

    enabled: bool = True
    """Whether compaction runs automatically."""
    model_overrides: dict[str, TokenBudgets] = {}
    """The budgets of individual models, by `provider/id`."""


class ProviderRetrySettings(Options, frozen=True):
    """The `retry.provider` table."""

    timeout_ms: NonNegativeInt | None = None
    """Overrides `httpIdleTimeoutMs`."""
    max_retry_delay_ms: NonNegativeInt | None = None
    """The longest `Retry-After` delay to wait for. 0 means no limit."""


class RetrySettings(Options, frozen=True):
    """The `retry` table, for model requests that fail with a transient error."""

    enabled: bool = True
    """Whether such requests are retried."""
    max_retries: NonNegativeInt = 3
    """The maximum number of consecutive retries."""
    base_delay_ms: NonNegativeInt = 2000
    """The delay before the first retry. It doubles with each further retry."""
    max_agent_delay_ms: NonNegativeInt = 60_000
    """The upper limit of that delay."""
    provider: ProviderRetrySettings = ProviderRetrySettings()
    """The request timeout, and the limit on delays that the provider requests."""
    max_delay_ms: NonNegativeInt = 60_000
    """The default of `provider.maxRetryDelayMs`, and its former name in the TypeScript Pi."""


class ImageSettings(Options, frozen=True):
    """The `images` table."""

    block_images: bool = False
    """Whether images are removed from every model request."""


class BranchSummarySettings(Options, frozen=True):
    """The `branchSummary` table."""

    skip_prompt: bool = False
    """Whether tree navigation leaves a branch without offering to summarize it."""


class HostSettings(Options, frozen=True):
    """The top-level settings that the host reads."""

    default_provider: str | None = None
    """The id of the provider that a new session uses."""
    default_model: str | None = None
    """The model that a new session uses."""
    enabled_models: tuple[str, ...] = ()
    """Patterns for the models that the user cycles through."""
    default_thinking_level: ThinkingLevel = "medium"
    """The thinking level of a new session."""
    model_thinking_levels: dict[str, ThinkingLevel] = {}
    """The default thinking level of individual models, by `provider/id`."""
    thinking_budgets: dict[str, NonNegativeInt] = {}
    """The token budget of each thinking level, for APIs that take a budget."""
    default_tools: tuple[str, ...] | None = None
    """The names of the active tools, or `+name` and `-name` edits to the inherited list."""
    steering_mode: QueueMode = "one-at-a-time"
    """How queued steering messages are delivered."""
    follow_up_mode: QueueMode = "one-at-a-time"
    """How queued follow-up messages are delivered."""
    compaction: CompactionSettings = CompactionSettings()
    """When and how much of the context is summarized."""
    retry: RetrySettings = RetrySettings()
    """How failed model requests are retried."""
    images: ImageSettings = ImageSettings()
    """Whether images are sent to the model."""
    branch_summary: BranchSummarySettings = BranchSummarySettings()
    """Whether tree navigation offers a branch summary."""
    http_idle_timeout_ms: NonNegativeInt | Literal["disabled"] = 300_000
    """The time without data after which a model request fails. 0 also disables it."""
    http_proxy: str | None = None
    """The URL of the HTTP proxy. It is read only from the user's settings."""
    shell_path: str | None = None
    """The shell that runs commands."""
    shell_command_prefix: str | None = None
    """Shell code that runs before every command."""
    session_dir: str | None = None
    """The directory for session files, instead of the default one."""
    default_project_trust: Literal["ask", "always", "never"] = "ask"
    """The trust of a project that has no stored decision. It is read only from the user's settings."""
    enable_skill_commands: bool = True
    """Whether skills are offered as `/skill:NAME` commands."""
    skills: tuple[str, ...] = ()
    """Additional paths of skills, and `+path`, `-path` and `!pattern` filters."""
    prompts: tuple[str, ...] = ()
    """Additional paths of prompt templates, and filters as in `skills`."""
    themes: tuple[str, ...] = ()
    """Additional paths of themes, and filters as in `skills`."""
    extensions: tuple[str, ...] = ()
    """Additional paths of file plugins, filters as in `skills`, and `-builtin:NAME` items."""
    packages: tuple[str | dict[str, Any], ...] = ()
    """The packages of the TypeScript Pi. `pi sync` installs their catalog equivalents."""

    @property
    def idle_timeout_seconds(self) -> float | None:
        """The idle timeout of a model request, or `None` if it is disabled."""
        timeout_ms = self.retry.provider.timeout_ms or self.http_idle_timeout_ms
        if timeout_ms == "disabled" or timeout_ms == 0:
            return None
        return timeout_ms / 1000


USER_ONLY_KEYS = ("defaultProjectTrust", "httpProxy")
"""The keys that are ignored in the settings of a project or a bundle."""
CONCATENATED_KEYS = ("skills", "prompts", "themes", "extensions", "packages")
"""The keys whose lists are concatenated across layers instead of replaced."""
