"""Permission rules, their configuration layers, and their precedence."""

import os

from pi import Context

PERMISSION_SYSTEM_FILE = "extensions/pi-permission-system/config.json"
AUTO_PERMISSIONS_FILE = "pi-auto-permissions/config.json"


def is_configured(ctx: Context) -> bool:
    """Return whether the policy may differ from the default baseline. If not, it is not loaded at start-up."""
    if any(key.lower() == "permissions" for key in ctx.settings.values):
        return True
    if ctx.session.parent or ctx.session.options.tags:
        return True
    paths = [directory / PERMISSION_SYSTEM_FILE for directory in ctx.config_dirs]
    paths.append(ctx.agent_dir / AUTO_PERMISSIONS_FILE)
    if not ctx.trusted:
        paths.append(ctx.workspace.cwd / ".pi")
    return any(map(os.path.lexists, paths))
