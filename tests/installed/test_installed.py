"""Tests of pi installed outside the checkout, with pip, pipx and uv."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from pi.testing import call
from tests.support.manual import read_code_blocks
from tests.support.packages import PackageIndex, make_source_directory, make_wheel
from tests.support.programs import ROOT, commit_all, require_tool, run_git

UV = find_uv_bin()
PYTHON = os.path.realpath(sys.executable)


def get_tool_names(cli):
    server = cli.serve_model()
    cli.expect_success("-p", "go")
    return {tool["function"]["name"] for tool in server.requests[0]["tools"]}


def create_source_repository(directory):
    """Commit a copy of the working tree in `directory`, and return its pip URL."""
    for name in run_git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").strip("\0").split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    commit_all(directory)
    return f"git+file://{directory}"


def test_pip_install_runs_a_coding_task_and_keeps_plugins_after_reinstall(cli, run_program, wheel):
    venv = cli.root / "venv"
    run_program(PYTHON, "-m", "venv", venv)
    cli.command = [str(venv / "bin" / "pi")]
    pytest_command = f"{sys.executable} -m pytest -q -p no:cacheprovider"
    cli.write("test_cart.py", "from cart import total\n\ndef test_total():\n    assert total([1, 2]) == 3\n")
    for source in (wheel, create_source_repository(cli.root / "source")):
        run_program(venv / "bin" / "pip", "uninstall", "-qy", "pi-host")
        run_program(venv / "bin" / "pip", "install", "-q", source)
        cli.write("cart.py", "def total(prices):\n    return sum(prices[:-1])\n")
        commit_all(cli.project)
        server = cli.serve_model(
            call("bash", command=pytest_command),
            call("read", path="cart.py"),
            call("edit", path="cart.py", edits=[{"oldText": "prices[:-1]", "newText": "prices"}]),
            call("bash", command=pytest_command),
            call("read", path=".env"),
        )
        cli.write(".env", "SERVICE_TOKEN=canary-0123456789abcdef\n")
        cli.expect_success("--offline", "-p", "Fix the failing test")
        results = [json.dumps(request["messages"][-1]) for request in server.requests]
        assert "1 failed" in results[1]
        assert "1 passed" in results[4]
        assert b"canary" not in server.bodies[-1]  # The default plugins load offline.
        assert run_git(cli.project, "for-each-ref", "--format=%(refname)").count("\n")  # rewind created a checkpoint.
        assert str(ROOT) not in server.requests[0]["messages"][0]["content"]
        if source == wheel:
            cli.expect_success("install", "--offline", "goal", make_wheel(cli.root, "kept"))
    assert "kept" in get_tool_names(cli)


@pytest.mark.parametrize("manager", ["pipx", "uv"])
def test_plugins_persist_after_reinstall_with_another_python(cli, run_program, wheel, manager):
    def install_pi(python):
        if manager == "uv":
            run_program(UV, "tool", "install", "-q", "--reinstall", "--python", python, wheel)
        elif (cli.home / ".local" / "bin" / "pi").exists():
            run_program(require_tool("pipx"), "reinstall", "--python", python, "pi-host")
        else:
            run_program(require_tool("pipx"), "install", "--python", python, wheel)

    cli.command = [str(cli.home / ".local" / "bin" / "pi")]
    cli.env["PATH"] += f":{Path(UV).parent}"  # pipx then installs through uv, which is faster.
    install_pi(PYTHON)
    source = make_source_directory(cli.root, "kept")
    cli.expect_success("install", source)
    original_store_entries = set((cli.agent_dir / "plugins" / "store").iterdir())
    shutil.rmtree(source)
    second_python = os.path.realpath(require_tool("second-python"))
    assert run_program(second_python, "-VV") != run_program(PYTHON, "-VV"), (
        "second-python must be a different build of Python"
    )
    install_pi(second_python)
    assert Path(cli.command[0]).resolve().with_name("python").samefile(second_python)
    assert "kept" in get_tool_names(cli)
    assert not original_store_entries & set((cli.agent_dir / "plugins" / "store").iterdir())


def test_tutorial_runs_and_its_plugin_can_be_updated_disabled_and_removed(cli, run_program, wheel):
    index = cli.enter_context(PackageIndex(cli.root / "index"))
    cli.env |= {"UV_INDEX": index.url, "UV_PUBLISH_URL": f"http://{index.address}/upload", "UV_PUBLISH_TOKEN": "test"}
    cli.env["PATH"] = f"{cli.home}/.local/bin:{cli.env['PATH']}:{Path(UV).parent}"
    cli.command = [str(cli.home / ".local" / "bin" / "pi")]
    run_program(UV, "tool", "install", "-q", "--python", PYTHON, wheel)
    cli.serve_model()
    script_parts = (
        f"cat > {block.title} <<'END'\n{block.text}END\n" if block.title else block.text
        for block in read_code_blocks("writing-plugins.md")
    )
    assert "migrations/**" in run_program("bash", "-ec", "".join(script_parts))

    def assert_plugin_state(version, state):
        plugins = json.loads(cli.expect_success("list", "--json").stdout)
        plugin = next(plugin for plugin in plugins if plugin["name"] == "freeze")
        assert plugin["version"] == version
        assert plugin["state"] == state

    def can_write_migration():
        cli.serve_model(call("write", path="migrations/1.sql", content=""))
        cli.expect_success("-p", "go")
        return (cli.project / "migrations" / "1.sql").exists()

    assert_plugin_state("0.1.0", "enabled")
    assert not can_write_migration()
    project = cli.project / "freeze"
    run_program(
        "bash", "-ec", "uv version --frozen 0.2.0; rm dist/*; uv build --wheel --no-sources; uv publish", cwd=project
    )
    cli.expect_success("update", "freeze")
    cli.expect_success("disable", "freeze")
    assert_plugin_state("0.2.0", "disabled")
    assert can_write_migration()
    cli.expect_success("remove", "freeze")
    commit_all(project)
    cli.expect_success("install", f"git:{project}")
    assert_plugin_state("0.2.0", "enabled")
