import subprocess

import pytest
from uv import find_uv_bin

from tests.support.programs import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Build the wheel of this checkout and return its path."""
    output_directory = tmp_path_factory.mktemp("dist")
    subprocess.run([find_uv_bin(), "build", "-q", "--wheel", "-o", output_directory, ROOT], check=True)
    return next(output_directory.glob("*.whl"))


@pytest.fixture
def run_program(cli):
    """Return a function that runs a command with the temporary home, asserts exit code 0 and returns its stdout."""

    def run_in_home(*command, cwd=None):
        result = subprocess.run(
            command, cwd=cwd or cli.project, env=cli.env, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_in_home
