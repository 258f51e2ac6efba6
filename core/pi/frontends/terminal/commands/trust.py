"""`/trust`, and the trust prompt at start-up."""

from pi.config.trust import describe_gated_resources
from pi.config.workspace import Workspace
from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.theme import sanitize_text
from pi.frontends.terminal.view import View

_TRUST_ALWAYS = "Trust it"
_TRUST_ONCE = "Trust it for this run only"
_TRUST_NEVER = "Do not trust it"


async def change_trust(controller: TerminalController, _: str) -> None:
    if workspace := await prompt_for_trust(controller.view, controller.context.workspace):
        await controller.session_controller.reload_host(workspace)
        controller.ui.notify(f"This project is {'now' if workspace.trusted else 'not'} trusted.")


async def prompt_for_trust(view: View, workspace: Workspace) -> Workspace | None:
    """Ask whether to trust `workspace`. Return a workspace with that decision, or `None` if the user cancels."""
    title = f"Trust {workspace.cwd}?\n"
    if workspace.is_awaiting_approval:
        title += "The plugin sources of this project are new or changed.\n"
    title += "Its plugins can run any code. This would load:"
    descriptions = describe_gated_resources(workspace.agent_dir, workspace.cwd)
    body = [f"  {sanitize_text(line)}" for description in descriptions for line in description.split("\n")]
    choice = await view.ui.request_consent(title, body or ["  nothing yet"], [_TRUST_ALWAYS, _TRUST_ONCE, _TRUST_NEVER])
    if choice is None:
        return None
    if choice == _TRUST_ONCE:
        trust = True
    else:
        workspace.save_trust_decision(choice == _TRUST_ALWAYS)
        trust = None  # use the stored decision, so that a later change of the plugin sources needs approval
    return Workspace(workspace.cwd, workspace.agent_dir, trust=trust, overrides=workspace.overrides)
