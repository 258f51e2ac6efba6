import re

import pytest

from pi import MASK, Deny, hookimpl, replace
from pi.testing import call
from tests.support.programs import is_running, require_tool
from tests.support.waiting import wait_until_async

API_KEY = "sk-ant-api03-" + "a1B2" * 10


def build_log_with_one_error(megabytes):
    lines = [
        f"2026-01-01 12:00:{index % 60:02} INFO request {index} served in {index % 97} ms"
        for index in range(megabytes * 19_000)
    ]
    lines[len(lines) // 3] = "2026-01-01 12:00:07 ERROR disk quota exceeded on /var/spool"
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("shell", 'echo "it\'s $((6 * 7))"'),
        ("python", 'print(f"it\'s {6 * 7}")'),
        ("javascript", "-1; console.log(`it's ${6 * 7}`)"),
    ],
)
async def test_short_output_is_returned_unchanged(pi, language, code):
    if language == "javascript":
        require_tool("node")
    result = await pi.call("ctx_execute", language=language, code=code)
    assert result.text == "it's 42"
    assert not result.is_error


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("shell", 'echo "$FILE_CONTENT" | tail -n 1'),
        ("python", "from __future__ import annotations\nprint(FILE_CONTENT.splitlines()[-1])"),
        ("javascript", "console.log(FILE_CONTENT.trim().split(require('os').EOL).pop())"),
    ],
)
async def test_file_content_is_set_for_file_name_with_special_characters(pi, language, code):
    if language == "javascript":
        require_tool("node")
    name = 'it\'s "$(touch x)" 记 100%.txt'
    pi.write(name, "filler\n" * 40_000 + "最后 $HOME\n")
    assert (await pi.call("ctx_execute_file", path=name, language=language, code=code)).text == "最后 $HOME"


async def test_failure_reports_stderr_exit_code_and_original_line_numbers(pi):
    pi.write("a.txt", "x")
    result = await pi.call("ctx_execute_file", path="a.txt", language="python", code="print('so far')\n1 / 0")
    assert result.is_error
    assert re.fullmatch(r'so far\n\nstderr:\n.*"<code>", line 2.*ZeroDivisionError.*Exit code 1\.', result.text, re.S)


async def test_stderr_of_successful_run_is_indexed_but_not_returned(pi):
    result = await pi.call("ctx_execute", language="shell", code="echo 'mirror is down' >&2; echo fine")
    assert result.text.startswith("fine\n\n[stderr is indexed as ")
    assert "mirror" not in result.text
    assert "mirror is down" in (await pi.call("ctx_search", queries=["mirror"])).text


@pytest.mark.parametrize("intent", [None, "memory problems"])
async def test_error_keyword_matches_inside_identifier(pi, intent):
    code = "seq 10000; echo java.lang.OutOfMemoryError; seq 10000"
    assert "OutOfMemoryError" in (await pi.call("ctx_execute", language="shell", code=code, intent=intent)).text


@pytest.mark.parametrize("line_count", [1, 20_000], ids=["short", "indexed"])
async def test_rerun_removes_previous_output_from_index(pi, line_count):
    async def run_script(script):
        pi.write("job.sh", script)
        return (await pi.call("ctx_execute", language="shell", code="sh job.sh")).text

    assert "quota" in await run_script("seq 20000; echo 'error: quota' | tee /dev/stderr; exit 1")
    assert "quota" not in await run_script(f"seq {line_count}")
    assert "error: quota" not in (await pi.call("ctx_search", queries=["quota"])).text


async def test_timeout_is_in_milliseconds_and_terminates_process(pi):
    result = await pi.call("ctx_execute", language="shell", code="sleep 60", timeout=50)
    assert result.is_error
    assert result.text.endswith("Stopped after 50 ms.")


async def test_abort_terminates_batch(pi):
    pid_file = pi.project / "pid"
    commands = [{"label": "slow", "command": "echo $$ > pid.new; mv pid.new pid; exec sleep 60"}]
    session = await pi.open()
    pi.model.reply(call("ctx_batch_execute", commands=commands, queries=[]))
    await session.submit("go")
    await wait_until_async(pid_file.exists)
    await session.abort()
    assert "Aborted" in pi.results[0].text
    assert not is_running(pid_file.read_text())


