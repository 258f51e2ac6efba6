"""Fixtures that start pi in a pseudo-terminal."""

import pytest

from tests.support.terminal import Terminal

GATE_PLUGIN = """
from pi import Ask, hookimpl

@hookimpl
def pi_tool_call(call):
    if call.name in ("edit", "write") or "guarded" in call.args.get("command", ""):
        return Ask("The rule `careful` asks.", scope=f"{call.name} *")
"""


@pytest.fixture
def open_terminal(cli):
    """Return a function that starts pi with only the built-in plugins and the source code `plugin`, if any."""

    def create_terminal(*arguments, plugin=None, **options):
        plugin_flags = ("-e", cli.write(cli.root / "plugin.py", plugin)) if plugin else ()
        return Terminal(cli, "-ne", *plugin_flags, *arguments, **options)

    return create_terminal


@pytest.fixture
def open_gated_terminal(open_terminal):
    """Like `open_terminal`, with a gate that prompts for `edit`, `write` and commands that contain `guarded`."""
    return lambda **options: open_terminal(plugin=GATE_PLUGIN, **options)
