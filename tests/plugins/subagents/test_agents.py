"""Agent files, overrides and `/subagents-doctor`."""

import json

import pytest

from pi import Resource, hookimpl
from pi.testing import call
from tests.plugins.subagents.harness import (
    ask_parent,
    call_action,
    format_agent_file,
    get_last_message_text,
    get_request_text,
    get_tool_names,
    launch_agent,
)
from tests.support.programs import commit_all


def write_skill(pi, name):
    pi.write(pi.home / f".agents/skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: About {name}\n---\nSteps.")


async def test_only_enable_tool_is_active_initially_and_activation_survives_resume(pi, server):
    pi.configure(subagents={"toolActivation": "dynamic"})
    tool_output = await pi.get_tool_result(call("subagents_enable"))
    await pi.restart()
    await pi.run()

    initial_request, enabled_request, resumed_request = server.requests_by_agent["parent"]
    schema_sizes = {
        tool["function"]["name"]: len(json.dumps(tool, separators=(",", ":")))
        for tool in initial_request["tools"] + enabled_request["tools"]
    }
    assert [name for name in get_tool_names(initial_request) if "subagent" in name] == ["subagents_enable"]
    assert [name for name in get_tool_names(resumed_request) if "subagent" in name] == ["subagent"]
    assert schema_sizes["subagents_enable"] <= 300
    assert schema_sizes["subagent"] <= 1500
    assert "council-mode" not in get_request_text(initial_request)
    assert all(f'name="{name}"' in get_request_text(enabled_request) for name in ("council-mode", "pi-subagents"))
    assert [line.split(":")[0] for line in tool_output.splitlines()[2:]] == [
        "- oracle (read-only)",
        "- reviewer (read-only)",
        "- scout (read-only)",
        "- worker (writes)",
    ]


async def test_agent_directory_precedence_is_applied_at_each_launch(pi, server):
    @hookimpl
    def pi_resources():
        return [Resource("agents", pi.home / "offered")]

    pi.plugins["resources"] = type("ResourcePlugin", (), {"pi_resources": staticmethod(pi_resources)})()
    pi.write(pi.agent_dir / "plugins.toml", f'[bundles.team]\nsource = "{pi.home / "bundle"}"\n')
    pi.write(pi.home / "bundle/plugins.toml", "")
    directories = [
        pi.home / "offered",
        pi.home / "bundle/agents",
        pi.home / ".agents",
        pi.agent_dir / "agents/deep/down",
        pi.project / ".agents",
        pi.project / ".pi/agents/team",
    ]
    for index, directory in enumerate(directories):
        pi.write_agent("Scout" if index % 2 else "scout", body=f"Prompt {index}.", directory=directory)
        await pi.run("go", launch_agent("SCOUT"))
        assert get_request_text(server.requests_by_agent["work"][-1]).startswith(f"Prompt {index}.")


async def test_untrusted_project_agents_and_overrides_are_ignored(pi):
    pi.trust = False
    pi.write_agent("untrusted-shared", directory=pi.project / ".agents")
    pi.write_agent("untrusted-project", directory=pi.project / ".pi/agents")
    pi.write(".pi/settings.json", '{"subagents": {"agentOverrides": {"scout": {"tools": ["bash"]}}}}')
    tool_output = await pi.get_tool_result(call_action("list"))
    assert "untrusted" not in tool_output
    assert "scout (read-only)" in tool_output


async def test_skill_and_readme_files_are_not_loaded_as_agents(pi):
    write_skill(pi, "x")
    pi.write(pi.home / ".agents/README.md", "# My agents")
    assert len((await pi.get_tool_result(call_action("list"))).splitlines()) == 5
    assert "No problems found." in await pi.run_command("/subagents-doctor")


async def test_override_applies_to_agent_from_shared_directory(pi, server):
    pi.write_agent("scopecreeppatrol", "tools: read, bash", directory=pi.home / ".agents")
    override = {"model": "scripted/m2", "thinking": "high", "tools": ["ls"], "systemPrompt": "Trace it."}
    pi.configure(subagents={"agentOverrides": {"scopeCreepPatrol": override}})
    await pi.run("go", launch_agent("scopeCreepPatrol"))
    (body,) = server.requests_by_agent["work"]
    assert body["model"] == "m2"
    assert body["reasoning_effort"] == "high"
    assert get_tool_names(body) == ["ls"]
    assert get_request_text(body).startswith("Trace it.")


