import pytest


@pytest.fixture(autouse=True)
def _enable_plugin(pi):
    pi.use("context_mode")