@pytest.mark.parametrize(("megabytes", "intent"), [(5, "errors"), (1, None), (1, "why was the quota hit?")])
async def test_one_error_in_a_large_log_is_found_in_under_5_kb(pi, megabytes, intent):
    size = pi.write("app.log", build_log_with_one_error(megabytes)).stat().st_size
    result = await pi.call("ctx_execute", language="shell", code="cat app.log", intent=intent)
    assert size > megabytes * 10**6
    assert "ERROR disk quota exceeded" in result.text
    assert len(result.text.encode()) < 5000

    label = re.match(r'Indexed as "(.+?)"', result.text)[1]
    search_result = await pi.call("ctx_search", queries=['"request 12345"'], source=label)
    assert "request 12345 served" in search_result.text
    await pi.run("/ctx-stats")
    returned_bytes = len(result.text.encode()) + len(search_result.text.encode())
    assert re.search(rf"total +2 +{size:,} +{returned_bytes:,}\n", pi.ui.notices[-1])


@pytest.mark.parametrize(
    ("size", "intent", "is_indexed"),
    [(4900, "x", False), (5100, "x", True), (49_000, None, False), (50_500, None, True)],
)
async def test_output_is_indexed_only_above_inline_limit(pi, size, intent, is_indexed):
    result = await pi.call("ctx_execute", language="python", code=f"print('word ' * {size // 5})", intent=intent)
    assert result.text.startswith("Indexed as") == is_indexed


async def test_digest_of_non_ascii_output_is_bounded_and_reports_failure(pi):
    code = "import sys\nprint('数据库错误\\n' * 9000)\nprint('警告\\n' * 9000, file=sys.stderr)\nsys.exit('no licence')"
    result = await pi.call("ctx_execute", language="python", code=code, intent="错误")
    assert result.is_error
    assert result.text.endswith("no licence\n\nExit code 1.")
    assert len(result.text.encode()) < 5000


async def test_batch_searches_only_its_output_and_reports_failures(pi):
    await pi.call("ctx_index", content="The port is 1111.")
    pi.write("sub/config", "The port is 8080.\n")
    commands = [{"label": "config", "command": "cat config"}, {"label": "lint", "command": "echo bad tab >&2; exit 3"}]
    result = await pi.call("ctx_batch_execute", commands=commands, queries=["port", "zebra"], cwd="sub")
    assert result.is_error
    assert re.search(r'"batch:lint" .*Exit code 3\.\n.*\nbad tab', result.text)
    assert "[batch:config, line 1]\nThe port is 8080.\n\n## zebra\nNo section matches." in result.text
    assert "1111" not in result.text


async def test_batch_is_sequential_unless_concurrency_is_set(pi):
    sequential_commands = [
        {"label": str(index), "command": f"echo {index} >> order; sleep 0.02; echo {index} >> order"}
        for index in range(3)
    ]
    await pi.call("ctx_batch_execute", commands=sequential_commands, queries=[])
    assert (pi.project / "order").read_text().split() == list("001122")
    interdependent_commands = [
        {"label": label, "command": f"touch {label}; until [ -e {peer_label} ]; do sleep 0.01; done"}
        for label, peer_label in ("ab", "ba")
    ]
    assert not (
        await pi.call("ctx_batch_execute", commands=interdependent_commands, queries=[], concurrency=2)
    ).is_error


