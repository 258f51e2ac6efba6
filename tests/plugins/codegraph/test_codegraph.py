import os
import sys

import pytest

from pi import Deny, hookimpl
from tests.plugins.mcp.servers import FAKE_SERVER_SCRIPT, FakeServers, list_declared_tools, write_mcp_config
from tests.support.waiting import wait_until_async


@pytest.fixture
def fake_servers(pi, tmp_path, monkeypatch):
    """A fake `codegraph` on `PATH` that lists the same tools as the real one, with and without an index."""
    fake_servers = FakeServers(tmp_path)
    program = tmp_path / "codegraph"
    program.write_text(
        f'#!/bin/sh\necho "$* $DO_NOT_TRACK" >> "$LOG"\nexec {sys.executable} -IS {FAKE_SERVER_SCRIPT} codegraph\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("LOG", str(fake_servers.path))
    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    pi.use("codegraph")
    return fake_servers


def get_required_parameters(session):
    return session.get_context("test").active_tools["codegraph_explore"].schema.parameters["required"]


async def test_tool_is_declared_at_start_regardless_of_mcp_configuration(pi, fake_servers):
    pi.use("mcp")
    pi.configure(extensions=["-builtin:mcp"])
    config_text = write_mcp_config(pi, codegraph={"enabled": False}).read_text()
    assert (await pi.call("codegraph_explore", query="main")).text == 'codegraph_explore {"query": "main"}'
    assert [tool.name for tool in pi.model.requests[0].tools][4:] == list_declared_tools(pi) == ["codegraph_explore"]
    assert fake_servers.log[0] == "serve --mcp 1"
    assert (pi.agent_dir / "mcp.json").read_text() == config_text
    assert os.listdir(pi.project) == []


async def test_schema_is_cached_per_project(pi, fake_servers):
    index_directory = pi.home / "indexed" / ".codegraph"
    index_directory.mkdir(parents=True)
    await pi.open()
    await pi.open(cwd=index_directory.parent)
    await wait_until_async(lambda: len(list(pi.agent_dir.glob("cache/mcp/*.json"))) == 2)
    await pi.close()
    sessions = [await pi.open(), await pi.open(cwd=index_directory.parent)]
    assert list(map(get_required_parameters, sessions)) == [["query", "projectPath"], ["query"]]


async def test_gates_receive_mcp_and_read_effects(pi, fake_servers):
    effects = []

    @hookimpl
    def pi_tool_call(call):
        effects.extend((effect.kind, effect.path or effect.value) for effect in call.effects)
        return Deny("outside")

    pi.use(pi_tool_call)
    assert (await pi.call("codegraph_explore", query="x", projectPath=str(pi.home))).is_error
    assert effects == [("mcp", "codegraph:codegraph_explore"), ("read", pi.home)]


async def test_missing_executable_gives_one_notice_and_no_tool(pi, monkeypatch):
    monkeypatch.setenv("PATH", "")
    pi.use("codegraph")
    await pi.open()
    await pi.open()
    assert (await pi.run("hello", "hi")).text == "hi"
    assert list_declared_tools(pi) == []
    assert ["not on PATH" in notice for notice in pi.ui.notices] == [True]


EXPLORE_OUTPUT = """**Flow**

1. unlock (app/(secret)/vault.py:2)
   ↓ calls (when code == "hunter2")
2. start (app/main.py:1)

- `unlock` (app/(secret)/vault.py:3) — computed call: `table["hunter2"]()`

**`app/(secret)/vault.py`** — unlock(function)

```python
1\t```
2\tdef unlock(code="hunter2"):
```

**`app/main.py`** — start(function)

```python
1\tdef start(): ...
```"""


async def test_code_from_a_denied_file_is_withheld_and_counted(pi, fake_servers):
    @hookimpl
    def pi_tool_call(call):
        denied_path = pi.project / "app/(secret)/vault.py"
        return Deny("private") if any(effect.path == denied_path for effect in call.effects) else None

    async def call_explore(answer):
        return await pi.call("codegraph_explore", query="x", projectPath="app", answer=answer)

    pi.use(pi_tool_call)
    pi.write(".codegraph/codegraph.db", "")
    assert (await call_explore(EXPLORE_OUTPUT)).text == (
        "**Flow**\n\n2. start (app/main.py:1)\n\n\n"
        "**`app/main.py`** — start(function)\n\n```python\n1\tdef start(): ...\n```\n"
        "[Code from 1 file that may not be read is withheld.]"
    )
    allowed_output = EXPLORE_OUTPUT.replace("vault", "public")
    assert (await call_explore(allowed_output)).text == allowed_output
    unknown_format_result = await call_explore(EXPLORE_OUTPUT.replace("**`", "#### `"))
    assert unknown_format_result.is_error is True
    assert "hunter2" not in unknown_format_result.text
