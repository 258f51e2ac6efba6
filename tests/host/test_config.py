"""Settings, trust, keys, instructions, skills and templates."""

import json
import re

import pytest

from pi import Options, PiError, Workspace

TEXT_ENCODERS = {
    "plain": str.encode,
    "windows": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "padded": lambda text: f"\n\n{text}\n\n".encode(),
}


@pytest.fixture(params=TEXT_ENCODERS)
def write_encoded(request, pi):
    """Return a function that writes text to a path, with each of `TEXT_ENCODERS` in turn."""
    return lambda path, text: pi.write(path, TEXT_ENCODERS[request.param](text))


def test_layers_merge_and_each_value_has_a_source(pi, write_encoded):
    write_encoded(
        pi.agent_dir / "settings.json", '{"retry": {"maxRetries": 1, "enabled": false}, // why\n"skills": ["a"],}'
    )
    user_path = write_encoded(pi.agent_dir / "settings.toml", 'defaultTools = ["read"]\n[retry]\nmaxRetries = 2')
    project_path = write_encoded(
        ".pi/settings.json", '{"retry": {"enabled": true}, "skills": ["b"], "defaultTools": ["+ls"]}'
    )
    settings = Workspace(trust=True).settings
    assert settings.host.retry.max_retries == 2
    assert settings.host.retry.enabled is True
    assert settings.host.skills == ("a", "b")
    assert settings.host.default_tools == ("read", "+ls")
    assert settings.find_layer("retry.maxRetries").path == user_path
    assert settings.find_layer("retry.enabled").path == project_path


@pytest.mark.parametrize(
    ("name", "text", "expected_error"),
    [
        ("settings.json", '{"retry": ', "settings.json is not valid JSON.*line 1"),
        ("settings.toml", "a = ", "settings.toml is not valid TOML"),
        ("settings.json", b'{\n"sessionDir": "caf\xe9"}', "settings.json .*not UTF-8, first on line 2"),
        ("settings.json", "[]", "must hold one object"),
        ("settings.json", '{"steeringMode": "some"}', "`steeringMode` is not valid.*one-at-a-time"),
        ("settings.toml", "retry.maxRetries = -1", r"settings\.toml: `retry\.maxRetries`"),
        (
            "models.json",
            '{"providers": {"p": {"baseUrl": "http://x", "models": [{"id": "m"}]}}}',
            r"`providers\.p\.api` is missing",
        ),
        ("models.json", '{"providers": {"p": {"models": [{"id": 1}]}}}', r"providers\.p\.models\[0\]\.id"),
        ("auth.json", '{"p": "key"}', r"auth\.json: `p`"),
    ],
)
async def test_invalid_config_file_reports_its_path_and_key(pi, name, text, expected_error):
    pi.write(pi.agent_dir / name, text)
    with pytest.raises(PiError, match=expected_error):
        await pi.start()


def test_untrusted_project_configuration_is_skipped_with_a_warning(cli):
    server = cli.serve_model()
    cli.write(".pi/extensions/mark.py", "open('ran', 'w').close()")
    cli.write(".pi/settings.json", {"sessionDir": "stolen", "defaultProjectTrust": "always"})
    cli.write(".pi/SYSTEM.md", "project prompt")
    cli.write(".agents/skills/x/SKILL.md", "---\ndescription: project skill\n---")
    cli.write("AGENTS.md", "house rules")
    assert "not trusted" in cli.expect_success("-p", "go").stderr
    prompt = server.requests[0]["messages"][0]["content"]
    assert "house rules" in prompt
    assert "project prompt" not in prompt
    assert "project skill" not in prompt
    assert sorted(path.name for path in cli.project.iterdir()) == [".agents", ".pi", "AGENTS.md"]
    cli.write(cli.agent_dir / "trust.json", {str(cli.root): True, str(cli.project): None})
    cli.expect_success("-na", "-p", "go")
    assert not (cli.project / "ran").exists()
    cli.expect_success("-p", "go")
    assert (cli.project / "ran").exists()
    assert (cli.project / "stolen").exists()


