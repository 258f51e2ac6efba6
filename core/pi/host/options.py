"""The options with which a host is started and a session is opened."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from pi.model.spec import Model, ThinkingLevel
from pi.tools.definition import Tool
from pi.types.messages import Message


class HostOptions(Struct, frozen=True, kw_only=True):
    """The options of `Host.start()`."""

    plugins: Mapping[str, object] = {}
    """Modules, objects or catalog plugin names to register after all other plugins, by name."""
    installed: bool = True
    """Whether to load the plugin set, including the default one."""
    paths: Mapping[str, Sequence[Path]] = {}
    """Additional files or directories for each resource kind: `extensions`, `skills`, `prompts`."""
    undiscovered: frozenset[str] = frozenset()
    """The resource kinds for which only `paths` are loaded."""
    session_dir: str | None = None
    """The directory of session files, in place of the configured one."""
    offline: bool = False
    """Use the network only for model requests."""
    yes: bool = False
    """Grant every `Ask`. A `Deny` still denies."""


class SessionOptions(Struct, frozen=True, kw_only=True):
    """The options of `Host.open()`, `open_session()` and `ctx.child()`."""

    model: Model | str | None = None
    """The model. Defaults to the parent's, then the one that the session used last, then that of the settings."""
    thinking: ThinkingLevel | None = None
    """The thinking level, with the same defaults as `model`."""
    tools: Sequence[str] | None = None
    """The only tools that may run, where `*` matches any text; or only `+name` and `-name`, to edit the defaults."""
    exclude_tools: Sequence[str] = ()
    """Names or patterns of tools that may not run."""
    builtin_tools: bool = True
    """Whether the built-in tools are available when `tools` does not name them."""
    extra_tools: Sequence[Tool] = ()
    """Tools for this session only."""
    system_prompt: str | None = None
    """Replaces the default system prompt."""
    append_system_prompt: Sequence[str] = ()
    """Texts to append to the system prompt."""
    context_files: bool = True
    """Whether `AGENTS.md` files are loaded."""
    skills: Sequence[str] | None = None
    """The names of the skills to list for the model. Defaults to all."""
    history: Sequence[Message] = ()
    """The initial messages of a new session."""
    cwd: Path | None = None
    """The working directory. Defaults to the parent's, then the workspace's."""
    agent: str | None = None
    """The name of a child session, shown in its dialogs."""
    tags: Mapping[str, object] = {}
    """Arbitrary data for plugins, such as an agent's role."""
