"""Evaluation of the effects that tools declare, and of the deletion policy."""

import pytest

from pi import Context, Effect, tool
from pi.utils import get_shipped_path
from tests.plugins.permissions.support import get_outcome, get_verdict
from tests.support.programs import run_git


@tool(reads="source", writes="targets")
def convert_file(source: str, targets: tuple[str, ...] = ()) -> str:
    """Declare a path to read and some to write."""
    return "converted"


@tool(deletes="path")
def delete_file(path: str) -> str:
    """Declare a deletion."""
    return "discarded"


@tool
def touch_path(path: str) -> str:
    """Declare no effects."""
    return "touched"


@tool(effects=lambda args: [Effect(args["kind"], args["value"])])
def declare_effect(kind: str, value: str) -> str:
    """Declare the effect that `kind` and `value` specify."""
    return "done"


@tool
async def may_fetch(ctx: Context, url: str) -> bool:
    """Query the gates about `url`."""
    return await ctx.may_fetch(url)


@pytest.fixture
def pi(pi):
    pi.use(convert_file, delete_file, touch_path, declare_effect, may_fetch)
    return pi


@pytest.mark.parametrize(
    ("path", "read_verdict", "write_verdict"),
    [
        ("docs/a.md", "allow", "allow"),
        (".env", "deny", "deny"),
        ("notes.txt", "deny", "deny"),
        ("~/.aws/config", "deny", "deny"),
        ("~/.pi/agent/auth.json", "deny", "deny"),
        ("../elsewhere.txt", "ask", "ask"),
        ("tls/server.key", "ask", "ask"),
        (".git/hooks/pre-push", "allow", "ask"),
        (".pi/settings.toml", "allow", "ask"),
        (".agents/role.md", "allow", "ask"),
        (".mcp.json", "allow", "ask"),
        ("~/.cargo/registry/src/lib.rs", "allow", "ask"),
    ],
)
async def test_third_party_tool_gets_same_verdict_as_read_and_write(pi, path, read_verdict, write_verdict):
    assert await get_outcome(pi, "read", path=path) == read_verdict
    assert await get_outcome(pi, "convert_file", source=path) == read_verdict
    assert await get_outcome(pi, "convert_file", source="README.md", targets=["a", path]) == write_verdict
    assert await get_outcome(pi, "touch_path", path=path) == write_verdict
    assert await get_outcome(pi, "write", path=path, content="") == write_verdict


async def test_rules_for_read_and_write_apply_to_other_tools(pi):
    rules = {"read": {"private/*": "deny"}, "write": "ask", "edit": "allow", "touch_path": "allow"}
    pi.configure(permissions={"rules": rules})
    assert await get_outcome(pi, "convert_file", source="private/a") == "deny"
    assert await get_outcome(pi, "touch_path", path="private/a") == "deny"
    assert await get_outcome(pi, "convert_file", source="a", targets=["b"]) == "ask"
    assert await get_outcome(pi, "touch_path", path="b") == "allow"
    assert await get_outcome(pi, "edit", path="README.md", oldText="App", newText="Tool") == "allow"


async def test_restrictive_or_untrusted_tool_rule_does_not_disable_write_rules(pi):
    pi.trust = False
    pi.write(".pi/settings.toml", '[permissions.rules]\ntouch_path = "allow"\n')
    pi.configure(permissions={"rules": {"write": "deny", "convert_file": {"vendor/*": "deny"}}})
    assert await get_outcome(pi, "convert_file", source="a", targets=["b"]) == "deny"
    assert await get_outcome(pi, "touch_path", path="b") == "deny"


async def test_write_deny_rule_applies_to_edit(pi):
    pi.configure(permissions={"rules": {"write": {"README.md": "deny"}, "edit": "allow"}})
    assert await get_outcome(pi, "edit", path="README.md", oldText="App", newText="Tool") == "deny"


async def test_symlink_target_outside_project_is_external(pi):
    (pi.project / "out").symlink_to(pi.home)
    assert await get_outcome(pi, "write", path="out/new.txt", content="") == "ask"
    assert await get_outcome(pi, "read", path="out/../home/.ssh/id_ed25519") == "deny"


async def test_project_root_is_work_tree_root(pi):
    await pi.open(cwd=pi.project / "src")
    assert await get_outcome(pi, "read", path="../README.md") == "allow"


