"""The built-in tools `read`, `edit`, `write`, `grep`, `find` and `ls`."""

import base64
import io
import os
import stat
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pi.testing import call
from tests.support.harness import run_in_harness
from tests.support.programs import commit_all, require_tool


async def test_read_pages_concatenate_to_the_file_content(pi):
    text = "".join(f"line {index} ✓\n" for index in range(4500))
    pi.write("a", text)
    pages = [(await pi.call("read", path="a", offset=offset)).text for offset in (1, 2001, 4001)]
    assert "Use offset=2001" in pages[0]
    assert "".join(page.partition("\n[Lines")[0] for page in pages) == text
    assert (await pi.call("read", path="a", offset=3, limit=1)).text.startswith("line 2 ✓\n\n[Lines 3-3")
    assert "only 4500 lines" in (await pi.call("read", path="a", offset=9000)).text


@pytest.mark.parametrize("name", ["pipe", "/dev/zero", ".", "missing", "binary", "loop"])
@pytest.mark.parametrize("tool", ["read", "edit"])
async def test_non_text_file_is_rejected_without_blocking(pi, tool, name):
    os.mkfifo(pi.project / "pipe")
    os.symlink("loop", pi.project / "loop")
    pi.write("binary", b"\0\1\2")
    assert (await pi.call(tool, path=name, oldText="a", newText="b")).is_error


async def test_memory_use_is_bounded_for_large_files_and_output(pi):
    with (pi.project / "huge").open("wb") as file:
        file.write(b"x" * 2**16)
        file.truncate(2**32)
    await pi.call("bash", command="true")
    tracemalloc.start()
    results = [await pi.call("read", path="huge"), await pi.call("bash", command="head -c 50000000 huge")]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8e6
    assert all(50_000 < len(result.text) < 52_000 for result in results)


@pytest.mark.parametrize(
    ("image_format", "size", "expected_subtype"), [("PNG", 8, "png"), ("BMP", 8, "png"), ("JPEG", 3000, "png")]
)
async def test_read_converts_and_resizes_images(pi, image_format, size, expected_subtype):
    Image.new("RGB", (size, size), "red").save(pi.project / "picture", image_format)
    image = (await pi.call("read", path="picture")).content[1]
    assert image.mime_type == f"image/{expected_subtype}"
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == (min(size, 2000),) * 2


async def test_corrupt_image_is_an_error(pi):
    pi.write("a.png", b"\x89PNG\r\n\x1a\nnot really")
    assert "damaged" in (await pi.call("read", path="a.png")).text


