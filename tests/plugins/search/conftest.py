import os

import pytest

from tests.support.programs import require_tool


@pytest.fixture(params=["ripgrep", "python"])
def engine(request, pi, monkeypatch, tmp_path):
    """Load the search plugin with a `PATH` that has Git and, for the `ripgrep` parameter, `rg`."""
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for program in ("git", "rg") if request.param == "ripgrep" else ("git",):
        os.symlink(require_tool(program), bin_directory / program)
    monkeypatch.setenv("PATH", str(bin_directory))
    pi.use("search")
    return request.param
