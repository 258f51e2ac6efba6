"""Integration with the subagents and permissions plugins, in a pi process."""

import json
import threading

import pytest

from pi.testing import call, say
from tests.plugins.goal.helpers import (
    APPROVE_CALL,
    BLOCKED_CALL,
    COMPLETE_CALL,
    GOAL_TOOLS,
    get_goal_state,
    list_goal_files,
    load_goal,
    propose_goal,
)
from tests.support.programs import commit_all, run_git
from tests.support.rpc import RpcClient
from tests.support.waiting import wait_until

CONTINUE_PREFIX = "Continue the goal"
PUSH_TAG_CALL = call("bash", command="git tag v1 && git push . v1:refs/tags/released")


def get_tool_names(body):
    return {tool["function"]["name"] for tool in body.get("tools", ())}


def get_role(body):
    """Return the role that sent the request `body`, identified by its tools."""
    names = get_tool_names(body)
    for tool_name, role in {"update_goal": "agent", "watchdog_warn": "watchdog", "goal_verdict": "auditor"}.items():
        if tool_name in names:
            return role
    return "child" if names else "guardian"


class RoleScriptServer:
    """A model server with one script per role."""

    def __init__(self, cli, **scripts):
        self._scripts = scripts
        self.http_server = cli.serve_model(*[self._dispatch_request] * 100)

    def _dispatch_request(self, body):
        script = self._scripts.get(get_role(body))
        step = script.pop(0) if script else "Fine."
        reply = step() if callable(step) else step
        return say(reply) if isinstance(reply, str) else reply

    def get_requests(self, role):
        return [body for body in self.http_server.requests if get_role(body) == role]

    @property
    def continuation_prompts(self):
        """For each final reply of the agent, the messages that started its next run."""
        prompt_groups = []
        is_between_runs = False
        for message in self.get_requests("agent")[-1]["messages"]:
            if message["role"] == "assistant":
                is_between_runs = "tool_calls" not in message
                if is_between_runs:
                    prompt_groups.append([])
            elif is_between_runs:
                prompt_groups[-1].append(message["content"])
        return prompt_groups


@pytest.fixture
def cli(cli):
    cli.write(cli.agent_dir / "plugins.toml", "[plugins]\ngoal = true\nsubagents = true\n")
    cli.configure(subagents={"toolActivation": "eager", "watchdog": {"enabled": True}})
    commit_all(cli.project)
    return cli


def test_run_is_continued_once_with_watchdog_enabled(cli):
    blocker_call = call(
        "watchdog_warn", severity="blocker", summary="Unasked feature", evidence="a.py", action="Undo it."
    )
    edits = [call("write", path=name, content="x") for name in ("a.py", "b.py")]
    agent_steps = [edits[0], "One.", edits[1], "Two.", "Three.", COMPLETE_CALL, "Finished."]
    server = RoleScriptServer(cli, agent=agent_steps, watchdog=[blocker_call], auditor=[APPROVE_CALL])
    assert cli.expect_success("-p", "/goal-direct Write the code\nverify: `test -f b.py`").stdout == "Finished.\n"
    (first_prompt,), (second_prompt,), (third_prompt,) = server.continuation_prompts
    assert "Unasked feature" in first_prompt
    assert second_prompt == third_prompt
    assert second_prompt.startswith(CONTINUE_PREFIX)
    assert get_goal_state(cli) == "complete"
    assert len(server.get_requests("agent")) == 7


def test_background_fork_has_no_goal_tools_and_its_notice_replaces_continuation(cli):
    released = threading.Event()
    cli.callback(released.set)

    def wait_and_report():
        released.wait(120)
        return "The scout's report."

    launch_call = call("subagent", agent="scout", task="Look around", context="fork", **{"async": True})
    server = RoleScriptServer(cli, agent=[launch_call, "Launched.", BLOCKED_CALL], child=[wait_and_report])
    process = cli.start("-p", "/goal-direct Survey the code")
    wait_until(lambda: server.get_requests("child") and get_goal_state(cli) == "waiting", 120)
    assert len(server.get_requests("agent")) == 2
    released.set()
    assert b"paused (blocked)" in process.communicate(timeout=120)[1]
    ((notice,),) = server.continuation_prompts
    (child_request,) = server.get_requests("child")
    assert "The scout's report." in notice
    assert not GOAL_TOOLS & get_tool_names(child_request)


