"""The current session of a front end, and the operations that replace it."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace

from pi.agent.navigation import Navigation
from pi.config.workspace import Workspace
from pi.frontends.scoped_ui import SessionScopedUI
from pi.host.host import Host
from pi.host.options import SessionOptions
from pi.host.session import Session
from pi.model.catalog import Choice
from pi.model.spec import ThinkingLevel
from pi.runtime.event_bus import Listener
from pi.sessions.log import SessionLog
from pi.sessions.store import read_session_header
from pi.utils.errors import PiError


class SessionController:
    """Owns the current session and its host. If a replacement fails to open, the current session is unchanged.

    Args:
        session: The initial session.
        ui: The UI that all sessions share.
        listener: Receives the events of the current session.
        on_switch: Called after the current session has been replaced.
    """

    def __init__(
        self,
        session: Session,
        ui: SessionScopedUI,
        listener: Listener,
        on_switch: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.session = session
        self._ui = ui
        self._listener = listener
        self._on_switch = on_switch
        session.subscribe(listener)

    @property
    def host(self) -> Host:
        return self.session.host

    # Replacing the session

    async def create_session(self, parent_path: Path | None = None) -> None:
        """Switch to an empty session that records `parent_path` as the file it derives from."""
        log = self.host.create_log(save=self.session.path is not None, parent=parent_path)
        await self._switch_session(await self._open_session(self.host, log, self.session.successor_options))

    async def resume_session(self, path: Path) -> None:
        """Switch to the session file `path`, with the settings, plugins and trust of its working directory."""
        if self.session.path and os.path.realpath(path) == os.path.realpath(self.session.path):
            return
        log = SessionLog.open(path, self.host.warn)
        host = self.host
        workspace = host.workspace
        try:
            session_cwd = _read_session_cwd(path)
            if session_cwd and session_cwd != workspace.cwd.resolve():
                trust = False if workspace.trust is False else None
                workspace = Workspace(session_cwd, workspace.agent_dir, trust=trust, overrides=workspace.overrides)
                host = await self._start_host(workspace)
            session = await self._open_session(host, log, self._get_resume_options())
        except BaseException:
            log.close()
            if host is not self.host:
                await host.close()
            raise
        await self._switch_session(session)

    async def import_session(self, path: Path) -> None:
        """Switch to a copy of the session file `path` in the current workspace."""
        log = self.host.copy_log(path)
        await self._switch_session(await self._open_session(self.host, log, self._get_resume_options()))

    async def fork_session(self, entry_id: str | None = None) -> Navigation:
        """Switch to a fork of the current session at `entry_id`, which defaults to the leaf."""
        self._ui.mark_elements_stale()
        session, navigation = await self.session.fork(entry_id)
        await self._switch_session(session)
        return navigation

    async def reload_host(self, workspace: Workspace | None = None) -> None:
        """Reopen the session log in a new host for `workspace`, which rereads plugins, skills and settings."""
        previous_session = self.session
        if previous_session.busy or previous_session.exit_blocking_tasks or previous_session.is_user_shell_running:
            raise PiError("Cannot reload during a run, shell command or background task. Wait for it, or abort it.")
        workspace = workspace or self.host.workspace.reload()
        self.host.unload_plugin_modules()
        host = await self._start_host(workspace)
        options = previous_session.successor_options
        model = previous_session.model
        if model and model.provider in host.models.catalog.providers:
            options = replace(options, model=host.models.catalog.get_model(model.provider, model.id).model)
        await previous_session.close(keep_log=True)
        await self._switch_session(await self._open_session(host, previous_session.log, options))

    def _get_resume_options(self) -> SessionOptions:
        """Return the current options without model and thinking level, so that those stored in a log apply."""
        return replace(self.session.options, model=None, thinking=None)

    async def _start_host(self, workspace: Workspace) -> Host:
        previous_host = self.host
        host = await Host.start(workspace, previous_host.options, previous_host.ui)
        host.apply_overrides(previous_host.flags, previous_host.models.credentials.runtime_keys)
        return host

    async def _open_session(self, host: Host, log: SessionLog, options: SessionOptions) -> Session:
        self._ui.mark_elements_stale()
        return await host.open(log, options)

    async def _switch_session(self, session: Session) -> None:
        """Make `session` current, and close the previous session and, if it differs, the previous host."""
        await self.session.abort_user_shells()
        await self.session.abort(closing=True)
        previous_session = self.session
        self.session = session
        session.subscribe(self._listener)
        try:
            with self._ui.discard_stale_elements():
                if previous_session.host is session.host:
                    await previous_session.close()
                else:
                    await previous_session.host.close()
        finally:
            if self._on_switch:
                await self._on_switch()

    async def close(self) -> None:
        await self.session.abort_user_shells()
        await self.host.close()

    # Model selection

    async def cycle_model(self, step: int = 1) -> bool:
        """Select the model `step` positions after the current one. Return False if there is no other model."""
        catalog = self.host.models.catalog
        choices = catalog.match_models(self.host.settings.host.enabled_models) or list(
            map(Choice, catalog.get_usable_models())
        )
        model_refs = [choice.model.ref for choice in choices]
        current_model = self.session.model
        if current_model and current_model.ref in model_refs:
            if len(choices) == 1:
                return False
            choice = choices[(model_refs.index(current_model.ref) + step) % len(choices)]
        elif choices:
            choice = choices[0]
        else:
            return False
        await self.session.set_model(choice.model)
        if choice.thinking:
            await self.session.set_thinking(choice.thinking)
        return True

    async def cycle_thinking_level(self) -> ThinkingLevel | None:
        """Select and return the next thinking level. Return `None` if the model has only one."""
        levels = self.session.require_model().thinking_levels
        if len(levels) < 2:
            return None
        next_index = (levels.index(self.session.thinking) + 1) % len(levels)
        await self.session.set_thinking(levels[next_index])
        return self.session.thinking


def _read_session_cwd(path: Path) -> Path | None:
    """Return the working directory recorded in the session file `path`, or `None` if it no longer exists."""
    header = read_session_header(path)
    return Path(header.cwd).resolve() if header and os.path.isdir(header.cwd) else None
