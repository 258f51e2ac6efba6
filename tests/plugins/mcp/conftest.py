import pytest

from tests.plugins.mcp.servers import FakeServers
from tests.support.programs import PATH


@pytest.fixture
def pi(pi, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    pi.use("mcp")
    return pi


@pytest.fixture
def fake_servers(tmp_path):
    return FakeServers(tmp_path)
