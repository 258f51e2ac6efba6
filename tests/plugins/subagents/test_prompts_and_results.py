"""The child's prompt, its result, and worktrees."""

import re
import stat
from pathlib import Path

import pytest
from pi_worktree import Git

from pi.testing import call, say
from tests.plugins.subagents.harness import call_action, get_last_message_text, get_request_text, launch_agent
from tests.support.programs import commit_all, run_git

DENY_ENV_PLUGIN = """
from pi import Deny, hookimpl

@hookimpl
def pi_tool_call(call):
    if any(effect.value.endswith(".env") and effect.kind == "read" for effect in call.effects):
        return Deny("That is secret.")
"""


async def test_read_only_prompt_has_user_messages_then_diff_then_task(pi, server):
    pi.add_plugin("private", DENY_ENV_PLUGIN)
    pi.write("old.py", "before = 1\n")
    commit_all(pi.project)
    pi.write("earlier.txt", "from before the session\n")
    await pi.run("Rename it", call("bash", command="echo 'after = 2' > old.py; echo KEY=hunter2 > .env"))
    await pi.run("And be quick", launch_agent("reviewer", "check") + launch_agent("worker", "build"))

    prompt = get_last_message_text(server.requests_by_agent["check"][0])
    offsets = [prompt.index(part) for part in ("Rename it", "And be quick", "+after = 2", "<task>\ncheck")]
    assert offsets == sorted(offsets)
    assert "not approval by the user" in prompt
    assert "earlier.txt" not in prompt
    assert "hunter2" not in prompt
    assert len(re.sub(r"(?s)(<([\w-]+)>).*?(</\2>)", r"\1\3", prompt).encode()) <= 600
    assert "<diff>" not in get_last_message_text(server.requests_by_agent["build"][0])


async def test_truncated_prompt_keeps_first_and_newest_messages_and_all_paths(pi, server):
    commit_all(pi.project)
    await pi.run("FIRST " + "ä" * 9000, call("bash", command="for n in $(seq 40); do seq 500 > file$n; done"))
    for index in range(6):
        await pi.run(f"middle{index} " + "x" * 1500)
    await pi.run("NEWEST </user-messages>", launch_agent("reviewer"))

    prompt = get_last_message_text(server.requests_by_agent["work"][0])
    user_messages, diff = (re.search(rf"(?s)<{tag}>.*?</{tag}>", prompt)[0] for tag in ("user-messages", "diff"))
    assert "FIRST" in user_messages
    assert "middle0" not in user_messages
    assert "middle5" in user_messages
    assert "NEWEST" in user_messages
    assert len(user_messages.encode()) <= 8192
    assert len(diff.encode()) <= 16384
    assert all(f"added: file{index}\n" in diff for index in range(1, 41))


async def test_diff_baseline_survives_restart(pi, server):
    commit_all(pi.project)
    await pi.run("go", call("write", path="new.py", content="fresh = 1\n"))
    await pi.restart()
    await pi.run("go", launch_agent("reviewer"))
    assert "+fresh = 1" in get_last_message_text(server.requests_by_agent["work"][0])


async def test_diff_includes_edit_from_same_message(pi, server):
    commit_all(pi.project)
    for name in ("first", "second"):
        await pi.run("go", call("write", path="new.py", content=f"{name} = 1\n") + launch_agent("reviewer"))
        assert f"+{name} = 1" in get_last_message_text(server.requests_by_agent["work"][-1])


async def test_fork_with_cwd_copies_history_without_unanswered_calls(pi, server, background):
    pi.write("sub/notes.txt", "from the folder")
    await pi.run("Remember the tulips", say("Looking.", input_tokens=5000) + call("ls"))
    server.add_steps("work", call("read", path="notes.txt"))
    await pi.run("go", launch_agent("scout", context="fork", cwd="sub", background=background))

    first_request, second_request = server.requests_by_agent["work"]
    called_tools = [
        tool_call["function"]["name"]
        for message in first_request["messages"]
        for tool_call in message.get("tool_calls", ())
    ]
    assert called_tools == ["ls"]
    assert "Looking." in get_request_text(first_request)
    assert "You are pi" not in get_request_text(first_request)
    assert "from the folder" in get_last_message_text(second_request)
    assert pi.load_record("scout-1")["usage"]["totalTokens"] == 220


async def test_null_and_empty_arguments_are_ignored(pi):
    empty_arguments = {
        "action": "",
        "id": None,
        "message": " ",
        "context": "",
        "model": "",
        "cwd": None,
        "worktree": None,
    }
    assert "scout-1 completed" in await pi.get_tool_result(
        call("subagent", agent="scout", task="work", **empty_arguments)
    )


@pytest.mark.parametrize(
    ("step", "expected_error"),
    [
        (call("subagent", agent="scout"), "Give `agent` and `task`"),
        (launch_agent("scuot"), "Did you mean scout?"),
        (launch_agent("scout", cwd="missing"), "is not a directory"),
        (launch_agent("worker", worktree=True), "is not in a Git repository"),
        (call_action("dance"), "Invalid arguments"),
        (call_action("status", "scout-9"), "There is no run 'scout-9'"),
        (call_action("reply", "scout-1"), "needs a `message`"),
        (call_action("reply", "scout-1", "yes"), "scout-1 is completed and has no open question"),
        (call_action("steer", "scout-1", "left"), "Use `resume`"),
        (call_action("resume"), "needs an `id`: scout-1"),
    ],
)
async def test_invalid_call_returns_specific_error(pi, step, expected_error):
    await pi.run("go", launch_agent("scout"))
    assert expected_error in await pi.get_tool_result(step)
    assert pi.results[-1].is_error


