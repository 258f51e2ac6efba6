"""The checkout's shell scripts, run on a copy with fake programs on PATH."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()
OLD_PYTHON = f"""#!{sys.executable}
import sys

if sys.argv[1] == "--version":
    print("Python 3.11.7")
else:
    assert sys.argv[1] == "-c", sys.argv
    sys.version_info = (3, 11, 7, "final", 0)
    exec(sys.argv[2])
"""
FAKE_INSTALLER = """#!/bin/sh
echo "${0##*/} $*" >> "$INSTALL_LOG"
[ -z "${FAIL_INSTALL:-}" ] || exit 1
case ${0##*/} in
  micromamba) target=$5/bin/${5##*/} ;;
  npm) target=$4/node_modules/.bin/example ;;
  uv) target=$UV_TOOL_BIN_DIR/example ;;
esac
mkdir -p "${target%/*}" && touch "$target" && chmod +x "$target"
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    for name in ("scripts", ".ci"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in (".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def run_script(checkout, script, *arguments, **variables):
    environment = {"PATH": f"{checkout / 'bin'}{os.pathsep}{os.defpath}", **variables}
    return subprocess.run([checkout / script, *arguments], env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("script", ["scripts/pi", "scripts/test"])
class TestUnsupportedInterpreter:
    """Each script rejects an interpreter that is missing or older than `REQUIRED_VERSION`."""

    @pytest.fixture(autouse=True)
    def install_old_python(self, checkout):
        for name in ("python3", f"python{REQUIRED_VERSION}"):  # The second shadows a real one in os.defpath.
            write_executable(checkout / "bin" / name, OLD_PYTHON)

    def assert_rejected(self, result, cause):
        assert result.returncode == 1
        assert result.stdout == ""
        assert result.stderr == (
            f"pi requires Python {REQUIRED_VERSION} or newer, but {cause}. "
            f"Install Python {REQUIRED_VERSION}, or set PYTHON to its path.\n"
        )

    def test_old_interpreter_on_path_is_reported(self, checkout, script):
        self.assert_rejected(run_script(checkout, script), "python3 is Python 3.11.7")
        assert not (checkout / ".venv").exists()

    def test_old_interpreter_in_variable_is_reported(self, checkout, script):
        python = str(checkout / "bin" / "python3")
        self.assert_rejected(run_script(checkout, script, PYTHON=python), f"{python} is Python 3.11.7")

    def test_missing_interpreter_is_reported(self, checkout, script):
        self.assert_rejected(run_script(checkout, script, PYTHON="missing-python"), "missing-python cannot be run")

    def test_virtual_environment_of_old_interpreter_is_not_used(self, checkout, script):
        write_executable(checkout / ".venv" / "bin" / "python", OLD_PYTHON)
        for path in (".venv/bin/pi", ".tools/bin/uv"):
            write_executable(checkout / path, "#!/bin/sh\n")
        os.utime(checkout / ".venv" / "bin" / "pi", (0, 0))  # Older than pyproject.toml, as after `git pull`.
        self.assert_rejected(run_script(checkout, script), "python3 is Python 3.11.7")


@pytest.mark.parametrize("declaration", ["conda example", "from_npm example example", "from_python example"])
def test_ci_install_reinstalls_only_when_the_spec_changes(checkout, declaration):
    for path in ("bin/micromamba", "bin/npm", ".tools/bin/uv"):
        write_executable(checkout / path, FAKE_INSTALLER)
    log_path = checkout / "install.log"

    def assert_install(spec, *, exit_code, installer_calls, **variables):
        """Run `.ci/install` for `spec`, and assert its `exit_code` and the number of `installer_calls`."""
        log_path.write_text("")
        (checkout / ".ci" / "needs" / "example.sh").write_text(f"{declaration} {spec}\n")
        variables |= {"PI_TEST_TOOLS": str(checkout / "tools"), "INSTALL_LOG": str(log_path)}
        result = run_script(checkout, ".ci/install", "example", **variables)
        assert result.returncode == exit_code
        assert log_path.read_text().count(spec) == installer_calls

    assert_install("example=1", exit_code=0, installer_calls=1)
    assert_install("example=1", exit_code=0, installer_calls=0)
    assert_install("example=2", exit_code=1, installer_calls=1, FAIL_INSTALL="1")
    assert_install("example=2", exit_code=0, installer_calls=1)
    assert_install("example=2", exit_code=0, installer_calls=0)
