"""Constructing the components of a session and connecting them to each other."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from pi.agent.compaction import Compactor
from pi.agent.completion import CompletionClient
from pi.agent.eviction import InputEvictor
from pi.agent.loop import AgentLoop
from pi.agent.model_selection import ModelResolver
from pi.agent.model_state import ModelState
from pi.agent.navigation import Navigator
from pi.agent.prompts import PromptProcessor
from pi.agent.queues import MessageQueues
from pi.agent.recovery import FailureRecovery
from pi.agent.request_builder import RequestBuilder
from pi.agent.retry import RetryPolicy
from pi.agent.run_settings import RunSettings
from pi.agent.scheduler import RunScheduler
from pi.agent.summaries import Summarizer
from pi.agent.usage import UsageTracker
from pi.config.schema import HostSettings
from pi.hooks.dispatcher import ErrorReporter, Hooks
from pi.hooks.registry import PluginRegistry
from pi.host.options import SessionOptions
from pi.model.client import Models
from pi.runtime.directories import SessionDirectory
from pi.runtime.event_bus import EventBus
from pi.runtime.gates import GateEvaluator
from pi.runtime.masking import SecretMasker
from pi.runtime.processes import ProcessManager, Reaper
from pi.runtime.secrets import SecretCollector
from pi.runtime.tasks import TaskRegistry
from pi.sessions.log import SessionLog
from pi.sessions.transcript import Transcript
from pi.tools.execution import PipelineDependencies, ToolExecution
from pi.tools.executor import ToolExecutor
from pi.tools.output import MAX_BYTES, Limit, OutputBuffer
from pi.tools.registry import ToolRegistry, ToolSelection
from pi.tools.shell import ShellRunner
from pi.tools.user_shell import UserShell
from pi.types.ui import UI


class HostServices(NamedTuple):
    """The dependencies that all sessions of a host share."""

    settings: HostSettings
    registry: PluginRegistry
    models: Models
    model_resolver: ModelResolver
    reaper: Reaper
    auto_approve: bool
    report_error: ErrorReporter
    get_child_environment: Callable[[], dict[str, str]]


class SessionComponents:
    """The composition root of one session. Only `Session` and `Context` hold it; no component does."""

    def __init__(
        self,
        services: HostServices,
        *,
        log: SessionLog,
        options: SessionOptions,
        cwd: Path,
        data_directory: Path | None,
        ui: UI,
        hooks: Hooks,
        parent: SessionComponents | None,
        create_tool_context: Callable[[str, ToolExecution], object],
        expand_command: Callable[[str], Awaitable[str | None]],
    ) -> None:
        self._services = services
        self._log = log
        self._ui = ui
        self.hooks = hooks
        self._create_runtime(data_directory, parent)
        self._create_tools(options, cwd, create_tool_context)
        self._create_context_management(parent)
        self._create_agent(expand_command)

    def get_output_limit(self) -> Limit:
        """Return the size limit of one tool result, which is about a quarter of a small context window."""
        if self.model_state.model is None:
            return Limit()
        return Limit(min(MAX_BYTES, self.model_state.model.context_window))

    def _create_runtime(self, data_directory: Path | None, parent: SessionComponents | None) -> None:
        services = self._services
        self.events = EventBus(self.hooks)
        self.masker: SecretMasker = parent.masker if parent else SecretMasker()
        self.secrets = SecretCollector(self.hooks, self.masker, services.report_error)
        self.directory = SessionDirectory(data_directory)
        self.tasks = TaskRegistry(services.report_error)
        self.processes = ProcessManager(services.reaper)
        self.transcript = Transcript(self._log)
        self.model_state = ModelState(services.model_resolver, self._log, self.events)
        self.gates = GateEvaluator(
            hooks=self.hooks,
            ui=self._ui,
            masker=self.masker,
            report_error=services.report_error,
            get_broken_gates=lambda: services.registry.gate_failures,
            auto_approve=services.auto_approve,
        )

    def _create_tools(
        self, options: SessionOptions, cwd: Path, create_tool_context: Callable[[str, ToolExecution], object]
    ) -> None:
        settings = self._services.settings
        selection = ToolSelection(
            requested=options.tools,
            excluded=options.exclude_tools,
            includes_builtins=options.builtin_tools,
            extra_tools=options.extra_tools,
            defaults=settings.default_tools,
        )
        self.tools = ToolRegistry(selection, self.hooks, self._log, self._services.report_error)
        pipeline = PipelineDependencies(
            cwd=cwd,
            tools=self.tools,
            hooks=self.hooks,
            gates=self.gates,
            events=self.events,
            masker=self.masker,
            secrets=self.secrets,
            report_error=self._services.report_error,
            create_output_buffer=self._create_output_buffer,
            create_context=create_tool_context,
        )
        self.executor = ToolExecutor(pipeline, self.transcript)
        self.shell = ShellRunner(
            shell_path=settings.shell_path,
            command_prefix=settings.shell_command_prefix,
            hooks=self.hooks,
            secrets=self.secrets,
            processes=self.processes,
            get_shell_environment=self._get_shell_environment,
            create_output_buffer=self._create_output_buffer,
        )
        self.user_shell = UserShell(cwd, self.shell, self.secrets, self.masker, self.transcript)

    def _create_context_management(self, parent: SessionComponents | None) -> None:
        settings = self._services.settings
        self.run_settings = RunSettings(
            steering_mode=settings.steering_mode,
            follow_up_mode=settings.follow_up_mode,
            auto_compaction=settings.compaction.enabled,
            auto_retry=settings.retry.enabled,
        )
        self._retry_policy = RetryPolicy(settings.retry, self.run_settings)
        self.usage: UsageTracker = UsageTracker(self._log, parent.usage if parent else None)
        self.completions = CompletionClient(self._services.models, self.hooks, self._retry_policy, self.usage)
        summarizer = Summarizer(self.hooks, self.masker, self.completions)
        self.compactor = Compactor(
            settings=settings.compaction,
            run_settings=self.run_settings,
            log=self._log,
            transcript=self.transcript,
            model_state=self.model_state,
            summarizer=summarizer,
            events=self.events,
            ui=self._ui,
        )
        self.navigator = Navigator(
            log=self._log,
            transcript=self.transcript,
            gates=self.gates,
            events=self.events,
            tools=self.tools,
            model_state=self.model_state,
            compactor=self.compactor,
            summarizer=summarizer,
        )
        self.request_builder = RequestBuilder(
            session_id=self._log.id,
            thinking_budgets=settings.thinking_budgets,
            hooks=self.hooks,
            masker=self.masker,
            transcript=self.transcript,
            tools=self.tools,
            model_state=self.model_state,
        )

    def _create_agent(self, expand_command: Callable[[str], Awaitable[str | None]]) -> None:
        self.queues = MessageQueues(self.run_settings, self.events)
        recovery = FailureRecovery(
            retry_policy=self._retry_policy,
            compactor=self.compactor,
            evictor=InputEvictor(self._log, self.transcript, self.model_state, self.events, self._ui),
            log=self._log,
            transcript=self.transcript,
            model_state=self.model_state,
            events=self.events,
        )
        loop = AgentLoop(
            models=self._services.models,
            model_state=self.model_state,
            transcript=self.transcript,
            request_builder=self.request_builder,
            tools=self.tools,
            executor=self.executor,
            queues=self.queues,
            compactor=self.compactor,
            recovery=recovery,
            usage=self.usage,
            masker=self.masker,
            events=self.events,
        )
        self.scheduler = RunScheduler(
            loop=loop,
            recovery=recovery,
            compactor=self.compactor,
            queues=self.queues,
            model_state=self.model_state,
            tasks=self.tasks,
            hooks=self.hooks,
            masker=self.masker,
            events=self.events,
        )
        self.prompts = PromptProcessor(
            expand_command=expand_command,
            hooks=self.hooks,
            secrets=self.secrets,
            masker=self.masker,
            models=self._services.models,
            model_state=self.model_state,
            queues=self.queues,
            scheduler=self.scheduler,
        )

    def _create_output_buffer(self) -> OutputBuffer:
        return OutputBuffer(self.get_output_limit(), self.masker, lambda: self.directory.create_subdirectory("output"))

    def _get_shell_environment(self) -> dict[str, str]:
        model = self.model_state.model
        return self._services.get_child_environment() | {
            "PI_SESSION_ID": self._log.id,
            "PI_SESSION_FILE": str(self._log.path or ""),
            "PI_PROVIDER": model.provider if model else "",
            "PI_MODEL": model.id if model else "",
            "PI_REASONING_LEVEL": self.model_state.thinking,
        }
