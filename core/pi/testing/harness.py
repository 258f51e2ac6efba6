"""The real host in a temporary home directory, with a scripted model and a scripted user."""

import json
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from pi import (
    AssistantMessage,
    Host,
    HostOptions,
    Session,
    SessionOptions,
    Tool,
    ToolResultMessage,
    Workspace,
    hookimpl,
)
from pi.events import Event, MessageEnd
from pi.testing.model import ScriptedModel, Step
from pi.testing.script import call
from pi.testing.ui import ScriptedUI
from pi.utils import atomic_write, read_config_file
from pi.utils.config_files import merge_mappings


class Harness:
    """Runs the real host in a test. The pytest fixture `pi` provides one.

    Prepare it with `use`, `configure` and `write`, then call `run` or `call`. The host starts on first use. The test
    fails at its end if a dialog had no answer, or if a plugin failed and `take_failures` was not called.

    Args:
        root: An empty directory, in which the home and project directories are created.
    """

    def __init__(self, root: Path) -> None:
        self.home: Path = root.resolve() / "home"
        """The temporary home directory."""
        self.agent_dir: Path = self.home / ".pi" / "agent"
        """The user's configuration directory."""
        self.project: Path = root.resolve() / "project"
        """The working directory."""
        self.agent_dir.mkdir(parents=True)
        self.project.mkdir()
        self.model: ScriptedModel = ScriptedModel()
        """The scripted model."""
        self.ui: ScriptedUI = ScriptedUI()
        """The scripted user."""
        self.events: list[Event] = []
        """The events of every session that `open` opened."""
        self.trust: bool | None = True
        """Whether the project is trusted. `None` uses the stored decision."""
        self.yes: bool = False
        """Whether to behave as with `--yes`."""
        self.flags: dict[str, Any] = {}
        """The values of plugin flags, by name."""
        self._plugins: dict[str, object] = {"scripted": self.model}
        self._files: list[Path] = []
        self._host: Host | None = None
        self._session: Session | None = None
        self.configure(retry={"baseDelayMs": 0})

    def use(self, *plugins: object, name: str | None = None) -> None:
        """Register plugins before the host starts. No other plugin loads, not even the default set.

        Args:
            *plugins: Modules, objects, file paths, catalog names, `@hookimpl` functions or tools.
            name: The name to register them under. By default it is derived from each plugin.
        """
        assert self._host is None, "the host has already started"
        for plugin in plugins:
            if isinstance(plugin, Path):
                self._files.append(plugin)
                continue
            plugin_name = name or _derive_plugin_name(plugin)
            if isinstance(plugin, Tool):
                plugin = _wrap_tool(plugin)
            elif callable(plugin) and not isinstance(plugin, ModuleType):
                plugin = SimpleNamespace(**{plugin.__name__: plugin})  # type: ignore[attr-defined]
            elif not name:
                plugin_name = plugin_name.removeprefix("pi_")
            if plugin_name in self._plugins:
                plugin_name = f"{plugin_name}-{len(self._plugins)}"
            self._plugins[plugin_name] = plugin

    def configure(self, **settings: object) -> None:
        """Merge `settings` into the user's `settings.json`. Keys are spelled as in that file."""
        path = self.agent_dir / "settings.json"
        atomic_write(path, json.dumps(merge_mappings(read_config_file(path), settings)))

    def write(self, path: str | Path, content: str | bytes) -> Path:
        """Write `content` to `path`, which is relative to the project, and return the absolute path."""
        atomic_write(self.project / path, content)
        return self.project / path

    async def start(self) -> Host:
        """Start the host if it is not running, and return it."""
        if self._host is None:
            paths = {"extensions": self._files}
            options = HostOptions(plugins=self._plugins, installed=False, paths=paths, yes=self.yes, offline=True)
            self._host = await Host.start(Workspace(self.project, self.agent_dir, trust=self.trust), options, self.ui)
            self._host.flags |= self.flags
        return self._host

    async def open(self, path: Path | None = None, **options: Any) -> Session:
        """Open a session with the `SessionOptions` fields `options`, resuming `path` if given, and make it current."""
        self._session = await (await self.start()).open(path, SessionOptions(**options))
        self._session.subscribe(self.events.append)
        return self._session

    async def restart(self, **options: Any) -> Session:
        """Close the host, then resume the current session with `options` in a new one, as a new process would."""
        path = self.session.path
        await self.close()
        return await self.open(path, **options)

    @property
    def session(self) -> Session:
        """The current session."""
        assert self._session is not None, "no session is open yet"
        return self._session

    async def run(self, prompt: str = "go", *steps: Step) -> AssistantMessage | None:
        """Script `steps`, send `prompt`, and wait for the run and its background tasks. Return the last reply."""
        session = self._session or await self.open()
        self.model.reply(*steps)
        reply = await session.prompt(prompt)
        await session.wait(background=True)
        return reply and session.last_reply

    async def call(self, tool: str, /, **args: Any) -> ToolResultMessage:
        """Make the model call `tool` with `args`, and return the stored result."""
        result_count = len(self.results)
        await self.run("go", call(tool, **args))
        return self.results[result_count]

    def seen[E: Event](self, type: type[E]) -> list[E]:
        """Return the recorded events of the class `type`, oldest first."""
        return [event for event in self.events if isinstance(event, type)]

    @property
    def results(self) -> Sequence[ToolResultMessage]:
        """Every tool result so far, oldest first."""
        return [event.message for event in self.seen(MessageEnd) if isinstance(event.message, ToolResultMessage)]

    def take_failures(self) -> list[str]:
        """Return and clear the messages of the reported plugin failures, so that they do not fail the test."""
        failures, self.ui.failures = self.ui.failures, []
        return [str(failure) for failure in failures]

    async def close(self) -> None:
        """Close the host. The fixture does this at the end of an async test."""
        host, self._host = self._host, None
        if host:
            await host.close()

    def verify(self) -> None:
        """Raise `AssertionError` if a plugin failure was not taken or a dialog had no answer."""
        if self.ui.failures:
            raise AssertionError(str(self.ui.failures[0])) from self.ui.failures[0].__cause__
        assert not self.ui.unanswered, f"a dialog had no answer: {self.ui.unanswered[0]}"


def _derive_plugin_name(plugin: object) -> str:
    if isinstance(plugin, str):
        return plugin
    return str(getattr(plugin, "__name__", None) or getattr(plugin, "name", type(plugin).__name__))


def _wrap_tool(tool: Tool) -> object:
    """Return a plugin whose only tool is `tool`."""
    return SimpleNamespace(pi_tools=hookimpl(lambda: [tool]))
