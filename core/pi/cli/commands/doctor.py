"""`pi doctor`."""

from collections import Counter

import click

from pi.config.workspace import Workspace
from pi.host.host import Host
from pi.host.plugin_info import PluginInfo
from pi.host.session import Session
from pi.model.spec import Model
from pi.subcommand import echo, with_workspace
from pi.types.plugins import PluginError
from pi.types.ui import UI, Level
from pi.utils.errors import PiError
from pi.utils.jsonio import encode_json
from pi.utils.text import format_table


class _RecordingUI(UI):
    """Records warnings and plugin failures for the report."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.failures: list[PluginError] = []

    def notify(self, message: str, level: Level = "info") -> None:
        if level != "info":
            self.warnings.append(message)

    def plugin_failed(self, error: PluginError) -> None:
        self.failures.append(error)


@click.command("doctor")
@with_workspace
async def diagnose_plugins(workspace: Workspace) -> int:
    """Load the plugins, and print each one's load time, bytes added to a request, hooks and errors.

    No model request is sent. The exit code is 1 if a plugin failed.
    """
    ui = _RecordingUI()
    async with await Host.start(workspace, ui=ui) as host:
        session = await host.open(host.create_log(save=False))
        await session.get_commands()
        model_status = await _get_model_status(session)
        byte_counts = await _count_prompt_bytes(session)
        plugins = host.plugins
        rows = [("plugin", "load", "prompt", "hooks")]
        for name, plugin_info in plugins.items():
            hook_names = " ".join(hook.removeprefix("pi_") for hook in plugin_info.hooks)
            load_time = f"{plugin_info.load_seconds * 1000:.1f} ms"
            rows.append((name, load_time, f"{byte_counts[name]} B", "(failed)" if plugin_info.error else hook_names))
        echo(format_table(rows))
        echo(f"\nModel: {model_status}")
        for warning in ui.warnings:
            echo(f"\nWarning: {warning}")
        for failure in ui.failures:
            echo(f"\nError: {failure}\n  Fix: {_suggest_fix(failure, plugins.get(failure.plugin))}")
    return 1 if ui.failures else 0


async def _get_model_status(session: Session) -> str:
    """Return `provider/id` of the session's model, or the reason that it is unusable."""
    try:
        model = session.require_model()
        await session.host.models.resolve_api_and_auth(model)
    except PiError as error:
        return str(error)
    return model.ref


async def _count_prompt_bytes(session: Session) -> Counter[str]:
    """Return the size of each plugin's system prompt sections and tool schemas, by plugin name."""
    await session.update_model(session.model or Model("none"))
    preview = await session.get_context("builtin:doctor").preview()
    byte_counts = Counter[str]()
    for plugin_name, text in preview.sections.values():
        byte_counts[plugin_name] += len(text.encode())
    for schema in preview.request.tools:
        byte_counts[preview.tool_owners.get(schema.name, "")] += len(encode_json(schema))
    return byte_counts


def _suggest_fix(failure: PluginError, plugin_info: PluginInfo | None) -> str:
    if plugin_info is None or plugin_info.scope is None:
        return "Correct the file or setting that the error names."
    if plugin_info.file:
        return f"Correct {plugin_info.file}, or remove it."
    scope_flag = "-l " if plugin_info.scope == "project" else ""
    arguments = f"{scope_flag}{failure.plugin}"
    return f"Run `pi update {arguments}` for a newer version, or `pi disable {arguments}`."
