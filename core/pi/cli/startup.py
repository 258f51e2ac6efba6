"""Construction of the workspace, the host options and the first session from the command-line flags."""

import os
from pathlib import Path
from typing import Any

import click

from pi.cli.flags import Flags
from pi.config.workspace import Workspace
from pi.host.host import Host
from pi.host.options import HostOptions, SessionOptions
from pi.host.session import Session
from pi.model.catalog import Choice
from pi.sessions.log import SessionLog
from pi.sessions.store import SessionStore, read_session_header
from pi.types.ui import UI
from pi.utils.errors import PiError
from pi.utils.files import read_text
from pi.utils.paths import resolve_path


def validate_flag_combination(flags: Flags) -> None:
    """Raise `click.UsageError` if two `flags` are mutually exclusive, or one lacks a flag that it requires."""
    session_selectors = {"--continue": flags.resume_newest, "--resume": flags.resume, "--session": flags.session}
    for exclusive_group in (
        session_selectors | {"--fork": flags.fork},
        session_selectors | {"--session-id": flags.session_id},
        {"--fork": flags.fork, "--no-session": flags.no_session},
    ):
        used_names = [name for name, value in exclusive_group.items() if value]
        if len(used_names) > 1:
            raise click.UsageError(f"{used_names[0]} and {used_names[1]} cannot be used together.")
    if flags.provider and not flags.model:
        raise click.UsageError("--provider needs --model.")


def _split_names(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def _create_workspace(flags: Flags, cwd: Path) -> Workspace:
    overrides: dict[str, Any] = {"enabledModels": _split_names(flags.models)} if flags.models else {}
    if flags.no_mcp:
        overrides["extensions"] = ["-builtin:mcp"]
    agent_dir = resolve_path(flags.agent_dir, Path.cwd()) if flags.agent_dir else None
    return Workspace(cwd, agent_dir, trust=flags.approve, overrides=overrides)


def locate_session(flags: Flags, ui: UI) -> tuple[Workspace, Path | None]:
    """Return the workspace, and the session file that `flags` select or `None`.

    With `--session`, the workspace is that of the session's working directory.
    """
    cwd = Path.cwd()
    workspace = _create_workspace(flags, cwd)
    store = SessionStore(workspace.agent_dir, cwd, workspace.get_session_directory(flags.session_dir))
    if flags.fork:
        if flags.session_id and store.find_by_id(flags.session_id):
            raise PiError(f"A session with the id {flags.session_id!r} already exists.")
        return workspace, store.resolve_reference(flags.fork)
    if flags.session_id:
        return workspace, store.find_by_id(flags.session_id)
    if flags.resume_newest:
        newest_path = next(iter(store.list_paths()), None)
        if newest_path is None:
            ui.notify("This directory has no session to continue, so this is a new one.")
        return workspace, newest_path
    if not flags.session:
        return workspace, None
    path = store.resolve_reference(flags.session)
    header = read_session_header(path)
    if header and header.cwd and os.path.realpath(header.cwd) != str(cwd):
        if os.path.isdir(header.cwd):
            ui.notify(f"Working in {header.cwd}, the directory of this session. To work here, use --fork.")
            return _create_workspace(flags, Path(header.cwd)), path
        ui.notify(f"The directory of this session, {header.cwd}, no longer exists. Working in {cwd}.", "warning")
    return workspace, path


def build_host_options(flags: Flags) -> HostOptions:
    cwd = Path.cwd()
    paths_by_kind = {"extensions": flags.extension, "skills": flags.skill, "prompts": flags.prompt_template}
    is_discovery_disabled = {
        "extensions": flags.no_extensions,
        "skills": flags.no_skills,
        "prompts": flags.no_prompt_templates,
    }
    return HostOptions(
        paths={
            kind: [resolve_path(path, cwd) for path in paths if not path.startswith("builtin:")]
            for kind, paths in paths_by_kind.items()
        },
        undiscovered=frozenset(kind for kind, is_disabled in is_discovery_disabled.items() if is_disabled),
        session_dir=flags.session_dir and str(resolve_path(flags.session_dir, cwd)),
        offline=flags.offline,
        yes=flags.yes,
    )


async def open_initial_session(host: Host, flags: Flags, path: Path | None) -> Session:
    """Open the session file `path`, or a new session if it is `None`, with the options from `flags`."""
    for pattern in _split_names(flags.models):
        await host.load_provider(pattern)
    choice = await host.resolve_model(flags.model, flags.provider) if flags.model else None
    options = SessionOptions(
        model=choice.model if choice else None,
        thinking=flags.thinking or (choice.thinking if choice else None),
        tools=_split_names(flags.tools) if flags.tools is not None or flags.no_tools else None,
        exclude_tools=_split_names(flags.exclude_tools),
        builtin_tools=not flags.no_builtin_tools,
        system_prompt=None if flags.system_prompt is None else _resolve_prompt_argument(host, flags.system_prompt),
        append_system_prompt=[_resolve_prompt_argument(host, value) for value in flags.append_system_prompt],
        context_files=not flags.no_context_files,
    )
    if flags.api_key:
        _apply_api_key(host, flags.api_key, choice, _split_names(flags.models))
    session = await host.open(_open_log(host, flags, path), options)
    if flags.name is not None:
        await session.set_name(flags.name)
    return session


def _apply_api_key(host: Host, api_key: str, choice: Choice | None, model_patterns: list[str]) -> None:
    """Use `api_key` for the provider of `choice` or of `model_patterns`, never implicitly for the default provider."""
    choices = [choice] if choice else host.models.catalog.match_models(model_patterns, usable_only=False)
    provider_ids = {choice.model.provider for choice in choices}
    if len(provider_ids) != 1:
        raise click.UsageError("--api-key needs --model, or --models of one provider.")
    host.models.credentials.set_runtime_key(provider_ids.pop(), api_key)


def _open_log(host: Host, flags: Flags, path: Path | None) -> SessionLog:
    """Return a fork of `path`, the log at `path`, or a new log if `path` is `None` or a `.jsonl` file to create."""
    if path and flags.fork:
        return host.copy_log(path, flags.session_id)
    if path and (path.exists() or flags.no_session or path.suffix != ".jsonl" or not path.parent.is_dir()):
        return SessionLog.open(path, host.warn, write=not flags.no_session)
    log = host.create_log(save=not flags.no_session, id=flags.session_id)
    if path:
        host.ui.notify(f"{path} does not exist yet, so this is a new session.")
        log.path = path
    return log


def _resolve_prompt_argument(host: Host, value: str) -> str:
    """Return the content of the file `value` if it exists, and otherwise `value` itself."""
    path = os.path.expanduser(value)
    if os.path.isfile(path):
        return read_text(Path(path)).strip()
    if len(value.split()) == 1 and value.lower().endswith((".md", ".txt")):
        host.warn(f"There is no file {value}, so its name is used as the text for the system prompt.")
    return value
