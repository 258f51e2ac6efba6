"""Tool activation in `pi_session`, and annotations that cannot be evaluated when a plugin loads."""

from typing import TYPE_CHECKING

import pytest

from pi import hookimpl
from pi.events import MessageEnd
from pi.testing import call

# Deliberately not a lazy import: the `pi` fixture must accept a test whose annotation cannot be evaluated.
if TYPE_CHECKING:
    from pi.testing import Harness


def get_tool_names(pi):
    return {tool.name for tool in pi.model.requests[-1].tools}


def use_session_hook(pi, deactivated=("write",)):
    @hookimpl
    def pi_session(ctx):
        ctx.deactivate(*deactivated)
        ctx.activate("grep")

    pi.use(pi_session)


async def test_activation_in_pi_session_applies_to_the_first_request(pi: Harness):
    use_session_hook(pi)
    await pi.run("go", call("write", path="a", content=""))
    assert {tool.name for tool in pi.model.requests[0].tools} == {"read", "bash", "edit", "grep"}
    assert not (pi.project / "a").exists()


async def test_activation_in_pi_session_merges_with_a_resumed_session_and_survives_navigation(pi):
    await pi.run("first")
    pi.session.get_context("test").activate("ls", "write")
    await pi.close()
    use_session_hook(pi)
    session = await pi.restart()
    await pi.run("second")
    assert get_tool_names(pi) == {"read", "bash", "edit", "grep", "ls"}
    await session.navigate(pi.seen(MessageEnd)[1].entry_id)
    await pi.run("third")
    assert "write" not in get_tool_names(pi)
    session.get_context("test").activate("write")
    await pi.run("fourth")
    assert "write" in get_tool_names(pi)


async def test_unknown_name_in_pi_session_is_reported_and_the_others_apply(pi):
    use_session_hook(pi, ("edti", "write"))
    await pi.run()
    assert "write" not in get_tool_names(pi)
    assert pi.ui.notices == ["Unknown tool 'edti'. Did you mean edit?"]


TYPE_CHECKING_IMPORT = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from pi import Context, ToolResult\n"
PLUGIN_SOURCE = '''
from dataclasses import dataclass
from typing import Annotated
from pi import Command, hookimpl, tool
lazy from pathlib import Path
lazy import missing_library

@tool
def describe(ctx: Context, path: Path, items: Annotated[list[Item], "The items"], last: Item | None) -> ToolResult:
    """Describe the arguments."""
    return f"{ctx.plugin} {path.name} {items[0].size} {last}"

@dataclass
class Item:
    size: int

def expand(arguments: str, ctx: Context) -> str:
    return "expanded"

@hookimpl
def pi_tools(ctx: Context):
    return [describe]

@hookimpl
def pi_commands(ctx: Context):
    return [Command("expand", "", expand)]
'''


@pytest.mark.parametrize("future_import", ["", "from __future__ import annotations\n"])
@pytest.mark.parametrize("imports", [TYPE_CHECKING_IMPORT, "lazy from pi import Context, ToolResult\n"])
async def test_tools_hooks_and_commands_accept_deferred_annotations(pi, future_import, imports):
    pi.use(pi.write("deferred.py", future_import + imports + PLUGIN_SOURCE))
    assert (await pi.call("describe", path="a/b", items=[{"size": 2}])).text == "deferred b 2 None"
    assert "The items" in pi.model.sent
    await pi.run("/expand")
    assert "expanded" in pi.model.sent


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("@hookimpl\ndef pi_tool_call(cal, ctx: Context): pass", "Unknown parameter 'cal' in pi_tool_call"),
        ("@hookimpl(wrapper=True)\ndef pi_tool_call(ctx: Context): pass", "is a wrapper"),
        ("@tool\ndef run(value: list[ToolResult]): pass\n@hookimpl\ndef pi_tools(): return [run]", "parameter 'value'"),
    ],
)
async def test_plugin_error_is_reported_despite_type_checking_imports(pi, source, expected):
    pi.use(pi.write("faulty.py", f"from pi import hookimpl, tool\n{TYPE_CHECKING_IMPORT}{source}\n"))
    await pi.run()
    assert expected in pi.take_failures()[0]


async def test_loading_a_plugin_does_not_resolve_its_lazy_imports(pi):
    source = """
from pi import hookimpl
lazy import module_that_is_not_installed
lazy from package_that_is_not_installed import helper

@hookimpl
def pi_system_prompt(sections):
    sections["note"] = "The plugin loaded."
"""
    pi.use(pi.write("deferred.py", source))
    await pi.run()
    assert "The plugin loaded." in pi.model.sent
