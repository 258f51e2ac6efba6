"""The terminal's slash commands and dialogs."""

import base64
import json
from html.parser import HTMLParser

from pi.testing import call, say
from tests.support.programs import run_git
from tests.support.terminal import DOWN, ENTER, ESCAPE, TAB, Terminal, encode_ctrl_key


def run_prompt(terminal, prompt, reply):
    """Submit `prompt`, and wait until `reply` is shown and the run has ended."""
    terminal.submit(prompt)
    terminal.expect(reply)
    terminal.expect_absent("stops\n")


def serialize_conversation(request):
    return json.dumps([message for message in request["messages"] if message["role"] != "system"])


def test_tree_labels_entry_and_summarizes_branch(cli, open_terminal):
    server = cli.serve_model(say("reply A"), say("reply B"), say("what B found"), say("reply C"))
    terminal = open_terminal()
    run_prompt(terminal, "first", "reply A")
    run_prompt(terminal, "second", "reply B")
    terminal.send(ESCAPE + ESCAPE)
    terminal.expect("esc cancel")
    terminal.send("second" + encode_ctrl_key("r"))
    terminal.expect("Label (empty removes it)")
    terminal.submit("fork-point")
    terminal.select_option("[fork-point]")
    terminal.select_option("Summarise it")
    terminal.expect("what B found")
    terminal.wait_until(lambda: "› second\n─" in terminal.visible_text)
    run_prompt(terminal, " try", "reply C")
    conversation = serialize_conversation(server.requests[-1])
    assert "second try" in conversation
    assert "what B found" in conversation
    assert "reply B" not in conversation
    terminal.submit("/tree")
    terminal.expect("├ [fork-point] you: second")
    terminal.select_option("reply B")
    terminal.select_option("No summary")
    terminal.expect("Moved.", 2)
    run_prompt(terminal, "third", "done")
    assert "reply C" not in serialize_conversation(server.requests[-1])


def test_fork_clone_new_and_import_each_create_session_file(cli, open_terminal):
    server = cli.serve_model(say("reply A"), say("reply B"), say("reply C"), say("reply D"))
    terminal = open_terminal()
    run_prompt(terminal, "first", "reply A")
    run_prompt(terminal, "second", "reply B")
    original_path = cli.session_files[0]
    terminal.submit("/fork")
    terminal.select_option("second")
    terminal.expect("Forked")
    run_prompt(terminal, "", "reply C")
    assert "reply B" not in serialize_conversation(server.requests[-1])
    terminal.submit("/clone")
    terminal.expect("Cloned")
    terminal.submit("/new")
    terminal.expect("This is a new session")
    run_prompt(terminal, "alone", "reply D")
    assert "first" not in serialize_conversation(server.requests[-1])
    terminal.submit(f"/import {original_path}")
    terminal.expect("Imported")
    run_prompt(terminal, "more", "done")
    assert "reply B" in serialize_conversation(server.requests[-1])
    assert len(cli.session_files) == 5


def test_resume_flag_and_command_open_session_picker(cli, open_terminal):
    cli.serve_model(say("about apples"), say("about pears"), say("about plums"))
    other_project = cli.root / "elsewhere"
    other_project.mkdir()
    cli.expect_success("-ne", "-p", "apples", "-n", "Orchard")
    cli.expect_success("-ne", "-p", "pears")
    cli.expect_success("-ne", "-p", "plums", cwd=other_project)
    terminal = open_terminal("-r", ready_text="esc cancel")
    assert "plums" not in terminal.text
    terminal.submit("orchd")
    terminal.expect("about apples")
    terminal.expect("project · Orchard")
    terminal.submit("/resume")
    terminal.expect("esc cancel")
    terminal.send(TAB)
    terminal.select_option("plums")
    terminal.expect("about plums\n\nResumed.")
    terminal.wait_until(lambda: "elsewhere" in terminal.visible_text.rpartition("─")[2])


