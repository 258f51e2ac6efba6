"""Conversations in the terminal: streaming, approvals, aborts, rendering and exit."""

import json
import os
import signal
import subprocess
import termios

import pytest

from pi.testing import Reply, call, fail, say
from tests.support.cli import PI_EXECUTABLE
from tests.support.programs import is_running, require_tool
from tests.support.terminal import DOWN, ENTER, ESCAPE, UP, Terminal, encode_ctrl_key
from tests.support.waiting import wait_until

WAIT_FOR_FILE_COMMAND = "until [ -e go ]; do sleep 0.02; done"


def create_chunked_reply(text, chunk_size=5, **options):
    return Reply([text[start : start + chunk_size] for start in range(0, len(text), chunk_size)], **options)


def get_foreground_colors(terminal):
    return {cell.fg for row in terminal.screen.buffer.values() for cell in row.values()}


def test_approved_edit_renders_diff_reply_and_cost(cli, open_gated_terminal):
    cli.write("sum.py", "def add(a, b):\n    return a - b\n")
    replacement = {"oldText": "a - b", "newText": "a + b"}
    answer = "**Fixed.** A `Vec<T>` stays in __init__.py.\n\n```python\nassert add(1, 2) == 3\n```\n"
    cli.serve_model(
        call("read", path="sum.py"),
        call("edit", path="sum.py", edits=[replacement]),
        create_chunked_reply(answer),
        cost={"input": 1000},
    )
    terminal = open_gated_terminal()
    terminal.submit("fix it")
    terminal.expect("esc cancel")
    for part in ("Allow edit?", "-a - b", "+a + b", "The rule `careful` asks.", "Always allow edit *"):
        assert part in terminal.visible_text
    terminal.send(ENTER)
    terminal.expect("assert add(1, 2) == 3")
    terminal.expect_absent("stops\n")
    for part in ("› fix it", "read sum.py", "+2     return a + b", "Fixed. A Vec<T> stays in __init__.py.", "$0.300"):
        assert terminal.text.count(part) == 1, terminal.text
    assert {"red", "green"} <= get_foreground_colors(terminal)
    assert "a + b" in (cli.project / "sum.py").read_text()


@pytest.mark.parametrize("typed_keys", ["\r", "y\r", "yes please\r"])
def test_type_ahead_does_not_answer_permission_prompt(cli, open_gated_terminal, typed_keys):
    server = cli.serve_model(call("bash", command=WAIT_FOR_FILE_COMMAND), call("bash", command="touch guarded"))
    terminal = open_gated_terminal()
    terminal.submit("go")
    terminal.expect("until [")
    terminal.send("a draft ")
    terminal.expect("a draft")
    cli.write("go", "")
    terminal.expect("esc cancel")
    terminal.send(typed_keys)
    terminal.drain_output()
    assert "Allow bash?" in terminal.visible_text
    terminal.send(ESCAPE)
    terminal.expect("\ndone")
    assert "a draft" in terminal.visible_text
    assert not (cli.project / "guarded").exists()
    assert b"The user refused" in server.bodies[-1]


def test_permission_prompt_ignores_keys_until_input_is_idle(cli, open_gated_terminal):
    cli.serve_model(call("bash", command="touch guarded"))
    terminal = open_gated_terminal()
    terminal.submit("go")
    terminal.wait_until(lambda: terminal.send(ENTER) or "Allow bash?" in terminal.visible_text)
    for _ in range(50):
        terminal.send(ENTER)
        terminal.read_output()
    assert not (cli.project / "guarded").exists()
    terminal.select_option("Allow once")
    terminal.wait_until((cli.project / "guarded").exists)


def test_long_command_is_printed_in_full_before_approval(cli, open_gated_terminal):
    cli.serve_model(call("bash", command="\n".join(f"echo guarded {index}" for index in range(100)) + " \u202e"))
    terminal = open_gated_terminal()
    terminal.submit("go")
    terminal.expect("esc cancel")
    assert all(f"echo guarded {index}" in terminal.text for index in range(100))
    assert "\\u202e" in terminal.text


def test_selected_option_wraps_on_small_screen(cli, open_terminal):
    plugin = "from pi import *\n@hookimpl\ndef pi_tool_call(): return Ask('why ' * 60, scope='all ' * 12 + 'this')"
    cli.serve_model(call("bash", command="true"))
    terminal = open_terminal("go", plugin=plugin)
    terminal.expect("esc cancel")
    terminal.resize(40, 11)
    terminal.wait_until(
        lambda: all(part in terminal.visible_text for part in ("Allow bash?", "→ Allow once", "(in full above)"))
    )
    terminal.send(DOWN)
    terminal.wait_until(
        lambda: f"→ Allow {'all ' * 12}this for this session" in " ".join(terminal.visible_text.split())
    )