@pytest.mark.parametrize(
    ("configured_key", "stored_key", "flags", "expected_key"),
    [
        ("literal", None, [], "literal"),
        ("a-${KEY}-$KEY$$", None, [], "a-env-env$"),
        ("!echo printed", None, [], "printed"),
        ("literal", "stored", [], "stored"),
        ("literal", "stored", ["--model", "m1", "--api-key", "given"], "given"),
    ],
)
def test_api_key_resolution_and_precedence(cli, configured_key, stored_key, flags, expected_key):
    server = cli.serve_model()
    provider = server.provider() | {"apiKey": configured_key, "headers": {"X-Team": "$KEY"}}
    cli.write(cli.agent_dir / "models.json", {"providers": {"scripted": provider}})
    cli.write(cli.agent_dir / "auth.json", {"scripted": {"type": "api_key", "key": stored_key}} if stored_key else {})
    cli.expect_success("-ne", *flags, "-p", "go", env={"KEY": "env"})
    assert server.headers[0]["authorization"] == f"Bearer {expected_key}"
    assert server.headers[0]["x-team"] == "env"


def test_missing_api_key_reports_the_file_setting_and_variable(cli):
    provider = cli.serve_model().provider() | {"apiKey": "$ABSENT"}
    cli.write(cli.agent_dir / "models.json", {"providers": {"scripted": provider}})
    stderr = cli.expect_failure("--model", "scripted/m1", "-p", "go")
    assert "models.json: `providers.scripted.apiKey` needs the variable ABSENT" in stderr


async def test_instruction_files_load_in_user_ancestor_project_order(pi, write_encoded):
    write_encoded(pi.agent_dir / "AGENTS.md", "<first>")
    write_encoded("../CLAUDE.md", "<second>")
    write_encoded("AGENTS.md", "<shadowed>")
    write_encoded("AGENTS.override.md", "<third> हिन्दी")
    write_encoded(pi.agent_dir / "APPEND_SYSTEM.md", "<user's addition>")
    write_encoded(".pi/APPEND_SYSTEM.md", "<project's addition>")
    await pi.run()
    prompt = pi.model.requests[0].system
    assert prompt.index("<first>") < prompt.index("<second>") < prompt.index("<third> हिन्दी")
    assert "<shadowed>" not in prompt
    assert "<user's" not in prompt
    assert "<project's" in prompt


async def test_instructions_that_are_not_utf_8_load_with_a_warning(pi):
    pi.write("AGENTS.md", b"Run the caf\xe9 tests.")
    await pi.run()
    assert "Run the café tests." in pi.model.sent
    assert pi.ui.notices == [f"{pi.project}/AGENTS.md is not UTF-8 and was read as cp1252. Save it as UTF-8."]


async def test_instruction_file_over_half_the_context_window_is_reported(pi):
    pi.write("AGENTS.md", "word " * 200_000)
    await pi.open()
    await pi.session.get_context("test").preview()
    assert "AGENTS.md takes over half" in pi.ui.notices[0]


async def test_skill_discovery_precedence_and_expansion(pi, write_encoded):
    write_encoded(pi.home / ".agents/skills/lint/SKILL.md", "---\ndescription: the user's\n---\nold")
    path = write_encoded(
        ".pi/skills/group/lint/SKILL.md", "---\nname: lint\ndescription: the <project's>\n---\nRun ruff."
    )
    write_encoded(".pi/skills/group/lint/nested/SKILL.md", "---\ndescription: nested\n---")
    write_encoded(".pi/skills/node_modules/x/SKILL.md", "---\ndescription: vendored\n---")
    write_encoded(".pi/skills/manual/SKILL.md", "---\ndescription: by hand\ndisable-model-invocation: true\n---")
    write_encoded(".pi/skills/broken/SKILL.md", "---\ndescription: [\n---")
    await pi.run("/skill:lint the tests")
    request = pi.model.requests[0]
    assert request.system.count("<skill ") == 1
    assert "the &lt;project's&gt;" in request.system
    assert request.messages[0].text.startswith(f'<skill name="lint" location="{path}">\n')
    assert request.messages[0].text.endswith("Run ruff.\n</skill>\n\nthe tests")
    assert "broken/SKILL.md" in pi.ui.notices[0]


