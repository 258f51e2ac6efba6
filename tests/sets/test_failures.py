"""After a failed change, the previous set still loads and the error message names the cause."""

import os
import shutil
import signal
import sys

import pytest

from pi.testing import call, say
from tests.support.packages import make_wheel
from tests.support.waiting import wait_until


@pytest.fixture
def read_state(cli, index):
    """Install `pi-base`, and return a function that reads the user's manifest and lock."""
    index.publish("base", requires=["pi-lib==1.0"])
    index.publish("lib", entry_points="")
    index.publish("lib", "2.0", entry_points="")
    cli.expect_success("install", "pi-base")
    return lambda: [(cli.agent_dir / name).read_text() for name in ("plugins.toml", "plugins.lock")]


@pytest.mark.parametrize(
    ("package", "expected_error"),
    [
        ({"requires": ["pi-lib==2.0"]}, "pi-lib==1.0"),
        ({"requires": ["httpx<0.1"]}, "This pi comes with httpx"),
        ({"requires": ["pi-host>=99"]}, "pi-host>=99"),
        ({"requires": ["pi-absent"]}, "pi-absent"),
        ({"entry_points": ""}, "no entry point in the group `pi`"),
        ({"prelude": "import missing_library"}, "missing_library"),
        ({"prelude": "import os; os._exit(7)"}, "terminated the process with exit code 7"),
        ({"prelude": "def pi_tool_call(call): pass"}, "not marked @hookimpl"),
    ],
)
def test_invalid_package_leaves_set_unchanged(cli, index, read_state, load_tools, package, expected_error):
    original_state = read_state()
    wheel = index.publish("bad", **package)
    index.publish("good")
    for source in ("pi-bad", wheel):
        assert expected_error in cli.expect_failure("install", "pi-good", source)
    assert read_state() == original_state
    assert load_tools() == {"base": "1.0"}


def test_newest_version_compatible_with_host_is_selected(cli, index, load_tools):
    index.publish("tidy")
    index.publish("tidy", "2.0", requires=["pi-host>=99"])
    cli.expect_success("install", "pi-tidy")
    assert load_tools() == {"tidy": "1.0"}


def test_update_that_fails_to_import_is_rejected(cli, index, read_state, load_tools):
    index.publish("base", "2.0", prelude="1 / 0")
    assert "ZeroDivisionError" in cli.expect_failure("update")
    assert load_tools() == {"base": "1.0"}


def start_blocked_install(cli):
    """Start installing a plugin whose import blocks. Return the process and a function that unblocks it."""
    start_marker = cli.root / "started"
    resume_marker = cli.root / "resume"
    prelude = f"""
import os, time
open('{start_marker}', 'w').close()
while not os.path.exists('{resume_marker}'): time.sleep(0.01)"""
    process = cli.start("install", make_wheel(cli.root, "slow", prelude=prelude))
    wait_until(start_marker.exists)
    return process, resume_marker.touch


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_install_leaves_set_unchanged_and_is_garbage_collected(cli, read_state, load_tools, signal_number):
    original_state = read_state()
    process, _ = start_blocked_install(cli)
    os.killpg(process.pid, signal_number)
    assert process.wait() in (130, -9)
    assert read_state() == original_state
    assert load_tools() == {"base": "1.0"}
    cli.expect_success("sync")
    assert len(list(cli.agent_dir.glob("plugins/store/*"))) == 1


@pytest.mark.parametrize("rename_count", range(5))
def test_sigkill_at_any_rename_leaves_old_or_new_set(cli, index, read_state, load_tools, rename_count):
    index.publish("base", "2.0")
    script = f"""
import itertools, os, sys, pi.cli
count = itertools.count()
sys.addaudithook(lambda event, args: event == "os.rename" and next(count) == {rename_count} and os.kill(os.getpid(), 9))
pi.cli.main()"""
    original_command = cli.command
    cli.command = [sys.executable, "-B", "-c", script]
    assert cli.run("install", "pi-base>=2").exit_code == (-9 if rename_count < 4 else 0)
    cli.command = original_command
    assert load_tools() == {"base": "1.0" if rename_count < 2 else "2.0"}
    assert load_tools.stderr == ""


def test_concurrent_installs_are_serialized_and_do_not_block_startup(cli, index, read_state, load_tools):
    index.publish("other")
    first_install, resume_import = start_blocked_install(cli)
    second_install = cli.start("install", "pi-other")
    assert b"Waiting for another pi" in second_install.stderr.readline()
    assert load_tools() == {"base": "1.0"}
    resume_import()
    assert first_install.wait() == 0
    assert second_install.wait() == 0
    assert load_tools().keys() == {"base", "slow", "other"}


def test_set_in_use_is_not_garbage_collected(cli, read_state):
    server = cli.serve_model(say("", ending="hang"))
    process = cli.start("-p", "go")
    server.hang_event.wait(60)
    [module_path] = cli.agent_dir.glob("plugins/store/*/*/pi_base.py")
    cli.expect_success("remove", "base")
    assert module_path.exists()
    process.terminate()
    process.wait()
    cli.expect_success("sync")
    assert not module_path.exists()


@pytest.mark.parametrize("is_gate", [False, True])
@pytest.mark.parametrize("fault", ["import", "build"])
def test_load_failure_blocks_tools_only_for_gate(cli, index, read_state, is_gate, fault):
    wheel = index.publish("flaky", gate=is_gate, prelude="import os; assert 'BREAK' not in os.environ, 'it broke'")
    cli.expect_success("install", "pi-flaky")
    if fault == "import":
        cli.env["BREAK"] = "1"
    else:
        wheel.unlink()
        shutil.rmtree(cli.agent_dir / "plugins")
        shutil.rmtree(cli.root / "cache")
    server = cli.serve_model(call("base"))
    assert cli.expect_success("-p", "go").stderr.count("'flaky' failed to load") == 1
    assert ("No tool runs" in server.requests[1]["messages"][-1]["content"]) == is_gate
    doctor_result = cli.run("doctor")
    assert doctor_result.exit_code == 1
    assert "Fix: Run `pi update flaky`" in doctor_result.stdout
    cli.expect_success("remove", "flaky")
    assert "base" in cli.expect_success("doctor").stdout
