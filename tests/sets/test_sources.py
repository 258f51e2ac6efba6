"""Each kind of source, through install, use, disable, update and remove."""

import json
import shutil
import tomllib

import pytest

from pi.config.manifest import Manifest
from pi.plugins.install.lockfile import replace_lock
from tests.support.packages import make_source_directory, make_wheel
from tests.support.programs import DATA_DIRECTORY, commit_all, run_git


def list_plugins(cli, *flags):
    return {row["name"]: row for row in json.loads(cli.expect_success("list", "--json", *flags).stdout)}


def read_agent_directory(cli):
    return b"".join(path.read_bytes() for path in cli.agent_dir.rglob("*") if path.is_file())


def test_index_plugin_lifecycle(cli, index, load_tools):
    index.publish("tidy", gate=True, requires=["pi-host>=1", "msgspec", "pi-helper"])
    index.publish("helper", entry_points="")
    assert (
        cli.expect_success("install", "pi-tidy").stdout
        == "Installed tidy 1.0\n  tools: tidy\n  gate: evaluates every tool call\n"
    )
    assert {path.split("/")[2] for path in index.request_paths if "simple" in path} == {"pi-tidy", "pi-helper"}
    index.publish("tidy", "2.0")
    cli.expect_success("disable", "Pi_Tidy")
    assert load_tools() == {}
    assert list_plugins(cli)["tidy"]["state"] == "disabled"
    cli.expect_success("enable", "tidy")
    cli.expect_success("sync")
    assert load_tools() == {"tidy": "1.0"}
    assert cli.expect_success("update").stdout == "Updated tidy: 1.0 -> 2.0\n"
    assert load_tools() == {"tidy": "2.0"}
    cli.expect_success("remove", "tidy")
    assert load_tools() == {}
    assert "tidy" not in list_plugins(cli)
    assert len(list(cli.agent_dir.glob("plugins/store/*"))) == 1


@pytest.mark.parametrize("source_template", ["git+file://{}", "git:file://{}@main", "git:{}"])
def test_git_plugin_lifecycle(cli, load_tools, source_template):
    repository = make_source_directory(cli.root, "tidy")
    commit = commit_all(repository)
    cli.expect_success("install", source_template.format(repository))
    assert commit in (cli.agent_dir / "plugins.lock").read_text()
    commit_all(make_source_directory(cli.root, "tidy", "2.0"))
    shutil.rmtree(cli.agent_dir / "plugins")
    assert load_tools() == {"tidy": "1.0"}
    cli.expect_success("update", "tidy")
    assert load_tools() == {"tidy": "2.0"}
    cli.expect_success("remove", "pi-tidy")
    assert list(cli.agent_dir.glob("plugins/sources/*")) == []


def test_scp_style_url_selects_tag_and_subdirectory(cli, load_tools):
    repository = cli.root / "owner" / "repo.git"
    make_source_directory(repository, "tidy")
    commit_all(repository)
    run_git(repository, "tag", "v1")
    commit_all(make_source_directory(repository, "tidy", "2.0").parent)
    cli.write(cli.home / ".gitconfig", f'[url "{cli.root}/"]\ninsteadOf = git@example.test:\n')
    assert "no branch, tag or commit v9" in cli.expect_failure("install", "git:git@example.test:owner/repo.git@v9")
    cli.expect_success("install", "git:git@example.test:owner/repo.git@v1#subdirectory=tidy")
    assert load_tools() == {"tidy": "1.0"}


def test_directory_source_is_snapshot_unless_editable(cli, load_tools):
    cli.expect_success("install", make_source_directory(cli.root, "snapshot"))
    cli.expect_success("install", "--editable", make_source_directory(cli.root, "editable"))
    for name in ("snapshot", "editable"):
        path = cli.root / name / "src" / f"pi_{name}" / "__init__.py"
        path.write_text(path.read_text().replace("1.0", "1.0, edited"))
    assert load_tools() == {"snapshot": "1.0", "editable": "1.0, edited"}
    cli.expect_success("update", "snapshot")
    assert load_tools()["snapshot"] == "1.0, edited"