@pytest.mark.parametrize(
    ("tool", "args", "message"),
    [
        ("ctx_execute", {"language": "ruby", "code": ""}, "language"),
        ("ctx_execute", {"language": "shell", "code": "true", "cwd": "gone"}, "gone is not a directory"),
        ("ctx_execute", {"language": "python", "code": "#" * 200_000}, "longer than 120 KB"),
        ("ctx_execute_file", {"language": "python", "code": "", "path": "gone"}, "No such file"),
        ("ctx_batch_execute", {"commands": [{"label": "a", "command": ""}] * 2, "queries": []}, "unique label"),
        ("ctx_batch_execute", {"commands": [{"label": "a", "command": ""}], "queries": [], "concurrency": 9}, "<= 8"),
        ("ctx_index", {}, "either content or path"),
        ("ctx_search", {"queries": ["x"]}, "Nothing is indexed"),
        ("ctx_search", {"queries": []}, "at least one query"),
    ],
)
async def test_invalid_arguments_return_specific_error(pi, tool, args, message):
    result = await pi.call(tool, **args)
    assert result.is_error
    assert message in result.text


async def test_gates_receive_every_command_code_and_path_effect(pi):
    effects = []

    @hookimpl
    def pi_tool_call(call):
        effects.extend((effect.kind, effect.value, str(effect.path.relative_to(pi.project))) for effect in call.effects)
        return Deny("no")

    pi.use(pi_tool_call)
    await pi.call("ctx_execute", language="shell", code="touch ran", cwd="sub")
    await pi.call("ctx_execute_file", language="python", code="pass", path="a")
    await pi.call(
        "ctx_batch_execute", commands=[{"label": label, "command": f"touch {label}"} for label in "xy"], queries=[]
    )
    await pi.call("ctx_index", path="b")
    assert effects == [
        *[("shell", "touch ran", "sub"), ("read", "a", "a"), ("code", "pass", ".")],
        *[("shell", "touch x", "."), ("shell", "touch y", "."), ("read", "b", "b")],
    ]
    assert list(pi.project.iterdir()) == []


async def test_bash_and_read_deny_rules_apply_to_context_tools(pi):
    pi.use("permissions")
    pi.configure(permissions={"rules": {"bash": {"touch *": "deny"}, "read": {"*private.txt": "deny"}}})
    pi.write("private.txt", "the plan")
    pi.ui.available = False
    batch = [{"label": "a", "command": "echo fine"}, {"label": "b", "command": "touch ran"}]
    for result in [
        await pi.call("bash", command="touch ran"),
        await pi.call("ctx_execute", language="shell", code="touch ran"),
        await pi.call("ctx_batch_execute", commands=batch, queries=["fine"]),
        await pi.call("read", path="private.txt"),
        await pi.call("ctx_index", path="private.txt"),
        await pi.call("ctx_execute_file", path="private.txt", language="shell", code="echo hi"),
    ]:
        assert result.text.startswith("Denied"), result.tool_name
    for language, code in [("python", "import os; os.system('touch ran')"), ("javascript", "require('fs')")]:
        assert "needs approval" in (await pi.call("ctx_execute", language=language, code=code)).text
    assert not (pi.project / "ran").exists()
    assert (await pi.call("ctx_execute", language="shell", code="echo fine")).text == "fine"


async def test_shell_hook_wraps_executed_code(pi):
    @hookimpl
    def pi_shell(shell):
        return replace(shell, argv=("env", "WRAPPED=yes", *shell.argv))

    pi.use(pi_shell)
    assert (
        await pi.call("ctx_execute", language="python", code="import os; print(os.environ['WRAPPED'])")
    ).text == "yes"


async def test_secrets_are_not_indexed(pi):
    @hookimpl
    def pi_secrets():
        return ["opensesame77"]

    pi.use(pi_secrets)
    pi.write("app.log", f"login with opensesame77 and {API_KEY}\n" + "token = next(lexer)\n" * 400)
    await pi.call("ctx_execute", language="shell", code="cat app.log; cat app.log >&2", intent="login")
    await pi.call("ctx_index", path="app.log", source=f"log {API_KEY}")
    text = (await pi.call("ctx_search", queries=["login"], source="log")).text
    assert f"login with {MASK} and [redacted]\ntoken = next(lexer)" in text
    stored_bytes = b"".join(file.read_bytes() for file in pi.agent_dir.glob("projects/*/context_mode/*")).lower()
    assert b"login with" in stored_bytes
    assert b"opensesame77" not in stored_bytes
    assert b"a1b2a1b2" not in stored_bytes
