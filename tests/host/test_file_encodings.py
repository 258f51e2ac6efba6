"""`read`, `edit` and `write` keep a file's encoding, BOM and line endings."""

import re

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tests.support.harness import run_in_harness

SAMPLES = {
    "utf-8": "maçã 東京 😀",
    "utf-16-le": "maçã 東京 😀",
    "utf-16-be": "maçã 東京 😀",
    "utf-32-le": "maçã 東京 😀",
    "utf-32-be": "maçã 東京 😀",
    "cp1252": "maçã “Größe” €",
    "cp1250": "Příliš žluťoučký kůň",
    "cp1251": "Привет, мир",
    "koi8-r": "Привет, мир",
    "cp1253": "Καλημέρα κόσμε",
    "cp850": "señor Müller",
    "shift_jis": "設定の一覧を表示するソフト",
    "euc_jp": "設定の一覧",
    "gbk": "这是一个测试文件",
    "big5": "這是一個測試檔案",
    "euc_kr": "설정 파일입니다",
}
REFUSAL_CAUSES = "only guessed|does not exist in|is not in|binary file|undecodable bytes|was not found|not read it"


async def read_content(pi, path, **args):
    """Return the text that `read` shows, for `path`, without the encoding note, as a model would copy it."""
    return re.sub(r"\n\[Encoding: .*\]$", "", (await pi.call("read", path=path, **args)).text)


async def test_write_after_read_keeps_windows_1252_accents(pi):
    path = pi.write("a.c", "// maçã\nint a = 1;\n".encode("cp1252"))
    displayed_text = (await pi.call("read", path="a.c")).text
    assert displayed_text.startswith("// maçã\nint a = 1;\n\n[Encoding: cp1252 (guessed")
    await pi.call("write", path="a.c", content="// maçã\nint a = 2;\n")
    assert path.read_bytes() == "// maçã\nint a = 2;\n".encode("cp1252")


@pytest.mark.parametrize("tool", ["edit", "write"])
async def test_new_characters_in_a_guessed_encoding_require_the_encoding_argument(pi, tool):
    original = "; 設定の一覧\ncity=\n".encode("shift_jis")
    path = pi.write("a.ini", original)
    expected_text = "; 設定の一覧\ncity=東京\n"
    args = {"oldText": "city=", "newText": "city=東京"} if tool == "edit" else {"content": expected_text}
    await pi.call("read", path="a.ini")
    for encoding, cause in [
        (None, "only guessed to be cp932"),
        ("utf-8", "not in utf-8"),
        ("utf-16", "not in utf-16"),
        ("latin-1", "does not exist in"),
        ("klingon", "Unknown encoding 'klingon'"),
        ("base64", "Unknown encoding 'base64'"),
    ]:
        assert cause in (await pi.call(tool, path="a.ini", encoding=encoding, **args)).text
        assert path.read_bytes() == original
    await pi.call(tool, path="a.ini", encoding="Shift_JIS", **args)
    assert path.read_bytes() == expected_text.encode("shift_jis")


@pytest.mark.parametrize(
    ("original", "content", "expected"),
    [
        (b"\xef\xbb\xbfone\r\ntwo\r\n", "one\nthree\n", b"\xef\xbb\xbfone\r\nthree\r\n"),
        (b"\xef\xbb\xbfone\r\n", "\ufeffone\r\ntwo\r\n", b"\xef\xbb\xbfone\r\ntwo\r\n"),
        (b"one\rtwo\r", "one\nthree\n", b"one\rthree\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nB\nc\nd\n", b"a\r\nB\nc\r\nd\n"),
        (b"10%\r20%\ndone\n", "10%\r30%\ndone\n", b"10%\r30%\ndone\n"),
        (b"one line", "a\r\nb\r\n", b"a\r\nb\r\n"),
        (b"\xfe\xff\0a\0\r\0\n", "é\n", b"\xfe\xff\0\xe9\0\r\0\n"),
        ("añ€ ü\n".encode() + b"cut \xe2\nx\n", "añ€ ü\ncut \ufffd\ny\n", "añ€ ü\n".encode() + b"cut \xe2\ny\n"),
    ],
)
async def test_write_keeps_the_format_of_the_file(pi, original, content, expected):
    path = pi.write("a", original)
    await pi.call("read", path="a")
    result = await pi.call("write", path="a", content=content)
    assert not result.is_error, result.text
    assert path.read_bytes() == expected


async def test_write_reports_preserved_line_endings(pi):
    pi.write("a", b"one\r\n")
    await pi.call("read", path="a")
    assert "keeps its line ends" in (await pi.call("write", path="a", content="one\n")).text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
async def test_write_creates_a_file_in_the_requested_encoding(pi, encoding):
    await pi.call("write", path="new/a.csv", content="é\r\n", encoding=encoding)
    assert (pi.project / "new/a.csv").read_bytes() == "é\r\n".encode(encoding)


