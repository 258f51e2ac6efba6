"""The contract of each hook, tested with plugins that use the public API."""

import inspect
import re
from pathlib import Path

import pytest

from pi import (
    Command,
    Deny,
    Input,
    NavigationRefused,
    Options,
    PiError,
    Renderer,
    Resource,
    Summary,
    UserMessage,
    hookimpl,
    hookspec,
    replace,
    tool,
)
from pi.events import AgentSettled, MessageEnd
from pi.host import hookspecs
from tests.support.programs import DATA_DIRECTORY


def test_every_hook_has_a_docstring_and_a_test():
    test_sources = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py"))
    for name, spec in inspect.getmembers(hookspecs, inspect.isfunction):
        assert spec.__doc__, f"{name} has no docstring"
        assert re.search(rf"def test_{name}(_|\()", test_sources), f"{name} has no test_{name}…"


async def test_pi_tools_and_gate_of_the_documented_example(pi):
    pi.use(DATA_DIRECTORY / "tidy.py")
    assert (await pi.call("word_count", text="a b c")).text == "3"
    result = await pi.call("bash", command="touch made; git commit --no-verify")
    assert result.is_error
    assert "Commit hooks must run here." in result.text
    assert not (pi.project / "made").exists()


async def test_duplicate_tool_name_is_reported_unless_it_is_an_override(pi):
    @tool(name="read")
    def read_duplicate() -> str:
        return "clash"

    @tool(name="bash", override=True)
    def run_override() -> str:
        return "mine"

    pi.use(read_duplicate, run_override)
    pi.write("a", "file")
    assert (await pi.call("read", path="a")).text == "file"
    assert (await pi.call("bash")).text == "mine"
    assert "already comes from 'builtin:tools'" in pi.take_failures()[0]


async def test_pi_commands_registers_slash_commands(pi):
    @hookimpl
    def pi_commands():
        return [
            Command("ask", "", lambda text, ctx: f"Explain {text}"),
            Command("say", "", lambda text, ctx: ctx.ui.show(text)),
        ]

    pi.use(pi_commands)
    assert await pi.run("/say hello") is None
    assert pi.ui.notices == ["hello"]
    await pi.run("/ask monads")
    assert pi.model.requests[0].messages[0].text == "Explain monads"
    await pi.run("/etc/hosts is odd")
    assert "/etc/hosts is odd" in pi.model.sent


async def test_pi_providers_registers_models(pi):
    await pi.open(model="m2:high")
    reply = await pi.run()
    assert reply.provider == "scripted"
    assert reply.model == "m2"
    assert reply.thinking_level == "high"


def test_pi_flags_registers_command_line_flags(cli):
    cli.serve_model()
    plugin = cli.write(
        "flags.py",
        "from pi import *\n"
        "@hookimpl\ndef pi_flags(): return [Flag('loud'), Flag('tone', default='flat')]\n"
        "@hookimpl\ndef pi_session(ctx): print(dict(ctx.flags))",
    )
    assert (
        "{'loud': True, 'tone': 'warm'}"
        in cli.expect_success("-ne", "-e", plugin, "--loud", "--tone", "warm", "-p", "go").stderr
    )
    assert "--lout" in cli.expect_failure("-ne", "-e", plugin, "--lout", "-p", "go")


async def test_pi_resources_adds_a_skill_directory(pi):
    @hookimpl
    def pi_resources():
        return [Resource("skills", pi.project / "packaged")]

    pi.write("packaged/lint/SKILL.md", "---\ndescription: How to lint\n---\nBody")
    pi.use(pi_resources)
    await pi.run()
    assert "How to lint" in pi.model.sent


async def test_pi_renderers_registers_a_tool_renderer(pi):
    @hookimpl
    def pi_renderers():
        return [Renderer("read", lambda message, is_expanded: message.text.upper())]

    pi.use(pi_renderers)
    pi.write("a", "quiet")
    result = await pi.call("read", path="a")
    assert (await pi.session.host.get_renderers())["read"].item.render(result, False) == "QUIET"


async def test_pi_settings_are_validated_at_startup(pi):
    class TidyOptions(Options, frozen=True):
        """The `tidy` settings table."""

        max_lines: int = 10

    @hookimpl
    def pi_settings():
        return {"tidy": TidyOptions}

    pi.use(pi_settings)
    pi.configure(tidy={"maxLines": "many"})
    with pytest.raises(PiError, match=r"settings\.json: `tidy\.maxLines` is not valid"):
        await pi.start()
    pi.configure(tidy={"maxLines": 3})
    assert (await pi.start()).settings.read("tidy", TidyOptions).max_lines == 3


async def test_pi_hookspecs_declares_a_plugin_hook(pi):
    class GreetingHookSpecs:
        """Declares a plugin-defined hook."""

        @hookspec
        def pi_greetings(self, name):
            """Return the greetings for `name`."""

    @hookimpl
    def pi_hookspecs():
        return [GreetingHookSpecs]

    @hookimpl
    def pi_greetings(name):
        return [f"hi {name}"]

    pi.use(pi_greetings, pi_hookspecs)
    ctx = (await pi.open()).get_context("test")
    assert await ctx.hooks.collect("pi_greetings", str, name="you") == [("pi_greetings", "hi you")]


