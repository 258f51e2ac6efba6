"""Runs each plugin in `examples/`."""

from tests.support.programs import ROOT

EXAMPLES = ROOT / "examples"


async def test_gate_example_guards_the_lock_file(pi):
    pi.use(EXAMPLES / "gate.py")
    pi.ui.answer("Refuse")
    assert "uv.lock is generated" in (await pi.call("write", path="uv.lock", content="")).text
    assert not (await pi.call("write", path="other.txt", content="")).is_error


async def test_tool_example_lists_the_longest_lines(pi):
    pi.use(EXAMPLES / "tool.py")
    pi.write("a.txt", "a\nccc\nbb\n")
    assert (await pi.call("longest_lines", path="a.txt", count=2)).text == "line 2: 3\nline 3: 2"


async def test_command_example_expands_to_a_prompt(pi):
    pi.use(EXAMPLES / "command.py")
    pi.ui.answer("a newcomer")
    await pi.run("/explain the parser")
    assert "Explain the parser to a newcomer." in pi.model.sent


async def test_listener_example_counts_failed_calls(pi):
    pi.use(EXAMPLES / "listener.py")
    for command in ("false", "true", "false"):
        await pi.call("bash", command=command)
    assert pi.ui.statuses == {"failures": "2 failed"}


def test_provider_example_returns_uppercase_text(cli):
    assert cli.expect_success("-e", EXAMPLES / "provider.py", "--model", "echo/loud", "-p", "hello").stdout == "HELLO\n"
