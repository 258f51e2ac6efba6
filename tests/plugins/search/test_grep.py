import asyncio
import os
import re
import shutil

import pytest

from pi import Deny, hookimpl
from pi.testing import call
from tests.support.programs import commit_all
from tests.support.waiting import wait_until_async

pytestmark = pytest.mark.usefixtures("engine")


def write_files(pi, files):
    for name, text in files.items():
        pi.write(name, text)


async def grep_file_names(pi, pattern="needle", **args):
    result = await pi.call("grep", pattern=pattern, **args)
    assert not result.is_error, result.text
    return [line for line in result.text.splitlines() if line and not re.match(r"\d+[:-] |\[|No matches", line)]


def parse_cursor(text):
    match = re.search(r'cursor="(\w+)"', text)
    return match and match[1]


async def test_equivalent_path_arguments_return_the_same_matches(pi):
    write_files(pi, {"app/a.py": "x\nneedle\n", "app/sub/b.py": "needle = 1", "application.py": "nothing"})
    expected = "app/a.py\n2: needle\n\napp/sub/b.py\n1: needle = 1"
    for path in (".", "app", "app/", "./app", str(pi.project / "app"), "app/**/*.py", f"{pi.project}/app/*", "*.py"):
        assert (await pi.call("grep", pattern="needle", path=path)).text == expected, path


async def test_an_ignored_file_is_searched_only_when_named_and_the_scope_never_widens(pi):
    write_files(pi, {".gitignore": "build/\n*.log\n", "build/out.js": "needle", "a.log": "needle", ".hidden": "needle"})
    write_files(pi, {"quiet.log": "nothing", "app/[id]/page.tsx": "needle", "app/i/page.tsx": "needle"})
    commit_all(pi.project, "needle")
    assert await grep_file_names(pi) == [".hidden", "app/[id]/page.tsx", "app/i/page.tsx"]
    assert await grep_file_names(pi, path="a.log") == ["a.log"]
    assert (
        await grep_file_names(pi, path="build/out.js")
        == await grep_file_names(pi, path="build/*.js")
        == ["build/out.js"]
    )
    assert await grep_file_names(pi, path="app/[id]") == ["app/[id]/page.tsx"]
    assert await grep_file_names(pi, path="quiet.log") == await grep_file_names(pi, glob="*.log") == []
    assert (await pi.call("grep", pattern="needle", path="absent")).text == "absent does not exist."


async def test_gitignore_above_the_repository_is_not_applied(pi):
    write_files(
        pi, {".gitignore": "*\n", "repo/.gitignore": "*.log\n", "repo/src/a.py": "needle", "repo/a.log": "needle"}
    )
    commit_all(pi.project / "repo")
    assert await grep_file_names(pi, path="repo") == await grep_file_names(pi, path="repo/src") == ["repo/src/a.py"]


async def test_globs_and_exclusions(pi):
    write_files(
        pi, dict.fromkeys(["src/a.ts", "src/b.tsx", "src/gen/c.ts", "test/d.ts", "e.py", "my docs/f.md"], "needle")
    )
    assert await grep_file_names(pi, glob="*.{ts,tsx}", exclude="test/, gen") == ["src/a.ts", "src/b.tsx"]
    assert await grep_file_names(pi, path="src", exclude=["src/gen", "*.tsx"]) == ["src/a.ts"]
    assert await grep_file_names(pi, path="src", glob="src/*.ts") == ["src/a.ts"]
    assert await grep_file_names(pi, glob="!*.ts*", exclude='["my docs"]') == ["e.py"]


