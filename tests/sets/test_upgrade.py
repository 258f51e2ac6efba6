"""Plugin sets that pi 1.0.0 wrote keep working, also offline.

pi 1.0.0 wrote the manifests, locks and approval in tests/data/upgrade: `pi install goal search pi-tidy`,
`pi install -l rtk pi-team` and `pi trust`, against the wheels in index/. catalog-pins.txt holds the versions that it
locked for `pi install search web_access mcp gateway`.
"""

import json
import shutil

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pi.config import plugin_catalog
from pi.config.trust import write_trust_decision
from tests.support.programs import DATA_DIRECTORY

FIXTURES = DATA_DIRECTORY / "upgrade"
EXPECTED_TOOLS = {"tidy": "1.0", "team": "1.0"}


@pytest.fixture(autouse=True)
def install_old_files(cli, index):
    shutil.copytree(FIXTURES / "index", index.directory, dirs_exist_ok=True)
    for name in ("tidy", "lib", "team"):
        index.publish(name, "2.0")  # The locks must keep these versions out.
    shutil.copytree(FIXTURES / "user", cli.agent_dir, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "project", cli.project / ".pi")
    approval = (FIXTURES / "approved.json").read_text().replace("PROJECT_DIRECTORY", str(cli.project))
    cli.write(cli.agent_dir / "plugins" / "approved.json", approval)
    write_trust_decision(cli.agent_dir, cli.project, True)


@pytest.fixture
def outdated_set(cli, index, install_old_files):
    """Build the set and change its key, as an upgrade of pi does. Return its directory."""
    cli.expect_success("sync")
    [directory] = cli.agent_dir.glob("plugins/store/*")
    index.request_paths.clear()
    return directory.rename(directory.with_name("outdated"))


def test_old_files_load_without_modification(cli, load_tools):
    assert load_tools() == EXPECTED_TOOLS
    states = {row["name"]: row["state"] for row in json.loads(cli.expect_success("list", "--json").stdout)}
    assert states == dict.fromkeys(("permissions", "rewind", "goal", "search", "tidy", "rtk", "team"), "enabled")
    cli.expect_success("doctor")
    for scope, directory in (("user", cli.agent_dir), ("project", cli.project / ".pi")):
        for fixture_path in (FIXTURES / scope).iterdir():
            assert (directory / fixture_path.name).read_bytes() == fixture_path.read_bytes()


def test_install_keeps_old_locked_versions(cli, load_tools):
    cli.expect_success("install", "lsp")
    cli.expect_success("install", "-l", "local")
    assert load_tools() == EXPECTED_TOOLS


@pytest.mark.parametrize("has_cache", [True, False])
def test_rebuild_works_offline(cli, index, load_tools, outdated_set, has_cache):
    if not has_cache:
        shutil.rmtree(cli.root / "cache")
    assert load_tools("--offline") == EXPECTED_TOOLS
    assert "failed to load" not in load_tools.stderr
    assert index.request_paths == []
    assert not outdated_set.exists()


def test_rebuild_works_when_the_index_lacks_the_packages(cli, index, load_tools, outdated_set):
    shutil.rmtree(cli.root / "cache")
    for wheel_path in index.directory.iterdir():
        wheel_path.unlink()
    assert load_tools() == EXPECTED_TOOLS
    [directory] = cli.agent_dir.glob("plugins/store/*")
    directory.rename(outdated_set)  # The next upgrade reuses packages that were themselves reused.
    shutil.rmtree(cli.root / "cache")
    assert load_tools() == EXPECTED_TOOLS


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("pi_tidy.py", None),
        ("pi_tidy.py", "# modified"),
        ("pi_tidy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp27-cp27m-win32\n"),
    ],
    ids=["missing-file", "modified-file", "unsupported-tag"],
)
def test_unusable_package_is_not_reused(cli, load_tools, outdated_set, path, content):
    shutil.rmtree(cli.root / "cache")
    [target] = outdated_set.glob(f"*/{path}")
    target.unlink()
    if content:
        target.write_text(content)
    assert load_tools("--offline") == {"team": "1.0"}
    assert "'tidy' failed to load" in load_tools.stderr


def test_catalog_accepts_the_library_versions_of_old_locks():
    """A raised lower bound would force a download at the first start after an upgrade."""
    pins = dict(line.split("==") for line in (FIXTURES / "catalog-pins.txt").read_text().split())
    assert "rapidfuzz" in pins
    for plugin_name in plugin_catalog.get_package_directories():
        for requirement in map(Requirement, plugin_catalog.read_project_table(plugin_name)["dependencies"]):
            if version := pins.get(canonicalize_name(requirement.name)):
                assert version in requirement.specifier, f"{plugin_name} requires {requirement}"
