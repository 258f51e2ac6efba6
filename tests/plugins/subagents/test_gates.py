"""Gate verdicts are the same in the parent, a foreground child and a background child."""

import asyncio
import re

import pytest

from pi import PiError, hookimpl
from pi.testing import call
from tests.plugins.subagents.harness import ask_parent, call_action, get_last_message_text, launch_agent, load_record
from tests.support.programs import commit_all, run_git
from tests.support.rpc import RpcClient
from tests.support.waiting import wait_until, wait_until_async

GATE_PLUGIN = """
from pi import Ask, Deny, hookimpl

@hookimpl
def pi_tool_call(call):
    if call.name == "bash" and "denied" in call.args["command"]:
        return Deny("Never.")
    if call.name == "bash":
        return Ask("Sure?", scope="touch *")

@hookimpl
def pi_secrets():
    return ["hunter2-hunter2"]
"""


@pytest.fixture(params=["parent", "foreground", "background"])
def run_calls(request, pi, server):
    """Return a function that runs tool calls in the parent or in a child, and returns the text of their results."""

    async def run_calls(*calls):
        if request.param == "parent":
            await pi.run("go", *calls)
        else:
            server.add_steps("work", *calls)
            await pi.run("go", launch_agent("worker", background=request.param == "background"))
        return [
            get_last_message_text(body)
            for body in server.requests_by_agent["parent" if request.param == "parent" else "work"][1:]
        ]

    run_calls.dialog_prefix = "" if request.param == "parent" else "[worker-1] "
    return run_calls


def call_bash(command):
    return call("bash", command=command)


async def test_gate_denies_allows_and_refuses_calls(pi, run_calls):
    pi.add_plugin("gate", GATE_PLUGIN)
    pi.write("secret.txt", "hunter2-hunter2")
    pi.ui.answer("Allow once", "Refuse and say why", "Use make.")
    calls = (
        call_bash("touch denied"),
        call_bash("touch allowed"),
        call_bash("touch refused"),
        call("read", path="secret.txt"),
    )
    denied_result, allowed_result, refused_result, secret_result = await run_calls(*calls)
    assert denied_result == "Denied by gate: Never."
    assert allowed_result == "(no output)"
    assert refused_result == "The user refused: Sure? (gate)\nThe user says: Use make."
    assert "hunter2" not in secret_result
    assert pi.ui.dialogs[0] == f"{run_calls.dialog_prefix}Allow bash?\ntouch allowed\nSure? (gate)"
    assert sorted(path.name for path in pi.project.iterdir()) == ["allowed", "secret.txt"]


@pytest.mark.parametrize("yes", [False, True])
async def test_non_interactive_ask_is_refused_without_yes_flag(pi, run_calls, yes):
    pi.add_plugin("gate", GATE_PLUGIN)
    pi.ui.available = False
    pi.yes = yes
    denied_result, ask_result = await run_calls(call_bash("touch denied"), call_bash("touch asked"))
    assert denied_result == "Denied by gate: Never."
    assert ("nobody can be asked" in ask_result) != yes
    assert [path.name for path in pi.project.iterdir()] == (["asked"] if yes else [])


async def test_permissions_plugin_gives_same_verdicts_in_children(pi, run_calls):
    pi.plugins["permissions"] = "permissions"
    pi.write(".env", "TOKEN=abcdefgh12345678")
    commit_all(pi.project)
    pi.ui.answer("Refuse")
    denied_result, refused_result, allowed_result = await run_calls(
        call_bash("cat .env"), call_bash("git reset --hard"), call_bash("echo fine")
    )
    assert denied_result.startswith("Denied by permissions")
    assert refused_result.startswith("The user refused")
    assert allowed_result == "fine\n"
    (dialog,) = pi.ui.dialogs
    assert dialog.startswith(f"{run_calls.dialog_prefix}Allow bash?\ngit reset --hard")


async def test_session_approvals_and_role_permissions_apply_to_child(pi, server, background):
    pi.plugins["permissions"] = "permissions"
    pi.configure(permissions={"rules": {"bash": {"echo *": "ask", "printf *": "ask"}}})
    pi.write_agent("careful", "tools: bash\npermission:\n  bash:\n    'date *': deny")
    pi.ui.answer("Allow echo", "Allow printf")
    server.add_steps("work", call_bash("echo hi"), call_bash("date"), call_bash("printf hi"))
    await pi.run("go", call_bash("echo hi"), launch_agent("careful", background=background))
    assert await pi.get_tool_result(call_bash("printf hi")) == "hi"
    approved_result, denied_result, _ = map(get_last_message_text, server.requests_by_agent["work"][1:])
    assert approved_result == "hi\n"
    assert denied_result.startswith("Denied by permissions")