@pytest.mark.parametrize(
    ("text", "encoding", "addition"),
    [
        ("# -*- coding: latin-1 -*-\nx=\n", "latin-1", "é"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>\nx=\n', "latin-1", "é"),
        ("; 設定の一覧\nx=\n", "iso2022_jp", "東京"),
        ("rem Проверка настроек\nx=\n", "cp866", "жди"),
    ],
)
async def test_edit_does_not_add_utf_8_to_a_file_in_another_encoding(pi, text, encoding, addition):
    path = pi.write("a", text.encode(encoding))
    args = {"path": "a", "oldText": "x=", "newText": f"x={addition}"}
    assert "`encoding` argument" in (await pi.call("edit", **args)).text
    await pi.call("edit", encoding=encoding, **args)
    assert path.read_bytes() == text.replace("x=", f"x={addition}").encode(encoding)


async def test_utf_8_cannot_be_requested_for_undetectable_bytes(pi):
    data = bytes(range(128, 256)) + b"x="
    path = pi.write("a", data)
    assert "not in utf-8" in (await pi.call("edit", path="a", oldText="x=", newText="x=é", encoding="utf-8")).text
    assert path.read_bytes() == data


async def test_refused_write_creates_no_directory(pi):
    assert (await pi.call("write", path="new/a", content="東", encoding="cp1252")).is_error
    assert not (pi.project / "new").exists()


async def test_edit_keeps_a_character_that_has_two_byte_sequences(pi):
    windows_sequence = b"\xfb\xfc"
    assert windows_sequence.decode("cp932").encode("cp932") != windows_sequence
    prefix = "; 設定の一覧 ".encode("cp932") + windows_sequence
    path = pi.write("a", prefix + b" x=1\n")
    await pi.call("edit", path="a", oldText="x=1", newText="x=2")
    assert path.read_bytes() == prefix + b" x=2\n"


async def test_read_accepts_an_encoding_that_corrects_the_guess(pi):
    pi.write("a", "// Привет\n".encode("koi8-r"))
    assert (await pi.call("read", path="a", encoding="koi8-r")).text == "// Привет\n\n[Encoding: koi8-r.]"


async def test_every_page_is_decoded_with_the_encoding_of_the_whole_file(pi):
    pi.write("a", ("x = 1\n" * 30_000 + "# señor\n").encode("cp1252"))
    assert "[Encoding: cp1252" in (await pi.call("read", path="a")).text
    assert await read_content(pi, "a", offset=30_001) == "# señor\n"


async def test_utf_8_has_no_note_and_ignores_a_false_declaration(pi):
    text = '<meta charset="iso-8859-1">é\n'
    pi.write("a", text)
    assert (await pi.call("read", path="a")).text == text


async def test_edit_refuses_truncated_utf_16(pi):
    data = "ab".encode("utf-16") + b"c"
    path = pi.write("a", data)
    assert "not valid utf-16-le at byte 6" in (await pi.call("edit", path="a", oldText="a", newText="x")).text
    assert path.read_bytes() == data


async def test_undetected_utf_16_without_a_bom_is_editable_with_the_encoding_argument(pi):
    text = "// maçã 東\nvalue=1\n" + "".join(f"line {index} maçã 東\n" for index in range(3))
    path = pi.write("a", text.encode("utf-16-be"))
    assert "UTF-16 without a BOM" in (await pi.call("read", path="a")).text
    await pi.call("edit", path="a", oldText="value=1", newText="value=2", encoding="utf-16-be")
    assert path.read_bytes() == text.replace("value=1", "value=2").encode("utf-16-be")


@settings(max_examples=250)
@given(
    encoding=st.sampled_from(sorted(SAMPLES)),
    has_bom=st.booleans(),
    line_endings=st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\r\n", "\r\n", "\n"]]),
    trailing_line_count=st.integers(0, 3),
    sample_length=st.integers(3, 30),  # The first 3 characters of every sample include a non-ASCII one.
    new_value=st.sampled_from(["2", "é", "東京", "Ж", "sample"]),
    tool=st.sampled_from(["edit", "write"]),
    passes_encoding=st.booleans(),
)
def test_update_preserves_other_bytes_or_reports_the_cause(
    encoding, has_bom, line_endings, trailing_line_count, sample_length, new_value, tool, passes_encoding
):
    sample = SAMPLES[encoding][:sample_length]
    new_value = sample if new_value == "sample" else new_value
    lines = [f"// {sample}", "value=1", *(f"line {index} {sample}" for index in range(trailing_line_count))]
    text = "".join(line + line_endings[index % len(line_endings)] for index, line in enumerate(lines))
    if has_bom and encoding.startswith("utf"):
        text = "\ufeff" + text
    original = text.encode(encoding)
    args = {"path": "a", "encoding": encoding if passes_encoding else None}

    async def run_scenario(pi):
        path = pi.write("a", original)
        displayed_text = await read_content(pi, **args)
        if tool == "edit":
            result = await pi.call("edit", oldText="value=1", newText=f"value={new_value}", **args)
        else:
            content = re.sub("\r\n?", "\n", displayed_text).replace("value=1", f"value={new_value}")
            result = await pi.call("write", content=content, **args)
        event(f"refused: {result.is_error}")
        if result.is_error:
            assert re.search(REFUSAL_CAUSES, result.text)
            is_undeclared_wide = b"\0" in original and not has_bom and not passes_encoding
            assert is_undeclared_wide or not new_value.isascii(), "an ASCII change is always possible"
            assert path.read_bytes() == original
        else:
            assert path.read_bytes() == text.replace("value=1", f"value={new_value}").encode(encoding)

    run_in_harness(run_scenario)
