import json
import sys
from pathlib import Path

import pytest


class FakeServers:
    """Writes `lsp.json`, and reads what `fake_server.py` has logged."""

    def __init__(self, pi):
        self._pi = pi
        self.log = pi.home / "lsp.log"
        self.log.touch()
        self.environment = {}

    def build_entry(self, mode="push", *args, **overrides):
        arguments = ["-IS", str(Path(__file__).with_name("fake_server.py")), mode, str(self.log), *args]
        entry = {"id": "fake", "include": ["**/*.txt"], "bin": sys.executable, "args": arguments}
        return entry | {"diagnosticsWaitMs": 60_000, "env": self.environment} | overrides

    def write_config(self, *entries, path=None):
        self._pi.write(path or self._pi.agent_dir / "lsp.json", json.dumps({"version": 1, "servers": entries}))

    @property
    def events(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def get_logged(self, name):
        return [detail for event, detail in self.events if event == name]


@pytest.fixture
def servers(pi):
    pi.use("lsp")
    return FakeServers(pi)


@pytest.fixture
def write_file(pi):
    async def write_and_get_report(text, path="a.txt"):
        """Call the `write` tool and return its result without the first line."""
        result = await pi.call("write", path=path, content=text)
        assert (result.is_error) is False
        assert ((pi.project / path).read_text()) == (text)
        return result.text.partition("\n")[2]

    return write_and_get_report
