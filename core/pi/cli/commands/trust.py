"""`pi trust`."""

import click

from pi.config.trust import describe_gated_resources
from pi.config.workspace import Workspace
from pi.subcommand import echo


@click.command("trust")
@click.option("--no", "decision", flag_value="no", help="Mark the project as untrusted, and do not prompt again.")
@click.option("--forget", "decision", flag_value="forget", help="Delete the stored decision for this project.")
@click.option("-a", "--approve", "-y", "--yes", is_flag=True, hidden=True, expose_value=False)
def set_trust(decision: str | None) -> None:
    """Trust the current directory, so that its settings, skills and plugins load. Its plugins can run any code.

    This also approves the project's current plugin sources. If they change, run the command again.
    """
    workspace = Workspace(trust=False)
    if decision == "no":
        workspace.save_trust_decision(False)
        echo(f"Not trusted: {workspace.cwd}")
    elif decision == "forget":
        workspace.save_trust_decision(None)
        echo(f"No decision is stored for: {workspace.cwd}")
    else:
        resource_descriptions = describe_gated_resources(workspace.agent_dir, workspace.cwd)
        workspace.save_trust_decision(True)
        echo("\n  ".join([f"Trusted: {workspace.cwd}", *resource_descriptions]))
