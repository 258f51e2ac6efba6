"""The `Session` facade, which front ends drive and plugins access as `ctx.session`."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from msgspec.structs import replace

from pi.agent.navigation import Navigation
from pi.agent.prompts import Disposition
from pi.agent.run_settings import RunSettings
from pi.events import CompactionResult, Event, QueueUpdate, SessionInfoChanged
from pi.hooks.dispatcher import Hooks
from pi.host.commands import Command, CommandRegistry
from pi.host.components import SessionComponents
from pi.host.context import Context
from pi.host.options import SessionOptions
from pi.model.errors import ModelError
from pi.model.spec import Model, ThinkingLevel
from pi.runtime.event_bus import Listener
from pi.runtime.event_stream import EventStream
from pi.runtime.tasks import CLOSE_TIMEOUT_SECONDS
from pi.sessions.entries import Label, MessageEntry, SessionInfo
from pi.sessions.log import SessionLog
from pi.tools.definition import Tool
from pi.tools.shell import OnOutput
from pi.types.messages import AssistantMessage, Image, Message, Origin, ShellMessage, SystemMessage, Usage, UserMessage
from pi.types.plugins import PluginItem
from pi.types.ui import UI
lazy from pi.host.host import Host


class Session:
    """A conversation with the agent.

    Get one from `open_session()`, `Host.open()` or `ctx.child()`, not from the constructor. Close it with `close()`
    or `async with`.
    """

    def __init__(
        self,
        host: Host,
        log: SessionLog,
        options: SessionOptions,
        ui: UI,
        parent: Session | None,
        data_directory: Path | None = None,
    ) -> None:
        self.host: Host = host
        """The host that opened this session."""
        self.log: SessionLog = log
        """The tree of stored entries."""
        self.options: SessionOptions = options
        """The options that this session was opened with."""
        self.ui: UI = ui
        """The UI that receives this session's dialogs and notifications."""
        self.parent: Session | None = parent
        """The session that opened this one through `ctx.child()`, or `None`."""
        self.children: list[Session] = []
        """The open child sessions."""
        self.cwd: Path = options.cwd or (parent.cwd if parent else host.workspace.cwd)
        """The working directory of tools."""
        self.is_closing: bool = False
        """Whether the session is about to close, in which case an abort is not a user's request to stop work."""

        self._is_started = False
        self._contexts: dict[str, Context] = {}
        self._plugin_states: dict[Callable[[], Any], Any] = {}
        self._unfinished_reasons: dict[str, str | None] = {}
        self._event_streams: set[EventStream] = set()
        self._plugin_teardown = contextlib.AsyncExitStack()
        hooks = Hooks(host._services.registry, host.report_error, self.get_context)
        self._commands = CommandRegistry(hooks, self.get_context)
        self._components: SessionComponents = SessionComponents(
            host._services,
            log=log,
            options=options,
            cwd=self.cwd,
            data_directory=data_directory or (log.path and log.path.with_suffix(".data")),
            ui=ui,
            hooks=hooks,
            parent=parent._components if parent else None,
            create_tool_context=partial(Context, self),
            expand_command=self._commands.expand_command,
        )

    async def _start(self) -> None:
        components = self._components
        parent_state = self.parent._components.model_state if self.parent else None
        await components.model_state.select_initial_model(self.options.model, self.options.thinking, parent_state)
        if not components.transcript.messages:
            for message in self.options.history:
                if not isinstance(message, SystemMessage):
                    components.transcript.append_message(message)
        self._is_started = True
        await components.hooks.enter_generators("pi_session", self._plugin_teardown)
        await components.tools.start()
        for warning in components.tools.describe_unknown_names():
            self.ui.notify(warning, "warning")

    async def _initialize_plugin(self, plugin: str) -> None:
        """Set up a plugin that was loaded after this session started."""
        if self._is_started:
            await self._components.hooks.enter_generators("pi_session", self._plugin_teardown, plugin_name=plugin)
            await self._components.tools.refresh()
            self._commands.invalidate()
        for child in self.children:
            await child._initialize_plugin(plugin)

    # State

    @property
    def id(self) -> str:
        """The session id."""
        return self.log.id

    @property
    def path(self) -> Path | None:
        """The session file, which is created with the first message. `None` if the session is not saved."""
        return self.log.path

    @property
    def data_dir(self) -> Path:
        """The directory that holds the spill files and every plugin's `ctx.session_dir()`."""
        return self._components.directory.path

    @property
    def root(self) -> Session:
        """The top-level ancestor, or this session if it has no parent."""
        return self.parent.root if self.parent else self

    @property
    def model(self) -> Model | None:
        """The current model, or `None` if none is usable."""
        return self._components.model_state.model

    @property
    def thinking(self) -> ThinkingLevel:
        """The current thinking level."""
        return self._components.model_state.thinking

    @property
    def run_settings(self) -> RunSettings:
        """The queue modes and the switches for compaction and retries. Assign to its fields to change them."""
        return self._components.run_settings

    @property
    def busy(self) -> bool:
        """Whether a run, a manual compaction or a navigation is in progress."""
        return self._components.scheduler.is_busy

    @property
    def is_compacting(self) -> bool:
        """Whether a compaction summary is being written."""
        return self._components.compactor.is_running

    @property
    def aborted(self) -> bool:
        """True from an abort until the next prompt."""
        return self._components.scheduler.is_aborted

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._components.scheduler.is_closed

    @property
    def last_reply(self) -> AssistantMessage | None:
        """The last reply of the latest run."""
        return self._components.scheduler.last_reply

    @property
    def failure(self) -> ModelError | None:
        """The error of `last_reply`, if it failed."""
        return self._components.scheduler.failure

    @property
    def queued(self) -> QueueUpdate:
        """The queued steering and follow-up messages."""
        return self._components.queues.state

    @property
    def queued_notices(self) -> list[Message]:
        """The notices from `ctx.send()` that the model has not received yet."""
        return self._components.queues.notices

    @property
    def has_pending_input(self) -> bool:
        """Whether a queued prompt or notice will cause another request."""
        return self._components.queues.has_pending_input

    @property
    def messages(self) -> list[Message]:
        """A copy of the model's context, oldest first."""
        return list(self._components.transcript.messages)

    @property
    def user_messages(self) -> list[UserMessage]:
        """Every message that the user sent on this branch, oldest first, including compacted ones."""
        messages = [entry.message for entry in self.log.find_entries(MessageEntry, "user")]
        messages.reverse()
        return [message for message in messages if isinstance(message, UserMessage) and message.origin == "user"]

    @property
    def context_tokens(self) -> int:
        """The size of the context: the last count that the provider reported, plus an estimate of later messages."""
        return self._components.transcript.token_count

    @property
    def usage(self) -> Usage:
        """The total usage of all branches, one-shot calls and child sessions."""
        return self._components.transcript.usage

    @property
    def registered_tools(self) -> Mapping[str, PluginItem[Tool]]:
        """Every tool with its plugin, by name, whether or not it is active."""
        return self._components.tools.registered

    @property
    def background(self) -> list[str]:
        """The labels of the background tasks that plugins started with `ctx.spawn()`."""
        return list(self._components.tasks.background.values())

    @property
    def exit_blocking_tasks(self) -> Mapping[asyncio.Task[Any], str]:
        """The background tasks that an interactive front end waits for before it exits, with their labels."""
        return self._components.tasks.exit_blocking

    @property
    def is_abortable(self) -> bool:
        """Whether an abort would stop a run or cancel a task."""
        return self.busy or bool(self._components.tasks.abortable)

    @property
    def unfinished_reasons(self) -> list[str]:
        """The reasons that plugins passed to `ctx.leave_unfinished()`."""
        return [reason for reason in self._unfinished_reasons.values() if reason]

    @property
    def successor_options(self) -> SessionOptions:
        """The options for a session that replaces this one, with the current model and thinking level."""
        return replace(self.options, model=self.model, thinking=self.model and self.thinking, history=())

    def get_context(self, plugin: str) -> Context:
        """Return the `Context` of the plugin named `plugin` for this session."""
        if plugin not in self._contexts:
            self._contexts[plugin] = Context(self, plugin)
        return self._contexts[plugin]

    async def get_commands(self) -> Mapping[str, PluginItem[Command]]:
        """Return every slash command with its plugin, by name."""
        return await self._commands.get_commands()

    # Prompts

    async def prompt(self, text: str, images: Sequence[Image] = (), **options: Any) -> AssistantMessage | None:
        """Submit a prompt and wait until the session is idle. Cancelling the call aborts the run.

        Args:
            text: The prompt or slash command.
            images: Images to attach.
            **options: The keyword arguments of `submit`.

        Returns:
            The last reply, or `None` if no run started. A model error is not raised: check the reply's `failed`.

        Raises:
            PiError: If `submit` does.
        """
        previous_reply = self.last_reply
        await self.submit(text, images, **options)
        try:
            await self.wait()
        except asyncio.CancelledError:
            self._components.scheduler.abort()
            raise
        return None if self.last_reply is previous_reply else self.last_reply

    async def submit(
        self,
        text: str,
        images: Sequence[Image] = (),
        *,
        if_busy: Literal["steer", "follow_up"] | None = None,
        preface: str = "",
        origin: Origin | None = None,
        sender: str | None = None,
    ) -> Disposition:
        """Send a prompt or run a slash command, without waiting for the reply.

        Args:
            text: The prompt. It is read as a slash command only if `origin` is `user`.
            images: Images to attach.
            if_busy: What to do during a run. `steer` delivers the prompt after the current tool calls, and
                `follow_up` when the agent would stop.
            preface: Material such as file contents, which precedes `text` and is not the sender's own words.
            origin: Who sends the prompt. Defaults to `user`, or to `agent` in a child session.
            sender: The name of the plugin or agent that sends it.

        Returns:
            Whether the prompt started a run, was queued, or was handled by a command or plugin.

        Raises:
            PiError: If the prompt is empty, no model is usable, the command fails, the session is closed, or it is
                busy and `if_busy` is `None`.
        """
        origin = origin or ("agent" if self.parent else "user")
        return await self._components.prompts.submit(
            text, images, if_busy=if_busy, preface=preface, origin=origin, sender=sender
        )

    async def stream(self, text: str, images: Sequence[Image] = (), **options: Any) -> AsyncGenerator[Event]:
        """Like `prompt`, but yield the events of the run.

        The agent waits for a slow reader. Closing the iterator early aborts the run.
        """
        stream = EventStream()
        self._event_streams.add(stream)
        unsubscribe = self.subscribe(stream.put)
        run = asyncio.ensure_future(self.prompt(text, images, **options))
        run.add_done_callback(lambda _: stream.put(None))
        try:
            while (event := await stream.get()) is not None:
                yield event
            await run
        finally:
            unsubscribe()
            self._event_streams.remove(stream)
            stream.suspend_backpressure()
            if run.cancel():
                await self.abort()

    async def steer(self, text: str, images: Sequence[Image] = ()) -> Disposition:
        """Deliver `text` and `images` after the current tool calls, or start a run if idle. See `submit`."""
        return await self.submit(text, images, if_busy="steer")

    async def follow_up(self, text: str, images: Sequence[Image] = ()) -> Disposition:
        """Deliver `text` and `images` when the agent would stop, or start a run if idle. See `submit`."""
        return await self.submit(text, images, if_busy="follow_up")

    async def clear_queue(self) -> QueueUpdate:
        """Remove and return the queued steering and follow-up messages."""
        return await self._components.queues.clear_prompts()

    async def wait(self, *, background: bool = False) -> None:
        """Wait until the session is idle and, with `background`, until its background tasks have ended too."""
        scheduler = self._components.scheduler
        current_task = asyncio.current_task()
        for stream in self._event_streams:
            if self.aborted or stream.reader is current_task:  # otherwise the reader and the run would deadlock
                stream.suspend_backpressure()
        while True:
            tasks = {scheduler.task, *(self._components.tasks.background if background else ())}
            pending_tasks = [task for task in tasks if task and not task.done() and task is not current_task]
            if not pending_tasks:
                break
            await asyncio.wait(pending_tasks, return_when=asyncio.FIRST_COMPLETED)
        if scheduler.task and scheduler.task.done() and not scheduler.task.cancelled():
            scheduler.task.result()  # propagates an internal error of the run

    async def abort(self, *, closing: bool = False) -> None:
        """Stop the run and wait until it has ended. Queued input stays queued. In a hook, use `ctx.abort()`.

        Args:
            closing: Whether the abort precedes `close()`. It sets `is_closing`.
        """
        self.is_closing |= closing
        self.request_abort()
        await self.wait()

    def request_abort(self) -> None:
        """Like `abort`, without waiting."""
        self._components.scheduler.abort()

    def abort_retry(self) -> None:
        """Abort the run if it is waiting to retry a failed request."""
        self._components.scheduler.abort_retry()

    # The user's shell commands

    async def run_user_shell(
        self, command: str, *, exclude_from_context: bool = False, on_output: OnOutput | None = None
    ) -> ShellMessage:
        """Run a shell command that the user typed, without gates, and add its masked result to the conversation.

        Args:
            command: The shell command.
            exclude_from_context: Store the result without sending it to the model.
            on_output: Receives the output so far.

        Returns:
            The stored message.
        """
        user_shell = self._components.user_shell
        return await user_shell.run(command, exclude_from_context=exclude_from_context, on_output=on_output)

    @property
    def is_user_shell_running(self) -> bool:
        """Whether a `run_user_shell` call is in progress."""
        return self._components.user_shell.is_running

    async def abort_user_shells(self) -> None:
        """Stop every `run_user_shell` call, and wait until its partial output is stored."""
        await self._components.user_shell.abort()

    # Model and history

    def require_model(self) -> Model:
        """Return `model`.

        Raises:
            PiError: If no model is usable. The message says why.
        """
        return self._components.model_state.require_model()

    async def set_model(self, model: Model | str) -> None:
        """Use `model` from the next request on. A string is parsed like `--model`.

        Raises:
            PiError: If the name matches no provider or model, or is ambiguous.
        """
        await self._components.model_state.set_model(model)

    async def update_model(self, model: Model) -> None:
        """Replace the current model with `model`, such as one with corrected limits, and keep the thinking level."""
        self._components.model_state.model = model
        await self.set_thinking(self.thinking)

    async def set_thinking(self, level: ThinkingLevel) -> None:
        """Use the thinking level `level`, or the nearest one that the model supports."""
        await self._components.model_state.set_thinking(level)

    async def set_name(self, name: str) -> None:
        """Set the session's display name to `name`. An empty name removes it."""
        entry = self.log.append(SessionInfo(" ".join(name.split())))
        await self._components.events.emit(SessionInfoChanged(entry.name or None))

    def set_label(self, entry_id: str, label: str | None) -> None:
        """Set the label of the entry `entry_id` in the session tree. `None` removes it.

        Raises:
            PiError: If the entry does not exist.
        """
        self.log.append(Label(self.log.get_node(entry_id).id, label or None))

    async def compact(self, instructions: str = "") -> CompactionResult:
        """Replace the older messages with a summary that follows `instructions`, and return it with token counts.

        Raises:
            PiError: If the session is busy, there is nothing to compact, or the summary fails or is aborted.
        """
        async with self._components.scheduler.acquire_exclusive_access("compact") as abort:
            return await self._components.compactor.compact_manually(instructions, abort)

    async def navigate(self, entry_id: str, *, summary_instructions: str | None = None) -> Navigation:
        """Continue the conversation from another entry of the tree.

        Args:
            entry_id: The entry. For a user message, the conversation continues from its parent.
            summary_instructions: If not `None`, the abandoned branch is summarized with these instructions.

        Returns:
            The navigation that was performed.

        Raises:
            NavigationRefused: If a gate or the user refuses it.
            PiError: If the session is busy, the entry does not exist, or the summary fails.
        """
        async with self._components.scheduler.acquire_exclusive_access("move in the tree") as abort:
            return await self._components.navigator.navigate(entry_id, summary_instructions, abort)

    async def fork(self, entry_id: str | None = None) -> tuple[Session, Navigation]:
        """Open a new session with the history up to `entry_id`, by default the whole branch. This one stays open.

        Returns:
            The new session, and the navigation that was performed.

        Raises:
            NavigationRefused: If a gate or the user refuses it.
            PiError: If the session is busy or the entry does not exist.
        """
        create_log = partial(self.host.create_log, self.cwd, save=self.path is not None, parent=self.path)
        async with self._components.scheduler.acquire_exclusive_access("fork"):
            log, navigation = await self._components.navigator.fork(entry_id, create_log)
        return await self.host.open(log, self.successor_options, ui=self.ui), navigation

    # Events and lifetime

    def subscribe(self, listener: Listener, *, updates: bool = True) -> Callable[[], None]:
        """Call `listener` with each event.

        Args:
            listener: A function or async function. The agent waits for it.
            updates: Whether it also receives `MessageUpdate`. Streaming is faster if no listener does.

        Returns:
            A function that unsubscribes it.
        """
        return self._components.events.subscribe(listener, updates=updates)

    async def close(self, *, keep_log: bool = False) -> None:
        """Abort the run, close the children, tear down the plugins, and end the session's tasks and processes.

        Args:
            keep_log: Leave `log` open, for another session that continues it.
        """
        if self.closed:
            return
        components = self._components
        components.scheduler.is_closed = True
        self.is_closing = True
        siblings = self.parent.children if self.parent else self.host.sessions
        async with contextlib.AsyncExitStack() as steps:  # they run in reverse order, each even if another fails
            steps.callback(siblings.remove, self)
            steps.callback(components.directory.close)
            if not keep_log:
                steps.callback(self.log.close)
            steps.push_async_callback(components.processes.close)
            steps.push_async_callback(components.tasks.close)
            steps.push_async_callback(self._plugin_teardown.aclose)
            for child in self.children:
                steps.push_async_callback(child.close)
            components.scheduler.abort()
            run = components.scheduler.task
            if run and run is not asyncio.current_task() and not run.done():
                await asyncio.wait([run], timeout=CLOSE_TIMEOUT_SECONDS)
                run.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
