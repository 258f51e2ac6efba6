import contextlib
import json
import os
import signal

import pytest

from tests.plugins.subagents.harness import AgentScriptServer, SubagentHarness


@pytest.fixture
def server(tmp_path):
    with AgentScriptServer() as script_server:
        yield script_server
    for path in tmp_path.glob("**/subagents/*/run.json"):  # Terminate any runner that a failed test left.
        with contextlib.suppress(ValueError, KeyError, ProcessLookupError):
            record = json.loads(path.read_text())
            if record["socket"] and os.path.exists(record["socket"]):
                os.kill(record["pid"], signal.SIGTERM)


@pytest.fixture
def pi(pi, server, tmp_path, monkeypatch):
    harness = SubagentHarness(tmp_path / "harness", server)
    monkeypatch.setenv("HOME", str(harness.home))
    return harness


@pytest.fixture
def cli(cli, server):
    """Return a `Cli` whose pi process loads only this plugin."""
    cli.write(cli.agent_dir / "models.json", server.models_config)
    cli.configure(defaultProvider="scripted", defaultModel="m1", subagents={"toolActivation": "eager"})
    cli.command += ["--offline", "-ne", "-e", str(cli.write(cli.home / "subagents.py", "from pi_subagents import *"))]
    return cli


@pytest.fixture(params=[False, True], ids=["foreground", "background"])
def background(request):
    return request.param
