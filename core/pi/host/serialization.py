"""Transferring a session's configuration to another process, so that a child session can run there."""

import contextlib
import importlib
from collections.abc import AsyncIterator
from pathlib import Path
from types import ModuleType
from typing import Any
lazy import pickle

from msgspec import Struct
from msgspec.structs import replace

from pi.config.workspace import Workspace
from pi.host.host import Host
from pi.host.options import HostOptions, SessionOptions
from pi.host.session import Session
from pi.model.spec import Model
from pi.sessions.entries import Entry, Header
from pi.sessions.log import SessionLog
from pi.types.ui import UI
from pi.utils.errors import PiError


class _SessionSnapshot(Struct, kw_only=True):
    """The state that `restore_session` needs."""

    cwd: Path
    agent_dir: Path
    trust: bool | None
    overrides: dict[str, Any]
    options: HostOptions
    plugin_modules: dict[str, str]
    flags: dict[str, Any]
    api_keys: dict[str, str]
    secrets: list[str]
    header: Header
    data_directory: Path
    session_cwd: Path
    model: Model | None
    entries: list[Entry]


def serialize_session(session: Session) -> bytes:
    """Return the data from which `restore_session` recreates `session`.

    The data may contain API keys. Send it through a pipe, and never store it.

    Raises:
        PiError: If a plugin of the host is an object that no other process can import.
    """
    host = session.host
    workspace = host.workspace
    plugin_modules = {}
    catalog_plugins = {}
    for name, plugin in host.options.plugins.items():
        if name.startswith("builtin:"):
            continue
        if isinstance(plugin, ModuleType):
            plugin_modules[name] = plugin.__name__
        elif isinstance(plugin, str):
            catalog_plugins[name] = plugin
        else:
            raise PiError(f"The plugin {name!r} is an object of this process, and no other process can load it.")
    nodes = [node for node in session.log.iter_ancestors() if node.type == "custom" or node.kind == "user"]
    snapshot = _SessionSnapshot(
        cwd=workspace.cwd,
        agent_dir=workspace.agent_dir,
        trust=workspace.trust if workspace.trusted else False,  # True would also approve changed plugin sources
        overrides=dict(workspace.overrides),
        options=replace(host.options, plugins=catalog_plugins),
        plugin_modules=plugin_modules,
        flags=host.flags,
        api_keys=dict(host.models.credentials.runtime_keys),
        secrets=list(session._components.masker.secrets),
        header=session.log.header,
        data_directory=session.data_dir,
        session_cwd=session.cwd,
        model=session.model,
        entries=[entry for entry in map(session.log.read_entry, reversed(nodes)) if entry],
    )
    return pickle.dumps(snapshot)


@contextlib.asynccontextmanager
async def restore_session(data: bytes, ui: UI) -> AsyncIterator[Session]:
    """Start a host and yield an idle copy of a session, to be the parent of child sessions.

    The copy has the original's id, data directory, user messages and plugin entries. No `pi_session` hook runs for it.

    Args:
        data: The result of `serialize_session`. It is unpickled, so it must come from a trusted process.
        ui: The UI of the host and the session.
    """
    snapshot: _SessionSnapshot = pickle.loads(data)
    modules = {name: importlib.import_module(module) for name, module in snapshot.plugin_modules.items()}
    options = replace(snapshot.options, plugins={**snapshot.options.plugins, **modules})
    workspace = Workspace(snapshot.cwd, snapshot.agent_dir, trust=snapshot.trust, overrides=snapshot.overrides)
    async with await Host.start(workspace, options, ui) as host:
        host.apply_overrides(snapshot.flags, snapshot.api_keys)
        log = SessionLog(snapshot.header, None, host.warn)
        for entry in snapshot.entries:
            log.append(entry)
        session = Session(host, log, SessionOptions(cwd=snapshot.session_cwd), ui, None, snapshot.data_directory)
        session._components.model_state.model = snapshot.model
        session._components.masker.add(snapshot.secrets)
        host.sessions.append(session)
        yield session
