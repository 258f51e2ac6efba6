import json

import pytest

from pi import MASK, Deny, PiError, hookimpl
from pi.utils import encode_json, read_config_file
from tests.plugins.mcp.servers import list_declared_tools, write_mcp_config


async def fetch_process_info(pi, server="s"):
    result = await pi.call("mcp", server=server, tool="environment")
    assert not result.is_error, result.text
    return json.loads(result.text)


async def test_later_files_take_precedence_and_entries_without_command_merge(pi, fake_servers):
    write_mcp_config(
        pi,
        pi.home / ".config/mcp/mcp.json",
        a=fake_servers.create_entry(env={"OLD": "1"}),
        b=fake_servers.create_entry(disabled=True),
    )
    write_mcp_config(pi, pi.home / ".agents/mcp.json", c=fake_servers.create_entry())
    write_mcp_config(pi, pi.home / ".agents/mcp/mcp.json", d=fake_servers.create_entry())
    write_mcp_config(pi, a=fake_servers.create_entry("plain", "user"))
    write_mcp_config(pi, ".mcp.json", b={"enabled": True, "env": {"NEW": "1"}})
    write_mcp_config(pi, ".pi/mcp.json", c={"disabled": True}, elsewhere={"enabled": False})
    assert (await pi.call("mcp")).text == "a: idle\nb: idle\nd: idle"
    process_info = await fetch_process_info(pi, "a")
    assert process_info["argv"] == ["user"]
    assert "OLD" not in process_info["env"]
    assert (await fetch_process_info(pi, "b"))["env"]["NEW"] == "1"
    assert pi.ui.notices == []


