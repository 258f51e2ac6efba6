"""The set of checks for one tool call, and the builders of URL and MCP checks."""

import os
import re

from pi_permissions.deletion_policy import FileChanges
from pi_permissions.policy.rules import Check

_MCP_GROUPS = {
    "mcp_status": "mcp-discovery",
    "mcp_list": "mcp-discovery",
    "mcp_search": "mcp-discovery",
    "mcp_describe": "mcp-discovery",
    "mcp_connect": "mcp-connect",
}


class CheckSet:
    """The checks of one call, with the file changes and searches that the call is expected to make."""

    def __init__(self) -> None:
        self.checks: dict[Check, None] = {}
        """An insertion-ordered set."""
        self.file_changes = FileChanges()
        self.search_directories: set[str] = set()
        """The working directories of the call's recursive shell searches."""

    def add_checks(self, *checks: Check) -> None:
        self.checks.update(dict.fromkeys(checks))

    def record_write(self, real_path: str) -> None:
        """Record `real_path` and its ancestors as created, as far as they do not exist yet."""
        created_paths = self.file_changes.created_paths
        while not os.path.lexists(real_path) and real_path not in created_paths:
            created_paths.add(real_path)
            real_path = os.path.dirname(real_path)


def build_url_check(url: str) -> Check:
    """Return a check that matches `url` both verbatim and with a normalized scheme, host and port."""
    match = re.match(r"\s*([\w+.-]+)://(?:[^/?#\\]*@)?([^/?#\\]*?)\.?(:\d*)?(?=[/?#\\]|$)/?(.*)", url, re.DOTALL)
    if not match:
        return Check("url", url, (url,))
    scheme, host, port, path = match.groups("")
    if (scheme.lower(), port) in (("http", ":80"), ("https", ":443")):
        port = ""
    origin = f"{scheme}://{host}{port}".lower()
    aliases = [f"{origin}/{path}"]
    if not path:
        aliases.append(origin)
    if "@" not in url:
        aliases.append(url)
    return Check("url", url, tuple(aliases), scope=f"{origin}/*")


def build_mcp_check(value: str) -> Check:
    """Return the check for `value`, which is an operation such as `mcp_list`, or `SERVER:TOOL`."""
    if value in _MCP_GROUPS:
        return Check("mcp", value, (value,), (_MCP_GROUPS[value],), value)
    server, _, tool = value.partition(":")
    aliases = (value, server, f"{server}_{tool}", "mcp_call")
    scope = value if tool and "*" not in value else None
    return Check("mcp", value, aliases, ("mcp-call",), scope)