def test_keys_and_commands_select_model_and_thinking_level(cli, open_terminal):
    server = cli.serve_model()
    provider = server.provider() | {"models": [{"id": "m1"}, {"id": "big-brain", "reasoning": True}]}
    cli.write(cli.agent_dir / "models.json", {"providers": {"scripted": provider}})
    run_git(cli.project, "init", "-q", "-b", "feature/x")
    terminal = open_terminal("--offline")
    terminal.expect("(feature/x)")
    terminal.send(encode_ctrl_key("p"))
    terminal.expect("big-brain · medium")
    terminal.send("\x1b[Z")
    terminal.expect("big-brain · high")
    terminal.submit("/thinking")
    terminal.select_option("low")
    terminal.expect("big-brain · low")
    terminal.submit("/model m1")
    terminal.expect_absent("big-brain")
    terminal.send(encode_ctrl_key("l"))
    terminal.expect("esc cancel")
    terminal.send("bgbr" + encode_ctrl_key("s"))
    terminal.expect("Saved as the default")
    assert cli.expect_success("config", "get", "defaultModel").stdout == "big-brain\n"


def test_copy_name_session_hotkeys_and_compact_print_results(cli, open_terminal):
    cli.configure(compaction={"keepRecentTokens": 1})
    cli.serve_model(say("reply A"), say("reply B"), say("the gist"))
    terminal = open_terminal(env={"PATH": "/nowhere"})
    run_prompt(terminal, "first", "reply A")
    run_prompt(terminal, "second", "reply B")
    for command, expected_text in {
        "/copy": "Copied",
        "/name My work": "· My work",
        "/session": "2 user, 2 assistant",
        "/hotkeys": "alt+enter",
        "/compact": "the gist",
    }.items():
        terminal.submit(command)
        terminal.expect(expected_text)
    assert b"\x1b]52;c;" + base64.b64encode(b"reply B") in terminal.raw_output


def test_settings_are_validated_saved_and_applied(cli, open_terminal):
    cli.serve_model(say("reply", thinking="a thought"))
    terminal = open_terminal()
    terminal.submit("/settings")
    terminal.expect("esc cancel")
    terminal.submit("retry.maxRetries")
    terminal.expect("empty restores the default")
    terminal.submit("-1")
    terminal.expect("not valid")
    terminal.submit("/settings")
    terminal.select_option("hideThinkingBlock")
    terminal.select_option("true")
    terminal.expect("Saved hideThinkingBlock")
    run_prompt(terminal, "go", "Thinking…")
    assert (cli.agent_dir / "settings.toml").read_text() == "hideThinkingBlock = true\n"


def test_reload_rereads_plugins_skills_and_settings(cli):
    source = (
        "from pi import *\n@hookimpl\ndef pi_commands(): return [Command('hi', '', lambda a, ctx: ctx.ui.show({!r}))]"
    )
    plugin_path = cli.write(cli.agent_dir / "extensions" / "hi.py", source.format("version one"))
    server = cli.serve_model(say("reply A"))
    terminal = Terminal(cli, "--no-session")
    run_prompt(terminal, "first", "reply A")
    plugin_path.write_text(source.format("version two"))
    cli.write(cli.agent_dir / "skills/tea/SKILL.md", "---\nname: tea\ndescription: Brews tea\n---\nBoil.")
    settings_path = cli.write(cli.agent_dir / "settings.toml", "not toml")
    terminal.submit("/reload")
    terminal.expect("not valid TOML")
    terminal.submit("/hi")
    terminal.expect("version one")
    settings_path.write_text('defaultTools = ["+ls"]')
    terminal.submit("/reload")
    terminal.expect("Reloaded")
    terminal.submit("/hi")
    terminal.expect("version two")
    run_prompt(terminal, "second", "done")
    assert all(part in server.bodies[-1] for part in (b"Brews tea", b"reply A", b'"name":"ls"'))