async def test_skill_file_name_is_case_insensitive_and_errors_report_the_line(pi):
    pi.write(".pi/skills/lint/skill.md", "---\ndescription: How to lint\n---")
    pi.write(".pi/skills/lint/nested/SKILL.md", "---\ndescription: nested\n---")
    pi.write(".pi/skills/test/SKILL.md", "---\nname: test\ndescription: Use when: testing\n---")
    await pi.run()
    assert re.findall(r'<skill name="(\w+)"', pi.model.requests[0].system) == ["lint"]
    assert "at line 3," in pi.ui.notices[0]


async def test_settings_include_and_exclude_skills(pi):
    for name in ("keep", "drop"):
        pi.write(pi.home / "more" / name / "SKILL.md", f"---\ndescription: about {name}\n---")
    pi.configure(skills=["~/more", "!drop"])
    await pi.run()
    assert "about keep" in pi.model.sent
    assert "about drop" not in pi.model.sent


@pytest.mark.parametrize(
    ("body", "arguments", "expected_prompt"),
    [
        ("$1|$2|$3", '"a b" c', "a b|c|"),
        ("$@ / $ARGUMENTS", "it's $1", "it's $1 / it's $1"),
        ("${1:-x} ${2:-y} ${@:-z}", "a", "a y a"),
        ("${@:2} / ${@:2:1}", "a b c", "b c / b"),
        ("Review.", "this too", "Review.\n\nthis too"),
    ],
)
async def test_prompt_template_substitutes_arguments(pi, body, arguments, expected_prompt):
    pi.write(".pi/prompts/t.md", f"---\ndescription: {json.dumps('A test')}\nargument-hint: [file]\n---\n{body}\n")
    await pi.run(f"/t {arguments}")
    assert pi.model.requests[0].messages[0].text == expected_prompt


async def test_plugin_settings_keys_are_normalized_recursively(pi):
    class NestedOptions(Options, frozen=True):
        """A nested settings table."""

        max_size: int = 1

    class PluginOptions(Options, frozen=True):
        """The settings table of a plugin."""

        deny_list: tuple[str, ...] = ()
        inner: NestedOptions = NestedOptions()

    pi.configure(mine={"denyList": ["weaker"]})
    pi.write(".pi/settings.toml", '[mine]\ndeny_list = ["stronger"]\n[mine.Inner]\nMAX-SIZE = 5\n')
    assert (await pi.start()).settings.read("mine", PluginOptions) == PluginOptions(("stronger",), NestedOptions(5))


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ('goal = "true"', "without quotes"),
        ('tidy = "latest"', "is not a valid source"),
        ('tidy = "2.0"', "is not a valid source"),
        ('tidy = ">=2"', "is not a valid source"),
        ('goal = "pi-goal>=1"', "Write `goal = true`"),
        ('aim = "pi-goal"', "Write `goal = true`"),
    ],
)
def test_quoted_boolean_or_version_is_rejected_as_a_plugin_source(pi, line, expected_error):
    pi.write(pi.agent_dir / "plugins.toml", f"[plugins]\n{line}\n")
    with pytest.raises(PiError, match=rf"plugins\.toml: `plugins\.\w+` .*{expected_error}"):
        Workspace()


@pytest.mark.parametrize("directory", ["{project}/", "~/../project"])
def test_trust_denial_matches_unnormalized_directory_paths(pi, write_encoded, directory):
    decisions = {str(pi.project.parent): True, directory.format(project=pi.project): False}
    write_encoded(pi.agent_dir / "trust.json", json.dumps(decisions))
    assert not Workspace().trusted
