import os
import re
import sys

import pytest

from tests.support.programs import commit_all
from tests.support.terminal import TAB, Terminal

FILES = ["src/main.py", "src/domain/model.py", "src/api/UserController.ts", "docs/main-guide.md", "app/[id]/page.tsx"]


@pytest.fixture
def tree(pi, engine):
    for name in (*FILES, ".github/ci.yml", "build/main.py"):
        pi.write(name, "")
    pi.write(".gitignore", "build/\n")
    commit_all(pi.project)


async def call_find(pi, pattern, **args):
    return (await pi.call("find", pattern=pattern, **args)).text.splitlines()


async def complete_path(pi, query):
    result = await pi.session.get_context("builtin:terminal").hooks.first("pi_complete_path", list, query=query)
    return result and result.item


@pytest.mark.usefixtures("tree")
async def test_find_matches_globs(pi):
    for path in (".", "src", "src/", str(pi.project / "src")):
        assert await call_find(pi, "*.py", path=path) == ["src/domain/model.py", "src/main.py"]
    assert await call_find(pi, "src/*.py") == await call_find(pi, f"{pi.project}/src/*.py") == ["src/main.py"]
    assert await call_find(pi, "*.py", exclude="domain") == ["src/main.py"]
    assert await call_find(pi, "*.yml") == [".github/ci.yml"]
    assert await call_find(pi, "dom*") == ["src/domain/"]
    assert await call_find(pi, "[id]/page") == ["app/[id]/page.tsx"]
    assert await call_find(pi, "*", path="build/main.py") == ["build/main.py"]
    assert await call_find(pi, "HEAD*") == ["No matches."]


@pytest.mark.usefixtures("tree")
async def test_find_matches_words_abbreviations_and_typos(pi):
    assert await call_find(pi, "main") == ["src/main.py", "src/domain/", "docs/main-guide.md", "src/domain/model.py"]
    for words in ("controller API", "usrctrl", "usercontorller", "src/api/usercontroller.ts"):
        assert await call_find(pi, words) == ["src/api/UserController.ts"], words
    assert await call_find(pi, "dmn") == await call_find(pi, "domian") == ["src/domain/", "src/domain/model.py"]
    assert await call_find(pi, "dmn/mdl") == ["src/domain/model.py"]
    assert (await call_find(pi, "src/main", path="src"))[0] == "src/main.py"
    assert await call_find(pi, "controller docs") == ["No matches."]
    pi.write("src/domain/model.py", "changed")
    assert (await call_find(pi, "main"))[:2] == ["src/main.py", "src/domain/model.py"]


@pytest.mark.usefixtures("engine")
async def test_links_are_listed_and_not_followed(pi):
    pi.write("real/a.md", "")
    pi.write(pi.home / "outside.md", "")
    pi.write(".gitignore", "ignored\n")
    for name, target in {"b.md": "real/a.md", "top": pi.home, "real/deep": pi.home, "ignored": pi.home}.items():
        (pi.project / name).symlink_to(target)
    assert await call_find(pi, "*") == [".gitignore", "b.md", "real/", "real/a.md", "real/deep", "top"]


@pytest.mark.skipif(sys.platform == "darwin", reason="its file system takes only UTF-8 names")
async def test_non_utf8_name_does_not_hide_other_results(pi, engine):
    utf8_names = [f"{number}.txt" for number in range(9)]
    for name in utf8_names:
        pi.write(name, "")
    pi.write(os.fsdecode(b"caf\xe9.txt"), "needle")
    note = "[Paths that are not UTF-8 were passed over: 1. With ripgrep they are not.]"
    assert await call_find(pi, "txt") == [*utf8_names, "caf\ufffd.txt" if engine == "ripgrep" else note]
    expected = "caf\ufffd.txt\n1: needle" if engine == "ripgrep" else f"No matches.\n{note}"
    assert (await pi.call("grep", pattern="needle")).text == expected


@pytest.mark.usefixtures("engine")
async def test_cursor_returns_the_next_page(pi):
    names = [f"{number:02}.txt" for number in range(35)]
    for name in names:
        pi.write(name, "")
    *first_page, note = await call_find(pi, "*.txt")
    assert note.startswith("[Partial: 5 more.")
    assert first_page + await call_find(pi, "*.txt", cursor=re.search(r'"(\w+)"', note)[1]) == names


@pytest.mark.usefixtures("tree")
async def test_completion_ranks_project_paths(pi):
    pi.write("docs/main-guide.md", "changed")
    await pi.open()
    assert (await complete_path(pi, ""))[:2] == ["docs/main-guide.md", ".github/"]
    assert await complete_path(pi, "usrc") == ["src/api/UserController.ts"]
    assert (await complete_path(pi, "src/"))[:3] == ["src/api/", "src/domain/", "src/main.py"]
    assert await complete_path(pi, "~/") is await complete_path(pi, "build/") is None


@pytest.mark.parametrize(
    ("setting", "variable", "flag", "tools", "completes"),
    [
        (None, None, None, ["grep", "find", "multi_grep"], True),
        ("tools-only", None, None, ["fffind", "ffgrep", "fff-multi-grep"], False),
        ("tools-only", "tools-and-ui", None, ["fffind", "ffgrep", "fff-multi-grep"], True),
        ("tools-only", "tools-and-ui", "override", ["grep", "find", "multi_grep"], True),
    ],
)
async def test_mode_precedence_selects_tools_and_completion(pi, monkeypatch, setting, variable, flag, tools, completes):
    pi.use("search")
    pi.write("a", "")
    pi.configure(search={"mode": setting} if setting else {})
    monkeypatch.setenv("PI_FFF_MODE", variable or "")
    pi.flags["fff-mode"] = flag
    await pi.run()
    assert [tool.name for tool in pi.model.requests[0].tools][4:] == tools
    assert bool(await complete_path(pi, "a")) == completes


async def test_unknown_mode_produces_a_warning(pi, monkeypatch):
    pi.use("search")
    monkeypatch.setenv("PI_FFF_MODE", "all")
    await pi.run()
    assert pi.ui.notices == ["PI_FFF_MODE is 'all', which is ignored. Use one of override, tools-only, tools-and-ui."]


def test_terminal_completes_ranked_paths(cli):
    cli.expect_success("install", "search")
    cli.write("src/api/UserController.ts", "")
    cli.serve_model()
    terminal = Terminal(cli)
    terminal.send("look at @usercontorller")
    terminal.expect("UserController.ts")
    terminal.send(TAB)
    terminal.expect("look at @src/api/UserController.ts")
