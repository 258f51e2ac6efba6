import json
import re

import pytest

from pi import PiError, UserMessage, hookimpl, replace, tool
from pi.model import estimate_tokens
from pi.testing import call, say
from pi.utils import encode_json
from tests.support.programs import ROOT
from tests.support.terminal import Terminal


@pytest.fixture(autouse=True)
def _enable_plugin(pi):
    pi.use("context_view")


def parse_token_counts(text):
    token_counts = {
        name: int(tokens.replace(",", "")) for name, tokens in re.findall(r"(\w[\w ]*?) +([\d,]+) +[\d.]+%", text)
    }
    return token_counts | {"used": int(re.search(r"about ([\d,]+) of", text)[1].replace(",", ""))}


async def run_context_command(pi, arguments=""):
    await pi.run(f"/context {arguments}")
    return pi.ui.notices[-1]


def estimate_request_tokens(request):
    return (len(request.system) + len(encode_json(request.tools))) / 4 + sum(map(estimate_tokens, request.messages))


async def test_usage_before_first_prompt_counts_prompt_and_schemas_without_side_effects(pi):
    pi.write("AGENTS.md", "Use tabs. " * 400)
    pi.write(".pi/skills/deploy/SKILL.md", "---\ndescription: Ship it\n---\nSteps")
    text = await run_context_command(pi)
    token_counts = parse_token_counts(text)
    assert 1000 < token_counts["Context files"] < 1100
    assert min(token_counts["System prompt"], token_counts["Skills"], token_counts["Tool schemas"]) > 0
    assert token_counts["Messages"] == token_counts["Tool results"] == token_counts["Summaries"] == 0
    assert sum(token_counts.values()) - token_counts["used"] == token_counts["used"] + token_counts["Free"] == 128_000
    assert "Estimated at four characters a token" in text
    assert (pi.model.requests) == ([])
    assert (pi.session.messages) == ([])
    assert (pi.session.path.exists()) is False

    await pi.run("hi")
    assert token_counts["used"] == pytest.approx(estimate_request_tokens(pi.model.requests[0]), rel=0.01)


async def test_estimate_is_scaled_to_provider_usage(pi):
    pi.write("big.txt", "word " * 4000)
    await pi.run("read it", call("read", path="big.txt"), say("Done.", input_tokens=12_000))
    text = await run_context_command(pi, "usage")
    assert parse_token_counts(text)["used"] == 12_010
    assert 9000 < parse_token_counts(text)["Tool results"] < 11_500
    assert "scaled to the 12,010 tokens" in text


async def test_provider_usage_is_ignored_after_compaction(pi):
    for _ in range(4):
        await pi.run("word " * 2000, say("Noted.", input_tokens=90_000))
    pi.model.reply("The summary.")
    await pi.session.compact()
    text = await run_context_command(pi)
    token_counts = parse_token_counts(text)
    assert token_counts["Summaries"] > 0
    assert "Estimated at four" in text
    await pi.run("hi")
    assert token_counts["used"] == pytest.approx(estimate_request_tokens(pi.model.requests[-1]), rel=0.01)


async def test_usage_follows_the_current_branch(pi):
    await pi.run("first", say("One.", input_tokens=2000))
    branch_point_id = pi.session.log.leaf_id
    await pi.run("word " * 9000, say("Two.", input_tokens=50_000))
    await pi.session.navigate(branch_point_id)
    assert parse_token_counts(await run_context_command(pi))["used"] == 2010


@pytest.mark.parametrize("change", ["model", "tools"])
async def test_provider_usage_is_ignored_after_model_or_tools_change(pi, change):
    await pi.run("first", say("One.", input_tokens=50_000))
    if change == "model":
        await pi.session.set_model("scripted/m2")
    else:
        pi.session.get_context("test").activate("grep")
    assert parse_token_counts(await run_context_command(pi))["used"] < 2000


class InjectingPlugin:
    """A plugin that adds a prompt section, a context message and a queued notice."""

    @hookimpl
    def pi_system_prompt(self, sections):
        sections["mood"] = "Be [bold]cheerful\x1b[2J."

    @hookimpl
    def pi_context(self, messages):
        messages.append(UserMessage("A passing hint.", origin="plugin"))

    @hookimpl
    def pi_session(self, ctx):
        ctx.send("A waiting notice.", wake=False, display=False)


@hookimpl
def pi_request(request):
    appended_message = UserMessage("A late message.")
    return replace(request, system=f"{request.system}\nA late rule.", messages=[*request.messages, appended_message])


@tool(guidance="Use count for word counts.")
def count(text: str) -> int:
    """Count the words."""
    return len(text.split())


async def test_injections_list_plugin_size_and_text_of_each_part(pi):
    pi.use(InjectingPlugin(), name="example")
    pi.use(pi_request, name="late")
    pi.use(count, name="counter")
    text = await run_context_command(pi, "injections")
    for heading, body in [
        ("example: section mood", "Be [bold]cheerful\\x1b[2J."),
        ("example: message user", "A passing hint."),
        ("example: message example", "A waiting notice."),
        ("late: other system text", "A late rule."),
        ("late: message user", "A late message."),
        ("counter: advice count", "- Use count for word counts."),
        ("counter: tool count", '{"name":"count","description":"Count the words."'),
        ("builtin:system_prompt: section cwd", "Working directory"),
    ]:
        assert f"── {heading} ──\n{body}" in text
    assert re.search(r"example +message example +5 +17\n", text)

    used_tokens = parse_token_counts(await run_context_command(pi))["used"]
    await pi.run("hi")
    assert used_tokens == pytest.approx(estimate_request_tokens(pi.model.requests[0]), rel=0.01)
    assert "example" not in await run_context_command(pi, "injections late")
    assert "hi\n" not in (await run_context_command(pi, "injections")).replace("hint", "")


@pytest.mark.parametrize(("arguments", "message"), [("pie", "usage or injections"), ("injections x", "builtin:tools")])
async def test_invalid_argument_error_lists_valid_values(pi, arguments, message):
    with pytest.raises(PiError, match=message):
        await run_context_command(pi, arguments)


def test_terminal_chart_total_matches_the_request(cli):
    server = cli.serve_model(contextWindow=16_000)
    cli.write("AGENTS.md", "Use tabs. " * 800)
    plugins = [ROOT / "plugins" / name / "src" / f"pi_{name}" for name in ("context_view", "memory")]
    terminal = Terminal(cli, "-ne", "-e", plugins[0], "-e", plugins[1], rows=40)
    terminal.submit("/context")
    terminal.expect("Estimated at four")
    grid = re.findall(r"^ *((?:[■◆●·] ){19}[■◆●·])$", terminal.text, re.MULTILINE)
    token_counts = parse_token_counts(terminal.text)
    assert len(grid) == 8
    assert "".join(grid).count("◆") == round(160 * token_counts["Context files"] / 16_000) > 15

    terminal.submit("/context injections")
    terminal.wait_until(lambda: re.search(r"memory +tool session_search", terminal.text))
    assert re.search(r"memory +section memory", terminal.text)
    assert re.search(r"builtin:context_files +section instructions +2,0\d\d", terminal.text)

    terminal.submit("hi")
    terminal.wait_until(lambda: server.bodies)
    request_body = server.requests[0]
    tools = json.dumps([schema["function"] for schema in request_body["tools"]], separators=(",", ":"))
    assert token_counts["used"] == pytest.approx(
        (len(request_body["messages"][0]["content"]) + len(tools)) / 4, rel=0.01
    )
