"""The `Host` facade: the plugins, settings and models of one workspace, shared by any number of sessions."""

import contextlib
import os
from asyncio.subprocess import Process
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pi.agent.model_selection import ModelResolver
from pi.config.resources import DirectoryExpander, Resource, find_resources
from pi.config.settings import Settings
from pi.config.workspace import Workspace, is_offline
from pi.hooks.dispatcher import Hooks
from pi.hooks.registry import PluginRegistry
from pi.hooks.validation import check_type
from pi.host import hookspecs
from pi.host.components import HostServices
from pi.host.options import HostOptions, SessionOptions
from pi.host.plugin_info import PluginInfo
from pi.host.session import Session
from pi.model.catalog import Choice
from pi.model.client import Models
from pi.model.http import Http
from pi.model.provider import Provider
from pi.model.request import Api
from pi.model.spec import Model, ThinkingLevel
from pi.plugins import file_plugins
from pi.plugins.loader import PluginLoader, PluginSet, create_embedded_candidate
from pi.plugins.startup_warnings import find_flag_path_warnings, find_startup_warnings
from pi.plugins.store import make_importable
from pi.runtime.processes import ProcessManager, Reaper
from pi.sessions.log import SessionLog
from pi.sessions.store import SessionStore, create_session_log
from pi.types.declarations import Flag, Renderer
from pi.types.plugins import PluginError, PluginItem
from pi.types.ui import UI, ChildUI
from pi.utils.errors import PiError