async def test_child_writes_in_its_worktree_without_approval(pi, server):
    pi.plugins["permissions"] = "permissions"
    commit_all(pi.project)
    server.add_steps("work", call("write", path="a.py", content="1"), call_bash("cat a.py > b.py"))
    assert "Changed files: a.py, b.py" in await pi.get_tool_result(launch_agent("worker", worktree=True))
    assert (
        run_git(pi.project, "ls-tree", "--name-only", pi.load_record("worker-1")["worktree"]["branch"]) == "a.py\nb.py"
    )


async def test_reviewer_in_worktree_uses_project_permission_rules(pi, server, background):
    pi.plugins["permissions"] = "permissions"
    commit_all(pi.project)
    server.add_steps("work", call("write", path="a.py", content="made = 1"), ask_parent())
    question = await pi.get_tool_result(launch_agent("worker", worktree=True))
    worktree_path = re.search(r"It works in (.*)\. Give", question)[1]
    pi.write(f"{worktree_path}/.env", "KEY=hunter2")
    server.add_steps("check", call("read", path="a.py"), call("read", path=".env"))
    await pi.run("go", launch_agent("reviewer", "check", cwd=worktree_path, background=background))

    prompt, source_result, secret_result = map(get_last_message_text, server.requests_by_agent["check"])
    assert "+made = 1" in prompt
    assert "made = 1" in source_result
    assert "hunter2" not in prompt + secret_result


async def test_open_dialog_pauses_timeout_and_survives_restart(pi, server):
    async def block_forever(title, options):
        pi.ui.dialogs.append(title)
        await asyncio.Future()

    pi.add_plugin("gate", GATE_PLUGIN)
    original_select = pi.ui.select
    pi.ui.select = block_forever
    server.add_steps("work", call_bash("touch allowed"), "Touched it.")
    await pi.run_turn(launch_agent("worker", background=True))
    await wait_until_async(lambda: pi.ui.dialogs)
    assert "asking the user" in await pi.run_command("/subagents-fleet")
    await pi.close()
    assert pi.lock_holders == ["worker-1"]

    pi.ui.select = original_select
    pi.ui.answer("Allow once")
    await pi.restart()
    await pi.session.wait(background=True)
    assert (pi.project / "allowed").exists()
    assert "Touched it." in get_last_message_text(server.requests_by_agent["parent"][-1])


def test_rpc_client_receives_child_approval_dialog(cli, server, background):
    server.add_steps("parent", launch_agent("worker", background=background))
    server.add_steps("work", call_bash("touch allowed"))
    client = RpcClient(cli, "-e", cli.write(cli.home / "gate.py", GATE_PLUGIN))
    client.call("prompt", message="go")
    assert client.select_option("Allow once")["title"].startswith("[worker-1] Allow bash?")
    wait_until(lambda: load_record(cli.agent_dir, "worker-1")["delivered"])
    assert (cli.project / "allowed").exists()
    assert client.close() == 0


async def test_background_launch_fails_with_unserializable_gate(pi, server):
    pi.plugins["local-gate"] = type("Gate", (), {"pi_tool_call": hookimpl(lambda self: None)})()
    assert "'local-gate'" in await pi.get_tool_result(launch_agent("worker", background=True))
    assert pi.lock_holders == []
    assert server.requests_by_agent["work"] == []


async def test_rewind_is_refused_while_writer_lock_is_held(pi, server, background):
    pi.plugins["rewind"] = "rewind"
    pi.write("a.py", "old")
    commit_all(pi.project)
    server.add_steps("work", call_bash("echo new > a.py"), ask_parent())
    await pi.run("go", launch_agent("worker", background=background))
    pi.ui.answer("1.", True, "1.", True)
    with pytest.raises(PiError, match="No files are restored while worker-1"):
        await pi.run_command("/rewind")
    assert (pi.project / "a.py").read_text() == "new\n"

    await pi.run("go", call_action("stop"))
    await pi.run_command("/rewind")
    assert (pi.project / "a.py").read_text() == "old"


async def test_gate_evaluates_cwd_of_writing_agent(pi, server):
    pi.plugins["permissions"] = "permissions"
    pi.write(pi.home / "other/file", "")
    pi.ui.answer("Refuse")
    assert "The user refused" in await pi.get_tool_result(launch_agent("worker", cwd="~/other"))
    assert "writ" in pi.ui.dialogs[0]
    assert not server.requests_by_agent["work"]
