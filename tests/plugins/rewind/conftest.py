import os

import pytest

from tests.plugins.rewind.project import Project


@pytest.fixture
def project(pi, monkeypatch):
    """A repository with `a.txt` committed, and the plugin loaded."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    return Project.create_committed(pi)