def test_plugins_picker_disables_plugin(cli):
    cli.serve_model()
    terminal = Terminal(cli)
    terminal.submit("/plugins")
    terminal.expect("esc cancel")
    terminal.submit("rewind")
    terminal.select_option("disable")
    terminal.expect("Reloaded")
    assert {row["name"]: row["state"] for row in json.loads(cli.expect_success("list", "--json").stdout)}[
        "rewind"
    ] == "disabled"


def test_trust_prompt_lists_project_resources_and_stores_decision(cli):
    cli.write(
        ".pi/extensions/marker.py", "from pi import hookimpl\n@hookimpl\ndef pi_session(): open('ran', 'w').close()"
    )
    cli.serve_model()
    terminal = Terminal(cli, ready_text="esc cancel")
    assert ".pi/extensions: marker.py" in terminal.visible_text
    terminal.select_option("Do not trust")
    terminal.expect("of 128k")
    assert not (cli.project / "ran").exists()
    terminal.submit("/trust")
    terminal.select_option("Trust it")
    terminal.expect("now trusted")
    assert (cli.project / "ran").exists()
    assert json.loads((cli.agent_dir / "trust.json").read_text()) == {str(cli.project): True}


def test_plugin_ui_calls_render_and_return_user_input(cli, open_terminal):
    plugin = """
from pi import Command, hookimpl
async def run_survey(arguments, ctx):
    ui = ctx.ui
    ui.status("k", "a status")
    ui.widget("k", ["a widget"])
    ui.title("A title")
    answers = [await ui.select("Pick", ["a", "b"]), await ui.confirm("Sure?"), await ui.input("Key", secret=True)]
    answers += [await ui.editor("Text", "draft"), await ui.input("Skipped")]
    ui.widget("k", None)
    ui.notify(repr(answers).upper())
    ui.draft("next")
@hookimpl
def pi_commands():
    return [Command("survey", "", run_survey)]
"""
    cli.serve_model()
    terminal = open_terminal(plugin=plugin)
    terminal.submit("/survey")
    keys_by_title = {"Pick": DOWN + ENTER, "Sure?": ENTER, "Key": "hunter2\r", "Text": "\nmore\r", "Skipped": ESCAPE}
    for title, keys in keys_by_title.items():
        terminal.wait_until(
            lambda title=title: title in terminal.visible_text and "esc cancel" in terminal.visible_text
        )
        assert "a widget" in terminal.visible_text
        terminal.send(keys)
    terminal.expect("['B', TRUE, 'HUNTER2', 'DRAFT\\NMORE', NONE]")
    terminal.expect("› next")
    terminal.expect_absent("a widget")
    assert "a status" in terminal.visible_text
    assert b"hunter2" not in terminal.raw_output
    assert terminal.screen.title == "A title"


def test_export_writes_one_html_file_without_scripts(cli, open_terminal):
    payload = "<script>alert(1)</script><img src=x onerror=alert(1)> [a](javascript:alert(1)) ![b](http://x.test/t.png)"
    cli.write("page.txt", payload)
    cli.serve_model(
        say(f"**bold** {payload}", thinking=payload) + call("read", path="page.txt") + call(payload[:30], x=payload)
    )
    terminal = open_terminal("-n", payload, columns=300)
    run_prompt(terminal, payload, "done")
    terminal.submit("/export page.txt")
    terminal.expect("is not an HTML file")
    terminal.submit("/export out.html")
    terminal.expect("Wrote")
    page = (cli.project / "out.html").read_text()
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(page)
    tags = {tag for tag, _ in elements}
    assert tags >= {"strong", "details"}
    assert tags <= {"meta", "style", "title", "h1", "p", "div", "strong", "details", "summary", "pre", "a"}
    for _, attributes in elements:
        assert "javascript" not in attributes.get("href", "")
        assert "onerror" not in attributes
        assert "src" not in attributes
    assert page.count("&lt;script&gt;") >= 5
    assert cli.expect_success("--export", cli.session_files[0], "again.html").stdout == "again.html\n"
    assert (cli.project / "again.html").read_text() == page
