import json
from pathlib import Path

import pytest

from pi import MASK, Context, Deny, PiError, hookimpl, tool
from tests.plugins.rtk.replay import install_fake_program, read_recording

LEGACY_FILE = "extensions/pi-rtk-optimizer/config.json"
PASSING_OUTPUT = read_recording("pytest-pass")


@pytest.mark.parametrize(
    ("key", "command", "name"),
    [
        ("enabled", "pytest", "pytest-pass"),
        ("aggregateTestOutput", "pytest", "pytest-pass"),
        ("filterBuildOutput", "make", "make-pass"),
        ("compactGitOutput", "git diff", "git-diff-lock"),
        ("aggregateLinterOutput", "ruff check", "ruff-fail"),
    ],
)
async def test_each_filter_can_be_disabled(pi, replay, key, command, name):
    pi.configure(rtk={"outputCompaction": {key: False}})
    assert (await replay(command, read_recording(name))).text == read_recording(name)


async def test_ansi_stripping_and_truncation_can_be_disabled(pi, replay):
    pi.configure(rtk={"outputCompaction": {"stripAnsi": False, "truncate": {"enabled": False}}})
    assert "\x1b[" in (await replay("npm test", read_recording("npm-vitest-fail"), 1)).text
    captured_output = "".join(f"captured line {index}\n" for index in range(1000))
    assert captured_output in (await replay("pytest -s", captured_output + PASSING_OUTPUT)).text


async def test_settings_override_the_legacy_file(pi, replay):
    legacy = {"mode": "rewrite", "outputCompaction": {"aggregateTestOutput": False, "filterBuildOutput": False}}
    pi.write(pi.agent_dir / LEGACY_FILE, "\ufeff" + json.dumps(legacy, indent=2).replace("\n", "\r\n"))
    pi.configure(rtk={"outputCompaction": {"filterBuildOutput": True}})
    assert (await replay("pytest", PASSING_OUTPUT)).text == PASSING_OUTPUT
    assert "[Left out: " in (await replay("make", read_recording("make-pass"))).text


async def test_internal_error_is_reported_and_output_is_unchanged(pi, replay):
    pi.write(pi.agent_dir / LEGACY_FILE, '{"enabled": "yes"}')
    assert (await replay("pytest", PASSING_OUTPUT)).text == PASSING_OUTPUT
    assert any("config.json: `rtk.enabled` is not valid" in notice for notice in [*pi.ui.notices, *pi.take_failures()])


async def test_output_that_cannot_be_saved_is_not_compacted(pi, replay):
    await pi.run()
    pi.write(pi.session.path.with_suffix(".data") / "rtk", "not a directory")
    assert (await replay("pytest", PASSING_OUTPUT)).text == PASSING_OUTPUT
    assert "rtk did not compact the output" in pi.ui.notices[-1]


@pytest.mark.parametrize("repeat_count", [1, 10], ids=["saved by rtk", "saved by the host"])
async def test_full_output_is_masked_and_readable(pi, replay, repeat_count):
    @hookimpl
    def pi_secrets():
        return ["test_total[7]"]

    pi.use(pi_secrets)
    path = (await replay("pytest", PASSING_OUTPUT * repeat_count)).details["fullOutputPath"]
    assert Path(path).read_text() == PASSING_OUTPUT.replace("test_total[7]", MASK) * repeat_count
    assert "test_total[8] PASSED" in (await pi.call("read", path=path)).text


async def test_other_tools_and_plugin_calls_are_not_compacted(pi, replay):
    @tool
    async def relay(ctx: Context, command: str) -> str:
        """Run a command."""
        return (await ctx.call_tool("bash", command=command)).text

    pi.use(relay)
    pi.configure(defaultTools=["+grep"])
    await replay("pytest", PASSING_OUTPUT)
    pi.write("run.log", PASSING_OUTPUT)
    assert (await pi.call("relay", command="pytest")).text == PASSING_OUTPUT
    assert (await pi.call("read", path="run.log")).text == PASSING_OUTPUT
    assert (await pi.call("grep", pattern="PASSED")).text.count("PASSED") >= 20


