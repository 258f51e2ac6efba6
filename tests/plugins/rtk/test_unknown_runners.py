"""Output that may report a failure loses only the lines that a format recognizes as noise."""

import pytest

from tests.plugins.rtk.replay import read_recording
from tests.support.programs import require_tool

FAILURE = "scenario refund_rounding: got 2.67, expected 2.68\n"
MAKE_ERROR = "make: *** [Makefile:2: test] Error 1\n"
CARGO_PROGRESS = "".join(f"   Compiling part{index} v0.1.0\n" for index in range(200))
WRAPPER_OUTPUT = {
    "make test": ("", MAKE_ERROR),
    "just test": (read_recording("make-pass"), "error: Recipe `test` failed on line 2 with exit code 1\n"),
    "npm test": ("> test\n> runner\n\n", "npm error Lifecycle script `test` failed with error:\n"),
    "yarn test": (read_recording("npm-jest-pass"), "error Command failed with exit code 1.\n"),
    "tox": (read_recording("pytest-pass"), "  py315: FAIL code 1 (1.20 seconds)\n"),
    "cargo test": (CARGO_PROGRESS, "error: test failed, to rerun pass `--test scenarios`\n"),
    "mvn verify": ("[INFO] Scanning for projects...\n", "[INFO] BUILD FAILURE\n"),
    "git push": (read_recording("git-clone"), "error: failed to push some refs\n"),
}
"""For each command, what it prints before and after the output of the unknown runner."""


def build_runner_output(line_count=800, template="scenario number_{index} holds\n", failure=FAILURE):
    lines = [template.format(index=index) for index in range(line_count)]
    lines.insert(line_count * 2 // 3, failure)
    return "".join(lines)


@pytest.mark.parametrize("exit_code", [0, 2])
@pytest.mark.parametrize("command", WRAPPER_OUTPUT)
async def test_wrapper_keeps_all_output_of_unknown_runner(replay, command, exit_code):
    prefix, suffix = WRAPPER_OUTPUT[command]
    runner_output = build_runner_output()
    result = await replay(command, prefix + runner_output + suffix, exit_code)
    assert runner_output in result.text


@pytest.mark.parametrize(
    ("recipe", "command"),
    [
        ("./runner", "make test"),
        ("-./runner", "make test"),
        ("./runner || true", "make -w test"),
        ("./runner | cat", "make -w test"),
        ("./runner", "make test || true"),
        ("./runner", "make test 2>&1 | cat"),
    ],
)
async def test_real_make_keeps_failure_whatever_the_exit_code(pi, recipe, command):
    require_tool("make")
    pi.use("rtk")
    runner_output = build_runner_output()
    pi.write("report.txt", runner_output)
    pi.write("runner", "#!/bin/sh\ncat report.txt\nexit 1\n").chmod(0o755)
    pi.write("Makefile", f"test:\n\t{recipe}\n")
    assert runner_output in (await pi.call("bash", command=command)).text


async def test_failed_known_runner_keeps_unrecognized_lines_and_drops_noise(replay):
    captured_output = build_runner_output()
    result = await replay("pytest -v", captured_output + read_recording("pytest-fail"), 1)
    assert captured_output in result.text
    assert "[Left out: passing tests (240 lines)" in result.text


async def test_successful_known_runner_is_truncated_to_max_chars(replay):
    result = await replay("pytest -v -s", build_runner_output(failure="") + read_recording("pytest-pass"))
    assert len(result.text) < 12_500
    assert "240 passed" in result.text


@pytest.mark.parametrize(
    "runner_output",
    [
        pytest.param("x" * 20_000 + FAILURE, id="long line"),
        pytest.param("x" * 50_800 + FAILURE, id="just below the byte limit"),
        pytest.param(build_runner_output(1995, "{index} holds\n"), id="just below the line limit"),
    ],
)
async def test_failed_output_within_host_limit_is_complete(replay, runner_output):
    assert runner_output in (await replay("make test", runner_output + MAKE_ERROR, 2)).text


@pytest.mark.parametrize("exit_code", [0, 2])
@pytest.mark.parametrize(
    ("template", "failure"),
    [
        ("scenario number_{index} holds\n", FAILURE),
        ("scenario number_{index} holds\n", "scenario number_77 differs\n"),
        ("GOOD {index:x}_case\n", "BAD beef_case\n"),
        ("handles_error_{index} holds\n", FAILURE),
        ("spec/cart.lua:{index} holds\n", FAILURE),
    ],
)
async def test_outlier_line_survives_output_above_host_limit(replay, template, failure, exit_code):
    result = await replay("make test", build_runner_output(9000, template, failure) + MAKE_ERROR, exit_code)
    assert failure in result.text
    assert "may report a failure" in result.text
    assert len(result.text.encode()) <= 51_200


async def test_long_line_uses_remaining_space_above_host_limit(replay):
    report = "x" * 20_000 + FAILURE + "y" * 70_000 + "\n"
    assert FAILURE in (await replay("make test", report + MAKE_ERROR, 2)).text


@pytest.mark.parametrize(
    ("command", "noise", "failure"),
    [
        ("mvn verify", read_recording("maven-pass"), "[INFO] --- FAIL: TestTax (0.00s)\n"),
        ("mvn verify", read_recording("maven-pass"), "[INFO] --- expected/tax.txt\n"),
        ("cargo test", CARGO_PROGRESS, "  Checking schema v2 ... mismatch\n"),
        ("npm test", read_recording("npm-jest-pass"), "✓ 799 scenarios, ✗ 1 scenario\n"),
        ("make test", read_recording("make-pass"), "gcc loops.c differs\nclang loops.c holds\ngcc calls.c holds\n"),
        ("make test", read_recording("make-pass"), "gcc -O2 loops.c FAILED\ngcc -O3 loops.c holds\n"),
    ],
    ids=lambda value: value.strip() if len(value) < 80 else "",
)
async def test_failure_that_resembles_noise_is_kept(replay, command, noise, failure):
    result = await replay(command, f"{noise}{failure}1\n2\n3\n", 1)
    assert failure in result.text
    assert "[Left out: " in result.text
