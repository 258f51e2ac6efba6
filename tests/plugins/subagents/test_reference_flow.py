"""A worker and two reviewers, in a pi process with a settings file from the TypeScript Pi."""

import threading

from pi.testing import call
from tests.plugins.subagents.harness import (
    MODEL_OPTIONS,
    ask_parent,
    call_action,
    format_agent_file,
    get_last_message_text,
    get_request_text,
    get_tool_names,
    launch_agent,
)
from tests.support.cli import Cli
from tests.support.programs import DATA_DIRECTORY, commit_all
from tests.support.waiting import wait_until

READ_ONLY_TOOLS = ["contact_supervisor", "find", "grep", "ls", "read"]


def test_checkpoint_is_reviewed_in_parallel_with_configured_roles(server, tmp_path):
    barrier = threading.Barrier(2, timeout=60)

    def wait_at_barrier(body):
        barrier.wait()
        return call("ls")

    def build_read_steps(agent, count, review_interval, prior_result_count=0):
        """Return `count` steps that each wait for the reviews due before them, so that review counts are exact."""

        def build_read_step(due_review_count):
            return lambda body: (
                wait_until(lambda: len(server.get_reviews(agent)) >= due_review_count)
                and call("read", path="AGENTS.md")
            )

        return [build_read_step((prior_result_count + index) // review_interval) for index in range(count)]

    write_call = call("write", path="parser.py", content="def parse(): ...\n")
    server.add_steps(
        "build",
        write_call,
        *build_read_steps("build", 16, 8, 1),
        ask_parent("The parser is done. Go on?"),
        "Finished the parser.",
    )
    server.add_steps("review", wait_at_barrier, *[call("ls")] * 17, "Correct.")
    server.add_steps("patrol", wait_at_barrier, *[call("ls")] * 17, "In scope.")
    server.add_steps(
        "parent",
        call("subagents_enable"),
        launch_agent("worker", "build the parser"),
        launch_agent("reviewer", "review it") + launch_agent("scopeCreepPatrol", "patrol it"),
        call("write", path="LEDGER.md", content="1. Parser: accepted\n"),
        call_action("reply", "worker-1", "Accepted. Finish."),
        *build_read_steps("parent", 27, 16, 6),
        "The parser is built.",
    )
    with Cli(tmp_path / "cli") as cli:
        cli.write(cli.agent_dir / "settings.json", (DATA_DIRECTORY / "delegation-settings.json").read_bytes())
        api_options = {"api": "openai-completions", "baseUrl": server.url, "thinkingLevelMap": {"xhigh": "xhigh"}}
        models = [{"id": model_id} | MODEL_OPTIONS | api_options for model_id in ("gpt-6.1-sol", "gpt-6-astra")]
        cli.write(
            cli.agent_dir / "models.json", {"providers": {"openai-codex": server.provider() | {"models": models}}}
        )
        cli.write(cli.home / ".agents/scopecreeppatrol.md", format_agent_file("tools: read, bash"))
        cli.write("AGENTS.md", "Keep a ledger.")
        commit_all(cli.project)
        cli.expect_success("sync")
        process = cli.expect_success("--offline", "-p", "Delegate a parser, and nothing more")

    assert process.stdout == "The parser is built.\n"
    assert {
        agent: {(body["model"], body["reasoning_effort"]) for body in bodies}
        for agent, bodies in server.requests_by_agent.items()
    } == {
        "parent": {("gpt-6.1-sol", "xhigh")},
        "build": {("gpt-6.1-sol", "medium")},
        "review": {("gpt-6.1-sol", "high")},
        "patrol": {("gpt-6-astra", "medium")},
        "watchdog of parent": {("gpt-6-astra", "medium")},
        "watchdog of build": {("gpt-6.1-sol", "high")},
    }
    worker_request, reviewer_request, patrol_request = (
        server.requests_by_agent[agent][0] for agent in ("build", "review", "patrol")
    )
    assert sorted(get_tool_names(worker_request)) == sorted([*READ_ONLY_TOOLS, "bash", "edit", "write"])
    assert sorted(get_tool_names(reviewer_request)) == sorted(get_tool_names(patrol_request)) == READ_ONLY_TOOLS
    assert get_request_text(worker_request).startswith("Build one checkpoint")
    for part in ("Trace each change", "Keep a ledger.", "Delegate a parser, and nothing more", "+def parse(): ..."):
        assert part in get_request_text(patrol_request)
    assert get_last_message_text(server.requests_by_agent["build"][-1]).endswith("changed while you waited: LEDGER.md")
    assert "Changed files: parser.py\n<result>\nFinished the parser." in get_request_text(
        server.requests_by_agent["parent"][-1]
    )

    def count_results_per_review(agent):
        return [get_last_message_text(review).count("\ncalls ") for review in server.get_reviews(agent)]

    assert count_results_per_review("build") == [8, 8, 2]
    assert count_results_per_review("parent") == [16, 16, 1]