@pytest.mark.parametrize(
    ("original", "old_text", "new_text", "expected"),
    [
        (b"caf\xe9\nx = 1\n\xff", "x = 1", "x = 2", b"caf\xe9\nx = 2\n\xff"),
        (b"caf\xe9 = 1\n", "café = 1", "café = 2", b"caf\xe9 = 2\n"),
        (b"\xef\xbb\xbfcaf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"\xef\xbb\xbfcaf\xe9 = 2\n"),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "a\nnew\nb", b"\xef\xbb\xbfa\r\nnew\r\nb\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\n"),
        ("a\nb\n".encode("utf-16"), "b", "é", "a\né\n".encode("utf-16")),
        ("“keep” – say(‘hi’) ﬁ  \n".encode(), "say('hi')", "say('yo')", "“keep” – say('yo') ﬁ  \n".encode()),
        (b"a  \nb\t\nc  \n", "a\nb", "a\nB", b"a  \nB\t\nc  \n"),
        (b"price", "price", r"$1 \1 $&", rb"$1 \1 $&"),
    ],
)
async def test_edit_changes_only_the_matched_text(pi, original, old_text, new_text, expected):
    path = pi.write("a", original)
    result = await pi.call("edit", path="a", edits=[{"oldText": old_text, "newText": new_text}])
    assert not result.is_error, result.text
    assert path.read_bytes() == expected


@pytest.mark.parametrize(
    "args",
    [
        {"oldText": "a", "newText": "b"},
        {"edits": {"oldText": "a", "newText": "b"}},
        {"edits": '[{"oldText": "a", "newText": "b"}]'},
    ],
)
async def test_edit_accepts_alternative_argument_formats(pi, args):
    path = pi.write("f", "a")
    await pi.call("edit", path="f", **args)
    assert path.read_text() == "b"


@pytest.mark.parametrize(
    ("replacements", "expected_error"),
    [
        ([("one", "1"), ("absent", "")], "edits[1].oldText was not found"),
        ([("t", "")], "more than once"),
        ([("one two", "1"), ("two three", "2")], "overlap"),
        ([("", "x")], "is empty"),
        ([], "edits is empty"),
    ],
)
async def test_multiple_edits_apply_atomically(pi, replacements, expected_error):
    path = pi.write("a", "one two three")
    result = await pi.call(
        "edit", path="a", edits=[{"oldText": old_text, "newText": new_text} for old_text, new_text in replacements]
    )
    assert expected_error in result.text
    assert path.read_text() == "one two three"


_SEPARATOR_STRATEGY = st.lists(
    st.sampled_from([b"a", b" ", b"\t", b"\n", b"\r\n", b"\xff", "é’ﬁ😀".encode(), b"\xe2\x80"]), max_size=9
)


@settings(max_examples=150)
@given(st.lists(_SEPARATOR_STRATEGY.map(b"".join), min_size=2, max_size=5), st.text("xy $\\", max_size=4), st.randoms())
def test_edit_preserves_all_unmatched_bytes(separators, new_text, random):
    def build_content(format_marker):
        return (
            b"".join(separator + format_marker(index).encode() for index, separator in enumerate(separators[:-1]))
            + separators[-1]
        )

    async def run_scenario(pi):
        path = pi.write("a", b"#" + build_content("<{}>".format))
        edits = [{"oldText": f"<{index}>", "newText": f"{new_text}{index}"} for index in range(len(separators) - 1)]
        random.shuffle(edits)
        result = await pi.call("edit", path="a", edits=edits)
        assert path.read_bytes() == b"#" + build_content(lambda index: f"{new_text}{index}"), result.text

    run_in_harness(run_scenario)


async def test_edit_patch_applies_with_git(pi):
    original = "".join(f"line {index}\n" for index in range(40)) + "end"
    pi.write("a", original)
    replacements = [("line 2\n", ""), ("line 20\n", "x\ny\nz\n"), ("end", "END\n")]
    result = await pi.call(
        "edit", path="a", edits=[{"oldText": old_text, "newText": new_text} for old_text, new_text in replacements]
    )
    expected = (pi.project / "a").read_text()
    pi.write("a", original)
    subprocess.run(["git", "apply", "-p0"], input=result.details["patch"].encode(), check=True)
    assert (pi.project / "a").read_text() == expected
    assert result.details["firstChangedLine"] == 3


async def test_edit_preserves_links_and_file_mode(pi):
    target_path = pi.write("real", "one")
    target_path.chmod(0o750)
    os.symlink("real", pi.project / "soft")
    await pi.call("edit", path="soft", oldText="one", newText="two")
    os.link(target_path, pi.project / "hard")
    await pi.call("edit", path="hard", oldText="two", newText="three")
    assert (pi.project / "soft").is_symlink()
    assert target_path.read_text() == "three"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o750
    assert sorted(os.listdir(pi.project)) == ["hard", "real", "soft"]


async def test_write_rejects_an_unread_or_modified_file(pi):
    path = pi.write("a", "the user's")
    assert "have not read it" in (await pi.call("write", path="a", content="x")).text
    await pi.call("read", path="a")
    path.write_text("the user's, changed")
    assert "changed since you read it" in (await pi.call("write", path="a", content="x")).text
    await pi.run("go", call("read", path="a") + call("write", path="a", content="x"))
    assert path.read_text() == "the user's, changed"
    await pi.restart()
    await pi.call("write", path="a", content="x")
    await pi.call("write", path="a", content="y")
    await pi.call("write", path="new/deep/b", content="z")
    assert path.read_text() == "y"
    assert (pi.project / "new/deep/b").read_text() == "z"


async def test_write_requires_reading_every_page(pi):
    path = pi.write("a", "1\n2\n3\n4\n")
    await pi.call("read", path="a", limit=2)
    await pi.call("read", path="a", offset=4)
    assert "more than you have read, from line 3" in (await pi.call("write", path="a", content="x")).text
    assert path.read_text() == "1\n2\n3\n4\n"
    await pi.call("read", path="a", offset=3, limit=1)
    await pi.call("edit", path="a", oldText="2", newText="two")
    await pi.call("write", path="a", content="x")
    assert path.read_text() == "x"


def test_full_disk_preserves_the_original_content(cli):
    path = cli.write("a", "old")
    server = cli.serve_model(call("edit", path="a", oldText="old", newText="x" * 100_000))
    with cli.limit_file_size(8):
        cli.expect_success("-ne", "--no-session", "-p", "go")
    assert "File too large" in server.requests[1]["messages"][-1]["content"]
    assert path.read_text() == "old"
    assert os.listdir(cli.project) == ["a"]


@pytest.fixture(params=["ripgrep", "python"])
def search_project(request, pi, monkeypatch):
    """Create a repository to search, with ripgrep or with the Python fallback."""
    files = {".gitignore": "build/\n", "build/out.py": "needle", ".hidden": "needle", "src/a.py": "x\nNeedle (1)\ny\n"}
    for name, text in (files | {"src/b.ts": "needle " + "z" * 900}).items():
        pi.write(name, text)
    commit_all(pi.project, "needle")
    monkeypatch.setenv("PATH", os.path.dirname(require_tool("rg")) if request.param == "ripgrep" else "")
    pi.configure(defaultTools=["+grep", "+find", "+ls"])


@pytest.mark.usefixtures("search_project")
async def test_grep_applies_its_options_and_ignore_rules(pi):
    async def run_grep(pattern, **args):
        return (await pi.call("grep", pattern=pattern, **args)).text.splitlines()

    hidden_file_match, long_line_match = await run_grep("needle")
    assert hidden_file_match == ".hidden:1: needle"
    assert long_line_match[:18] == "src/b.ts:1: needle"
    assert len(long_line_match) < 560
    assert await run_grep("needle (", literal=True, ignoreCase=True, glob="*.py", context=1) == [
        "src/a.py-1- x",
        "src/a.py:2: Needle (1)",
        "src/a.py-3- y",
    ]
    assert await run_grep("needle", path="build/out.py") == ["build/out.py:1: needle"]
    assert "more matches" in (await run_grep("needle", limit=1))[-1]
    assert await run_grep("--absent") == ["No matches."]
    assert "regex" in (await run_grep("("))[0]


@pytest.mark.usefixtures("search_project")
async def test_find_matches_globs_and_ls_lists_entries(pi):
    assert (await pi.call("find", pattern="*.{py,ts}")).text == "src/a.py\nsrc/b.ts"
    assert (await pi.call("find", pattern="src/**/*.py")).text == "src/a.py"
    assert "src/a.py" in (await pi.call("find", pattern="")).text
    assert (await pi.call("ls")).text == ".git/\n.gitignore\n.hidden\nbuild/\nsrc/"