def test_rebuild_needs_neither_origin_nor_network(cli, load_tools):
    cli.expect_success(
        "install", make_wheel(cli.root / "deleted", "one"), make_source_directory(cli.root / "deleted", "two")
    )
    shutil.rmtree(cli.root / "deleted")
    shutil.rmtree(cli.agent_dir / "plugins" / "store")
    assert load_tools("--offline") == {"one": "1.0", "two": "1.0"}


def test_url_credentials_are_used_but_not_stored(cli, index, load_tools):
    index.credentials = "me:s3cr3t-t0ken"
    index.publish("one")
    wheel = index.publish("two")
    repository = make_source_directory(cli.root, "three")
    commit_all(repository)
    cli.write(
        cli.home / ".gitconfig", f'[url "{repository}"]\ninsteadOf = https://{index.credentials}@example.test/three\n'
    )
    del cli.env["UV_DEFAULT_INDEX"]
    cli.write(
        cli.home / ".config/pip/pip.conf", f"[global]\nindex-url = http://{index.credentials}@{index.address}/simple\n"
    )
    sources = ["pi-one", f"http://{index.credentials}@{index.address}/{wheel.name}?token=s3cr3t"]
    result = cli.expect_success("install", *sources, f"git+https://{index.credentials}@example.test/three")
    output = (
        result.stdout
        + result.stderr
        + cli.expect_failure("install", f"http://{index.credentials}@{index.address}/absent.whl")
    )
    assert load_tools().keys() == {"one", "two", "three"}
    assert b"s3cr3t" not in read_agent_directory(cli) + output.encode()


def test_catalog_names_are_never_requested_from_index(cli, index, load_tools):
    index.publish("rewind", "99")
    index.publish("addon", requires=["pi-rewind>=1"])
    assert "Did you mean rewind?" in cli.expect_failure("install", "pi-rewnd")
    for spelling in ("rewind", "Pi_Rewind>=1", "npm:pi-rewind-hook"):
        assert "Installed rewind 1.1.0" in cli.expect_success("install", spelling).stdout
    assert index.request_paths == []
    cli.expect_success("install", "pi-addon")
    assert load_tools() == {"addon": "1.0"}
    assert not any("rewind" in path for path in index.request_paths)
    assert list_plugins(cli, "--available")["rewind"]["state"] == "enabled"


def test_git_source_without_url_is_rejected(cli, index):
    assert "names no repository" in cli.expect_failure("--offline", "install", "git:")


def test_name_that_matches_local_directory_is_ambiguous(cli, index):
    make_source_directory(cli.project, "tidy")
    assert "write ./tidy" in cli.expect_failure("install", "tidy")
    assert index.request_paths == []


def test_single_plugin_of_distribution_can_be_disabled(cli, load_tools):
    prelude = "import sys, types; other = sys.modules['pi_other'] = types.ModuleType('other')"
    cli.expect_success(
        "install", make_wheel(cli.root, "kit", prelude=prelude, entry_points="[pi]\na = pi_kit\nb = pi_kit:other")
    )
    cli.expect_success("disable", "b")
    assert load_tools() == {"kit": "1.0"}
    cli.expect_success("disable", "a")
    assert load_tools() == {}


def test_help_lists_subcommand_and_flag_without_importing_plugin(cli, index):
    prelude = """
import click, os, pi
from pi.subcommand import with_workspace
open(os.path.expanduser("~/imported"), "w").close()
@click.command()
@with_workspace
async def greet(workspace): print("hello from", workspace.cwd.name); return 3
@pi.hookimpl
def pi_flags(): return [pi.Flag("loud", "Shout.")]
"""
    entry_points = "[pi]\ngreeter = pi_greeter\n[pi.cli]\ngreet = pi_greeter:greet"
    cli.expect_success("install", make_wheel(cli.root, "greeter", prelude=prelude, entry_points=entry_points))
    assert all(text in cli.expect_success("--help").stdout for text in ("About greeter", "--loud", "Shout."))
    cli.expect_success("list")
    cli.expect_success("config", "show")
    assert not (cli.home / "imported").exists()
    result = cli.run("greet")
    assert result.exit_code == 3
    assert result.stdout == "hello from project\n"


