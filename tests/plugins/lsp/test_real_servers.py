import pytest

from tests.support.programs import require_tool

LIBRARY_SOURCE = 'class Greeter:\n    def greet(self) -> str:\n        """Say hello."""\n        return "hello"\n'
MAIN_SOURCE = "from library import Greeter\n\nprint(Greeter().greet())\n"


@pytest.fixture(params=[("pylsp",), ("ty", "server")], ids=["push", "pull"])
def python_server(request, pi, servers):
    program, *args = request.param
    servers.write_config(
        {"id": program, "include": ["*.py"], "bin": require_tool(program), "args": args, "diagnosticsWaitMs": 60_000}
    )
    pi.write("library.py", LIBRARY_SOURCE)
    pi.write("main.py", MAIN_SOURCE)
    return program


async def test_edit_reports_an_undefined_name(pi, python_server):
    result = await pi.call("edit", path="main.py", oldText="print(", newText='print("🙂", mystery, ')
    _, heading, problem = result.text.splitlines()
    assert (heading) == (f"[lsp {python_server}] 1 problem:")
    assert "mystery" in problem
    assert (problem[:2]) == ("3:")
    result = await pi.call("edit", path="main.py", oldText="mystery, ", newText="")
    assert result.text.endswith("No problems.")


async def test_navigation_tools_return_hover_locations_and_symbols(pi, python_server):
    assert "Say hello." in (await pi.call("lsp_hover", path="main.py", line=3, character=18)).text
    definition = "library.py:2:9 def greet(self) -> str:"
    assert (await pi.call("lsp_definition", path="main.py", line=3, character=18)).text == definition
    reference = "main.py:3:17 print(Greeter().greet())"
    assert (
        await pi.call("lsp_references", path="library.py", line=2, character=9)
    ).text == f"{definition}\n{reference}"
    assert (
        await pi.call("lsp_references", path="library.py", line=2, character=9, includeDeclaration=False)
    ).text == reference
    outline = (await pi.call("lsp_symbols", path="library.py")).text.splitlines()
    assert [line.split()[:3] for line in outline] == [["1:7", "class", "Greeter"], ["2:9", "method", "greet"]]


@pytest.mark.parametrize("python_server", [("ty", "server")], indirect=True)
async def test_columns_after_emoji_and_files_created_by_shell(pi, python_server):
    pi.write("main.py", '\ufeffimport extra\r\nx = 1\r\nprint("🙂🙂🙂🙂", x)\r\n')
    references = await pi.call("lsp_references", path="main.py", line=3, character=15, includeDeclaration=False)
    assert references.text == 'main.py:3:15 print("🙂🙂🙂🙂", x)'
    assert "extra" in (await pi.call("lsp_diagnostics", path="main.py")).text
    await pi.call("bash", command="touch extra.py")
    assert (await pi.call("lsp_diagnostics", path="main.py")).text == "[lsp ty] No problems."
