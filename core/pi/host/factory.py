"""Opening a session from a Python program with one call."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from pi.config.workspace import Workspace
from pi.host.host import Host
from pi.host.options import HostOptions, SessionOptions
from pi.host.session import Session
from pi.types.ui import UI


@contextlib.asynccontextmanager
async def open_session(
    cwd: str | Path = ".",
    *,
    resume: str | Path | None = None,
    save: bool = True,
    trust: bool | None = None,
    yes: bool = False,
    ui: UI | None = None,
    **options: Any,
) -> AsyncIterator[Session]:
    """Start a host and yield a session with the user's settings, plugins and gates, as `pi` would in `cwd`.

    Use it with `async with`. For several sessions, start one `Host` and call its `open` for each.

    Args:
        cwd: The project directory.
        resume: The path or id of a session to resume.
        save: Whether a new session is written to a file.
        trust: Whether to load the project's configuration. Defaults to the stored decision.
        yes: Grant every approval request.
        ui: Answers dialogs. Without it, approval requests are refused unless `yes` is set.
        **options: The fields of `SessionOptions`.

    Raises:
        PiError: If a configuration file or an option is invalid, or `resume` matches no session.
    """
    async with await Host.start(Workspace(Path(cwd).resolve(), trust=trust), HostOptions(yes=yes), ui) as host:
        log = host.store.resolve_reference(str(resume)) if resume else host.create_log(save=save)
        yield await host.open(log, SessionOptions(**options))
