"""The `pi_subagent_tags` hook."""

from tests.plugins.subagents.harness import get_request_text, launch_agent

TAGGING_PLUGIN = """\
from pi import hookimpl

@hookimpl(optionalhook=True)
def pi_subagent_tags(ctx):
    return {"parent_session": ctx.session.id, "agent": "overridden"}

@hookimpl
def pi_system_prompt(sections, ctx):
    if ctx.session.parent:
        sections["tags"] = "Tags: {parent_session} {agent}".format_map(ctx.session.options.tags)
"""

INVALID_PLUGIN = """\
from pi import hookimpl

@hookimpl(optionalhook=True)
def pi_subagent_tags():
    return {"count": object()}
"""


async def test_tags_reach_child_and_cannot_override_agent_name(pi, server, background):
    pi.add_plugin("tagging", TAGGING_PLUGIN)
    await pi.run("go", launch_agent("scout", background=background))
    assert f"Tags: {pi.session.id} scout" in get_request_text(server.requests_by_agent["work"][0])


async def test_invalid_tags_are_reported_and_run_completes(pi, background):
    pi.add_plugin("invalid", INVALID_PLUGIN)
    await pi.run("go", launch_agent("scout", background=background))
    (failure,) = pi.take_failures()
    assert "pi_subagent_tags" in failure
    assert pi.load_record("scout-1")["state"] == "completed"
