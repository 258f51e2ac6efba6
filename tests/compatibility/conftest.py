import contextlib
from pathlib import Path

import pytest

from tests.support.programs import require_tool


@pytest.fixture(scope="session")
def release_directory():
    """The source tree of pi 1.0.0, with its own virtual environment."""
    return Path(require_tool("pi-1.0")).resolve().parents[2]


@pytest.fixture
def use_release(cli):
    """A context manager in which `cli` runs pi 1.0.0."""

    @contextlib.contextmanager
    def switch_command():
        current_command = cli.command
        cli.command = [require_tool("pi-1.0")]
        yield
        cli.command = current_command

    return switch_command