async def test_smart_case_and_invalid_regexes(pi):
    write_files(pi, {"lower": "parse(x)", "upper": "Parse(y)"})
    assert await grep_file_names(pi, "parse") == await grep_file_names(pi, r"parse\S") == ["lower", "upper"]
    assert await grep_file_names(pi, "Parse") == ["upper"]
    assert await grep_file_names(pi, "Parse", ignoreCase=True) == ["lower", "upper"]
    assert await grep_file_names(pi, "parse", caseSensitive=True) == ["lower"]
    assert await grep_file_names(pi, "p.rse", literal=True) == []
    assert (await pi.call("grep", pattern="parse(x")).text == (
        "lower\n1: parse(x)\n[The pattern is not a valid regex, so it was taken literally.]"
    )
    assert "line break" in (await pi.call("grep", pattern="a\nb")).text
    assert "[A pattern matches within one line" in (await pi.call("grep", pattern=r"a\nb")).text


async def test_bom_crlf_utf16_binary_and_long_lines_are_handled(pi):
    text = "first\r\nnaïve end\r\n"
    write_files(pi, {"bom": text.encode("utf-8-sig"), "crlf": text, "wide": text.encode("utf-16"), "-odd\nname": text})
    write_files(pi, {"binary": b"\0\0\0\1\nna\xc3\xafve end\n", "long": "naïve end".rjust(900, "x")})
    groups = (await pi.call("grep", pattern="naïve end$")).text.split("\n\n")
    assert groups.pop(3) == f"long\n1: {'x' * 500}… [400 more characters]"
    assert groups == [f"{name}\n2: naïve end" for name in ("-odd\nname", "bom", "crlf", "wide")]
    assert await grep_file_names(pi, "^first", path="bom") == ["bom"]


async def test_changed_and_recently_used_files_come_first(pi):
    write_files(pi, dict.fromkeys(["sub/a", "sub/b", "sub/c", "sub/d"], "needle"))
    commit_all(pi.project)
    write_files(pi, {"sub/d": "needle, changed", "sub/e": "needle, new"})
    await pi.call("read", path="sub/c")
    assert (
        await grep_file_names(pi)
        == await grep_file_names(pi, path="sub")
        == ["sub/d", "sub/e", "sub/c", "sub/a", "sub/b"]
    )


@pytest.mark.parametrize("context", [0, 2])
async def test_pagination_returns_each_line_once_when_the_ranking_changes(pi, context):
    body = "".join("needle\n" if number in (1, 2, 5, 12) else "hay\n" for number in range(1, 15))
    write_files(pi, dict.fromkeys("abc", body))

    def parse_lines(text):
        groups = [group.split("\n") for group in text.split("\n[Partial")[0].split("\n\n")]
        return [(name, line) for name, *group_lines in groups for line in group_lines]

    all_lines = parse_lines((await pi.call("grep", pattern="needle", context=context)).text)
    paged_lines = []
    cursor = None
    for _ in range(4):
        text = (await pi.call("grep", pattern="needle", context=context, limit=3, cursor=cursor)).text
        assert text.count(": needle") == 3
        paged_lines += parse_lines(text)
        previous_cursor = cursor
        cursor = parse_cursor(text)
        await pi.call("read", path="c")
    assert paged_lines == all_lines
    assert cursor is None
    assert "another pattern" in (await pi.call("grep", pattern="hay", cursor=previous_cursor)).text


async def test_a_page_fits_the_output_limit_and_keeps_its_cursor(pi):
    pi.write("a", f"needle {'x' * 400}\n" * 300)
    text = (await pi.call("grep", pattern="needle", limit=2000)).text
    assert len(text) < 51_200
    next_page = (await pi.call("grep", pattern="needle", cursor=parse_cursor(text))).text
    assert next_page.startswith(f"a\n{text.count('needle') + 1}: ")


