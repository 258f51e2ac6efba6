"""Tests that replay recorded output through the real `bash` tool."""

import re
from pathlib import Path

import pytest

from tests.plugins.rtk.replay import RUNS, measure_size, read_recording


@pytest.mark.parametrize("name", RUNS)
async def test_failures_are_kept_and_noise_is_removed(replay, name):
    run = RUNS[name]
    output = read_recording(name)
    result = await replay(run["command"], output, run["exit"])

    assert [fact for fact in run["facts"] if fact not in result.text] == []
    assert (result.is_error) == (run["exit"] != 0)
    assert ((result.details or {}).get("exitCode", 0)) == (run["exit"])
    assert ("The command exited with code" in result.text) == (run["exit"] > 0)
    if run["noisy"]:
        assert measure_size(result.text) <= 0.3 * len(output.encode())
    if not result.text.startswith(output.rstrip("\n")):
        full_output_path = Path(result.details["fullOutputPath"])
        assert f"Full output: {full_output_path}]" in result.text
        assert full_output_path.read_bytes().decode().rstrip("\n") == output.rstrip("\n")
        assert full_output_path.stat().st_mode & 0o777 == 0o600


async def test_49_failures_keep_complete_tracebacks(replay):
    text = (await replay("pytest -v", read_recording("pytest-49"), 1)).text
    compacted_text, note = text.split("\n\n[Left out: ")
    for index in range(49):
        assert f"FAILED tests/test_refund.py::test_order_{index:02} " in compacted_text
        assert f">       assert total == 100 + {index}, 'order {index} is wrong'" in compacted_text
    assert "passing tests (240 lines)" in note
    assert "lines at the … marks" not in note


@pytest.mark.parametrize("name", [name for name, run in RUNS.items() if run["exit"] > 0])
async def test_failures_are_kept_when_truncating_to_the_host_limit(replay, name):
    run = RUNS[name]
    filler = "".join(f"Some other line of the run, number {index}\n" for index in range(1500))
    text = (await replay(run["command"], f"{filler}{read_recording(name)}\n{filler[:4000]}", run["exit"])).text
    missing_substrings = [fact for fact in run["facts"] if fact not in text]
    assert [fact for fact in missing_substrings if not re.search("PASSED|warning|Entering", fact)] == []
    assert "lines at the … marks" in text


async def test_note_reports_failures_that_exceed_the_limit(replay):
    findings = "".join(f"src/m{index}.py:1: error: Name 'x' is not defined\n" for index in range(5000))
    text = (await replay("mypy src", f"{findings}Found 5000 errors in 5000 files\n", 1)).text
    assert len(text.encode()) <= 51_200
    assert "Found 5000 errors" in text
    assert "IMPORTANT ONES AMONG THEM" in text


async def test_killed_run_is_not_reported_as_passed(replay):
    result = await replay("pytest -v", read_recording("pytest-killed"), -9)
    assert result.is_error
    assert "test_hungry \n\n[Left out: " in result.text
    assert result.text.endswith("The command was killed by signal 9.")
    assert " passed" not in result.text
    assert "no tests" not in result.text


async def test_killed_parallel_run_keeps_unfinished_tests(replay):
    output = read_recording("pytest-parallel")
    output = output[: output.index("FAILED tests/test_refund.py::test_rounding")].rpartition("\n")[0]
    assert "test_refund.py::test_rounding" in (await replay("pytest -v -n 2", output, 137)).text


async def test_collection_error_is_not_reported_as_passed(replay):
    result = await replay("pytest -v", read_recording("pytest-collection"), 2)
    assert "Interrupted: 1 error during collection" in result.text
    assert " passed" not in result.text
    assert "no tests" not in result.text


async def test_failure_before_the_host_output_tail_is_kept(replay):
    output = read_recording("cargo-test-fail") + read_recording("cargo-test-pass") * 100
    text = (await replay("cargo test --no-fail-fast", output, 101)).text
    assert "tax is off" in text
    assert "[Showing the last" not in text