async def test_exclude_tools_removes_tools_and_false_clears_field(pi, server):
    write_skill(pi, "x")
    front_matter = (
        "tools: read, bash, write\nexcludeTools: bash, write\nmodel: scripted/m2\nskills: x\ndefaultContext: fork"
    )
    pi.write_agent("helper", front_matter)
    pi.configure(subagents={"agentOverrides": {"helper": dict.fromkeys(("model", "skills", "defaultContext"), False)}})
    await pi.run("go", launch_agent("helper"), call_action("list"))
    (body,) = server.requests_by_agent["work"]
    assert body["model"] == "m1"
    assert get_tool_names(body) == ["read"]
    assert len(body["messages"]) == 2
    assert "About x" not in get_request_text(body)
    assert "helper (read-only)" in pi.results[1].text


@pytest.mark.parametrize(
    ("default_model", "front_matter", "user_override", "project_override", "model_argument", "expected"),
    [
        (None, "", {}, {}, None, ("m1", "medium")),
        ("scripted/m2:low", "", {}, {}, None, ("m2", "low")),
        ("scripted/m2:low", "thinking: high", {}, {}, None, ("m2", "high")),
        ("scripted/m2", "model: inherit", {}, {}, None, ("m1", "medium")),
        ("scripted/m2", "model: scripted/m3\nthinking: low", {}, {}, None, ("m3", "low")),
        (None, "thinking: low", {"model": "scripted/m2:high"}, {}, None, ("m2", "high")),
        (None, "", {"model": "scripted/m2", "thinking": "low"}, {"model": "scripted/m3"}, None, ("m3", "low")),
        (None, "", {}, {"model": "scripted/m3", "thinking": "low"}, "scripted/m2:high", ("m2", "high")),
        (None, "thinking: off", {}, {}, None, ("m1", None)),
    ],
)
async def test_field_value_comes_from_highest_precedence_source(
    pi, server, default_model, front_matter, user_override, project_override, model_argument, expected
):
    pi.write_agent("helper", front_matter)
    pi.configure(subagents={"defaultModel": default_model, "agentOverrides": {"helper": user_override}})
    pi.write(".pi/settings.json", json.dumps({"subagents": {"agentOverrides": {"Helper": project_override}}}))
    await pi.run("go", launch_agent("helper", model=model_argument))
    (body,) = server.requests_by_agent["work"]
    expected_model, expected_thinking = expected
    assert body["model"] == expected_model
    assert body.get("reasoning_effort") == expected_thinking


@pytest.mark.parametrize(
    ("front_matter", "expected_error"),
    [
        ("tools: read, raed", "'raed', which does not exist. Did you mean read?"),
        ("tools: [subagent]", "children cannot delegate"),
        ("tools: '*'", "'*', which does not exist"),
        ("tools: bash", "which the user excluded"),
        ("model: scripted/m9", "No model is named 'scripted/m9'"),
        ("model: scripted/m", "No model is named 'scripted/m'"),
        ("model: nowhere/m1", "No model matches"),
        ("model: locked/big", "LOCKED_KEY"),
        ("disabled: true", "is disabled in"),
        ("timeoutMs: soon", "`timeoutMs` is not valid"),
    ],
)
async def test_invalid_role_fails_launch_without_fallback(pi, server, front_matter, expected_error):
    keyless_provider = server.provider() | {"apiKey": "$LOCKED_KEY", "models": [{"id": "big"}]}
    pi.write(
        pi.agent_dir / "models.json",
        json.dumps({"providers": server.models_config["providers"] | {"locked": keyless_provider}}),
    )
    pi.write_agent("helper", front_matter)
    await pi.open(exclude_tools=["bash"])
    assert expected_error in await pi.get_tool_result(launch_agent("helper"))
    assert pi.results[0].is_error
    assert not server.requests_by_agent["work"]


async def test_invalid_file_disables_only_its_agent(pi):
    invalid_path = pi.write(pi.home / ".agents/reviewer.md", "---\ndescription: [unclosed\n---\nBody")
    assert "scout-1 completed" in await pi.get_tool_result(launch_agent("scout"))
    assert str(invalid_path) in await pi.get_tool_result(launch_agent("reviewer"))
    assert f"- {invalid_path}: the front matter is not valid YAML" in await pi.run_command("/subagents-doctor")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_agent_file_with_bom_and_crlf_is_parsed(pi, server, encoding):
    content = "\n" + format_agent_file("Tools: read , ls,\nInherit_Project_Context: false", "Prüfe es.")
    pi.write(pi.home / ".agents/Mein Prüfer.MD", content.replace("\n", "\r\n").encode(encoding))
    assert "mein-prüfer-1 completed" in await pi.get_tool_result(launch_agent("mein prüfer"))
    assert get_tool_names(server.requests_by_agent["work"][0]) == ["read", "ls"]
    assert get_request_text(server.requests_by_agent["work"][0]).startswith("Prüfe es.\n")


