"""The `Context` facade, through which a plugin acts on a session."""

import asyncio
import subprocess
from asyncio.subprocess import Process
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pi.config.links import find_link_error
from pi.config.resources import DirectoryExpander, Resource
from pi.config.settings import Settings
from pi.config.workspace import Workspace
from pi.events import EntryAppended
from pi.hooks.dispatcher import Hooks
from pi.host.options import SessionOptions
from pi.model.catalog import Choice
from pi.model.client import Models
from pi.model.history import to_wire_messages
from pi.model.request import Request
from pi.model.spec import Model, ThinkingLevel
from pi.runtime.directories import create_project_directory, get_project_key
from pi.runtime.gates import GateDecision
from pi.sessions.entries import CustomEntry
from pi.sessions.log import SessionLog
from pi.sessions.store import create_session_log
from pi.tools.definition import Tool
from pi.tools.execution import ToolExecution
from pi.tools.output import Limit
from pi.tools.registry import remove_withheld_names
from pi.tools.shell import OnOutput, ShellResult
from pi.types.messages import AssistantMessage, Content, CustomMessage, Message, ToolSchema, UserMessage
from pi.types.tool_calls import ToolCall, ToolResult
from pi.types.ui import UI
from pi.utils.paths import resolve_path
lazy from pi.agent.preview import Preview, build_preview
lazy from pi.host.commands import Command
lazy from pi.host.host import Host
lazy from pi.host.session import Session


