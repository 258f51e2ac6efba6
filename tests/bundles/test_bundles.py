"""End-to-end tests of the bundles `delegation` and `workbench`."""

import json
import shutil

import pytest

from pi.testing import call, say
from tests.support.packages import PackageIndex
from tests.support.programs import DATA_DIRECTORY, ROOT, commit_all, run_git
from tests.support.rpc import RpcClient

DELEGATION_PLUGINS = {"subagents", "web_access", "rewind", "goal", "permissions"}
WORKBENCH_PLUGINS = {
    "search",
    "rtk",
    "context_mode",
    "web_access",
    "context_view",
    "codegraph",
    "lsp",
    "memory",
    "codex",
}


@pytest.fixture(autouse=True)
def project(cli):
    cli.write("app.py", "VALUE = 1\n")
    commit_all(cli.project)
    cli.env["PATH"] = "/usr/bin:/bin"  # Excludes the language servers and codegraph.


def get_enabled_plugins(cli):
    rows = json.loads(cli.expect_success("list", "--json").stdout)
    return {row["name"] for row in rows if row["state"] == "enabled" and row["version"] != "bundle"}


def get_tool_names(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


class RoleScripts:
    """Serves a script for each agent role. Requests of any other role receive the reply "done".

    Each key of `scripts` is a tool name that identifies a role: a request belongs to the first key that it offers.
    """

    def __init__(self, cli, **scripts):
        self.scripts = {tool: list(replies) for tool, replies in scripts.items()}
        self.requests = {tool: [] for tool in scripts}
        cli.serve_model(*[self.get_reply] * 200)

    def get_reply(self, request):
        role = next((tool for tool in self.scripts if tool in get_tool_names(request)), None)
        if role is None:
            return say("done")
        self.requests[role].append(request)
        return self.scripts[role].pop(0) if self.scripts[role] else say("done")

    def get_tool_results(self, role):
        """Return the text of each tool result in the last request of `role`."""
        return [str(message["content"]) for message in self.requests[role][-1]["messages"] if message["role"] == "tool"]


def assert_contains_all(text, expected_parts):
    for part in expected_parts:
        assert part in text


def test_delegation_bundle_runs_worker_reviewers_watchdog_and_skill(cli):
    cli.expect_success("install", "--offline", "delegation")
    assert get_enabled_plugins(cli) == DELEGATION_PLUGINS
    review_calls = call("subagent", agent="reviewer", task="Review") + call(
        "subagent", agent="scope-auditor", task="Audit"
    )
    edit = call("edit", path="app.py", edits=[{"oldText": "1", "newText": "2"}])
    scripts = RoleScripts(
        cli,
        watchdog_warn=[],
        web_enable=[call("subagents_enable"), call("subagent", agent="worker", task="Set it to 2"), review_calls],
        edit=[edit, say("It is 2 now.")],
        contact_supervisor=[say("Fine."), say("Fine.")],
    )
    cli.expect_success("-p", "Have the worker set VALUE to 2, and have it checked", "/skill:commit-msg")
    agent_list, worker_result, reviewer_result, auditor_result = scripts.get_tool_results("web_enable")
    assert_contains_all(agent_list, ["worker", "reviewer", "oracle", "scope-auditor"])
    assert "It is 2 now." in worker_result
    assert "Fine." in reviewer_result
    assert "Fine." in auditor_result
    audit_request = next(
        json.dumps(request) for request in scripts.requests["contact_supervisor"] if "audit the scope" in str(request)
    )
    assert_contains_all(audit_request, ["set VALUE to 2", "+VALUE = 2"])
    assert scripts.requests["watchdog_warn"]
    assert "past tense" in json.dumps(scripts.requests["web_enable"][-1]["messages"][-1])


def test_delegation_bundle_disables_mcp(cli):
    cli.write(cli.agent_dir / "mcp.json", {"mcpServers": {"any": {"command": "true"}}})
    for source, is_mcp_offered in [("mcp", True), ("delegation", False)]:
        cli.expect_success("install", "--offline", source)
        server = cli.serve_model()
        cli.expect_success("-p", "go")
        assert ("mcp" in get_tool_names(server.requests[0])) == is_mcp_offered


def test_sync_of_typescript_settings_enables_the_delegation_plugins(cli):
    shutil.copy(DATA_DIRECTORY / "delegation-settings.json", cli.agent_dir / "settings.json")
    cli.expect_success("sync", "--offline")
    assert get_enabled_plugins(cli) == DELEGATION_PLUGINS
    assert (cli.agent_dir / "settings.json").read_bytes() == (DATA_DIRECTORY / "delegation-settings.json").read_bytes()


@pytest.mark.parametrize("bundles", [["workbench"], ["workbench", "delegation"]], ids=" and ".join)
def test_workbench_bundle_configures_its_plugins(cli, bundles):
    cli.expect_success("install", "--offline", *bundles)
    assert get_enabled_plugins(cli) >= WORKBENCH_PLUGINS | (DELEGATION_PLUGINS if "delegation" in bundles else set())
    output_lines = [f"tests/test_{index}.py::test_it PASSED [ {index}%] " + "padding " * 40 for index in range(60)]
    cli.write("recorded.txt", "\n".join(output_lines))
    steps = [
        call("bash", command="rg VALUE"),
        call("grep", pattern="PASSED", limit=100),
        call("write", path="Main.java", content="class Main {}\n"),
        call("ctx_execute", language="shell", code="echo ran-$((1+1))"),
        call("memory_add", target="project", content="The value lives in app.py."),
    ]
    scripts = RoleScripts(cli, multi_grep=steps)
    result = cli.expect_success("--yes", "-p", "go")
    bash_result, grep_result, write_result, execute_result, memory_result = scripts.get_tool_results("multi_grep")
    assert_contains_all(bash_result, ["Denied", "multi_grep"])
    assert_contains_all(grep_result, [line.strip() for line in output_lines])
    assert_contains_all(write_result, ["Wrote", "Not checked", "jdtls"])
    assert "ran-2" in execute_result
    assert "app.py" in "".join(path.read_text() for path in cli.agent_dir.glob("projects-memory/*/MEMORY.md")), (
        memory_result
    )
    assert result.stderr.count("codegraph") >= 1
    assert "codegraph_explore" not in get_tool_names(scripts.requests["multi_grep"][-1])


@pytest.mark.parametrize(("risk", "dialog_count"), [("medium", 0), ("high", 1)])
def test_git_push_requires_at_most_one_approval(cli, risk, dialog_count):
    remote = cli.root / "remote.git"
    run_git(cli.root, "init", "-q", "--bare", remote)
    run_git(cli.project, "remote", "add", "origin", remote)
    cli.expect_success("install", "--offline", "workbench", "delegation")
    verdict = json.dumps({"risk": risk, "quote": "push the branch", "reason": "It pushes."})
    server = cli.serve_model(call("bash", command="git push origin main"), say(verdict), say("Pushed."))
    rpc = RpcClient(cli)
    rpc.call("prompt", message="Please push the branch.")
    for _ in range(dialog_count):
        rpc.select_option("Allow once")
    rpc.wait_for_record("agent_settled")
    assert sum(record.get("method") == "select" for record in rpc.records) == dialog_count
    assert len(server.bodies) == 3
    assert run_git(remote, "rev-parse", "main") == run_git(cli.project, "rev-parse", "HEAD")


def test_rewind_restores_changes_of_a_worker_started_by_a_goal(cli):
    cli.expect_success("install", "--offline", "delegation", "workbench")
    worker_calls = call("edit", path="app.py", edits=[{"oldText": "1", "newText": "2"}])
    worker_calls += call("write", path="new.py", content="x")
    RoleScripts(
        cli,
        watchdog_warn=[],
        goal_verdict=[call("goal_verdict", approved=True, findings="VALUE is 2.")],
        update_goal=[
            call("subagents_enable"),
            call("subagent", agent="worker", task="Set it to 2"),
            call("update_goal", status="complete", note="The worker did it."),
        ],
        contact_supervisor=[worker_calls],
    )
    cli.expect_success("-p", "/goal-direct Have the worker set VALUE to 2")
    assert run_git(cli.project, "status", "--short").split() == ["M", "app.py", "??", "new.py"]
    cli.expect_success("rewind", "restore", "1", "--yes")
    assert run_git(cli.project, "status", "--short") == ""
    cli.expect_success("rewind", "undo", "--yes")
    assert (cli.project / "app.py").read_text() == "VALUE = 2\n"


@pytest.mark.parametrize("name", ["delegation", "workbench"])
def test_git_bundle_pins_versions_and_update_preserves_user_settings(cli, name):
    index = cli.enter_context(PackageIndex(cli.root / "index"))
    cli.env |= {"UV_DEFAULT_INDEX": index.url, "UV_CACHE_DIR": str(cli.root / "cache")}
    for version in ("1.0", "2.0"):
        index.publish("extra", version)
    bundle_directory = shutil.copytree(ROOT / "bundles" / name, cli.root / "mine")
    with (bundle_directory / "plugins.toml").open("a") as manifest:
        manifest.write('extra = "pi-extra==1.0"\n')
    first_commit = commit_all(bundle_directory)
    user_settings_path = cli.write(cli.agent_dir / "settings.toml", '[permissions.rules.bash]\n"date *" = "deny"\n')

    def get_verdicts():
        calls = "\n".join(json.dumps({"tool": "bash", "args": {"command": command}}) for command in ("date", "pwd"))
        return [record["verdict"] for record in cli.expect_success("permissions", "check", input=calls).records]

    cli.expect_success("install", f"git:file://{bundle_directory}")
    assert get_enabled_plugins(cli) >= {"extra", *(DELEGATION_PLUGINS if name == "delegation" else WORKBENCH_PLUGINS)}
    assert_contains_all((cli.agent_dir / "plugins.lock").read_text(), [first_commit, "pi-extra==1.0"])
    with (bundle_directory / "settings.toml").open("a") as settings:
        settings.write('[permissions.rules.bash]\n"pwd *" = "deny"\n')
    commit_all(bundle_directory)
    original_settings = user_settings_path.read_bytes()
    assert get_verdicts() == ["deny", "allow"]
    cli.expect_success("update", "mine")
    assert get_verdicts() == ["deny", "deny"]
    assert user_settings_path.read_bytes() == original_settings
