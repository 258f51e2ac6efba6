import json
import sys
from pathlib import Path

FAKE_SERVER_SCRIPT = str(Path(__file__).with_name("fake_server.py"))


class FakeServers:
    """Creates `mcp.json` entries for `fake_server.py`, and reads the log that those servers share."""

    def __init__(self, directory):
        self.path = directory / "fake.log"
        self.path.touch()

    def create_entry(self, mode="plain", *args, env=(), **extra_fields):
        arguments = ["-IS", FAKE_SERVER_SCRIPT, mode, *args]
        return {
            "command": sys.executable,
            "args": arguments,
            "env": {"LOG": str(self.path), **dict(env)},
            **extra_fields,
        }

    @property
    def log(self):
        return self.path.read_text().splitlines()

    @property
    def pids(self):
        return [line.split()[1] for line in self.log if line.startswith("start")]


def write_mcp_config(pi, path=None, /, **servers):
    return pi.write(path or pi.agent_dir / "mcp.json", json.dumps({"mcpServers": servers}))


def list_declared_tools(pi):
    """Return the names of the active tools after the four built-in ones."""
    return list(pi.session.get_context("test").active_tools)[4:]