async def test_read_compaction_is_opt_in_and_skips_ranges_and_skills(pi, replay):
    pi.configure(rtk={"outputCompaction": {"readCompaction": {"enabled": True}}})
    source = "".join(
        f"def step_{index}():\n" + f"    total = {index} * 1000000 + offset\n    log(total)\n" * 5
        for index in range(150)
    )
    pi.write("long.py", source)
    pi.write("SKILL.md", source)
    text = (await pi.call("read", path="long.py")).text
    assert len(text) < 12_300
    assert all(f"def step_{index}():" in text for index in range(150))
    assert "read long.py with offset and limit" in text
    assert (await pi.call("read", path="long.py", offset=1)).text == source
    assert (await pi.call("read", path="SKILL.md")).text == source


@pytest.mark.parametrize(
    ("is_rewriting_enabled", "exit_code", "command", "expected"),
    [
        (None, 0, "echo own", "own\n"),
        (True, 0, "echo own", "rewritten\n"),
        (True, 3, "echo own", "rewritten\n"),
        (True, 1, "echo own", "own\n"),
        (True, None, "echo own", "own\n"),
        (True, 0, "echo own | grep own", "own\n"),
    ],
)
async def test_command_is_rewritten_only_if_enabled_and_rtk_succeeds(
    pi, replay, tmp_path, is_rewriting_enabled, exit_code, command, expected
):
    pi.write(
        pi.agent_dir / LEGACY_FILE,
        json.dumps({"commandRewritingEnabled": True} if is_rewriting_enabled else {"mode": "rewrite"}),
    )
    if exit_code is not None:
        install_fake_program(tmp_path / "bin", "rtk", "echo rewritten\n", exit_code)
    assert (await pi.call("bash", command=command)).text == expected


async def test_gates_evaluate_the_rewritten_command(pi, replay, tmp_path):
    @hookimpl
    def pi_tool_call(call):
        return Deny(f"saw {call.effects[0].value}")

    pi.use(pi_tool_call)
    pi.configure(rtk={"commandRewritingEnabled": True})
    install_fake_program(tmp_path / "bin", "rtk", "rtk git status\n")
    assert "saw rtk git status" in (await pi.call("bash", command="git status")).text


async def test_stats_report_measured_bytes(pi, replay):
    result = await replay("pytest", PASSING_OUTPUT)
    await pi.run("/rtk stats")
    assert pi.ui.notices[-1].split("\n")[-1].split()[:4] == [
        "total",
        "1",
        f"{len(PASSING_OUTPUT):,}",
        f"{len(result.text.encode()):,}",
    ]
    await pi.run("/rtk clear-stats")
    await pi.run("/rtk stats")
    assert pi.ui.notices[-1].startswith("No savings")


async def test_show_path_verify_and_reset_actions(pi, replay, tmp_path):
    async def run_command(command):
        await pi.run(command)
        return " ".join(pi.ui.notices[-1].split())

    legacy = pi.write(pi.agent_dir / LEGACY_FILE, '{"enabled": false}')
    pi.write(pi.agent_dir / "settings.toml", "# mine\ntheme = 'dark'\n[rtk.outputCompaction]\nstripAnsi = false\n")
    assert "rtk.enabled false" in await run_command("/rtk")
    assert str(legacy) in await run_command("/rtk path")
    assert "No rtk program" in await run_command("/rtk verify")
    install_fake_program(tmp_path / "bin", "rtk", "rtk 9.9\n")
    assert "is rtk 9.9" in await run_command("/rtk verify")

    pi.ui.answer(False, True)
    assert await run_command("/rtk reset") == "Nothing was changed."
    await pi.run("/rtk reset")
    assert "[Left out: " in (await replay("pytest", PASSING_OUTPUT)).text
    await pi.restart()
    settings_text = await run_command("/rtk show")
    assert "rtk.enabled true" in settings_text
    assert "stripAnsi true" in settings_text
    assert (pi.agent_dir / "settings.toml").read_text().startswith("# mine\ntheme = 'dark'\n")
    assert legacy.read_text() == '{"enabled": false}'
    with pytest.raises(PiError, match="Use one of show"):
        await pi.run("/rtk nonsense")