def test_new_session_restores_queued_text_and_removes_stale_widgets(cli, open_terminal):
    plugin = """
from pi import hookimpl
sessions = []
@hookimpl
def pi_session(ctx):
    sessions.append(ctx)
    ctx.ui.status("counter", f"session {len(sessions)}")
    if len(sessions) == 1:
        ctx.ui.widget("first", ["a stale widget"])
    yield
    ctx.ui.status("counter", None)
"""
    cli.serve_model(say("half", ending="hang"))
    terminal = open_terminal("go", plugin=plugin)
    terminal.expect("half")
    terminal.submit("queued")
    terminal.expect("Steering: queued")
    assert "a stale widget" in terminal.visible_text
    terminal.submit("/new")
    terminal.expect("This is a new session")
    assert "› queued" in terminal.visible_text
    assert "session 2" in terminal.visible_text
    assert "a stale widget" not in terminal.visible_text


def test_escape_aborts_stream_and_restores_queued_text(cli, open_terminal):
    cli.serve_model(say("half a rep", ending="hang"))
    terminal = open_terminal()
    terminal.submit("go")
    terminal.expect("half a rep")
    terminal.submit("queued")
    terminal.expect("Steering: queued")
    terminal.send(ESCAPE)
    terminal.expect("Aborted.")
    terminal.expect("› queued")
    terminal.send(ENTER)
    terminal.expect("done")
    assert terminal.text.count("half a rep") == 1


@pytest.mark.parametrize("is_user_command", [False, True])
def test_escape_aborts_command_and_terminates_its_processes(cli, open_terminal, is_user_command):
    command = "sleep 100 & echo $! > pid; echo begun-$((1+1)); wait"
    cli.serve_model(call("bash", command=command))
    terminal = open_terminal()
    terminal.submit(f"!{command}" if is_user_command else "go")
    terminal.expect("begun-2")
    terminal.send(ESCAPE)
    terminal.expect("Stopped." if is_user_command else "Aborted.")
    assert not is_running(int((cli.project / "pid").read_text()))


def test_keys_queue_and_dequeue_steering_and_follow_up_messages(cli, open_terminal):
    server = cli.serve_model(call("bash", command=WAIT_FOR_FILE_COMMAND), say("steered"), say("followed"))
    terminal = open_terminal()
    terminal.submit("go")
    terminal.expect("until [")
    terminal.submit("regret")
    terminal.expect("Steering: regret")
    terminal.send("\x1b[1;3A")
    terminal.expect("› regret")
    terminal.send(encode_ctrl_key("c") + "later" + ESCAPE + ENTER + "sooner" + ENTER)
    terminal.expect("Steering: sooner")
    terminal.expect("Follow-up: later")
    cli.write("go", "")
    terminal.expect("followed")
    for request, prompt in zip(server.requests[1:], ("sooner", "later"), strict=True):
        assert json.dumps(request["messages"][-1]).count(prompt) == 1
    assert b"regret" not in server.bodies[-1]