def test_bundle_loads_with_lower_precedence_than_user_settings(cli, index, load_tools):
    index.publish("one")
    bundle = cli.root / "setup"
    make_source_directory(bundle, "two")
    cli.write(bundle / "plugins.toml", '[plugins]\none = "pi-one"\ntwo = "./two"\npermissions = false\n')
    cli.write(bundle / "settings.toml", 'steeringMode = "all"\nfollowUpMode = "all"\n')
    commit_all(bundle)
    cli.configure(followUpMode="one-at-a-time")
    cli.expect_success("install", f"git+file://{bundle}")
    assert load_tools() == {"one": "1.0", "two": "1.0"}
    assert cli.expect_success("config", "get", "steeringMode").stdout == "all\n"
    assert cli.expect_success("config", "get", "followUpMode").stdout == "one-at-a-time\n"
    assert list_plugins(cli)["permissions"]["state"] == "enabled"
    cli.expect_success("disable", "one")
    commit_all(make_source_directory(bundle, "two", "2.0").parent)
    cli.expect_success("update", "setup")
    assert load_tools() == {"two": "2.0"}
    cli.expect_success("remove", "setup")
    assert load_tools() == {}
    assert cli.expect_success("config", "get", "steeringMode").stdout == "one-at-a-time\n"


def test_bundle_lock_pins_its_plugins(cli, index, load_tools):
    index.publish("one")
    cli.expect_success("install", "-l", "pi-one")
    shutil.move(cli.project / ".pi", cli.root / "setup")
    index.publish("one", "2.0")
    cli.expect_success("install", cli.root / "setup")
    cli.expect_success("update")
    assert load_tools() == {"one": "1.0"}


def test_sync_installs_the_equivalents_of_npm_packages(cli, load_tools):
    cli.configure(packages=["npm:pi-goal-x@1.2", {"source": "npm:something-else"}])
    original_settings = (cli.agent_dir / "settings.json").read_bytes()
    load_tools()
    assert "`pi sync` installs" in load_tools.stderr
    assert "npm:something-else" in load_tools.stderr
    assert "Installed goal" in cli.expect_success("sync").stdout
    load_tools()
    assert load_tools.stderr == ""
    cli.expect_success("remove", "goal")
    cli.expect_success("sync")
    assert list_plugins(cli)["goal"]["state"] == "disabled"
    assert (cli.agent_dir / "settings.json").read_bytes() == original_settings


def test_install_preserves_manifest_comments(cli, index, load_tools):
    index.publish("one")
    index.publish("two")
    path = cli.write(cli.agent_dir / "plugins.toml", b'\xef\xbb\xbf[plugins]\r\n"PI-One" = "pi-one" # why\r\n')
    assert load_tools() == {"one": "1.0"}
    cli.expect_success("install", "pi-two")
    assert '"PI-One" = "pi-one" # why' in path.read_text()
    path.write_text("[plugin]\ngoal = true")
    assert "Did you mean plugins?" in cli.expect_failure("list")
    assert "Usage" in cli.expect_success("--help").stdout


def test_generated_lock_equals_lock_of_previous_release():
    old_manifest = Manifest.read("user", DATA_DIRECTORY / "upgrade" / "user")
    assert "--hash=" in old_manifest.lock.requirements
    new_manifest = replace_lock(old_manifest, old_manifest.lock)
    assert tomllib.loads(new_manifest.lock_text) == tomllib.loads(old_manifest.lock_text)