async def test_work_tree_in_agent_directory_is_a_project(pi):
    work_tree = pi.agent_dir / "projects" / "tree"
    run_git(pi.project, "worktree", "add", "-q", work_tree)
    await pi.open(cwd=work_tree)
    assert await get_outcome(pi, "write", path="new.py", content="") == "allow"
    assert await get_outcome(pi, "write", path="../../settings.toml", content="") == "ask"


async def test_recursive_read_of_home_project_asks(pi):
    await pi.open(cwd=pi.home)
    assert await get_verdict(pi, "grep -r token .") == "ask"


async def test_tmpdir_is_scratch(pi, tmp_path, monkeypatch):
    scratch_directory = tmp_path / "scratch"
    scratch_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch_directory))
    assert await get_verdict(pi, "date > $TMPDIR/a; rm $TMPDIR/b") == "allow"
    assert await get_verdict(pi, "rm -r $TMPDIR") == "ask"


async def test_spill_files_and_documentation_ignore_catch_all_deny(pi):
    pi.configure(permissions={"rules": {"external_directory": "deny"}})
    spill_path = (await pi.call("bash", command="seq 5000")).details["fullOutputPath"]
    assert await get_outcome(pi, "read", path=spill_path) == "allow"
    assert await get_outcome(pi, "read", path=str(get_shipped_path("plugins") / "permissions" / "README.md")) == "allow"
    assert await get_outcome(pi, "read", path=str(pi.session.path)) == "deny"


async def test_deleting_session_created_files_is_allowed(pi):
    await pi.call("write", path="tmp/probe.py", content="")
    await pi.call("bash", command="echo a > log.txt; echo b >> README.md; mkdir kept")
    pi.write("kept/by-the-user.txt", "")
    assert await get_outcome(pi, "delete_file", path="log.txt") == "allow"
    assert await get_outcome(pi, "bash", command="rm -r tmp log.txt") == "allow"
    assert not (pi.project / "tmp").exists()
    assert await get_outcome(pi, "delete_file", path="README.md") == "ask"
    assert await get_verdict(pi, "rm -r kept") == "ask"


async def test_deleting_moved_files_asks(pi):
    await pi.call("bash", command="mv README.md new.md; mv src build/")
    assert await get_verdict(pi, "rm new.md") == "ask"
    assert await get_verdict(pi, "rm -rf build") == "ask"


async def test_deleting_build_output_is_allowed_only_if_ignored(pi):
    pi.write("dist/handwritten.js", "")
    (pi.project / "target").symlink_to("src")
    assert await get_verdict(pi, "rm -rf build node_modules") == "allow"
    assert await get_verdict(pi, "rm -rf dist") == "ask"
    assert await get_verdict(pi, "rm -rf target/") == "ask"
    run_git(pi.project, "add", "-f", "build/out.txt")
    assert await get_verdict(pi, "rm -rf build") == "ask"


async def test_mcp_discovery_is_allowed_and_rules_match_all_aliases(pi):
    pi.configure(permissions={"rules": {"mcp": {"docs": "allow", "docs:wipe": "deny", "git_status": "allow"}}})
    expected = {"mcp_list": "allow", "mcp_connect": "allow", "docs:find": "allow", "docs:wipe": "deny"}
    for value, expected_verdict in (expected | {"git:status": "allow", "git:commit": "ask"}).items():
        assert await get_outcome(pi, "declare_effect", kind="mcp", value=value) == expected_verdict, value


async def test_url_rules_apply_to_tools_queries_and_curl(pi):
    pi.configure(permissions={"rules": {"url": {"https://bad.test/*": "deny"}}})
    assert await get_outcome(pi, "declare_effect", kind="url", value="https://good.test/") == "allow"
    for url in ("https://bad.test", "HTTPS://Bad.Test:443/a", "https://good.test@bad.test./a"):
        assert await get_outcome(pi, "declare_effect", kind="url", value=url) == "deny"
    assert (await pi.call("may_fetch", url="https://bad.test/a")).text == "false"
    assert await get_verdict(pi, "curl https://bad.test/a") == "deny"


async def test_code_effect_asks(pi):
    assert await get_outcome(pi, "declare_effect", kind="code", value="console.log(1)") == "ask"


async def test_grep_tool_skips_denied_files(pi):
    pi.write("config/prod.env", "MARKER=1\n")
    pi.write("config/prod.txt", "MARKER=2\n")
    await pi.open(tools=["grep"])
    output = (await pi.call("grep", pattern="MARKER")).text
    assert "MARKER=2" in output
    assert "MARKER=1" not in output
