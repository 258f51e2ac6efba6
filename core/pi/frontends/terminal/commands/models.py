"""`/model` and `/thinking`."""

import asyncio

from pi.config.toml_writer import write_setting
from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.select_list import Option
from pi.host.host import Host
from pi.model.spec import Model
from pi.utils.errors import PiError

DISCOVERY_TIMEOUT_SECONDS = 2
"""How long the picker waits for model discovery. Models that arrive later are listed the next time it opens."""
_SAVE_ACTION = {"app.models.save": "make default"}


async def select_model(controller: TerminalController, name: str) -> None:
    """Switch to the model `name`, or open the model picker if `name` is empty."""
    session = controller.session
    host = session.host
    if name:
        await session.set_model(name)
        return
    host.models.refresh()
    discovery_task = controller.context.spawn(_discover_models(host))
    await asyncio.wait([discovery_task], timeout=DISCOVERY_TIMEOUT_SECONDS)
    enabled_models = [choice.model for choice in host.models.catalog.match_models(host.settings.host.enabled_models)]
    models_by_ref = {model.ref: model for model in (*enabled_models, *host.models.catalog.get_usable_models())}
    if not models_by_ref:
        raise PiError("No usable model is configured. Run /login.")
    selected_index = 0
    if session.model and session.model.ref in models_by_ref:
        selected_index = list(models_by_ref).index(session.model.ref)
    options = [Option(model, model.ref, _describe_model(model)) for model in models_by_ref.values()]
    if result := await controller.view.dialogs.pick_option("Model", options, selected_index, _SAVE_ACTION):
        await session.set_model(result.value.ref)
        if result.action in _SAVE_ACTION:
            _save_defaults(controller, defaultProvider=result.value.provider, defaultModel=result.value.id)


async def _discover_models(host: Host) -> None:
    for warning in await host.models.discover_all_models(offline=host.offline):
        host.warn(warning)


async def select_thinking_level(controller: TerminalController, level_name: str) -> None:
    """Switch to the thinking level `level_name`, or open a picker if `level_name` is empty."""
    levels = controller.session.require_model().thinking_levels
    if level_name:
        requested_level = next((level for level in levels if level == level_name.lower()), None)
        if requested_level is None:
            raise PiError(f"Invalid thinking level {level_name!r}: expected one of {', '.join(levels)}.")
        await controller.session.set_thinking(requested_level)
        return
    options = [Option(level, level) for level in levels]
    selected_index = levels.index(controller.session.thinking)
    if result := await controller.view.dialogs.pick_option("Thinking", options, selected_index, _SAVE_ACTION):
        await controller.session.set_thinking(result.value)
        if result.action in _SAVE_ACTION:
            _save_defaults(controller, defaultThinkingLevel=result.value)


def _describe_model(model: Model) -> str:
    description = f"{model.context_window // 1000}k"
    if model.cost.output:
        description += f" · ${model.cost.input:g} in, ${model.cost.output:g} out"
    return description


def _save_defaults(controller: TerminalController, **settings: str) -> None:
    for key, value in settings.items():
        path = write_setting(controller.context.agent_dir, key, value)
    controller.ui.notify(f"Saved as the default in {path}.")
