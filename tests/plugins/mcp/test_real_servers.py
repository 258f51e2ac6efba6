import contextlib
import os
import socket
import subprocess
import sys

import pytest

from pi import Image, PiError
from tests.plugins.mcp.servers import list_declared_tools, write_mcp_config
from tests.support.programs import PATH, commit_all, find_free_port, require_tool
from tests.support.waiting import wait_until, wait_until_async


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def run_everything_server(port, transport):
    command = [require_tool("mcp-server-everything"), transport]
    env = os.environ | {"PATH": PATH, "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield
        finally:
            process.kill()


@pytest.fixture(params=["stdio", "streamableHttp", "sse"])
def everything_entry(request):
    if request.param == "stdio":
        yield {"command": require_tool("mcp-server-everything")}
    else:
        port = find_free_port()
        with run_everything_server(port, request.param):
            yield {"url": f"http://127.0.0.1:{port}/{'sse' if request.param == 'sse' else 'mcp'}"}


async def test_tools_resources_and_prompts_of_the_reference_server(pi, everything_entry):
    write_mcp_config(pi, e=everything_entry)
    assert (await pi.call("mcp", search="sum of numbers")).text.startswith("e_get-sum(a, b): ")
    assert '"required":["a","b"]' in (await pi.call("mcp", describe="e_get-sum")).text
    assert "is 5" in (await pi.call("mcp", tool="e_get-sum", args={"a": 2, "b": 3})).text
    assert (await pi.call("mcp", tool="e_get-sum", args={"a": "x"})).is_error
    assert "Everything" in (await pi.call("mcp", instructions="e")).text
    image = await pi.call("mcp", tool="e_get-tiny-image")
    assert [block.mime_type for block in image.content if isinstance(block, Image)] == ["image/png"]
    weather = await pi.call("mcp", tool="e_get-structured-content", args={"location": "Chicago"})
    assert "temperature" in weather.details["structuredContent"]
    assert weather.text.count("temperature") == 1

    assert list_declared_tools(pi) == ["mcp", "list_mcp_resources", "read_mcp_resource"]
    listing = (await pi.call("list_mcp_resources")).text
    assert "{resourceId}" in listing
    uri = listing.splitlines()[1].strip().partition(": ")[0]
    assert (await pi.call("read_mcp_resource", server="e", uri=uri)).text.startswith("# ")
    assert (await pi.call("read_mcp_resource", server="e", uri="demo://absent")).is_error

    await pi.run('/mcp__e__args-prompt state=Texas "El Paso"')
    assert "El Paso, Texas" in pi.session.user_messages[-1].text
    with pytest.raises(PiError, match="needs city"):
        await pi.run("/mcp__e__args-prompt")
    assert pi.ui.notices == []


async def test_http_server_reconnects_after_a_restart(pi):
    port = find_free_port()
    write_mcp_config(pi, e={"url": f"http://127.0.0.1:{port}/mcp"})
    for _ in range(2):
        with run_everything_server(port, "streamableHttp"):
            assert (await pi.call("mcp", tool="e_echo", args={"message": "hi"})).text == "Echo: hi"
        assert "127.0.0.1 cannot be reached" in (await pi.call("mcp", tool="e_echo", args={"message": "hi"})).text
    await pi.restart()
    assert (await pi.call("mcp", search="echo")).text.startswith("e_echo(message)")


async def test_git_server_tools_work_directly_and_through_the_proxy(pi):
    pi.write("a.txt", "a")
    commit_all(pi.project, "The first commit")
    write_mcp_config(
        pi, git={"command": require_tool("mcp-server-git"), "args": ["-r", "."], "directTools": ["git_log"]}
    )
    assert "git_status(repo_path)" in (await pi.call("mcp", server="git")).text
    assert "The first commit" in (await pi.call("git_log", repo_path=str(pi.project))).text


DYNAMIC_TOOL_SERVER = """
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("growing")

@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    return ctx.protocol_version

server.run()
"""


async def test_stateless_sdk_server_announces_tool_changes(pi):
    write_mcp_config(
        pi,
        s={
            "command": sys.executable,
            "args": ["-c", DYNAMIC_TOOL_SERVER],
            "protocol": "2026-07-28",
            "directTools": ["grown"],
        },
    )
    await pi.call("mcp", connect="s")
    assert (await pi.call("mcp", tool="s_grow")).text == "2026-07-28"
    await wait_until_async(lambda: "s_grown" in list_declared_tools(pi))