def test_double_exclamation_mark_excludes_shell_output_from_context(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal()
    terminal.submit("!echo seen-$((1+1))")
    terminal.expect("seen-2")
    terminal.submit("!!echo unseen-$((1+2))")
    terminal.expect("unseen-3")
    terminal.submit("go")
    terminal.expect("done")
    assert b"seen-2" in server.bodies[0]
    assert b"unseen-3" not in server.bodies[0]


def test_retry_shows_countdown_and_error(cli, open_terminal):
    cli.configure(retry={"baseDelayMs": 50_000})
    cli.serve_model(fail(503, "overloaded"))
    terminal = open_terminal()
    terminal.submit("go")
    terminal.expect("Retry 1 of 3 in ")
    terminal.expect("overloaded")


def test_keys_expand_tool_output_and_collapse_thinking(cli, open_terminal):
    cli.serve_model(Reply(thinking="A private thought.") + call("bash", command="seq 101 112"))
    terminal = open_terminal(rows=50)
    terminal.submit("go")
    terminal.expect("done")
    assert "102" not in terminal.text
    terminal.send(encode_ctrl_key("o"))
    terminal.expect("  102")
    terminal.send(encode_ctrl_key("t"))
    terminal.expect_absent("A private thought.")
    for text in ("Permissions are off", "› go", "  112", "done"):
        assert terminal.text.count(text) == 1, text


@pytest.mark.parametrize("columns", [40, 200])
def test_unicode_text_wraps_without_loss_at_any_width(cli, open_terminal, columns):
    words = ["नमस्ते", "你好世界", "🎉", *(f"word{index}" for index in range(400))]
    thinking_words = [f"idea{index}" for index in range(80)]
    server = cli.serve_model(create_chunked_reply(" ".join(words), 11, thinking=" ".join(thinking_words)))
    terminal = open_terminal(columns=columns)
    terminal.submit("कमल 中文 🙂")
    terminal.expect("word399")
    terminal.expect_absent("stops\n")
    assert "कमल 中文 🙂".encode() in server.bodies[0]
    assert [word for word in terminal.text.split() if word.startswith("word")] == words[3:]
    assert [word for word in terminal.text.split() if word.startswith("idea")] == thinking_words
    assert all(word.encode() in terminal.raw_output for word in words[:3])
    assert all(part in terminal.visible_text for part in ("project", "m1", "0% of 128k"))


def test_resize_preserves_transcript_and_draft(cli, open_terminal):
    cli.serve_model(say("the first reply"))
    terminal = open_terminal()
    terminal.submit("go")
    terminal.expect("the first reply")
    terminal.send("a draft")
    terminal.expect("a draft")
    for columns in (50, 140):
        terminal.resize(columns, 30)
        terminal.wait_until(lambda columns=columns: "─" * (columns - 1) in terminal.visible_text.splitlines())
        for text in ("the first reply", "a draft", "of 128k"):
            assert terminal.text.count(text) == 1, text


def test_tmux_reflow_does_not_duplicate_draft(cli):
    tmux_path = require_tool("tmux")
    cli.serve_model(say("filler\n" * 30 + "the first reply"))

    def run_tmux(*arguments):
        command = [tmux_path, "-u", "-f", os.devnull, "-S", "tmux.socket", *arguments]
        return subprocess.run(command, cwd=cli.root, env=cli.env, capture_output=True, text=True, check=True).stdout

    def capture_pane():
        return run_tmux("capture-pane", "-p", "-S", "-")

    run_tmux("new-session", "-d", "-x", "100", "-y", "30", "-c", cli.project, PI_EXECUTABLE, "-ne", "go")
    cli.callback(run_tmux, "kill-server")
    wait_until(lambda: "the first reply" in capture_pane() and "stops\n" not in capture_pane())
    run_tmux("send-keys", "-l", f"draft {'x' * 80}\ndraft {'y' * 80} end")
    wait_until(lambda: "y end" in capture_pane())
    run_tmux("resize-window", "-x", "30")
    wait_until(lambda: "\n  yyyy" in capture_pane())
    assert capture_pane().count("the first reply") == 1
    assert capture_pane().count("draft") == 2


def test_escape_sequences_are_escaped_and_not_interpreted(cli, open_terminal):
    payload = "\x1b]0;owned\x07\x1b[2J\x9b31m"
    cli.write(f"name{payload}.txt", payload)
    plugin = f"""
from rich.text import Text
from pi import Renderer, hookimpl
@hookimpl
def pi_renderers():
    return [Renderer("read", lambda result, is_expanded: Text({payload!r}, style="link {payload[:9]}"))]
@hookimpl
def pi_session(ctx):
    print({payload!r})
    ctx.ui.status("k", {payload!r})
    ctx.ui.widget("k", [{payload!r}])
    ctx.ui.notify({payload!r})
"""
    calls = call("bash", command="ls; cat name*") + call("read", path=f"name{payload}.txt")
    cli.serve_model(say(f"{payload} &#27;[2J\n```\n{payload}\n```", thinking=payload) + calls)
    terminal = open_terminal(plugin=plugin)
    terminal.submit("go")
    terminal.expect("done")
    terminal.send("@name")
    terminal.expect("→ name")
    terminal.send(encode_ctrl_key("c") + "/tree" + ENTER)
    terminal.expect("Continue from")
    assert terminal.text.count("\\x1b]0;owned\\x07") >= 8
    assert not any(
        sequence in terminal.raw_output for sequence in (b"\x1b]0;owned", b"\x1b[2J", "\x9b".encode(), b"\x1b]8;")
    )


@pytest.mark.parametrize(("expression", "error_name"), [("1 / 0", "ZeroDivisionError"), ("sys.exit()", "SystemExit")])
def test_failing_renderer_falls_back_to_plain_text(cli, open_terminal, expression, error_name):
    plugin = f"import sys, pi\n@pi.hookimpl\ndef pi_renderers(): return [pi.Renderer('bash', lambda *_: {expression})]"
    cli.serve_model(call("bash", command="echo plain-$((1+1))"))
    terminal = open_terminal(plugin=plugin)
    terminal.submit("go")
    terminal.expect("plain-2")
    terminal.expect(error_name)


def test_theme_and_no_color_determine_colors(cli, open_terminal):
    theme = {"vars": {"brand": "#ff0000"}, "colors": {"accent": "brand", "muted": "oklch(1 0 0)"}}
    cli.write(cli.agent_dir / "themes" / "mine.json", theme)
    colors_by_theme = {}
    for name in ("dark", "light", "mine", "none"):
        cli.configure(theme="dark" if name == "none" else name)
        cli.serve_model(say("# Title\n```python\nimport os\n```"))
        terminal = open_terminal("go", env={"NO_COLOR": "1"} if name == "none" else {})
        terminal.expect("import os")
        colors_by_theme[name] = get_foreground_colors(terminal)
    assert colors_by_theme["dark"] != colors_by_theme["light"]
    assert "ff0000" in colors_by_theme["mine"]
    assert colors_by_theme["none"] == {"default"}


@pytest.mark.parametrize(
    ("exit_trigger", "expected_exit_code"),
    [(encode_ctrl_key("d"), 0), (encode_ctrl_key("c") * 2, 0), ("/quit\r", 0), (signal.SIGTERM, 143)],
)
def test_terminal_modes_are_restored_at_exit(cli, open_terminal, exit_trigger, expected_exit_code):
    cli.serve_model()
    terminal = open_terminal("go")
    terminal.expect("done")
    terminal.expect_absent("stops\n")
    if isinstance(exit_trigger, str):
        terminal.send(exit_trigger)
    else:
        terminal.process.send_signal(exit_trigger)
    assert terminal.wait_for_exit() == expected_exit_code
    assert_terminal_restored(terminal)
    assert "Continue with: pi --session" in terminal.text


def assert_terminal_restored(terminal):
    assert termios.tcgetattr(terminal.master_fd)[3] & termios.ICANON
    assert terminal.raw_output.rfind(b"\x1b[?2004l") > terminal.raw_output.rfind(b"\x1b[?2004h")
    assert not terminal.screen.cursor.hidden


def test_terminal_modes_are_restored_after_startup_error(cli, open_terminal):
    cli.serve_model()
    terminal = open_terminal("--model", "nothing-like-it", ready_text=None)
    assert terminal.wait_for_exit() == 1
    assert "No model matches" in terminal.text
    assert_terminal_restored(terminal)


@pytest.mark.parametrize(("command", "expected_exit_code"), [("crash", 3), ("hang", 143)])
def test_terminal_modes_are_restored_after_crash_or_forced_exit(cli, open_terminal, command, expected_exit_code):
    plugin = """
import asyncio, os, signal, sys
from pi import Command, hookimpl
hang_requests = []
@hookimpl
def pi_commands():
    crash = Command("crash", "", lambda *_: asyncio.get_running_loop().call_soon(sys.exit, 3))
    return [crash, Command("hang", "", lambda *_: hang_requests.append(os.kill(os.getpid(), signal.SIGTERM)))]
@hookimpl
async def pi_session():
    yield
    if hang_requests:
        os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.sleep(100)
"""
    cli.serve_model()
    terminal = open_terminal(plugin=plugin)
    terminal.submit(f"/{command}")
    assert terminal.wait_for_exit() == expected_exit_code
    assert_terminal_restored(terminal)


def test_sighup_terminates_running_command(cli, open_terminal):
    cli.serve_model(call("bash", command="echo $$ > pid; echo begun-$((1+1)); sleep 100"))
    terminal = open_terminal("go")
    terminal.expect("begun-2")
    terminal.close_master()
    terminal.process.wait(timeout=60)
    wait_until(lambda: not is_running(int((cli.project / "pid").read_text())))


def test_suspend_returns_control_to_shell(cli):
    cli.serve_model()
    pi_path = cli.command[0]
    cli.command = ["bash", "--norc", "-i"]
    terminal = Terminal(cli, ready_text=None)
    terminal.submit(f"{pi_path} -ne")
    terminal.expect("of 128k")
    terminal.send("a draft" + encode_ctrl_key("z"))
    terminal.expect("Stopped")
    terminal.submit("echo shell-$((1+1)); fg")
    terminal.expect("shell-2")
    terminal.expect("› a draft")
    terminal.send(UP + DOWN + ENTER)
    terminal.expect("done")


def test_exit_waits_for_background_task(cli, open_terminal):
    plugin = """
import asyncio, os
from pi import hookimpl
async def wait_for_file():
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
    open("finished", "w").close()
@hookimpl
def pi_session(ctx):
    ctx.spawn(wait_for_file(), background="the indexer")
"""
    cli.serve_model()
    terminal = open_terminal(plugin=plugin)
    terminal.send(encode_ctrl_key("d"))
    terminal.expect("Waiting for the indexer")
    cli.write("go", "")
    assert terminal.wait_for_exit() == 0
    assert (cli.project / "finished").exists()
