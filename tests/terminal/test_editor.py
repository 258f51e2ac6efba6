"""The prompt editor: keys, pastes, history and completion."""

import pytest
from PIL import Image

from tests.support.terminal import BACKSPACE, DOWN, ENTER, TAB, UP, encode_ctrl_key


def wait_for_prompt(terminal, server, request_number=1):
    """Wait for the request `request_number`, counted from 1, and return the text of its last message."""
    terminal.wait_until(lambda: len(server.bodies) >= request_number)
    content = server.requests[request_number - 1]["messages"][-1]["content"]
    return content if isinstance(content, str) else content[0]["text"]


def test_newline_keys_insert_line_breaks(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal()
    terminal.submit("a" + encode_ctrl_key("j") + "b\x1b[27;2;13~c\x1b[13;2ud\\\re")
    assert wait_for_prompt(terminal, server) == "a\nb\nc\nd\ne"


def test_unknown_escape_sequences_insert_no_text(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal()
    terminal.submit("a\x1b[27;6;80~b\x1b[46;5u\x1b[32;2uc[1;2~!\x1b[127;2u")
    assert wait_for_prompt(terminal, server) == "ab c[1;2~"


def test_arrow_keys_move_between_rows_of_wrapped_line(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal(columns=42)
    terminal.submit("earlier")
    terminal.submit("a" * 100 + UP + UP + "1" + DOWN + "2")
    assert wait_for_prompt(terminal, server, 2) == "a" * 20 + "1" + "a" * 40 + "2" + "a" * 40


def test_large_paste_collapses_to_marker_and_is_submitted_in_full(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal()
    lines = [f"line {index}" for index in range(2000)]
    terminal.send("see \x1b[200~" + "\r".join(lines) + "\x1b[201~")
    terminal.expect("see [paste #1: 2,000 lines]")
    assert not server.bodies
    terminal.send(f"\x1b[200~{'regret' * 200}\x1b[201~{BACKSPACE}{ENTER}")
    assert wait_for_prompt(terminal, server) == "see " + "\n".join(lines)


def test_history_persists_across_processes_with_api_key_masked(cli, open_terminal):
    api_key = "sk-test-0123456789abcdef0123"
    server = cli.serve_model()
    for keys in (f"remember {api_key}", UP):
        terminal = open_terminal("--model", "scripted/m1", env={"GROQ_API_KEY": api_key})
        terminal.send(keys)
        terminal.expect("› remember")
        terminal.send(ENTER)
        terminal.expect("done")
    assert wait_for_prompt(terminal, server, 2).startswith("remember ")
    assert not [path for path in cli.agent_dir.rglob("*") if path.is_file() and api_key.encode() in path.read_bytes()]


def test_completion_covers_commands_arguments_and_paths(cli, open_terminal):
    cli.write("src/deep/parser_rules.py", "")
    cli.write("my notes.md", "")
    server = cli.serve_model(reasoning=True)
    terminal = open_terminal()
    terminal.send("/thnk")
    terminal.expect("Select the thinking level")
    terminal.send(TAB + "hi")
    terminal.expect("→ high")
    terminal.send(TAB + ENTER)
    terminal.expect("m1 · high")
    terminal.send("read @prsrrul")
    terminal.expect("→ src/deep/parser_rules.py")
    terminal.send(ENTER + "@notes")
    terminal.expect("→ my notes.md")
    terminal.send(TAB + "sr" + TAB)
    terminal.expect('md" src/')
    terminal.send(ENTER)
    assert wait_for_prompt(terminal, server) == 'read @src/deep/parser_rules.py @"my notes.md" src/'


def test_pi_complete_path_hook_supplies_menu_options(cli, open_terminal):
    cli.serve_model()
    terminal = open_terminal(
        plugin="from pi import hookimpl\n@hookimpl\ndef pi_complete_path(query): return [f'ranked/{query}.py']"
    )
    terminal.send("@abc")
    terminal.expect("→ ranked/abc.py")


def test_unknown_command_is_restored_to_editor_without_request(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal()
    terminal.submit("/modle something")
    terminal.expect("Did you mean /model?")
    terminal.expect("› /modle something")
    assert not server.bodies


def test_external_editor_replaces_text(cli, open_terminal):
    server = cli.serve_model()
    terminal = open_terminal(env={"VISUAL": "sed -i s/rough/polished/"})
    terminal.send("a rough text" + encode_ctrl_key("g"))
    terminal.expect("a polished text")
    terminal.send(ENTER)
    assert wait_for_prompt(terminal, server) == "a polished text"


@pytest.mark.parametrize("keys", ["see my\\ shot.png, please", "see '{project}/my shot.png'", encode_ctrl_key("v")])
def test_image_is_attached_by_path_or_from_clipboard(cli, open_terminal, keys):
    Image.new("RGB", (4, 4)).save(cli.project / "my shot.png")
    cli.write("bin/xclip", f"#!/bin/sh\ncat '{cli.project}/my shot.png'").chmod(0o755)
    server = cli.serve_model(input=["text", "image"])
    terminal = open_terminal(
        env={"DISPLAY": ":77", "WAYLAND_DISPLAY": "", "PATH": f"{cli.project}/bin:{cli.env['PATH']}"}
    )
    terminal.send(keys.format(project=cli.project))
    terminal.wait_until(lambda: ".png" in "".join(terminal.visible_text.split()))
    terminal.send(ENTER)
    terminal.expect("done")
    assert b"data:image/png;base64," in server.bodies[0]


def test_keybindings_file_overrides_keys_and_reports_invalid_entries(cli, open_terminal):
    keymap = '{"tui.input.submit": "Ctrl+S", "tui.input.newLine": ["enter"], "app.exit": "hyper+x", "app.claer": []}'
    cli.write(cli.agent_dir / "keybindings.json", '\ufeff{"tui.altScreen.top": "f3", ' + keymap[1:])
    server = cli.serve_model()
    terminal = open_terminal(columns=200)
    terminal.expect("invalid key 'hyper+x'")
    terminal.expect("Did you mean app.clear?")
    assert "altScreen" not in terminal.text
    terminal.send("a" + ENTER + "b" + encode_ctrl_key("s"))
    assert wait_for_prompt(terminal, server) == "a\nb"
