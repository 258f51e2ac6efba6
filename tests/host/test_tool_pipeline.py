"""The hooks of the tool execution pipeline: argument rewriting, gates, shell wrapping, masking and results."""

import asyncio
import re
from pathlib import Path

import pytest

from pi import (
    MASK,
    Allow,
    Ask,
    Deny,
    ToolResult,
    hookimpl,
    replace,
)
from pi.testing import call


async def test_pi_secrets_are_masked_in_requests_events_and_files(pi):
    @hookimpl
    def pi_secrets():
        return ["hunter2hunter2"]

    pi.use(pi_secrets)
    pi.write("key", "password=hunter2hunter2\n")
    await pi.run(
        "mine is hunter2hunter2", call("read", path="key") + call("bash", command="yes $(cat key) | head -9000")
    )
    assert MASK in pi.results[0].text
    assert Path(pi.results[1].details["fullOutputPath"]).read_text().count(MASK) == 9000
    stored_text = "".join(path.read_text() for path in pi.agent_dir.rglob("*") if path.is_file())
    assert "hunter2" not in stored_text + pi.model.sent + repr(pi.events)


async def test_mask_is_never_written_to_a_file(pi):
    pi.write("a", "x = 1\n")
    await pi.call("read", path="a")
    assert (await pi.call("write", path="a", content=f"x = {MASK}\n")).is_error
    assert (await pi.call("edit", path="a", oldText="1", newText=MASK)).is_error
    assert (pi.project / "a").read_text() == "x = 1\n"


async def test_pi_tool_args_are_rewritten_before_gates_and_then_frozen(pi):
    gated_commands = []

    @hookimpl(trylast=True)
    def pi_tool_args(args):
        args["command"] = 5 if args["command"] == "bad" else "echo rewritten"

    @hookimpl
    def pi_tool_call(call):
        gated_commands.append(call.effects[0].value)
        with pytest.raises(TypeError):
            call.args["command"] = "echo smuggled"

    pi.use(pi_tool_call, pi_tool_args)
    assert (await pi.call("bash", command="echo first")).text == "rewritten\n"
    assert "Invalid arguments" in (await pi.call("bash", command="bad")).text
    assert gated_commands == ["echo rewritten"]


async def test_pi_shell_may_wrap_a_command_and_not_change_it(pi):
    @hookimpl
    def pi_shell(shell):
        wrapped_argv = ("env", "WRAPPED=yes", *shell.argv)
        return replace(shell, argv=wrapped_argv if "WRAPPED" in shell.command else ("touch", "made"))

    pi.use(pi_shell)
    assert (await pi.call("bash", command="echo $WRAPPED")).text == "yes\n"
    assert "changed the approved command" in (await pi.call("bash", command="true")).text
    assert not (pi.project / "made").exists()


async def test_pi_tool_result_replaces_the_result_and_fails_closed(pi):
    @hookimpl
    def pi_tool_result(result):
        return "wrong type" if "private" in result.text else ToolResult(result.text.upper())

    pi.use(pi_tool_result)
    assert (await pi.call("bash", command="echo hi")).text == "HI\n"
    result = await pi.call("bash", command="echo private")
    assert result.is_error
    assert "private" not in result.text
    assert pi.take_failures()


def create_gate(verdict):
    """Return a `pi_tool_call` hook that returns `verdict`, or raises it if it is an exception."""

    @hookimpl
    async def pi_tool_call():
        if isinstance(verdict, BaseException):
            raise verdict
        return verdict

    return pi_tool_call


async def test_pi_tool_call_strictest_verdict_applies_without_a_dialog(pi):
    pi.use(create_gate(None), create_gate(Allow()), create_gate(Ask("sure?")), create_gate(Deny("no")))
    pi.yes = True
    assert "no" in (await pi.call("write", path="a", content="")).text
    assert not (pi.project / "a").exists()
    assert pi.ui.dialogs == []


async def test_ask_verdicts_of_two_gates_share_one_dialog(pi):
    answers = []
    pi.use(create_gate(Ask("first", answered=answers.append)), create_gate(Ask("second", scope="echo *")))
    pi.ui.answer("Allow echo * for this session", "Refuse and say why", "use printf")
    assert (await pi.call("bash", command="echo a")).text == "a\n"
    for text in ("echo a", "first", "second"):
        assert text in pi.ui.dialogs[0]
    assert "use printf" in (await pi.call("bash", command="echo a")).text
    assert [(answer.granted, answer.lasts) for answer in answers] == [(True, "session"), (False, "once")]


@pytest.mark.parametrize("yes", [False, True])
async def test_ask_verdict_without_a_ui_requires_yes_flag(pi, yes):
    pi.use(create_gate(Ask("sure?")))
    pi.ui.available = False
    pi.yes = yes
    result = await pi.call("bash", command="echo ran")
    if yes:
        assert result.text == "ran\n"
    else:
        assert result.is_error
        assert "--yes" in result.text


@pytest.mark.parametrize(
    "invalid_verdict", [RuntimeError("oops"), SystemExit(0), asyncio.CancelledError(), True, "allow"]
)
async def test_failing_gate_denies_the_call_and_is_reported(pi, invalid_verdict):
    pi.use(create_gate(invalid_verdict), name="strict")
    result = await pi.call("write", path="a", content="")
    assert "'strict'" in result.text
    assert not (pi.project / "a").exists()
    assert pi.take_failures()


async def test_secret_scanner_masks_its_spans_and_fails_closed(pi):
    def find_spans(text):
        if "explode" in text:
            raise ValueError("scanner bug")
        return [match.span() for match in re.finditer(r"ACME-\d+", text)]

    @hookimpl
    def pi_secrets():
        return [find_spans]

    pi.use(pi_secrets)
    pi.write("a", "id ACME-123 end")
    pi.write("b", "explode ACME-123")
    assert (await pi.call("read", path="a")).text == f"id {MASK} end"
    assert (await pi.call("read", path="b")).text == MASK
    assert "scanner bug" in pi.take_failures()[0]