async def test_error_in_unknown_format_is_kept_after_truncation(replay):
    filler = "".join(f"step {index} of the generator\n" for index in range(3000))
    errors = "protoc failed on shop.proto\n--- FAIL: TestTax (0.00s)\n    tax_test.go:12: got 3, want 4\n"
    assert errors in (await replay("make", f"{read_recording('make-pass')}{filler}{errors}{filler}")).text


async def test_script_output_with_crlf_is_filtered_by_detected_format(replay):
    output = read_recording("pytest-fail").replace("\n", "\r\n")
    text = (await replay("make test", output, 2)).text
    assert [fact for fact in RUNS["pytest-fail"]["facts"] if fact not in text] == []
    assert measure_size(text) < 0.1 * len(output)


async def test_repeated_lines_are_collapsed_to_a_count(replay):
    text = (await replay("make", "make: starting\n" + "retrying the lock\n" * 200 + "gave up\n", 2)).text
    assert "retrying the lock\n[the line above, 199 more times]\ngave up" in text


async def test_long_diff_keeps_every_file_header(replay):
    hunk = "@@ -1,0 +1,80 @@\n" + "".join(f"+value_{index} = {index}\n" for index in range(80))
    output = "".join(
        f"diff --git a/m{index}.py b/m{index}.py\n--- a/m{index}.py\n+++ b/m{index}.py\n{hunk}" for index in range(60)
    )
    text = (await replay("git diff", output)).text
    assert all(f"diff --git a/m{index}.py" in text for index in range(60))
    assert text.startswith(output[:5000])


@pytest.mark.parametrize("command", ["git log -p", "git log -U5", "git log --cc"])
async def test_git_log_keeps_blank_lines_of_patches(replay, command):
    patch = "diff --git a/m.py b/m.py\n--- a/m.py\n+++ b/m.py\n@@ -1,3 +1,3 @@\n-a = 1\n+a = 2\n \n b = 3\n"
    text = (await replay(command, f"{read_recording('git-log')}\n{patch}")).text
    assert f"{patch}\n[Left out: commit headers" in text


@pytest.mark.parametrize(
    "command",
    [
        "cd . && pytest -v 2>&1",
        "CI=1 timeout 60 pytest -k 'a and (b or c)'",
        "env -u HOME pytest",
        "../bin/pytest \\\n  -v",
    ],
)
async def test_program_is_detected_after_wrappers(replay, command):
    assert "[Left out: passing tests" in (await replay(command, read_recording("pytest-pass"), program="pytest")).text


SHORT_DIFF = "".join(read_recording("git-diff-lock").splitlines(keepends=True)[:199])


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("git diff", SHORT_DIFF),
        ("git diff --stat -p", read_recording("git-diff-lock")),
        ("git diff package-lock.json", read_recording("git-diff-lock")),
        ("git push --porcelain", read_recording("git-clone")),
        ("git show HEAD:old.patch", read_recording("git-diff-lock")),
        ("git log --grep=leak", read_recording("git-log")),
        ("git grep PASSED", read_recording("pytest-pass")),
        ("rg PASSED", read_recording("pytest-colour")),
        ("make -n", read_recording("make-pass")),
        ("cargo run", read_recording("cargo-test-pass")),
        ("pytest -v && true", read_recording("pytest-pass")),
        ("pytest -v | cat", read_recording("pytest-pass")),
        ("pytest -v\ntrue", read_recording("pytest-pass")),
        ("pytest $(echo -v)", read_recording("pytest-pass")),
        ("pytest", "\x1b[1mnot a format that we know\x1b[0m\n" * 500),
        ("npm run bundle", "✓ built a module\n" * 500),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
async def test_unsupported_commands_and_formats_are_unchanged(replay, command, output):
    assert (await replay(command, output)).text == output


async def test_printed_build_log_is_unchanged(pi, replay):
    pi.write("build.log", read_recording("maven-fail"))
    assert (await pi.call("bash", command="cat build.log")).text == read_recording("maven-fail")
