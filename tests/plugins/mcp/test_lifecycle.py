import json
import os
import signal

import pytest

from pi import SessionOptions
from pi.testing import Reply, call
from tests.plugins.mcp.servers import list_declared_tools, write_mcp_config
from tests.support.programs import is_running
from tests.support.waiting import wait_until, wait_until_async


async def test_unresponsive_server_blocks_no_other_work(pi, fake_servers):
    write_mcp_config(
        pi, unresponsive=fake_servers.create_entry("unresponsive", exposure="direct"), good=fake_servers.create_entry()
    )
    assert (await pi.run("hello", "hi")).text == "hi"
    assert (await pi.call("mcp", tool="good_echo", args='{"text": "a"}')).text == 'echo {"text": "a"}'
    assert (await pi.call("mcp")).text == "unresponsive: starting\ngood: connected, 9 tools"
    await pi.close()
    assert not any(map(is_running, fake_servers.pids))


async def test_failures_include_the_cause_and_are_reported_once(pi, fake_servers):
    write_mcp_config(
        pi,
        unresponsive=fake_servers.create_entry("unresponsive", requestTimeoutMs=1500),
        absent={"command": "no-such-server"},
    )
    result = await pi.call("mcp", connect="unresponsive")
    assert result.is_error
    assert result.text.endswith(
        "unresponsive failed: it did not answer in 1.5 seconds. Its last output:\nwaiting for a licence"
    )
    for _ in range(2):
        assert "no-such-server was not found" in (await pi.call("mcp", tool="absent_x")).text
    assert [notice.split()[3] for notice in pi.ui.notices] == ["unresponsive", "absent"]
    assert not is_running(fake_servers.pids[0])


async def test_call_that_crashes_the_server_is_not_retried_and_the_next_reconnects(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry())
    result = await pi.call("mcp", tool="s_die")
    assert result.is_error
    assert result.text == "The MCP server s failed: it stopped. It exited with code 1. Its last output:\nout of memory"
    assert (await pi.call("mcp", tool="s_echo")).text == "echo {}"
    assert [line for line in fake_servers.log if line.startswith("call")] == ["call die", "call echo"]
    assert len(fake_servers.pids) == 2


async def test_progress_resets_the_timeout_and_timeout_cancels_the_call(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry(timeout=2))
    assert (await pi.call("mcp", tool="s_slow", args={"seconds": 2.5})).text == 'slow {"seconds": 2.5}'
    assert "did not answer in 2 seconds" in (await pi.call("mcp", tool="s_hang")).text
    await wait_until_async(lambda: "notifications/cancelled" in fake_servers.log)


async def test_an_abort_cancels_the_call_and_keeps_the_server(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry())
    session = await pi.open()
    pi.model.reply(call("mcp", tool="s_hang"))
    await session.submit("go")
    await wait_until_async(lambda: "call hang" in fake_servers.log)
    await session.abort()
    assert (await pi.call("mcp", tool="s_echo")).text == "echo {}"
    assert "notifications/cancelled" in fake_servers.log
    assert len(fake_servers.pids) == 1


async def test_a_reload_leaves_no_process_of_a_wrapped_server(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry("wrapper"))
    await pi.call("mcp", connect="s")
    assert list(map(is_running, fake_servers.pids)) == [True, True]
    await pi.restart()
    assert list(map(is_running, fake_servers.pids)) == [False, False]


@pytest.mark.parametrize("killed", [False, True])
def test_an_exit_leaves_no_process_of_a_wrapped_server(cli, fake_servers, killed):
    cli.expect_success("install", "mcp")
    cli.write(cli.agent_dir / "mcp.json", {"mcpServers": {"s": fake_servers.create_entry("wrapper")}})
    model = cli.serve_model(call("mcp", connect="s"), Reply(["done"], ending="hang" if killed else "normal"))
    process = cli.start("--yes", "-p", "go")
    if killed:
        wait_until(model.hang_event.is_set)
        process.kill()
    assert b"MCP" not in process.communicate()[1]
    assert len(fake_servers.pids) == 2
    wait_until(lambda: not any(map(is_running, fake_servers.pids)))


async def test_lazy_server_starts_on_demand_and_stops_when_idle(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry(idleTimeout=0.002))
    assert (await pi.call("mcp")).text == "s: idle"
    assert fake_servers.log == []
    assert not (await pi.call("mcp", tool="s_slow", args={"seconds": 0.4})).is_error
    await wait_until_async(lambda: not is_running(fake_servers.pids[0]))
    assert (await pi.call("mcp", tool="s_echo")).text == "echo {}"
    assert pi.ui.notices == []


@pytest.mark.parametrize("lifecycle", ["keep-alive", "lazy-keep-alive"])
async def test_keep_alive_server_restarts_automatically(pi, fake_servers, lifecycle):
    write_mcp_config(pi, s=fake_servers.create_entry(lifecycle=lifecycle))
    await (pi.call("mcp", connect="s") if lifecycle.startswith("lazy") else pi.open())
    for count in (1, 2):
        await wait_until_async(lambda count=count: fake_servers.log.count("notifications/initialized") == count)
        os.kill(int(fake_servers.pids[-1]), signal.SIGKILL)
    await wait_until_async(lambda: len(fake_servers.pids) == 3)
    assert len(pi.ui.notices) == 1


async def test_paginated_tools_get_short_unique_names_and_are_cached(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry("many", directTools=True))
    await pi.open()
    assert list_declared_tools(pi) == ["mcp"]
    await wait_until_async(lambda: len(list_declared_tools(pi)) > 1)
    names = list_declared_tools(pi)[1:]
    assert len(set(names)) == 500
    assert max(map(len, names)) == 64
    assert [(await pi.call(name)).text for name in (names[250], names[251])] == ["tool.0 {}", "tool_0 {}"]
    await pi.restart()
    assert list_declared_tools(pi)[1:] == names
    assert (await pi.call("mcp", search="tool 124", limit=2, offset=1)).text.endswith("add offset=3.]")
    assert len(fake_servers.pids) == 1


async def test_tool_list_change_updates_the_declared_tools(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry(directTools=["grown"]))
    await pi.call("mcp", tool="s_grow")
    await wait_until_async(lambda: list_declared_tools(pi) == ["mcp", "s_grown"])


async def test_rejected_handshake_falls_back_to_the_stateless_protocol(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry("stateless"))
    assert (await pi.call("mcp", tool="s_echo")).text == "echo {}"
    assert pi.ui.notices == []


async def test_child_session_shares_servers_only_in_the_same_directory(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry())
    await pi.call("mcp", connect="s")
    for cwd, process_count in ((pi.project, 1), (pi.home, 2)):
        async with await pi.session.get_context("test").child(SessionOptions(cwd=cwd)) as child:
            result = await child.get_context("test").call_tool("mcp", tool="s_environment")
        assert json.loads(result.text)["cwd"] == str(cwd)
        assert len(fake_servers.pids) == process_count
    assert list(map(is_running, fake_servers.pids)) == [True, False]