async def test_match_in_a_denied_file_is_withheld_and_counted(pi):
    @hookimpl
    def pi_tool_call(call):
        return Deny("private") if any(effect.path.suffix == ".key" for effect in call.effects) else None

    pi.use(pi_tool_call)
    write_files(pi, {"a.key": "needle 1", "b.key": "needle 2", "c.key": "hay", "open": "needle"})
    expected = "open\n1: needle\n[Matches in 2 files that may not be read are withheld.]"
    assert (await pi.call("grep", pattern="needle")).text == expected
    assert (await pi.call("multi_grep", patterns=["needle"])).text == expected
    assert (await pi.call("grep", pattern="needle", path="a.key")).is_error
    assert (await pi.call("grep", pattern="needle", path="a.ke[y]")).text.startswith("No matches.\n[Matches in 1")
    assert (await pi.call("find", pattern="*")).text.startswith("open\n[Matches in 3 files")


async def test_multi_grep_applies_constraints(pi):
    write_files(pi, {"src/a.ts": "user.id", "src/b.tsx": "user_id", "src/c.py": "user_id", "src/test/d.ts": "user_id"})
    write_files(pi, {"lib/e.ts": "user_id", "src/f.ts": "userXid"})

    async def find_matching_files(constraints):
        text = (await pi.call("multi_grep", patterns=["user.id", "user_id"], constraints=constraints)).text
        return text.splitlines()[::3]

    assert await find_matching_files("*.{ts,tsx} !test/") == ["lib/e.ts", "src/a.ts", "src/b.tsx"]
    assert await find_matching_files("src/ *.tsx *.py") == ["src/b.tsx", "src/c.py"]
    assert await find_matching_files("lib test/") == ["lib/e.ts", "src/test/d.ts"]


@pytest.fixture
def hanging_pattern(pi, engine, tmp_path):
    """A pattern that matches `quick` immediately, in a search that then never finishes."""
    if engine == "ripgrep":
        ripgrep_path = os.path.realpath(shutil.which("rg"))
        sleep_path = shutil.which("sleep", path=os.defpath)
        wrapper = tmp_path / "bin" / "rg"
        wrapper.unlink()
        wrapper.write_text(f'#!/bin/sh\n{ripgrep_path} "$@"\ncase "$*" in *--count*) exec {sleep_path} 600;; esac\n')
        wrapper.chmod(0o755)
    # The order of directory entries depends on the file system.
    write_files(pi, {"x": "", "y": ""})
    first_name, second_name = os.listdir(pi.project)
    (pi.project / first_name).write_text("quick")
    (pi.project / second_name).write_text("a" * 100 + "!")
    return "quick|(a+)+$"


async def test_timeout_returns_partial_results(pi, hanging_pattern):
    pi.configure(search={"timeoutSeconds": 3})
    text = (await pi.call("grep", pattern=hanging_pattern)).text
    assert text[1:] == "\n1: quick\n[Incomplete: the search was stopped after 3 seconds. Narrow it.]"


async def test_an_abort_ends_the_search_and_its_process(pi, hanging_pattern, monkeypatch):
    processes = []
    create_subprocess = asyncio.create_subprocess_exec

    async def record_subprocess(*argv, **options):
        processes.append(await create_subprocess(*argv, **options))
        return processes[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", record_subprocess)
    session = await pi.open()
    pi.model.reply(call("grep", pattern=hanging_pattern))
    await session.submit("go")
    await wait_until_async(lambda: processes)
    await session.abort()
    assert "Aborted" in pi.results[0].text
    assert processes[0].returncode < 0


async def test_git_status_of_a_large_repository_refreshes_in_the_background(pi, monkeypatch):
    for number in range(2000):
        (pi.project / f"{number:0200}").touch()
    write_files(pi, dict.fromkeys("abc", "needle"))
    commit_all(pi.project)
    pi.write("b", "needle, changed")
    assert await grep_file_names(pi) == ["b", "a", "c"]
    pi.write("c", "needle, changed")
    monkeypatch.setattr("pi_search.ranking.STATUS_TTL_SECONDS", 0)
    assert await grep_file_names(pi) == ["b", "a", "c"]
    async with asyncio.timeout(60):
        while await grep_file_names(pi) != ["b", "c", "a"]:
            pass