class Host:
    """The plugins, settings and models of one workspace.

    Get one from `Host.start()`, not from the constructor. Close it with `close()` or `async with`.
    """

    def __init__(self, workspace: Workspace, options: HostOptions, ui: UI, plugin_set: PluginSet | None) -> None:
        host_settings = workspace.settings.host
        http = Http(idle_timeout=host_settings.idle_timeout_seconds, proxy=host_settings.http_proxy)
        session_directory = workspace.get_session_directory(options.session_dir)

        self.workspace: Workspace = workspace
        """The working directory, with its trust and configuration."""
        self.settings: Settings = workspace.settings
        """The merged settings."""
        self.options: HostOptions = options
        """The options that this host was started with."""
        self.ui: UI = ui
        """The UI that receives warnings, and the default UI of sessions."""
        self.offline: bool = is_offline(options.offline)
        """Whether the network may be used only for model requests."""
        self.store: SessionStore = SessionStore(workspace.agent_dir, workspace.cwd, session_directory)
        """The session files of the workspace."""
        self.models: Models = Models(workspace.agent_dir, http, block_images=host_settings.images.block_images)
        """The model catalog, credentials and client."""
        self.sessions: list[Session] = []
        """The open top-level sessions."""
        self.declared_flags: list[PluginItem[Flag]] = []
        """The command-line flags from `pi_flags`, with their plugins."""
        self.flags: dict[str, Any] = {}
        """The values of those flags, by name."""
        self.setting_tables: dict[str, type] = {}
        """The `Options` struct of each settings table from `pi_settings`, by key."""

        self._plugin_set = plugin_set
        self._registry = PluginRegistry(hookspecs)
        self._hooks = Hooks(self._registry, self.report_error)
        self._loader = PluginLoader(self._registry, self.warn)
        self._reaper = Reaper()
        self._processes = ProcessManager(self._reaper)
        self._plugin_resources: list[Resource] = []
        self._reported_keys: set[object] = set()
        model_resolver = ModelResolver(
            models=self.models,
            settings=self.settings,
            offline=self.offline,
            load_provider=self.load_provider,
            warn=self.warn,
        )
        self._services = HostServices(
            settings=host_settings,
            registry=self._registry,
            models=self.models,
            model_resolver=model_resolver,
            reaper=self._reaper,
            auto_approve=options.yes,
            report_error=self.report_error,
            get_child_environment=self.get_child_environment,
        )

    @classmethod
    async def start(
        cls, workspace: Workspace | None = None, options: HostOptions | None = None, ui: UI | None = None
    ) -> Self:
        """Read the settings, load the plugins, and return the host. A plugin that fails to load is reported to `ui`.

        Args:
            workspace: The project. Defaults to the current directory.
            options: What to load.
            ui: Where warnings and dialogs go. By default there is no user to ask.

        Raises:
            PiError: If a configuration file is invalid, or a path in `options` does not exist.
        """
        workspace = workspace or Workspace()
        options = options or HostOptions()
        ui = ui or UI()
        for kind, paths in options.paths.items():
            for path in paths:
                if not path.exists():
                    raise PiError(f"{path}, given for {kind}, does not exist.")
        plugin_set = None
        if options.installed and "extensions" not in options.undiscovered:
            plugin_set = PluginSet.open_or_build(workspace, ui.notify, offline=is_offline(options.offline))
            workspace = plugin_set.workspace
        host = cls(workspace, options, ui, plugin_set)
        try:
            host._load_plugins()
            await host._collect_declarations()
            await host._load_configured_providers()
        except BaseException:
            host._release_plugins()
            raise
        return host

    # Plugins

    @property
    def plugins(self) -> dict[str, PluginInfo]:
        """Every plugin that was loaded or failed to load, by name, in load order."""
        registry = self._registry
        errors = {error.plugin: error for error in registry.failures}
        plugins = {}
        for name in (*registry.load_seconds, *errors):
            candidate = self._loader.loaded_candidates.get(name)
            plugins[name] = PluginInfo(
                name=name,
                hooks=registry.get_hook_names(name) if name in registry.plugins else [],
                load_seconds=registry.load_seconds.get(name, 0),
                error=errors.get(name),
                scope=candidate.scope if candidate else None,
                file=candidate.file if candidate else None,
            )
        return plugins

    def find_resources(self, kind: str, expand: DirectoryExpander) -> list[Resource]:
        """Return the resource files of one kind in descending precedence. Plugins use `ctx.resources()`.

        Args:
            kind: The name of the subdirectory and of the setting, such as `skills`.
            expand: Takes a directory and returns the resource files in it.
        """
        plugin_resources = None
        if kind not in self.options.undiscovered:
            plugin_resources = [resource for resource in self._plugin_resources if resource.kind == kind]
        return find_resources(self.workspace, kind, expand, self.options.paths.get(kind, ()), plugin_resources)

    async def get_renderers(self) -> dict[str, PluginItem[Renderer]]:
        """Call `pi_renderers`, and return each renderer with its plugin, by name."""
        renderers = await self._hooks.collect_named("pi_renderers", Renderer)
        return {renderer.item.name: renderer for renderer in renderers}

    def unload_plugin_modules(self) -> None:
        """Remove this host's plugins from `sys.modules`, so that the next host imports their current source."""
        self._loader.close(unload=True)

    def _load_plugins(self) -> None:
        plugin_set = self._plugin_set
        files = self.find_resources("extensions", file_plugins.find_plugin_files)
        for warning in find_startup_warnings(self.workspace, plugin_set, files):
            self.warn(warning)
        for warning in find_flag_path_warnings(self.options.paths.get("extensions", ())):
            self.warn(warning)
        make_importable()
        self._loader.add_builtins(self.workspace)
        from_files = self._loader.create_file_candidates(
            file for file in files if not file_plugins.is_typescript_extension(file.path)
        )
        from_set = plugin_set.iter_candidates(self.warn) if plugin_set else ()
        from_options = (create_embedded_candidate(name, plugin) for name, plugin in self.options.plugins.items())
        self._loader.load_candidates([*from_set, *from_files, *from_options])
        self._validate_plugins()

    def _validate_plugins(self) -> None:
        registry = self._registry
        registry.validate_plugins()
        for error in registry.failures:
            self.report_error(error)
        if registry.gate_failures:
            self.warn("No tool runs until that is fixed or removed, as the plugin may be a gate.")
        for name, candidate in self._loader.loaded_candidates.items():
            if candidate.file and name in registry.plugins and not registry.get_hook_names(name):
                hint = "Mark its hooks @hookimpl, and return tools from pi_tools."
                self.warn(f"Plugin {name!r} implements no hook. {hint}")

    async def _collect_declarations(self) -> None:
        """Call the host-level hooks: `pi_settings`, `pi_resources`, `pi_flags` and `pi_providers`."""
        hooks = self._hooks
        async for plugin, tables in hooks.iter_results("pi_settings", lambda answer: check_type(answer, Mapping)):
            try:
                for key, struct in tables.items():
                    self.settings.read(key, struct)
            except (TypeError, NameError) as error:  # an invalid struct; an invalid file raises `PiError`
                self.report_error(PluginError(plugin, "pi_settings", error))
            else:
                self.setting_tables |= tables
        self._plugin_resources = [resource for _, resource in await hooks.collect("pi_resources", Resource)]
        self.declared_flags = await hooks.collect_named("pi_flags", Flag)
        self.flags = {flag.name: flag.default for _, flag in self.declared_flags} | self.flags
        providers: list[PluginItem[Provider | Api]]
        providers = await hooks.collect_named("pi_providers", Provider | Api, host=self)  # type: ignore[arg-type]
        self.models.register_providers(provider for _, provider in providers)

    def _release_plugins(self) -> None:
        self._loader.close()
        if self._plugin_set:
            self._plugin_set.close()

    # Models

    async def load_provider(self, name: str | None) -> None:
        """Load the plugin that supplies `name`, a provider id or `provider/model`, unless it is disabled."""
        if not (name and self._plugin_set):
            return
        candidate = self._plugin_set.provider_candidates.get(name.partition("/")[0].lower())
        if candidate is None or candidate.name in self._loader.loaded_candidates:
            return
        self._loader.load_candidates([candidate])
        self._validate_plugins()
        await self._collect_declarations()
        for session in self.sessions:
            await session._initialize_plugin(candidate.name)

    async def load_providers(self) -> None:
        """Load every plugin that supplies a provider, so that the user can choose among all of them."""
        if self._plugin_set:
            for provider_id in self._plugin_set.provider_candidates:
                await self.load_provider(provider_id)

    async def resolve_model(self, model: Model | str, provider: str | None = None) -> Choice:
        """Return the choice for `model`, with a warning if its provider does not list it.

        Args:
            model: A model, or a name in the form `[provider/]id[:level]`.
            provider: The id of the only provider to search.

        Raises:
            PiError: If the name matches no provider or model, or is ambiguous.
        """
        return await self._services.model_resolver.resolve_model(model, provider)

    def get_default_thinking_level(self, model: Model) -> ThinkingLevel:
        """Return the thinking level that the settings give `model`."""
        return self._services.model_resolver.get_default_thinking_level(model)

    def apply_overrides(self, flags: Mapping[str, Any], api_keys: Mapping[str, str]) -> None:
        """Apply the `flags` and the `api_keys`, by provider id, that another host received on its command line."""
        self.flags |= flags
        for provider, key in api_keys.items():
            self.models.credentials.set_runtime_key(provider, key)

    async def _load_configured_providers(self) -> None:
        settings = self.settings.host
        names = (settings.default_provider, settings.default_model, *settings.enabled_models)
        for name in (*names, *self.models.credentials.stored_provider_ids):
            await self.load_provider(name)

    # Processes

    def get_child_environment(self) -> dict[str, str]:
        """Return the environment variables of every program that pi starts."""
        agent_dir = str(self.workspace.agent_dir)
        return {**os.environ, "AI_AGENT": "pi", "PI_CODING_AGENT": "true", "PI_CODING_AGENT_DIR": agent_dir}

    async def spawn_process(self, argv: Sequence[str | Path], **options: Any) -> Process:
        """Like `ctx.spawn_process`, for a program that serves all sessions and is terminated when the host closes."""
        return await self._processes.start(argv, **options)

    async def end_process(self, process: Process) -> None:
        """Terminate a `process` from `spawn_process`, and all its descendants."""
        await self._processes.terminate(process)

    # Diagnostics

    def warn(self, message: str) -> None:
        """Show `message` as a warning, unless this host has already shown it."""
        if message not in self._reported_keys:
            self._reported_keys.add(message)
            self.ui.notify(message, "warning")

    def report_error(self, error: PluginError) -> None:
        """Show a plugin's `error` with secrets masked, once for each plugin, hook and kind of failure."""
        cause = error.__cause__
        key = (error.plugin, error.hook, str(cause) if isinstance(cause, PiError) else type(cause))
        if key in self._reported_keys:
            return
        self._reported_keys.add(key)
        for session in self.sessions:
            masker = session._components.masker
            error.cause = masker.mask_known(error.cause)  # without the scanners, since one of them may have failed
            error.args = (masker.mask_known(str(error)),)
        self.ui.plugin_failed(error)

    # Sessions

    def create_log(
        self, cwd: Path | None = None, *, save: bool = True, id: str | None = None, parent: Path | None = None
    ) -> SessionLog:
        """Return an empty session log to pass to `open`.

        Args:
            cwd: The working directory to record. Defaults to the workspace's.
            save: Whether the log is written to a file in `store`.
            id: The session id. Defaults to a new one.
            parent: The file of the session that it derives from.
        """
        return create_session_log(
            cwd or self.workspace.cwd, self.store.directory if save else None, self.warn, id, parent
        )

    def copy_log(self, path: Path, id: str | None = None) -> SessionLog:
        """Return a new log in this workspace with every entry of the session file `path`, and the session id `id`.

        Raises:
            PiError: If `path` is not a readable session file.
        """
        with contextlib.closing(SessionLog.open(path, self.warn, write=False)) as source:
            log = self.create_log(id=id, parent=path)
            log.copy_entries(source, source.nodes)
        return log

    async def open(
        self,
        log: SessionLog | Path | None = None,
        options: SessionOptions | None = None,
        *,
        ui: UI | None = None,
        parent: Session | None = None,
    ) -> Session:
        """Open a session, and return it after its `pi_session` hooks have run.

        Args:
            log: A session file to resume, or a log that the session then owns. By default a new session is created.
            options: The options of the session.
            ui: Its UI. Defaults to the parent's, or else the host's.
            parent: The session whose child it is. Plugins use `ctx.child()`.

        Raises:
            PiError: If the file is invalid or open in another process, or an option is invalid.
        """
        options = options or SessionOptions()
        if isinstance(log, Path):
            log = SessionLog.open(log, self.warn)
        elif log is None:
            log = self.create_log(options.cwd)
        if ui is None:
            ui = ChildUI(parent.ui, options.agent or "child") if parent else self.ui
        try:
            session = Session(self, log, options, ui, parent)
        except BaseException:
            log.close()
            raise
        siblings = parent.children if parent else self.sessions
        siblings.append(session)
        try:
            await session._start()
        except BaseException:
            await session.close()
            raise
        return session

    async def close(self) -> None:
        """Close every session and connection, terminate the host's processes, and release its plugins."""
        async with contextlib.AsyncExitStack() as steps:  # they run in reverse order, each even if another fails
            steps.callback(self._release_plugins)
            steps.callback(self._reaper.close)
            steps.push_async_callback(self._processes.close)
            steps.push_async_callback(self.models.close)
            for session in self.sessions:
                steps.push_async_callback(session.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