def test_background_child_stops_at_token_budget(cli):
    cli.configure(goal={"tokenBudget": 25_000})
    parent_idle = threading.Event()
    cli.callback(parent_idle.set)

    def wait_and_list_files():
        parent_idle.wait(120)
        return call("ls") + say("", input_tokens=10_000)

    launch_call = call("subagent", agent="scout", task="Look around", **{"async": True})
    server = RoleScriptServer(cli, agent=[launch_call, "Launched."], child=[wait_and_list_files] * 20)
    process = cli.start("-p", "/goal-direct Survey the code")
    wait_until(lambda: server.get_requests("child") and get_goal_state(cli) == "waiting", 120)
    parent_idle.set()
    assert b"paused (limit)" in process.communicate(timeout=120)[1]
    assert len(server.get_requests("agent")) == 2
    assert len(server.get_requests("child")) == 3
    assert load_goal(cli)["usage"]["tokens"] >= 30_000


def test_waiting_child_does_not_block_continuation(cli):
    launch_call = call("subagent", agent="scout", task="Look around")
    question_call = call("contact_supervisor", reason="need_decision", message="Which folder?")
    server = RoleScriptServer(cli, agent=[launch_call, "I will think about it.", BLOCKED_CALL], child=[question_call])
    RpcClient(cli).prompt("/goal-direct Survey the code")
    ((prompt,),) = server.continuation_prompts
    assert prompt.startswith(CONTINUE_PREFIX)


def format_verdict(quote):
    return json.dumps({"risk": "medium", "quote": quote, "brokenConstraint": None, "reason": "It pushes."})


def test_guardian_accepts_only_user_typed_text_as_authorization(cli):
    cli.configure(permissions={"guardian": {"enabled": True}})
    quotes = [CONTINUE_PREFIX, "Push the tag", "Resume the goal"]
    agent_steps = [
        propose_goal("Push the tag"),
        "Starting.",
        PUSH_TAG_CALL,
        PUSH_TAG_CALL,
        BLOCKED_CALL,
        PUSH_TAG_CALL,
        BLOCKED_CALL,
        "Starting.",
        PUSH_TAG_CALL,
        BLOCKED_CALL,
    ]
    server = RoleScriptServer(
        cli, agent=agent_steps, guardian=[*map(format_verdict, quotes), format_verdict("push the release tag")]
    )
    rpc = RpcClient(cli)
    rpc.send("prompt", message="/goal tidy up")
    rpc.select_option("Confirm")
    rpc.select_option("Refuse")
    rpc.select_option("Refuse")
    rpc.wait_for_record("agent_settled")
    rpc.send("prompt", message="/goal-resume")
    assert "you did not ask for it" in rpc.select_option("Refuse")["title"]
    rpc.wait_for_record("agent_settled")
    tasks = [json.loads(body["messages"][-1]["content"])["currentTask"] for body in server.get_requests("guardian")]
    assert tasks == [["Idea: tidy up"]] * 3
    assert run_git(cli.project, "tag") == ""

    rpc.prompt("/goal-direct push the release tag")
    assert run_git(cli.project, "tag").split() == ["released", "v1"]
    assert len(list_goal_files(cli)) == 2


def test_permission_rules_apply_to_verify_commands_and_auditor(cli):
    cli.write(".env", "PASSWORD=correct-horse-battery\n")
    server = RoleScriptServer(
        cli, agent=[COMPLETE_CALL, BLOCKED_CALL, COMPLETE_CALL], auditor=[call("read", path=".env"), APPROVE_CALL]
    )
    cli.expect_failure("-p", "/goal-direct Check\nverify: `cat .env`")
    cli.expect_success("-p", "/goal-direct Check again")
    for role in ("agent", "auditor"):
        assert "Denied by permissions" in server.get_requests(role)[1]["messages"][-1]["content"]
    assert b"correct-horse" not in b"".join(server.http_server.bodies)
