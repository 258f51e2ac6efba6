"""Sandbox tests, which run the real bubblewrap."""

import socket
import sys

import pytest

from tests.plugins.permissions.support import explain_command, get_outcome, get_verdict
from tests.support.programs import require_tool, run_git


@pytest.fixture
def pi(pi):
    require_tool("bwrap")
    pi.configure(permissions={"sandbox": {"enabled": True, "writable": ["~/cache"]}})
    return pi


async def run_script(pi, script):
    """Run `script` from a file, whose content the gate does not analyze, as for a test or a build."""
    pi.write("attempt.sh", script)
    return await pi.call("bash", command="sh attempt.sh")


async def test_only_project_scratch_and_configured_caches_are_writable(pi):
    (pi.home / "cache").mkdir()
    targets = "new.txt ~/cache/a $(mktemp -u) ~/a ../a ~/.pi/agent/a .git/hooks/a .git/config .pi/a"
    result = await run_script(pi, f"for f in {targets}; do touch $f 2>/dev/null && echo yes && rm $f || echo no; done")
    assert result.text.split() == ["yes"] * 3 + ["no"] * 6
    assert (await run_script(pi, "mv .git elsewhere")).is_error


@pytest.mark.parametrize("is_linked", [False, True])
async def test_git_commit_succeeds_in_sandbox(pi, is_linked):
    work_tree = pi.project.with_name("linked") if is_linked else pi.project
    if is_linked:
        run_git(pi.project, "worktree", "add", "-q", work_tree)
    await pi.open(cwd=work_tree)
    await pi.call("bash", command="git -c user.name=A -c user.email=a@example.com commit --allow-empty -m Inside")
    assert run_git(work_tree, "log", "-1", "--format=%s") == "Inside"


async def test_secret_files_and_credential_variables_are_hidden(pi, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "abc")
    monkeypatch.setenv("ORDINARY", "kept")
    pi.write("src/.env", "A=1")
    pi.write("private/a.csv", "1")
    pi.configure(permissions={"rules": {"path": {"private/*": "deny"}}})
    files = "private/a.csv .env notes.txt src/.env ~/.ssh/id_ed25519 ~/.aws/credentials"
    script = f'cat {files} 2>/dev/null | wc -c; echo "[$DEPLOY_TOKEN] $ORDINARY"; cat /proc/*/environ | grep -c DEPLOY_'
    assert (await run_script(pi, script + "; true")).text == "0\n[] kept\n0\n"


@pytest.mark.parametrize("has_network", [False, True])
async def test_network_is_disabled_unless_configured(pi, has_network):
    pi.configure(permissions={"sandbox": {"network": has_network}})
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        result = await pi.call("bash", command=f'{sys.executable} -c "{code}"')
    assert ("ConnectionRefusedError" in result.text) == (not has_network)
    assert result.is_error == (not has_network)


async def test_sandbox_allows_only_unlisted_commands_and_inline_code(pi):
    assert await get_verdict(pi, "mytool; node -e 1") == "allow"
    assert await get_verdict(pi, "rm -rf src") == "ask"
    assert await get_verdict(pi, "git push") == "ask"
    assert await get_verdict(pi, "$X") == "ask"
    assert await get_verdict(pi, "cat .env") == "deny"
    assert await get_outcome(pi, "mock_shell", command="mytool") == "ask"


async def test_sandbox_opt_out_is_high_risk_ask(pi):
    pi.write("attempt.sh", "touch ~/outside")
    assert "(high risk)" in await explain_command(pi, "PI_SANDBOX=off ls")
    pi.ui.answer("Allow once")
    await pi.call("bash", command="PI_SANDBOX=off sh attempt.sh")
    assert (pi.home / "outside").exists()
    assert "PI_SANDBOX=off" in pi.model.requests[-1].system


@pytest.mark.parametrize(
    ("program", "cause"), [(None, "is not installed"), ("#!/bin/sh\necho no namespaces >&2; exit 1", "no namespaces")]
)
async def test_probe_failure_is_reported_and_every_command_asks(pi, monkeypatch, program, cause):
    if program:
        pi.write(pi.home / "bin" / "bwrap", program).chmod(0o755)
    monkeypatch.setenv("PATH", str(pi.home / "bin"))
    await pi.open()
    assert cause in pi.ui.notices[0]
    assert await get_outcome(pi, "bash", command="true") == "ask"
    assert await get_outcome(pi, "read", path="README.md") == "allow"