@pytest.mark.parametrize("reason", ["untrusted", "off"])
async def test_untrusted_or_disabled_servers_are_neither_started_nor_declared(pi, fake_servers, reason):
    write_mcp_config(pi, ".mcp.json", s=fake_servers.create_entry(exposure="direct"))
    pi.trust = reason != "untrusted"
    pi.configure(extensions=["-builtin:mcp"] if reason == "off" else [])
    await pi.run("/mcp")
    assert list_declared_tools(pi) == []
    assert fake_servers.log == []
    assert ("switched off" if reason == "off" else "No MCP server") in pi.ui.notices[-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_invalid_entries_are_skipped_and_unknown_keys_reported(pi, encoding):
    text = """{"imports": [], "mcpServers": { // mine
        "good": {"command": "x", "debug": true}, "typo": {"command": "x", "lifecycle": "lazzy"},
        "both": {"command": "x", "url": "y"}, "odd": 1, "a:b": {"command": "x"},
    }}"""
    pi.write(pi.agent_dir / "mcp.json", text.replace("\n", "\r\n").encode(encoding))
    write_mcp_config(pi, ".mcp.json", project_server={"url": "https://localhost/", "auth": {"provider": "scripted"}})
    pi.write(".pi/mcp.json", "{")
    assert (await pi.call("mcp")).text == "good: idle"
    expected = [
        "`project_server.auth`",
        "not valid JSON",
        "use one of eager",
        "either",
        "mcpServers.odd",
        "a:b",
        "imports, good.debug",
    ]
    for expected_text, notice in zip(expected, pi.ui.notices, strict=True):
        assert expected_text in notice


async def test_values_are_expanded_and_secrets_masked(pi, fake_servers, monkeypatch):
    monkeypatch.setenv("WHO", "ada")
    env = {"A": "${WHO}-$env:WHO", "B": "${NOBODY:-none}", "C": "!!literal", "PORT": 80}
    env |= {"API_TOKEN": "written-secret", "RUN": "!echo printed-secret"}
    write_mcp_config(
        pi,
        s=fake_servers.create_entry("plain", "~/x", "${WHO}", "${ITS_OWN}", env=env, cwd="~"),
        bare=fake_servers.create_entry(inheritEnv=False),
        unset=fake_servers.create_entry(env={"A": "${NOBODY}"}),
    )
    assert "written-secret" not in (await pi.call("read", path=str(pi.agent_dir / "mcp.json"))).text
    process_info = await fetch_process_info(pi)
    assert process_info["argv"] == [f"{pi.home}/x", "ada", "${ITS_OWN}"]
    assert process_info["cwd"] == str(pi.home)
    assert [process_info["env"][name] for name in (*env, "WHO")] == [
        "ada-ada",
        "none",
        "!literal",
        "80",
        MASK,
        MASK,
        "ada",
    ]
    assert "WHO" not in (await fetch_process_info(pi, "bare"))["env"]
    assert "variable NOBODY" in (await pi.call("mcp", connect="unset")).text


@pytest.mark.parametrize(
    ("fields", "direct_names"),
    [
        ({"directTools": ["echo", "dotted.name"]}, ["my-mcp_echo", "my-mcp_dotted_name"]),
        ({"directTools": ["echo"], "toolPrefix": "short"}, ["my_echo"]),
        ({"directTools": True, "toolPrefix": "none", "includeTools": ["e*", "de*"]}, ["echo", "environment"]),
        ({"exposure": "hidden", "toolExposure": {"e*": "deferred", "echo": "direct"}}, ["mcp__my_mcp__echo"]),
        ({"exposure": "codemode"}, []),
    ],
)
async def test_both_dialects_select_direct_and_hidden_tools(pi, fake_servers, fields, direct_names):
    blocking_fields = (
        {"toolExposure": {"delete_*": "hidden"}} if "exposure" in fields else {"excludeTools": ["delete_*"]}
    )
    write_mcp_config(pi, **{"my-mcp": fake_servers.create_entry(**blocking_fields | fields)})
    assert "delete" not in (await pi.call("mcp", connect="my-mcp")).text
    assert list_declared_tools(pi) == ["mcp", *direct_names]
    assert (await pi.call("mcp", server="my-mcp", tool="delete_all")).is_error
    assert "call delete_all" not in fake_servers.log


async def test_settings_table_overrides_file_settings(pi, fake_servers):
    document = {"mcpServers": {"s": fake_servers.create_entry(includeTools=["echo"])}}
    document["settings"] = {"directTools": True, "toolPrefix": "mcp", "disableProxyTool": True}
    pi.write(pi.agent_dir / "mcp.json", json.dumps(document))
    pi.configure(mcp={"toolPrefix": "none"})
    await pi.run("/mcp tools")
    assert pi.ui.notices == ["echo(text): Does echo."]
    assert list_declared_tools(pi) == ["echo"]


async def test_gates_receive_the_remote_tool_name_for_every_alias(pi, fake_servers):
    effect_values = []

    @hookimpl
    def pi_tool_call(call):
        effect_values.extend(effect.value for effect in call.effects)
        return Deny("no") if effect_values[-1] == "s:dotted.name" else None

    pi.use(pi_tool_call)
    write_mcp_config(
        pi,
        s=fake_servers.create_entry(directTools=False),
        t=fake_servers.create_entry(toolPrefix="none", excludeTools=["d*"]),
    )
    for args in ({"tool": "s_dotted_name"}, {"tool": "dotted.name"}, {"tool": "s:dotted.name", "search": "x"}):
        assert (await pi.call("mcp", **args)).text.startswith("Denied")
    assert "call dotted.name" not in fake_servers.log
    effect_values.clear()
    for args in ({}, {"server": "s"}, {"search": "x"}, {"describe": "s_echo"}, {"connect": "s"}, {"tool": "echo"}):
        await pi.call("mcp", **args)
    assert effect_values == ["mcp_status", "mcp_list", "mcp_search", "mcp_describe", "mcp_connect", "t:echo"]


async def test_long_output_is_saved_to_a_file_and_invalid_arguments_are_reported(pi, fake_servers):
    write_mcp_config(pi, s=fake_servers.create_entry())
    text = (await pi.call("mcp", tool="s_big")).text
    with open(text.rpartition(" ")[2].rstrip("]")) as file:
        assert len(text) < 52_000
        assert len(file.read()) == 100_000
    assert "`args` is not valid JSON" in (await pi.call("mcp", tool="s_echo", args="{")).text
    assert "Did you mean s_echo?" in (await pi.call("mcp", tool="s_ecko")).text


async def test_disable_and_enable_write_to_the_effective_config_file(pi, fake_servers):
    user_config = write_mcp_config(pi, s=fake_servers.create_entry(future="kept"))
    write_mcp_config(pi, ".mcp.json", p=fake_servers.create_entry())
    for command in ("/mcp disable s", "/mcp disable p"):
        await pi.run(command)
    assert list_declared_tools(pi) == []
    assert json.loads(user_config.read_text())["mcpServers"] == {
        "s": fake_servers.create_entry(future="kept", enabled=False)
    }
    assert json.loads((pi.project / ".pi/mcp.json").read_text()) == {"mcpServers": {"p": {"enabled": False}}}
    await pi.close()
    await pi.open()
    for command in ("/mcp enable s", "/mcp reconnect"):
        await pi.run(command)
    assert pi.ui.notices[-1] == "s: connected, 9 tools\np: disabled"
    with pytest.raises(PiError, match="need a server"):
        await pi.run("/mcp login")


def test_subcommands_add_list_and_remove_servers(cli, fake_servers):
    cli.expect_success("install", "mcp")
    path = cli.write(cli.agent_dir / "mcp.json", '{"other": 1, // why\n "mcpServers": {}}')
    entry = fake_servers.create_entry("plain", "--flag")
    cli.expect_success("mcp", "add", "s", "--env", f"LOG={fake_servers.path}", "--", entry["command"], *entry["args"])
    assert read_config_file(path) == {"other": 1, "mcpServers": {"s": entry}}
    cli.expect_success(
        "mcp", "add", "-l", "web", "--url", "${NOWHERE}", "--bearer-token-env-var", "T", "--exposure", "direct"
    )
    http_entry = {"url": "${NOWHERE}", "headers": {"Authorization": "Bearer ${T}"}, "exposure": "direct"}
    assert json.loads((cli.project / ".pi/mcp.json").read_text()) == {"mcpServers": {"web": http_entry}}
    list_result = cli.run("mcp", "list", "--json", "-a")
    stdio_row, http_row = json.loads(list_result.stdout)["servers"]
    assert list_result.exit_code == 1
    assert stdio_row["state"] == "connected"
    assert stdio_row["tools"][0] == "s_echo"
    assert http_row["state"] == "failed"
    assert ".pi/mcp.json" in cli.expect_failure("mcp", "remove", "web", "-a").partition("It is in")[2]
    cli.expect_success("mcp", "remove", "s")
    assert path.read_text() == '{"other": 1, // why\n "mcpServers": {\n }}'
    assert "either a command" in cli.expect_failure("mcp", "add", "x")


async def test_permission_rules_match_server_and_tool(pi, fake_servers):
    pi.use("permissions")
    pi.configure(permissions={"rules": {"mcp": {"s:echo": "allow", "s:delete_*": "deny"}}})
    write_mcp_config(pi, s=fake_servers.create_entry())
    assert "s_echo(text)" in (await pi.call("mcp", server="s")).text
    assert (await pi.call("mcp", tool="s_echo")).text == "echo {}"
    assert (await pi.call("mcp", tool="s_delete_all")).text.startswith("Denied")
    pi.ui.answer("Refuse")
    assert (await pi.call("mcp", tool="s_die")).text.startswith("The user refused")
    assert [line for line in fake_servers.log if line.startswith("call")] == ["call echo"]


async def test_five_servers_and_two_language_servers_add_under_two_kilobytes(pi, fake_servers):
    pi.use("lsp")
    write_mcp_config(
        pi, **dict.fromkeys(["github", "playwright", "postgres", "sentry", "context7"], fake_servers.create_entry())
    )
    pi.write(
        pi.agent_dir / "lsp.json",
        json.dumps({"servers": [{"id": server_id, "bin": server_id} for server_id in ("ty", "gopls")]}),
    )
    await pi.run()
    added_tools = pi.model.requests[0].tools[4:]
    declarations = [{"type": "function", "function": schema} for schema in added_tools]
    assert len(added_tools) == 6
    assert len(encode_json(declarations)) < 2048
    assert fake_servers.log == []