async def test_long_result_is_truncated_and_saved_to_private_file(pi, server):
    answer = "finding é\n" * 5000
    server.add_steps("work", answer)
    result = await pi.get_tool_result(launch_agent("scout"))
    result_path = Path(re.search(r"answer is in (.*)", result)[1])
    assert len(re.search(r"(?s)<result>\n(.*)\n</result>", result)[1].encode()) <= 16384
    assert result_path.read_text() == answer
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in result_path.parent.iterdir()} == dict.fromkeys(
        ("result.md", "run.json", "transcript.jsonl"), 0o600
    )
    assert list(pi.host.store.list_paths(all_projects=True)) == [pi.session.path]


async def test_results_over_output_limit_are_sent_as_notices(pi, server):
    for index in range(5):
        server.add_steps(f"t{index}", f"answer{index} " + "x" * 15000)
    pi.configure(subagents={"maxConcurrent": 1})
    server.add_steps("gate", call("contact_supervisor", reason="need_decision", message="?"))
    scout_calls = [launch_agent("scout", f"t{index}") for index in range(5)]
    await pi.run("go", sum(scout_calls, launch_agent("scout", "gate")), call_action("wait"), call_action("stop"))
    request_text = get_request_text(server.requests_by_agent["parent"][-1])
    assert [request_text.count(f"answer{index} ") for index in range(5)] == [1] * 5


@pytest.mark.parametrize("is_repository", [True, False])
async def test_result_lists_changed_files(pi, server, is_repository):
    if is_repository:
        commit_all(pi.project)
    server.add_steps("work", call("write", path="a.py", content="1"), call("bash", command="touch b.py"))
    expected_files = "a.py, b.py" if is_repository else "a.py"
    assert f"Changed files: {expected_files}\n" in await pi.get_tool_result(launch_agent("worker"))


async def test_worktree_includes_uncommitted_files_and_commits_to_its_branch(pi, server, background):
    pi.add_plugin("private", DENY_ENV_PLUGIN)
    pi.write("src/kept.txt", "committed\n")
    head = commit_all(pi.project)
    pi.write("src/kept.txt", "edited\n")
    pi.write("src/new.txt", "untracked\n")
    pi.write(".env", "KEY=hunter2\n")
    status = run_git(pi.project, "status", "--porcelain")
    server.add_steps("work", call("bash", command="cat kept.txt new.txt > both.txt"))
    await pi.run("go", launch_agent("worker", worktree=True, cwd="src", background=background))

    worktree = pi.load_record("worker-1")["worktree"]
    assert f"on the branch {worktree['branch']}" in get_request_text(server.requests_by_agent["parent"][-1])
    assert run_git(pi.project, "show", f"{worktree['branch']}:src/both.txt") == "edited\nuntracked"
    assert run_git(pi.project, "diff", "--name-only", worktree["base"], worktree["branch"]) == "src/both.txt"
    assert ".env" not in run_git(pi.project, "ls-tree", worktree["branch"])
    assert run_git(worktree["path"], "status", "--porcelain") == ""
    assert run_git(pi.project, "rev-parse", "HEAD") == head
    assert run_git(pi.project, "status", "--porcelain") == status


async def test_only_unchanged_worktree_is_removed_and_resume_recreates_it(pi, server):
    pi.write(".gitignore", "*.out\n")
    commit_all(pi.project)
    assert "worktree and branch were removed" in await pi.get_tool_result(launch_agent("worker", worktree=True))
    assert run_git(pi.project, "branch", "--list", "pi/*") == ""

    server.add_steps("work", call("write", path="report.out", content="ignored, and still work"))
    await pi.run("go", call_action("resume", "worker-1"))
    assert Path(pi.load_record("worker-1")["worktree"]["path"], "report.out").exists()
    assert not (pi.project / "report.out").exists()


async def test_read_only_agent_in_worktree_receives_session_diff(pi, server):
    commit_all(pi.project)
    await pi.run("go", call("write", path="new.py", content="fresh = 1\n"), launch_agent("reviewer", worktree=True))
    assert "+fresh = 1" in get_last_message_text(server.requests_by_agent["work"][0])


@pytest.mark.parametrize("target", ["release", "--detach"])
async def test_worktree_commit_updates_only_run_branch_after_checkout(pi, server, target):
    head = commit_all(pi.project)
    run_git(pi.project, "branch", "release")
    server.add_steps("work", call("bash", command=f"git checkout -q {target} && echo work > made.txt"))
    await pi.run("go", launch_agent("worker", worktree=True))
    assert run_git(pi.project, "show", f"{pi.load_record('worker-1')['worktree']['branch']}:made.txt") == "work"
    assert run_git(pi.project, "rev-parse", "release") == head


async def test_worktree_commands_are_serialized(pi, monkeypatch):
    original_run = Git.run
    active_commands = []
    overlap_counts = []

    async def run_and_count_overlap(git, *args, **options):
        if args[0] not in ("worktree", "branch"):
            return await original_run(git, *args, **options)
        overlap_counts.append(len(active_commands))
        active_commands.append(args)
        output = await original_run(git, *args, **options)
        active_commands.remove(args)
        return output

    monkeypatch.setattr(Git, "run", run_and_count_overlap)
    commit_all(pi.project)
    worker_call = launch_agent("worker", worktree=True)
    await pi.run("go", worker_call + worker_call + worker_call)
    assert overlap_counts == [0] * 9