async def test_pi_withhold_removes_tools_and_skills(pi):
    @hookimpl
    def pi_withhold(kind, names):
        return {"tools": ["bash"], "skills": ["deploy"]}[kind]

    pi.write(".pi/skills/deploy/SKILL.md", "---\ndescription: Ship it\n---\n")
    pi.use(pi_withhold)
    await pi.run()
    assert [definition.name for definition in pi.model.requests[0].tools] == ["read", "edit", "write"]
    assert "Ship it" not in pi.model.sent


async def test_pi_input_rewrites_text_and_preserves_the_original(pi):
    @hookimpl
    def pi_input(input):
        return Input("", handled=True) if input.text == "drop" else Input(f"{input.text}, approved", origin="agent")

    pi.use(pi_input)
    assert await pi.run("drop") is None
    await pi.run("look")
    [message] = pi.session.user_messages
    assert message.text == "look, approved"
    assert message.original_text == "look"
    assert message.origin == "user"


async def test_pi_system_prompt_discards_changes_of_a_failed_hook(pi):
    @hookimpl
    def pi_system_prompt(sections):
        sections["mine"] = "Be terse."

    class FailingPlugin:
        """Mutates `sections`, then raises."""

        @hookimpl
        def pi_system_prompt(self, sections):
            sections.clear()
            raise RuntimeError("oops")

    pi.use(pi_system_prompt, FailingPlugin())
    await pi.run()
    await pi.run()
    assert pi.model.requests[-1].system.endswith("Be terse.")
    assert len(pi.take_failures()) == 1


async def test_pi_context_changes_one_request_and_not_the_session(pi):
    @hookimpl
    def pi_context(messages):
        messages.append(UserMessage("a reminder", origin="plugin"))

    pi.use(pi_context)
    await pi.run()
    assert "a reminder" in pi.model.sent
    assert "a reminder" not in pi.session.path.read_text()
    preview = await pi.session.get_context("test").preview()
    assert [(plugin, message.text) for plugin, message in preview.added] == [("pi_context", "a reminder")]
    assert preview.sections["cwd"].plugin == "builtin:system_prompt"


async def test_pi_request_replaces_the_request(pi):
    @hookimpl
    def pi_request(request):
        return replace(request, extra={"seed": 1})

    pi.use(pi_request)
    await pi.run()
    assert pi.model.requests[0].extra == {"seed": 1}


async def test_pi_before_navigate_can_deny_navigation(pi):
    @hookimpl
    def pi_before_navigate(navigation):
        return Deny("stay") if navigation.kind == "tree" else None

    pi.use(pi_before_navigate)
    await pi.run()
    leaf_id = pi.session.log.leaf_id
    with pytest.raises(NavigationRefused, match="stay"):
        await pi.session.navigate(pi.seen(MessageEnd)[1].entry_id)
    assert pi.session.log.leaf_id == leaf_id


async def test_pi_compact_overrides_the_default_and_its_failure_preserves_the_history(pi):
    @hookimpl
    def pi_compact(job):
        return Summary("the gist") if job.instructions else 1 / 0

    pi.use(pi_compact)
    for _ in range(3):
        await pi.run("word " * 200)
    original_messages = pi.session.messages
    with pytest.raises(PiError, match="history is unchanged"):
        await pi.session.compact()
    assert pi.session.messages == original_messages
    assert (await pi.session.compact("briefly")).summary == "the gist"


async def test_pi_before_settle_continues_once_with_plugin_origin(pi):
    class ContinuationPlugin:
        """Continues the run after the reply `first`."""

        @hookimpl
        def pi_before_settle(self, message):
            return "keep going" if message.text == "first" else None

    pi.use(ContinuationPlugin(), ContinuationPlugin())
    await pi.run("go", "first", "second")
    assert [message.origin for message in pi.model.requests[-1].messages] == ["user", "agent", "plugin"]
    assert len(pi.seen(AgentSettled)) == 1


async def test_pi_event_receives_every_event_and_its_failure_is_reported_once(pi):
    received_events = []

    @hookimpl
    def pi_event(event):
        received_events.append(event)
        raise ValueError(len(received_events))

    pi.use(pi_event)
    await pi.run()
    assert received_events == pi.events
    assert len(pi.take_failures()) == 1


async def test_pi_session_sets_up_and_tears_down_in_reverse(pi):
    lifecycle_steps = []

    class SynchronousPlugin:
        """Implements `pi_session` as a synchronous generator."""

        @hookimpl
        def pi_session(self):
            lifecycle_steps.append("a up")
            yield
            lifecycle_steps.append("a down")

    @hookimpl
    async def pi_session():
        lifecycle_steps.append("b up")
        yield
        lifecycle_steps.append("b down")

    pi.use(SynchronousPlugin(), pi_session)
    await (await pi.open()).close()
    assert lifecycle_steps == ["a up", "b up", "b down", "a down"]
