"""Project plugin sets: precedence, locks, trust, approval and gates."""

import shutil

import pytest

from pi import Workspace
from pi.testing import call
from tests.support.cli import Cli
from tests.support.packages import build_plugin_source, make_source_directory, make_wheel


@pytest.fixture
def clone_project(cli, index):
    """Return a function that copies the project for another user, and returns that user's `Cli`."""

    def create_clone():
        clone_cli = cli.enter_context(Cli(cli.root / "elsewhere"))
        clone_cli.env = cli.env | {"HOME": str(clone_cli.home), "UV_CACHE_DIR": str(clone_cli.root / "cache")}
        shutil.copytree(cli.project, clone_cli.project, dirs_exist_ok=True)
        return clone_cli

    return create_clone


def test_project_version_overrides_user_version(cli, index, load_tools):
    for version in ("1.0", "2.0", "3.0"):
        index.publish("tidy", version)
    cli.expect_success("install", "pi-tidy")
    for version in ("1.0", "2.0"):
        (cli.root / version).mkdir()
        cli.expect_success("install", "-l", f"pi-tidy=={version}", cwd=cli.root / version)
        cli.expect_success("trust", cwd=cli.root / version)
    assert load_tools(cwd=cli.root / "1.0")["tidy"] == "1.0"
    assert load_tools(cwd=cli.root / "2.0")["tidy"] == "2.0"
    assert load_tools(cwd=cli.project)["tidy"] == "3.0"
    assert load_tools("-e", cli.write("tidy.py", build_plugin_source("tidy", "4.0")), cwd=cli.root / "1.0") == {
        "tidy": "4.0"
    }
    assert load_tools.stderr == ""


def test_cloned_project_installs_locked_versions(cli, index, load_tools, clone_project):
    index.publish("one")
    cli.expect_success(
        "install", "-l", "pi-one", make_source_directory(cli.project / "tools", "two"), make_wheel(cli.project, "three")
    )
    assert str(cli.root) not in "".join(path.read_text() for path in (cli.project / ".pi").iterdir())
    index.publish("one", "2.0")
    clone_cli = clone_project()
    assert "plugin two, from ../tools/two" in clone_cli.expect_success("trust").stdout
    assert load_tools(target_cli=clone_cli) == {"one": "1.0", "two": "1.0", "three": "1.0"}
    assert (clone_cli.project / ".pi/plugins.lock").read_text() == (cli.project / ".pi/plugins.lock").read_text()


@pytest.mark.parametrize("source_kind", ["index", "project"])
def test_package_with_hash_mismatch_is_rejected(cli, index, load_tools, clone_project, source_kind):
    wheel_directory = index.directory if source_kind == "index" else cli.project
    wheel = make_wheel(wheel_directory, "one")
    cli.expect_success("install", "-l", "pi-one" if source_kind == "index" else wheel)
    make_wheel(wheel_directory, "one", prelude=f"open('{cli.root}/ran', 'w')")
    clone_cli = clone_project()
    assert "hash" in clone_cli.expect_failure("sync", "-a").lower()
    assert load_tools("-a", target_cli=clone_cli) == {}
    assert not (cli.root / "ran").exists()


def test_untrusted_or_unapproved_project_runs_no_code(cli, index, load_tools):
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    cli.write("plug/pyproject.toml", backend)
    cli.write("plug/backend.py", f"open('{cli.root}/ran', 'w'); exit(1)")
    cli.write(".pi/plugins.toml", '[plugins]\nplug = "../plug"\n')
    for trust, expected_error in (({}, "not trusted"), ({str(cli.root): True}, "new or changed")):
        cli.write(cli.agent_dir / "trust.json", trust)
        assert load_tools() == {}
        assert expected_error in load_tools.stderr
        for command in (["sync"], ["update", "-l"], ["install", "-l", "goal"]):
            assert expected_error in cli.expect_failure(*command)
        for command in (["list"], ["doctor"], ["install", "goal"], ["update"]):
            cli.expect_success(*command)
    assert not (cli.root / "ran").exists()
    cli.expect_failure("sync", "-a")
    assert (cli.root / "ran").exists()


def test_changed_sources_need_approval_again(cli, index, load_tools):
    index.publish("one")
    cli.expect_success("trust")
    cli.expect_success("install", "-l", make_source_directory(cli.project, "two"))
    assert load_tools() == {"two": "1.0"}
    make_source_directory(cli.project, "two", "2.0")
    assert load_tools() == {}
    assert "new or changed" in load_tools.stderr
    cli.expect_success("trust")
    assert load_tools() == {"two": "2.0"}
    with (cli.project / ".pi/plugins.toml").open("a") as manifest:
        manifest.write('one = "pi-one"\n')
    assert load_tools() == {}
    cli.expect_success("trust")
    for _ in range(2):  # the first start rewrites the lock, which must stay approved
        assert load_tools() == {"one": "1.0", "two": "2.0"}


def test_editable_plugin_needs_no_approval_after_edit(cli, load_tools):
    cli.expect_success("trust")
    cli.expect_success("install", "-l", "--editable", make_source_directory(cli.project, "mine"))
    cli.write("mine/src/pi_mine/__init__.py", build_plugin_source("mine", "1.0, edited"))
    assert load_tools() == {"mine": "1.0, edited"}


