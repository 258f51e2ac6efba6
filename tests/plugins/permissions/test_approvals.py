import pytest

from pi import Ask, PiError, SessionOptions, hookimpl
from pi.testing import call
from tests.plugins.permissions.support import CANARY, get_outcome, get_verdict
from tests.support.rpc import RpcClient
from tests.support.terminal import Terminal


async def approve_command(pi, command, choice="Allow git"):
    pi.ui.answer(choice)
    assert (await pi.call("mock_shell", command=command)).text == "not executed"


async def test_multiple_rules_and_gates_open_one_dialog(pi):
    @hookimpl
    def pi_tool_call():
        return Ask("The other gate requires approval")

    pi.use(pi_tool_call)
    pi.configure(permissions={"rules": {"bash": {"make *": "ask"}}})
    await approve_command(pi, "make && git push origin main; rm -rf src; cat /etc/hosts", "Allow once")
    [dialog] = pi.ui.dialogs
    for part in ('rule: bash "make *"', "rule: git-change", "high risk; rule: deletion", "/etc/hosts", "other gate"):
        assert part in dialog
    assert await get_verdict(pi, "git push origin main") == "ask"


async def test_session_approval_applies_to_subcommand_but_not_high_risk_flags(pi):
    await approve_command(pi, "git push origin main", "Allow git push * for this session")
    assert await get_outcome(pi, "mock_shell", command="git -C src push origin other") == "allow"
    for command in ("git push --force", "git push origin +main", "git pull", "git push; mytool"):
        assert await get_verdict(pi, command) == "ask"
    await pi.open()
    assert await get_verdict(pi, "git push") == "ask"


async def test_high_risk_and_unanalyzable_approvals_require_exact_text(pi):
    await approve_command(pi, "rm -rf src", "Allow exactly `rm -rf src`")
    await approve_command(pi, "psql <<EOF\nselect 1\nEOF", "Allow exactly")
    await approve_command(pi, "ruby -e '1 + 1'", "Allow exactly")
    for command in ("ls && rm -rf src", "psql <<EOF\nselect 1\nEOF", "ruby -e '1 + 1'"):
        assert await get_verdict(pi, command) == "allow"
    for command in ("rm -rf src README.md", "cd src && rm -rf src", "psql <<EOF\ndrop table a\nEOF", "ruby -e 2"):
        assert await get_verdict(pi, command) == "ask"


async def test_directory_approval_is_directional_and_excludes_secrets(pi):
    pi.ui.answer(f"Allow reading {pi.home}/notes/*")
    await pi.call("read", path="~/notes/a.md")
    assert await get_verdict(pi, "cat ~/notes/deep/b.md") == "allow"
    assert await get_verdict(pi, "touch ~/notes/a.md") == "ask"
    assert await get_verdict(pi, "cat ~/other.md") == "ask"
    assert await get_verdict(pi, "cat ~/notes/.env") == "deny"


async def test_approval_of_file_in_home_does_not_apply_to_siblings(pi):
    await approve_command(pi, "cat ~/.bashrc", "Allow reading exactly")
    assert await get_verdict(pi, "cat ~/.bashrc") == "allow"
    assert await get_verdict(pi, "cat ~/diary.txt") == "ask"


async def test_project_approval_persists_until_revoked(pi, tmp_path):
    await approve_command(pi, f"git push; ssh host login --password {CANARY}", "Always")
    [store_path] = pi.agent_dir.glob("projects/*/permissions/approvals.json")
    assert store_path.stat().st_mode & 0o777 == 0o600
    assert CANARY not in store_path.read_text()
    other_project = tmp_path / "other"
    other_project.mkdir()
    await pi.open(cwd=other_project)
    assert await get_verdict(pi, "git push") == "ask"
    await pi.open()
    assert await get_verdict(pi, "git push") == "allow"
    await pi.run("/permissions")
    assert "Approval 1  git push * (always)" in pi.ui.notices[-1]
    await pi.run("/permissions forget 1")
    assert await get_verdict(pi, "git push") == "ask"
    with pytest.raises(PiError, match="no approval '7'"):
        await pi.run("/permissions forget 7")


async def test_corrupt_approval_file_approves_nothing(pi):
    await approve_command(pi, "git push", "Always")
    next(pi.agent_dir.glob("projects/*/permissions/approvals.json")).write_text("{")
    assert await get_verdict(pi, "git push") == "ask"
    assert any("Stored approvals do not apply" in notice for notice in pi.ui.notices)


async def test_approval_does_not_override_deny(pi):
    await approve_command(pi, "git push", "Always")
    pi.configure(permissions={"rules": {"bash": {"git push *": "deny"}}})
    pi.yes = True
    await pi.restart()
    assert await get_outcome(pi, "mock_shell", command="git push") == "deny"


async def test_refusal_includes_rule_and_user_note(pi):
    pi.ui.answer("Refuse and say why", "Open a pull request")
    refusal = (await pi.call("mock_shell", command="git push")).text
    assert "git-change in the standard baseline" in refusal
    assert "Open a pull request" in refusal


async def test_child_session_prompts_through_root_and_shares_approvals(pi):
    root = await pi.open()
    options = SessionOptions(agent="worker", tags={"permission": {"bash": {"make *": "deny"}}})
    child = await root.get_context("test").child(options)
    pi.ui.answer("Allow git push *")
    pi.model.reply(call("mock_shell", command="git push"), call("mock_shell", command="make"))
    await child.prompt("go")
    assert pi.ui.dialogs[0].startswith("[worker] ")
    assert "Denied by permissions" in pi.model.sent
    assert await get_verdict(pi, "git push; make") == "allow"


def test_print_mode_refuses_ask_without_yes_flag(cli):
    cli.serve_model(call("bash", command="rm README.md"))
    assert "--yes" in cli.expect_success("-p", "go").stderr
    assert (cli.project / "README.md").exists()
    cli.serve_model(call("bash", command="rm README.md"))
    cli.expect_success("--yes", "-p", "go")
    assert not (cli.project / "README.md").exists()


def test_rpc_client_receives_approval_request(cli):
    cli.serve_model(call("bash", command="rm README.md"))
    rpc = RpcClient(cli)
    rpc.call("prompt", message="go")
    assert "rule: deletion" in rpc.select_option("Allow once")["title"]
    rpc.wait_for_record("agent_settled")
    assert not (cli.project / "README.md").exists()


def test_terminal_shows_approval_dialog_and_overview(cli):
    cli.serve_model(call("bash", command="rm README.md"))
    terminal = Terminal(cli)
    terminal.submit("go")
    terminal.select_option("Always")
    terminal.expect("done")
    terminal.submit("/permissions")
    terminal.expect("exactly `rm README.md` (always)")
    assert not (cli.project / "README.md").exists()