class Context:
    """One plugin's interface to one session. Hooks, tools and commands receive it as `ctx`."""

    def __init__(self, session: Session, plugin: str, execution: ToolExecution | None = None) -> None:
        self.session: Session = session
        """The session."""
        self.plugin: str = plugin
        """The name of the plugin."""
        self._components = session._components
        self._execution = execution

    # Environment

    @property
    def cwd(self) -> Path:
        """The session's working directory."""
        return self.session.cwd

    @property
    def root(self) -> Context:
        """This plugin's context for the top-level session."""
        return self.session.root.get_context(self.plugin)

    @property
    def host(self) -> Host:
        """The host, which all sessions share."""
        return self.session.host

    @property
    def workspace(self) -> Workspace:
        """The directory where pi was started, with its trust and configuration. A child may have another `cwd`."""
        return self.host.workspace

    @property
    def project_key(self) -> str:
        """A file name that identifies the project."""
        return get_project_key(self.cwd)

    @property
    def agent_dir(self) -> Path:
        """The user's configuration directory, by default `~/.pi/agent`."""
        return self.workspace.agent_dir

    @property
    def trusted(self) -> bool:
        """Whether the project's own configuration may be used."""
        return self.workspace.trusted

    @property
    def config_dirs(self) -> list[Path]:
        """The configuration directories that apply, such as `.pi/`, in ascending precedence."""
        return [config_directory.path for config_directory in self.workspace.places]

    @property
    def offline(self) -> bool:
        """Whether the user forbade network use that they did not explicitly request."""
        return self.host.offline

    @property
    def settings(self) -> Settings:
        """The merged settings."""
        return self.host.settings

    @property
    def flags(self) -> Mapping[str, Any]:
        """The values of the flags from `pi_flags`, by name."""
        return self.host.flags

    @property
    def models(self) -> Models:
        """The model catalog, credentials and client."""
        return self.host.models

    @property
    def ui(self) -> UI:
        """The session's user interface."""
        return self.session.ui

    @property
    def hooks(self) -> Hooks:
        """The dispatcher, for calling the hooks that a plugin defines."""
        return self._components.hooks

    def resolve(self, path: str | Path) -> Path:
        """Return the absolute path for the tool argument `path`. It is the path that the gates evaluated."""
        return resolve_path(path, self.cwd)

    def resources(self, kind: str, expand: DirectoryExpander) -> list[Resource]:
        """Return the resource files of one kind in descending precedence, without those that `may_load` rejects.

        Args:
            kind: The name of the subdirectory and of the setting, such as `skills`.
            expand: Takes a directory and returns the resource files in it.
        """
        resources = self.host.find_resources(kind, expand)
        return [resource for resource in resources if resource.scope != "project" or self.may_load(resource.path)]

    def may_load(self, path: Path) -> bool:
        """Return whether the project file `path` may be loaded without a tool call. A forbidden symlink is reported."""
        error = find_link_error(self.workspace, path)
        if error:
            self.warn(error)
        return error is None

    def warn(self, message: str) -> None:
        """Show `message` as a warning, unless this host has already shown it."""
        self.host.warn(message)

    # Storage

    def state[T](self, factory: Callable[[], T]) -> T:
        """Return this session's one instance of the class `factory`, created on first use. It replaces a global."""
        states = self.session._plugin_states
        if factory not in states:
            states[factory] = factory()
        instance: T = states[factory]
        return instance

    async def remember(self, kind: str, data: object) -> str:
        """Append the masked JSON `data` to the session as an entry of `kind`, which the model does not receive.

        Returns:
            The id of the entry.
        """
        json_data = self.mask(msgspec.to_builtins(data, str_keys=True))
        entry = self.session.log.append(CustomEntry(kind, json_data))
        await self._components.events.emit(EntryAppended(entry))
        return entry.id

    def recall(self, kind: str, *, anywhere: bool = False) -> list[Any]:
        """Return the data that `remember` stored, oldest first. It survives compaction, resume and fork.

        Args:
            kind: The kind of the entries.
            anywhere: Search all branches, not only the current one.
        """
        return [entry.data for entry in self.session.log.find_entries(CustomEntry, kind, anywhere=anywhere)][::-1]

    def session_dir(self) -> Path:
        """Return a private directory for this plugin and session, creating it if needed."""
        return self._components.directory.create_subdirectory(self.plugin)

    def project_dir(self) -> Path:
        """Return a private directory for this plugin and project, outside the work tree, creating it if needed."""
        return create_project_directory(self.agent_dir, self.cwd, self.plugin)

    def mask[T](self, value: T) -> T:
        """Return a copy of the text or JSON data `value` with every secret replaced by `MASK`.

        Mask before you truncate a text, because a partial secret is not recognized.
        """
        return self._components.masker.mask(value)

    async def refresh_secrets(self) -> None:
        """Call `pi_secrets` now, so that `mask` covers secrets that have appeared since the last prompt or call."""
        await self._components.secrets.refresh()

    # Tools

    @property
    def call(self) -> ToolCall | None:
        """In a tool, the call that is running. Otherwise `None`."""
        return self._execution.call if self._execution else None

    async def progress(self, partial: object) -> None:
        """In a tool, show `partial` as the result so far. If the call is aborted, the model receives the last one."""
        if self._execution:
            await self._execution.report_progress(partial)

    @property
    def output_limit(self) -> Limit:
        """The maximum size of one tool result."""
        return self._components.get_output_limit()

    @property
    def active_tools(self) -> Mapping[str, Tool]:
        """The tools that are offered to the model, by name. Empty during `pi_session`."""
        return self._components.tools.active

    @property
    def all_tools(self) -> Mapping[str, Tool]:
        """Every registered tool, by name. Empty during `pi_session`."""
        return {name: tool.item for name, tool in self._components.tools.registered.items()}

    def activate(self, *names: str) -> None:
        """Offer the tools `names` to the model from the next request on, also after resume and fork.

        Raises:
            PiError: If a name is not registered. During `pi_session`, that is a warning.
        """
        self._components.tools.set_active(names, is_active=True)

    def deactivate(self, *names: str) -> None:
        """Stop offering the tools `names` to the model. The inverse of `activate`."""
        self._components.tools.set_active(names, is_active=False)

    async def refresh_tools(self) -> None:
        """Call `pi_tools` again, for a plugin whose tools have changed."""
        await self._components.tools.refresh()

    async def call_tool(self, name: str, /, **args: Any) -> ToolResult:
        """Run the tool `name` with `args` through validation, the gates and the result hooks.

        Returns:
            The result, which is not added to the conversation. A refusal or failure is a result with `is_error`.
        """
        return await self._components.executor.run_plugin_call(name, args)

    async def may_read(self, path: str | Path) -> bool:
        """Return whether the gates permit reading `path`. No dialog is opened.

        An `Ask` counts as permission under `--yes`, and inside a tool call that the user approved.
        """
        return self._is_permitted(await self._components.gates.query_read(str(path), self.resolve(path)))

    async def get_read_denial(self, path: str | Path) -> str | None:
        """Return the gates' reason to deny reading `path`, or `None`. For a file that the user explicitly named."""
        decision = await self._components.gates.query_read(str(path), self.resolve(path))
        return decision.refusal

    async def may_fetch(self, url: str) -> bool:
        """Like `may_read`, for a `url` that the call could not declare, such as a search result or a redirect."""
        tool_name = self.call.name if self.call else "fetch"
        return self._is_permitted(await self._components.gates.query_fetch(tool_name, url))

    def _is_permitted(self, decision: GateDecision) -> bool:
        is_approved = self.host.options.yes or bool(self._execution and self._execution.is_user_approved)
        return decision.refusal is None and (is_approved or not decision.asks)

    # Conversation

    def send(
        self,
        content: str | Sequence[Content],
        *,
        wake: bool = True,
        kind: str | None = None,
        display: bool = True,
        details: object = None,
    ) -> None:
        """Queue a notice, which the model receives with its next request.

        Args:
            content: The text or content blocks.
            wake: Start a run for it if the agent is idle.
            kind: The message's `custom_type`, which selects a `Renderer`. Defaults to the plugin's name.
            display: Whether front ends show it.
            details: JSON data for renderers, which the model does not receive.
        """
        blocks = content if isinstance(content, str) else list(content)
        json_details = msgspec.to_builtins(details, str_keys=True)
        message = CustomMessage(blocks, kind or self.plugin, display, json_details, sender=self.plugin)
        self._components.queues.add_notice(self.mask(message), starts_run=wake)
        self._components.scheduler.start_run_if_pending()

    def append_message(self, message: Message) -> str:
        """Store `message` in the conversation as it is, without hooks, events or a run. Return its entry id."""
        return self._components.transcript.append_message(message)

    def abort(self, *, gently: bool = False) -> None:
        """Stop the current run, as Esc does. With `gently`, the current reply or tool call finishes first."""
        self._components.scheduler.abort(gently=gently)

    def end_run(self) -> None:
        """End the run after this turn's tool calls. Unlike after `abort`, a notice can start the next run."""
        self._components.scheduler.stop_after_turn()

    def leave_unfinished(self, reason: str | None) -> None:
        """Make print mode exit with code 1 and print `reason`. `None` clears this plugin's reason."""
        self.session._unfinished_reasons[self.plugin] = reason

    async def commands(self) -> list[Command]:
        """Return every slash command, including those of skills and prompt templates."""
        return [command.item for command in (await self.session.get_commands()).values()]

    def refresh_commands(self) -> None:
        """Call `pi_commands` again when the commands are next needed."""
        self.session._commands.invalidate()

    async def offered(self, kind: str, names: Iterable[str]) -> list[str]:
        """Return those of `names`, of a `kind` such as `skills`, that no plugin withholds through `pi_withhold`."""
        return await remove_withheld_names(self.hooks, kind, names)

    async def history(self) -> list[Message]:
        """Return the conversation after the `pi_context` hooks have been applied to it."""
        return await self._components.request_builder.apply_context_hooks(self.session.messages)

    async def preview(self) -> Preview:
        """Return the next request as it would be sent now. Nothing is sent or stored.

        Raises:
            PiError: If the session has no model.
        """
        components = self._components
        model = self.session.require_model()
        return await build_preview(
            components.request_builder, components.transcript, components.tools, model, components.queues.notices
        )

    # Models and child sessions

    async def find_model(self, name: str) -> Choice:
        """Return the model that `name`, in the form `[provider/]id[:level]`, refers to.

        Raises:
            PiError: If `name` matches no provider or model, or is ambiguous.
        """
        return await self.host._services.model_resolver.look_up_model(name)

    async def complete(
        self,
        prompt: str | Sequence[Message],
        *,
        system: str = "",
        model: Model | str | None = None,
        thinking: ThinkingLevel | None = None,
        max_tokens: int | None = None,
        tools: Sequence[ToolSchema] = (),
    ) -> AssistantMessage:
        """Make one model call outside the conversation. Its input is masked, and its usage counts for the session.

        Args:
            prompt: A user prompt, or a list of messages.
            system: The system prompt.
            model: The model or its name. Defaults to the session's.
            thinking: The thinking level. Defaults to the one in the model's name, or else `off`.
            max_tokens: The output limit. Defaults to the model's.
            tools: Tool schemas to offer. The reply may contain calls, but no tool runs.

        Returns:
            The reply. Its `stop_reason` is `length` if it was cut off.

        Raises:
            ModelError: If the call fails, or the reply is empty, after all retries.
        """
        choice = await self.host.resolve_model(model or self.session.require_model())
        messages = [UserMessage(prompt, origin="plugin")] if isinstance(prompt, str) else list(prompt)
        await self.refresh_secrets()
        request = Request(
            model=choice.model,
            system=self.mask(system),
            messages=to_wire_messages(self.mask(messages), choice.model),
            tools=tools,
            thinking=choice.model.get_nearest_thinking_level(thinking or choice.thinking or "off"),
            max_tokens=max_tokens,
        )
        return await self._components.completions.complete(request, usage_kind=self.plugin)

    def record_usage(self, kind: str, reply: AssistantMessage) -> None:
        """Add the usage of `reply`, which was produced elsewhere, to this session and its ancestors under `kind`."""
        self._components.usage.record_usage(kind, reply)

    def subscribe_usage(self, listener: Callable[[], None]) -> None:
        """Call `listener` whenever a child or a one-shot call adds to `session.usage`. No event reports that."""
        self._components.usage.subscribe(listener)

    async def child(
        self, options: SessionOptions | None = None, *, path: Path | None = None, ui: UI | None = None
    ) -> Session:
        """Open a session that shares this one's plugins, gates and credentials, and adds to its usage.

        Args:
            options: The options of the child.
            path: Its session file, which is resumed if it exists. By default the child is not saved.
            ui: Its UI. By default its dialogs go to this session's UI.

        Returns:
            The child. It is closed with this session, unless you close it earlier.
        """
        options = options or SessionOptions()
        if path and path.exists():
            log = SessionLog.open(path, self.warn)
        else:
            log = create_session_log(options.cwd or self.cwd, None, self.warn, parent=self.session.path)
            log.path = path
        return await self.host.open(log, options, ui=ui, parent=self.session)

    # Tasks and processes, which all end with the session

    def spawn[T](
        self,
        coroutine: Coroutine[Any, Any, T],
        *,
        background: str | None = None,
        holds_exit: bool = True,
        abortable: bool = False,
    ) -> asyncio.Task[T]:
        """Run `coroutine` as a task that is cancelled when the session closes. Its failure is reported.

        Args:
            coroutine: The work.
            background: A label that marks the task as unfinished work, which print mode and exit wait for.
            holds_exit: If False, the terminal exits without waiting, and your `pi_session` teardown ends the work.
            abortable: Whether Esc cancels the task, even while the agent is idle.

        Returns:
            The task.
        """
        tasks = self._components.tasks
        return tasks.spawn(self.plugin, coroutine, label=background, holds_exit=holds_exit, abortable=abortable)

    @property
    def environment(self) -> dict[str, str]:
        """A copy of the environment variables that child processes receive."""
        return self.host.get_child_environment()

    def _add_default_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"cwd": self.cwd, "env": self.environment, **options}

    async def spawn_process(self, argv: Sequence[str | Path], **options: Any) -> Process:
        """Start a program in its own process group, without a terminal, and return its process.

        Args:
            argv: The program and its arguments.
            **options: Options of `asyncio.create_subprocess_exec`. The standard streams default to `DEVNULL`.

        Raises:
            OSError: If the program cannot be started.
        """
        return await self._components.processes.start(argv, **self._add_default_options(options))

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        input: bytes | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a program to completion, and return its exit code and its complete, unmasked output.

        Args:
            argv: The program and its arguments.
            input: Its standard input.
            timeout: The time limit in seconds.
            **options: Options of `asyncio.create_subprocess_exec`.

        Raises:
            OSError: If the program cannot be started.
            TimeoutError: If it exceeds `timeout`, after it has been terminated.
        """
        return await self._components.processes.run(argv, input, timeout, **self._add_default_options(options))

    async def end_process(self, process: Process) -> None:
        """Terminate a `process` from `spawn_process`, and all its descendants."""
        await self._components.processes.terminate(process)

    async def shell(
        self,
        command: str,
        *,
        cwd: Path | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
        split: bool = False,
    ) -> ShellResult:
        """Run a shell command as the `bash` tool does. No gate is evaluated here: a tool declares it with `runs`.

        Args:
            command: The shell command.
            cwd: Its working directory. Defaults to the session's.
            timeout: The time limit in seconds. Exceeding it sets `stopped` in the result.
            on_output: Receives the output so far.
            split: Capture stderr separately from stdout.

        Returns:
            The exit code and the masked output, truncated to `output_limit`.
        """
        return await self._components.shell.run(
            command, cwd or self.cwd, timeout=timeout, on_output=on_output, call=self.call, split=split
        )