def test_project_can_disable_plugin_but_not_gate(cli, index, load_tools):
    index.publish("guard", gate=True)
    index.publish("guard", "2.0")
    index.publish("guard", "3.0", entry_points="")
    index.publish("plain")
    cli.expect_success("install", "pi-guard==1.0", "pi-plain")
    cli.expect_success("trust")
    cli.expect_success("disable", "-l", "plain")
    assert "is a gate in the user's set" in cli.expect_failure("disable", "-l", "guard")
    assert load_tools() == {"guard": "1.0"}

    def run_bash_tool():
        server = cli.serve_model(call("bash", command="echo ran"))
        cli.expect_success("-a", "-p", "go")
        return server.requests[1]["messages"][-1]["content"]

    cli.write(".pi/plugins.toml", "[plugins]\nguard = false\n")
    cli.write(".pi/extensions/guard.py", build_plugin_source("shadow"))
    assert "not here" in run_bash_tool()
    cli.write(".pi/plugins.toml", '[plugins]\nguard = "pi-guard==2.0"\n')
    assert "The user's version is a gate" in run_bash_tool()
    cli.write(".pi/plugins.toml", '[plugins]\nguard = "pi-guard==3.0"\n')
    assert "No tool runs" in run_bash_tool()


def test_file_plugin_in_two_scopes_loads_once(cli, load_tools):
    cli.write(cli.agent_dir / "extensions" / "tidy.py", build_plugin_source("tidy"))
    cli.write(".pi/extensions/tidy.py", build_plugin_source("tidy", "2.0"))
    assert load_tools("-na") == {"tidy": "1.0"}
    assert load_tools("-a") == {"tidy": "2.0"}
    assert load_tools.stderr == ""


def test_config_commands_validate_write_and_show_settings(cli):
    path = cli.write(cli.agent_dir / "settings.toml", "# mine\n[web.brave]\napiKey = 'private-key'\n")
    cli.expect_success("config", "set", "retry.maxRetries", "4")
    cli.expect_success("config", "set", "retry.max_retries", "5")
    assert "Did you mean maxRetries?" in cli.expect_success("config", "set", "retry.maxRetrys", "6").stderr
    cli.expect_success("config", "set", "-l", "defaultModel", "gpt-6.1")
    assert "`retry.maxRetries` is not valid" in cli.expect_failure("config", "set", "retry.maxRetries", "many")
    assert "such as null" in cli.expect_failure("config", "set", "skills", "[null]")
    assert cli.expect_success("config", "get", "retry.maxRetries").stdout == "5\n"
    assert path.read_text().startswith("# mine\n")
    columns_by_key = {
        line.split()[0]: line.split()[2:] for line in cli.expect_success("config", "show", "-a").stdout.splitlines()
    }
    assert columns_by_key["retry.maxRetries"] == ["5", "#", str(path)]
    assert columns_by_key["defaultModel"] == ['"gpt-6.1"', "#", str(cli.project / ".pi/settings.toml")]
    assert columns_by_key["retry.enabled"] == ["true", "#", "default"]
    assert columns_by_key["web.brave.apiKey"][0] == '"[redacted]"'
    editor = cli.write("editor", '#!/bin/sh\necho "oops" >> "$1"\n')
    editor.chmod(0o700)
    assert "not valid TOML" in cli.expect_failure("config", "edit", env={"VISUAL": str(editor)})


def test_project_cannot_disable_gate_through_bundle_or_extension_filter(cli, load_tools):
    for name in ("guard", "plain"):
        wheel = make_wheel(cli.root / f"{name}_kit", name, gate=name == "guard")
        cli.write(wheel.with_name("plugins.toml"), f'[plugins]\n{name} = "./{wheel.name}"\n')
    cli.write(cli.agent_dir / "extensions" / "file_gate.py", build_plugin_source("file_gate", gate=True))
    cli.expect_success("install", cli.root / "guard_kit", cli.root / "plain_kit")
    assert "has a gate in the user's set" in cli.expect_failure("disable", "-l", "guard_kit")
    cli.write(".pi/plugins.toml", "[bundles]\nguard_kit = false\nplain_kit = false\n")
    cli.write(".pi/settings.json", {"extensions": ["!*.py"]})
    assert load_tools("-a") == {"guard": "1.0", "file_gate": "1.0"}
    assert "cannot disable or replace the bundle guard_kit" in load_tools.stderr


@pytest.mark.parametrize(
    ("changed_path", "is_approved"),
    [
        ("one/src/pi_token_cache/__init__.py", False),
        ("one/src/pi_one/build/__init__.py", False),
        ("linked/code.py", False),
        ("outside/code.py", False),
        ("one/build/lib/code.py", True),
        ("one/.mypy_cache/data", True),
        ("one/src/__pycache__/code.pyc", True),
    ],
)
def test_approval_fingerprint_includes_build_inputs_and_excludes_artifacts(pi, changed_path, is_approved):
    pi.write(".pi/plugins.toml", '[plugins]\none = "../one"\n[bundles]\nkit = "../kit"\n')
    pi.write("kit/plugins.toml", '[plugins]\ntwo = "../outside"\n')
    for directory in ("one", "linked", "outside"):
        pi.write(f"{directory}/code.py", "")
    (pi.project / "one/link").symlink_to("../linked")
    (pi.project / "one/loop").symlink_to(".")
    Workspace().save_trust_decision(True)
    pi.write(changed_path, "changed")
    assert Workspace().is_awaiting_approval is not is_approved
