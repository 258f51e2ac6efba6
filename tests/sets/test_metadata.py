"""The entry point groups `pi.gates`, `pi.providers` and `pi.npm`, in the catalog and in third-party plugins."""

import subprocess
import sys

import pytest

from pi.config import plugin_catalog
from pi.testing import call
from tests.support.packages import make_source_directory, make_wheel

PROVIDER_PRELUDE = """
import os, pi
open(os.path.expanduser("~/imported"), "w").close()
@pi.hookimpl
def pi_providers(): return [pi.Provider("acme")]
"""


@pytest.mark.parametrize("group", [plugin_catalog.GATE_GROUP, plugin_catalog.PROVIDER_GROUP, plugin_catalog.NPM_GROUP])
def test_catalog_text_scan_equals_toml_parse(group):
    expected = {
        entry_point_name: package_name
        for package_name in plugin_catalog.get_package_directories()
        for entry_point_name in plugin_catalog.get_entry_points(package_name, group)
    }
    assert expected
    assert plugin_catalog.index_entry_points(group) == expected


def test_catalog_metadata_lookup_does_not_import_tomllib():
    script = """
import sys
from pi.config import plugin_catalog
assert plugin_catalog.read_default_set() == ["permissions", "rewind"]
assert plugin_catalog.is_gate("permissions")
assert not plugin_catalog.is_gate("rewind")
assert plugin_catalog.get_provider_plugins()["openai-codex"] == "codex"
assert "tomllib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_provider_plugin_is_imported_only_when_its_provider_is_used(cli, index):
    entry_points = "[pi.providers]\nacme = pi_acme\nacme-eu = pi_acme\n"
    cli.expect_success("install", make_wheel(cli.root, "acme", prelude=PROVIDER_PRELUDE, entry_points=entry_points))
    import_marker = cli.home / "imported"
    cli.serve_model()
    cli.expect_success("-p", "go")
    assert not import_marker.exists()

    cli.configure(enabledModels=["acme/*", "acme-eu/*"])
    cli.serve_model()
    assert "failed to load" not in cli.run("-p", "go").stderr
    assert import_marker.exists()

    import_marker.unlink()
    cli.expect_success("disable", "acme")
    cli.serve_model()
    cli.run("-p", "go")
    assert not import_marker.exists()


def test_install_rejects_provider_plugin_that_fails_to_import(cli, index):
    wheel = make_wheel(cli.root, "acme", prelude="1 / 0", entry_points="[pi.providers]\nacme = pi_acme\n")
    assert "ZeroDivisionError" in cli.expect_failure("install", wheel)


def test_installed_provider_plugin_overrides_catalog_plugin(cli, index):
    cli.expect_success(
        "install", make_wheel(cli.root, "acme", entry_points="[pi]\nacme = pi_acme\n[pi.providers]\nlocal = pi_acme")
    )
    cli.configure(enabledModels=["local/*"])
    cli.serve_model()
    trace = cli.run("-p", "go", env={"PI_TRACE": "1"}).stderr
    assert "pi_providers builtin:" in trace
    assert "pi_providers local" not in trace


def test_declared_gate_blocks_tools_when_it_fails_to_load(cli, index):
    prelude = "import os; assert 'FAIL_IMPORT' not in os.environ"
    entry_points = "[pi]\npolicy = pi_policy\n[pi.gates]\npolicy = pi_policy\n"
    cli.expect_success("install", make_wheel(cli.root, "policy", prelude=prelude, entry_points=entry_points))
    assert "is a gate in the user's set" in cli.expect_failure("disable", "-l", "policy")
    server = cli.serve_model(call("bash", command="true"))
    cli.expect_success("-p", "go", env={"FAIL_IMPORT": "1"})
    assert "No tool runs" in server.requests[1]["messages"][-1]["content"]


def test_npm_entry_point_suppresses_typescript_package_warning(cli, index):
    entry_points = (
        '[project.entry-points.pi]\ntidy = "pi_tidy"\n[project.entry-points."pi.npm"]\n"@acme/tidy" = "pi_tidy"\n'
    )
    cli.expect_success("install", make_source_directory(cli.root, "tidy", entry_points=entry_points))
    cli.configure(packages=["npm:@acme/tidy@2", "npm:unrelated"])
    cli.serve_model()
    for arguments in (["-p", "go"], ["sync"]):
        stderr = cli.expect_success(*arguments).stderr
        assert "npm:unrelated" in stderr
        assert "@acme/tidy" not in stderr