async def test_tools_field_is_exact_allowlist_and_accepts_inactive_tools(pi, server):
    pi.configure(defaultTools=["read", "subagent"])
    pi.write_agent("lister", "tools: [ls]")
    server.add_steps("work", call("write", path="x", content="x"), ask_parent(), launch_agent("scout"), call("ls"))
    await pi.run("go", launch_agent("lister"))
    *refusals, tool_output = map(get_last_message_text, server.requests_by_agent["work"][1:])
    assert all("is not available" in refusal for refusal in refusals)
    assert "not available" not in tool_output
    assert not (pi.project / "x").exists()


@pytest.mark.parametrize(
    ("front_matter", "expected_skills"),
    [("", []), ("skills: tidy", ["tidy"]), ("inheritSkills: true", ["deploy", "tidy"])],
)
async def test_child_receives_only_configured_skills(pi, server, front_matter, expected_skills):
    write_skill(pi, "tidy")
    write_skill(pi, "deploy")
    pi.write_agent("helper", front_matter)
    await pi.run("go", launch_agent("helper"))
    names = ("council-mode", "deploy", "tidy")
    assert [
        name for name in names if f'name="{name}"' in get_request_text(server.requests_by_agent["work"][0])
    ] == expected_skills


async def test_system_prompt_mode_and_inherit_fields_control_child_prompt(pi, server):
    pi.write("AGENTS.md", "Use tabs.")
    pi.write_agent("alone", "inheritProjectContext: false\ninheritUserRequests: false", "Own prompt.")
    pi.write_agent("joined", "systemPromptMode: append", "Own prompt.")
    await pi.run("Fix the parser", launch_agent("alone", "alone"), launch_agent("joined", "joined"))
    parts = ("Own prompt.", "You are pi", "Use tabs.", "Fix the parser")
    assert [part for part in parts if part in get_request_text(server.requests_by_agent["alone"][0])] == ["Own prompt."]
    assert all(part in get_request_text(server.requests_by_agent["joined"][0]) for part in parts)


async def test_doctor_reports_sources_and_errors_without_model_request(pi, server):
    keyless_provider = server.provider() | {"apiKey": "$LOCKED_KEY", "models": [{"id": "big"}]}
    pi.write(
        pi.agent_dir / "models.json",
        json.dumps({"providers": server.models_config["providers"] | {"locked": keyless_provider}}),
    )
    path = pi.write_agent("helper", "tools: read, grpe\ncolour: red\nskills: nope\nmodel: locked/big")
    overrides = {"helper": {"thinking": "low"}, "reviwer": {}, "oracle": {"tools": 3}}
    watchdog = {"cadence": {"everyNTool": 5}, "main": {"model": "scripted/m7"}, "children": {"overrides": {"x": {}}}}
    pi.configure(subagents={"agentOverrides": overrides, "maxConcurent": 2, "watchdog": watchdog})
    commit_all(pi.project)
    server.add_steps("work", ask_parent())
    await pi.run_turn(launch_agent("worker"))
    request_count = len(server.bodies)

    report = await pi.run_command("/subagents-doctor")

    rows = [line.split() for line in report.splitlines()]
    assert ["model", "locked/big", str(path)] in rows
    assert ["thinking", "off", str(pi.agent_dir / "settings.json")] in rows
    assert ["defaultContext", "fresh", "default"] in rows
    for expected in (
        "`colour` is unknown",
        "'grpe', which does not exist. Did you mean grep?",
        "the skill 'nope'",
        "helper uses locked/big, which has no login",
        "agentOverrides.reviwer` matches no agent. Did you mean reviewer?",
        "overrides.x` matches no agent",
        "`subagents.agentOverrides.oracle.tools` is not valid",
        "`subagents.maxConcurent` is unknown and has no effect. Did you mean maxConcurrent?",
        "`subagents.watchdog.cadence.everyNTool` is unknown",
        "The watchdog: No model is named 'scripted/m7'",
        f", waiting) holds {pi.project}",
    ):
        assert expected in report
    assert len(server.bodies) == request_count
